//! Fences that return at once. The root counts them, and holds gets that may have come too early.

use std::collections::BTreeMap;

use super::{Root, Ticket};
use crate::server::{Jobs, Shared};
use crate::settings::{FenceCount, FenceIdentity};
use crate::{JobId, ProcessId, Rank};

/// One job's fences.
#[derive(Debug, Default)]
pub(in crate::server) struct Fences {
    /// Gets of absent keys, by key.
    pub held: BTreeMap<Vec<u8>, Vec<Ticket>>,
    /// By rank. Empty until the first fence.
    ranks: Vec<Fencer>,
    /// How many ranks the root has seen pass the first, the second and so on.
    reached: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
struct Fencer {
    passed: u32,
    /// The rank that the root takes it for.
    taken_for: Rank,
    /// How many fences the root has put down to this rank.
    counted: u32,
}

impl Fences {
    pub fn passed(&self, process: ProcessId, jobs: &Jobs) -> u32 {
        self.ranks.get(jobs.identity(process).rank.index()).map_or(0, |rank| rank.passed)
    }

    /// Whether, as the root sees it, `process` has passed a fence that some rank has not.
    pub fn is_ahead(&self, process: ProcessId, jobs: &Jobs) -> bool {
        let rank = self.ranks.get(jobs.identity(process).rank.index());
        let last = rank.and_then(|rank| self.ranks[rank.taken_for.index()].counted.checked_sub(1));
        last.is_some_and(|last| (self.reached[last as usize] as usize) < self.ranks.len())
    }
}

impl Root {
    pub(super) fn count_fence(&mut self, process: ProcessId, shared: &mut Shared) {
        let (id, identity) = (shared.jobs.seat(process).job, shared.jobs.identity(process));
        if self.jobs[id.index()].fences.ranks.is_empty() {
            self.jobs[id.index()].fences.ranks = self.fencers(id, shared);
        }
        let fences = &mut self.jobs[id.index()].fences;
        let rank = &mut fences.ranks[identity.rank.index()];
        rank.passed += 1;
        let taken_for = rank.taken_for.index();
        let nth = fences.ranks[taken_for].counted as usize;
        fences.ranks[taken_for].counted += 1;
        fences.reached.resize(fences.reached.len().max(nth + 1), 0);
        fences.reached[nth] += 1;
        self.fences_seen += 1;
        let complete = match shared.settings.fence_count {
            FenceCount::PerJob => fences.reached[nth] == identity.size,
            FenceCount::Shared => self.fences_seen.is_multiple_of(identity.size.into()),
        };
        if complete {
            for (key, tickets) in std::mem::take(&mut fences.held) {
                tickets.into_iter().for_each(|ticket| self.get(ticket, id, &key, shared));
            }
        }
    }

    /// Every proxy opens the same descriptors in the same order, one for each process that it starts.
    fn fencers(&self, id: JobId, shared: &Shared) -> Vec<Fencer> {
        let (jobs, mut owners) = (&shared.jobs, BTreeMap::new());
        let fencer = |process| {
            let (node, mut taken_for) = (jobs.seat(process).node, jobs.identity(process).rank);
            if shared.settings.fence_identity == FenceIdentity::Descriptor {
                let nth = jobs[id].on_node(node).partition_point(|&other| other < process);
                let descriptor =
                    self.jobs[id.index()].started_before.get(&node).unwrap_or(&0) + nth;
                taken_for = *owners.entry(descriptor).or_insert(taken_for);
            }
            Fencer { passed: 0, taken_for, counted: 0 }
        };
        jobs[id].processes().map(fencer).collect()
    }

    /// Why the root holds gets although every rank of the job has caught up.
    pub fn why_unfenced(&self, id: JobId, jobs: &Jobs) -> String {
        let mut ranks = (0..).map(Rank).zip(&self.jobs[id.index()].fences.ranks);
        let node = |rank| jobs.seat(jobs[id].process(rank)).node;
        match ranks.find(|(rank, fencer)| fencer.taken_for != *rank) {
            Some((rank, &Fencer { taken_for, .. })) => format!(
                "the root tells ranks apart by descriptor number, so it takes rank {rank} on node {} \
                 for rank {taken_for} on node {}",
                node(rank),
                node(taken_for),
            ),
            None => format!(
                "the root counts the fences of all jobs together, and its count of {} is no multiple \
                 of that job's size, {}",
                self.fences_seen,
                jobs[id].size(),
            ),
        }
    }
}
