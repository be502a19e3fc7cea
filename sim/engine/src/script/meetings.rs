//! `sync`: ranks that wait for each other without the server, as they do in shared memory or over
//! MPI's own network.

use std::collections::BTreeMap;

use pmisim_proto::server::{Awaited, Jobs, Wait};
use pmisim_proto::{Call, JobId, ProcessId};

/// A job's ranks, and whether the rank that spawned them joins in.
pub(super) type Place = (JobId, bool);

#[derive(Debug, Default)]
pub(super) struct Meetings(BTreeMap<Place, Vec<ProcessId>>);

impl Meetings {
    /// Returns everyone, once `process` is the last to come.
    pub fn arrive(&mut self, place: Place, process: ProcessId, jobs: &Jobs) -> Vec<ProcessId> {
        let present = self.0.entry(place).or_default();
        present.push(process);
        let expected = jobs[place.0].size() as usize + usize::from(place.1);
        if present.len() == expected {
            self.0.remove(&place).unwrap_or_default()
        } else {
            Vec::new()
        }
    }

    pub fn waits(&self, jobs: &Jobs, is_alive: impl Fn(ProcessId) -> bool) -> Vec<Wait> {
        let wait = |(&(job, with_parent), present): (&Place, &Vec<ProcessId>)| {
            let mut waiting = present.clone();
            waiting.sort_unstable();
            let everyone =
                jobs[job].parent.filter(|_| with_parent).into_iter().chain(jobs[job].processes());
            let absent =
                everyone.filter(|process| waiting.binary_search(process).is_err()).collect();
            waiting.retain(|&process| is_alive(process));
            Wait {
                call: Call::Other,
                place: "a sync outside PMI".to_owned(),
                waiting,
                on: Awaited::All(absent),
            }
        };
        self.0.iter().map(wait).collect()
    }
}
