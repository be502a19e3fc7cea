//! The jobs of a launcher that is not ours. They are guessed as a correct server would deal them,
//! and put right as their processes are seen.

use std::collections::{BTreeMap, BTreeSet};

use super::{Hosts, Jobs};
use crate::{App, JobId, NodeId, ProcessId, Settings, mapping};

impl Jobs {
    /// A table with no job yet.
    pub fn observed(hosts: Hosts) -> Self {
        Self { seen: Some(BTreeSet::new()), ..Self::new(hosts, "unnamed") }
    }

    /// Adds a job that has been asked for. It must have a rank.
    pub fn announce(&mut self, apps: Vec<App>, parent: Option<ProcessId>) -> JobId {
        self.add(apps, parent, &Settings::default())
    }

    /// Takes the name that the launcher has given a process's job.
    pub fn rename(&mut self, process: ProcessId, kvsname: &[u8]) {
        let job = self.seat(process).job;
        self.jobs[job.index()].kvsname = kvsname.into();
    }

    /// The program of a process, to be put right.
    pub fn app_mut(&mut self, process: ProcessId) -> &mut App {
        let (job, appnum) = (self.seat(process).job, self.identity(process).appnum);
        &mut self.jobs[job.index()].apps[appnum as usize]
    }

    /// Takes the nodes on which some of a job's processes have been seen. Each node's are seen
    /// together, so any other that was guessed to be there is moved away.
    pub fn reseat(&mut self, job: JobId, found: &BTreeMap<ProcessId, NodeId>) {
        let processes: Vec<_> = self[job].processes().collect();
        let Some(seen) = &mut self.seen else { return };
        seen.extend(found.keys());
        found.iter().for_each(|(process, &node)| self.seats[process.index()].node = node);
        let (known, unseen): (Vec<ProcessId>, _) = processes.iter().partition(|p| seen.contains(p));
        let taken: BTreeSet<_> = known.iter().map(|p| self.seats[p.index()].node).collect();
        let free = (0..).map(NodeId).find(|node| !taken.contains(node)).expect("numbers abound");
        for process in unseen {
            let node = &mut self.seats[process.index()].node;
            *node = if taken.contains(node) { free } else { *node };
        }
        let mut numbers = vec![NodeId(0); processes.len()];
        let shared = self.share_out(processes[0].0, &mut numbers, &Settings::default());
        let job = &mut self.jobs[job.index()];
        (job.by_node, job.shares) = shared;
    }

    /// The node of a link to the root. A launcher may start a proxy for each job, and the links of
    /// a node's later proxies are numbered on past the last node, round after round.
    #[inline]
    pub fn node_of_link(&self, link: NodeId) -> NodeId {
        NodeId(link.0 % self.hosts.count())
    }

    /// Whether a `PMI_process_mapping` has a process on its node. How another launcher numbers
    /// nodes is not known, so then it only has to put together the ranks that were seen together.
    pub fn is_mapped_by(&self, process: ProcessId, text: &[u8]) -> bool {
        let (job, node) = (self.job_of(process), self.seat(process).node);
        let mapped = |process| mapping::node_of(text, self.identity(process).rank);
        let (own, Some(seen)) = (mapped(process), &self.seen) else {
            return mapped(process) == job.mapped(node);
        };
        let mut others = job.processes().filter(|other| seen.contains(other));
        own.is_some()
            && others.all(|other| (mapped(other) == own) == (self.seat(other).node == node))
    }
}
