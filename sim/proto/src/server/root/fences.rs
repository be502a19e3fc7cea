//! Fences that return at once. The root counts them, and holds gets that may have come too early.

use std::collections::BTreeMap;

use super::{Root, Ticket};
use crate::ProcessId;
use crate::server::{Jobs, Shared};
use crate::settings::FenceCount;

/// One job's fences.
#[derive(Debug, Default)]
pub(in crate::server) struct Fences {
    /// Gets of absent keys, by key.
    pub held: BTreeMap<Vec<u8>, Vec<Ticket>>,
    /// How many each rank has passed. Empty until the first.
    passed: Vec<u32>,
    /// How many ranks have passed the first, the second and so on.
    reached: Vec<u32>,
}

impl Fences {
    pub fn passed(&self, process: ProcessId, jobs: &Jobs) -> u32 {
        self.passed.get(jobs.identity(process).rank.index()).copied().unwrap_or(0)
    }

    /// Whether `process` has passed a fence that some rank has not.
    pub fn is_ahead(&self, process: ProcessId, jobs: &Jobs) -> bool {
        let last = self.passed(process, jobs).checked_sub(1);
        last.is_some_and(|last| (self.reached[last as usize] as usize) < self.passed.len())
    }

    pub fn hold(&mut self, key: &[u8], ticket: Ticket) {
        self.held.entry(key.to_vec()).or_default().push(ticket);
    }
}

impl Root {
    pub(super) fn count_fence(&mut self, process: ProcessId, shared: &mut Shared) {
        let (id, identity) = (shared.jobs.seat(process).job, shared.jobs.identity(process));
        let fences = &mut self.jobs[id.index()].fences;
        fences.passed.resize(identity.size as usize, 0);
        let nth = fences.passed[identity.rank.index()] as usize;
        fences.passed[identity.rank.index()] += 1;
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
}
