//! Which jobs exist, and where each of their processes runs.

mod observed;

use std::collections::BTreeSet;
use std::ops::{Index, Range};

use super::Hosts;
use crate::settings::{Mapping, MappingNodes, Numbering, Placement};
use crate::wire::{MAX_MESSAGE, integer};
use crate::{App, Identity, JobId, NodeId, ProcessId, Rank, Settings, mapping};

/// The most processes in one run, over all jobs.
pub const MAX_PROCESSES: u32 = 1 << 22;
/// The most jobs in one run.
pub const MAX_JOBS: u32 = 1 << 17;
/// The most bytes in a job's name.
pub const MAX_KVSNAME: usize = 27;

/// The table of jobs. Index it with a [`JobId`].
#[derive(Debug)]
pub struct Jobs {
    pub(super) hosts: Hosts,
    prefix: String,
    jobs: Vec<Job>,
    seats: Vec<Seat>,
    /// Under a launcher that is not ours: the processes whose nodes are no guess.
    seen: Option<BTreeSet<ProcessId>>,
}

/// Where a process belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the types say it")]
pub struct Seat {
    pub job: JobId,
    pub node: NodeId,
}

/// One job.
#[derive(Debug)]
pub struct Job {
    /// Its name, which is also that of its key-value store.
    pub kvsname: Vec<u8>,
    /// Its programs.
    pub apps: Vec<App>,
    /// The process that spawned it.
    pub parent: Option<ProcessId>,
    /// Its `PMI_process_mapping`, unless that is too long.
    pub mapping: Option<Vec<u8>>,
    first: ProcessId,
    /// The rank after each program's last.
    app_ends: Vec<u32>,
    /// The processes, sorted by node.
    by_node: Vec<ProcessId>,
    /// Sorted by node.
    shares: Vec<Share>,
    /// The rank that each process is told. Empty if that is its own.
    told: Vec<Rank>,
}

/// A node, its part of a job's `by_node`, and its number in the mapping.
type Share = (NodeId, Range<usize>, NodeId);

impl Jobs {
    pub(super) fn new(hosts: Hosts, prefix: &str) -> Self {
        Self {
            hosts,
            prefix: format!("{prefix}_"),
            jobs: Vec::new(),
            seats: Vec::new(),
            seen: None,
        }
    }

    /// Whether one more job of `size` ranks stays within the limits.
    pub(super) fn has_room(&self, size: u64) -> bool {
        self.count() < MAX_JOBS && self.seats.len() as u64 + size <= MAX_PROCESSES.into()
    }

    pub(super) fn add(
        &mut self,
        apps: Vec<App>,
        parent: Option<ProcessId>,
        settings: &Settings,
    ) -> JobId {
        let (id, first) = (JobId(self.count()), self.process_count());
        let position = self.hosts.position();
        let mut nodes = self.hosts.place(&apps, settings.placement);
        let ends = apps.iter().scan(0, |end, app| {
            *end += app.size;
            Some(*end)
        });
        let app_ends: Vec<_> = ends.collect();
        let is_placed_by_hand =
            apps.iter().any(|app| app.info("host").or(app.info("hosts")).is_some());
        let recounts = settings.numbering == Numbering::FromSlots
            && settings.placement == Placement::Continued
            && position != (0, 0)
            && !is_placed_by_hand;
        let mut told =
            if recounts { self.hosts.recount(position, nodes.len()) } else { Vec::new() };
        // Ranks that only change places make a sound job, in which just the mapping can be wrong.
        let swaps =
            if is_reordering(&told, &app_ends) { std::mem::take(&mut told) } else { vec![] };
        let dealt = nodes[..swaps.len()].to_vec();
        swaps.iter().zip(dealt).for_each(|(rank, node)| nodes[rank.index()] = node);

        self.seats.extend(nodes.iter().map(|&node| Seat { job: id, node }));
        let (by_node, mut shares) = self.share_out(first, &mut nodes, settings);
        if !swaps.is_empty() {
            nodes = swaps.iter().map(|rank| nodes[rank.index()]).collect();
            // No rank can tell that nodes have swapped their numbers.
            for share in &mut shares {
                share.2 = nodes[(by_node[share.1.start].0 - first) as usize];
            }
        }
        let mapping = match settings.mapping {
            Mapping::Shortened => mapping::encode(&nodes, settings.value_max as usize - 1),
            Mapping::Repeats => Some(mapping::repeats(&nodes)),
            Mapping::Slots if !is_placed_by_hand => {
                let used: Vec<_> = shares.iter().map(|share| share.0).collect();
                Some(mapping::slots(self.hosts.slots_from(position, &used)))
            }
            Mapping::NodePerRank => Some(mapping::apart(nodes.len() as u32)),
            Mapping::Blocks | Mapping::Slots => Some(mapping::blocks(&nodes)),
        };
        let mapping = mapping.filter(|text| text.len() <= MAX_MESSAGE / 2);
        let (kvsname, first) = (format!("{}{id}", self.prefix).into_bytes(), ProcessId(first));
        self.jobs.push(Job {
            kvsname,
            apps,
            parent,
            mapping,
            first,
            app_ends,
            by_node,
            shares,
            told,
        });
        id
    }

    /// Sorts a job's processes, from `first` on, by node, and gives each its node's mapped number.
    fn share_out(
        &self,
        first: u32,
        numbers: &mut [NodeId],
        settings: &Settings,
    ) -> (Vec<ProcessId>, Vec<Share>) {
        let node_of = |process: &ProcessId| self.seats[process.index()].node;
        let mut by_node: Vec<_> = (first..first + numbers.len() as u32).map(ProcessId).collect();
        by_node.sort_by_key(node_of);

        let mut shares: Vec<Share> = Vec::new();
        for locals in by_node.chunk_by(|a, b| node_of(a) == node_of(b)) {
            let start = shares.last().map_or(0, |share| share.1.end);
            shares.push((node_of(&locals[0]), start..start + locals.len(), NodeId(0)));
        }
        // MPICH's ch3 needs the mapping to number nodes from 0, in the order of their first ranks.
        shares.sort_by_key(|share| by_node[share.1.start]);
        for (number, share) in shares.iter_mut().enumerate() {
            // Slots belong to the cluster's nodes.
            let renumbers = settings.mapping_nodes == MappingNodes::PerJob
                && settings.mapping != Mapping::Slots;
            share.2 = if renumbers { NodeId(number as u32) } else { share.0 };
            by_node[share.1.clone()].iter().for_each(|p| numbers[(p.0 - first) as usize] = share.2);
        }
        shares.sort_by_key(|share| share.0);
        (by_node, shares)
    }

    /// Whether they are those of a launcher that is not ours.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.seen.is_some()
    }

    /// The number of jobs.
    pub fn count(&self) -> u32 {
        self.jobs.len() as u32
    }

    /// The number of processes in all jobs.
    pub fn process_count(&self) -> u32 {
        self.seats.len() as u32
    }

    /// The job of this name.
    #[inline]
    pub fn named(&self, kvsname: &[u8]) -> Option<JobId> {
        if self.is_observed() {
            return (0..self.count()).map(JobId).find(|&job| self[job].kvsname == kvsname);
        }
        let id = JobId(integer(kvsname.strip_prefix(self.prefix.as_bytes())?)?);
        (self.jobs.get(id.index())?.kvsname == kvsname).then_some(id)
    }

    /// The job and node of a process.
    #[inline]
    pub fn seat(&self, process: ProcessId) -> Seat {
        self.seats[process.index()]
    }

    /// The job of a process.
    #[inline]
    pub fn job_of(&self, process: ProcessId) -> &Job {
        &self[self.seat(process).job]
    }

    /// The rank, job size and program of a process.
    #[inline]
    pub fn identity(&self, process: ProcessId) -> Identity {
        let job = self.job_of(process);
        let rank = Rank(process.0 - job.first.0);
        let appnum = job.app_ends.partition_point(|&end| end <= rank.0) as u32;
        Identity { rank, size: job.size(), appnum }
    }

    /// The same as its proxy tells it, which may have counted the ranks in its own way.
    #[inline]
    pub fn told(&self, process: ProcessId) -> Identity {
        let identity = self.identity(process);
        let told = self.job_of(process).told.get(identity.rank.index());
        Identity { rank: told.copied().unwrap_or(identity.rank), ..identity }
    }
}

/// Whether `told`, whose ranks all differ, gives each program the ranks that it should have.
fn is_reordering(told: &[Rank], app_ends: &[u32]) -> bool {
    let app = |rank: u32| app_ends.partition_point(|&end| end <= rank);
    (0..).zip(told).all(|(own, told)| app(own) == app(told.0))
}

impl Index<JobId> for Jobs {
    type Output = Job;

    #[inline]
    fn index(&self, job: JobId) -> &Job {
        &self.jobs[job.index()]
    }
}

impl Job {
    /// The number of its ranks.
    #[inline]
    pub fn size(&self) -> u32 {
        self.by_node.len() as u32
    }

    /// The process of a rank, which must be below the size.
    #[inline]
    pub fn process(&self, rank: Rank) -> ProcessId {
        ProcessId(self.first.0 + rank.0)
    }

    /// Its processes in rank order.
    pub fn processes(&self) -> impl Iterator<Item = ProcessId> + use<> {
        (self.first.0..self.first.0 + self.size()).map(ProcessId)
    }

    /// The nodes that it runs on, ascending.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> {
        self.shares.iter().map(|share| share.0)
    }

    /// One of [`nodes`](Self::nodes).
    pub fn node(&self, index: usize) -> Option<NodeId> {
        self.shares.get(index).map(|share| share.0)
    }

    /// Its processes on `node`, in rank order.
    #[inline]
    pub fn on_node(&self, node: NodeId) -> &[ProcessId] {
        self.share(node).map_or(&[], |share| &self.by_node[share.1.clone()])
    }

    /// The number that `node` has in the job's mapping.
    pub(super) fn mapped(&self, node: NodeId) -> Option<NodeId> {
        self.share(node).map(|share| share.2)
    }

    #[inline]
    fn share(&self, node: NodeId) -> Option<&Share> {
        self.shares.binary_search_by_key(&node, |share| share.0).ok().map(|at| &self.shares[at])
    }
}
