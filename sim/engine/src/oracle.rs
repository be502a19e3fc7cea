//! Checks each value that a rank reads against what ranks really put.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashTable;
use pmisim_proto::server::{Jobs, Party};
use pmisim_proto::wire::Quoted;
use pmisim_proto::{Answer, Group, ProcessId, Request, hash, mapping};

use crate::ranges::name;

/// A put's epoch when no barrier makes it binding: a node attribute, or a put that failed.
const NEVER: u32 = u32::MAX;

/// Knows keys and values by their hashes only, so a million ranks cost it little.
#[derive(Debug, Default)]
pub(crate) struct Oracle {
    latest: HashTable<(u64, Put)>,
    earlier: BTreeMap<u64, Vec<Put>>,
    /// Values that a spawn gave some job to start with.
    preput: BTreeSet<u32>,
    /// By process: how many barriers of its whole job it has entered, and how many it has left.
    epochs: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Debug)]
struct Put {
    value: u32,
    epoch: u32,
    writer: ProcessId,
}

/// What to check when a request's answer comes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Ticket {
    #[default]
    Nothing,
    Barrier,
    Mapping,
    Put(u64),
    /// The key, and the barriers that the reader had left when it asked.
    Get(u64, u32),
}

impl Oracle {
    pub fn make_room(&mut self, processes: usize) {
        self.epochs.resize(processes, (0, 0));
    }

    #[inline]
    pub fn observe(&mut self, process: ProcessId, request: &Request<'_>, jobs: &Jobs) -> Ticket {
        let (seat, (entered, left)) = (jobs.seat(process), &mut self.epochs[process.index()]);
        let (job, node) = (u64::from(seat.job.0), u64::from(seat.node.0 + 1) << 32);
        let (key, value, epoch) = match request {
            Request::Put { key, value, .. } => (hash(job, key), value, *entered),
            Request::PutNodeAttr { key, value } => (hash(job | node, key), value, NEVER),
            Request::GetNodeAttr { key, .. } => return Ticket::Get(hash(job | node, key), 0),
            Request::Get { kvsname, key }
                if !kvsname.is_empty() && **kvsname != *jobs[seat.job].kvsname =>
            {
                return jobs
                    .named(kvsname)
                    .map_or(Ticket::Nothing, |other| Ticket::Get(hash(other.0.into(), key), 0));
            }
            Request::Get { key, .. } | Request::GetJobAttr { key } if **key == *mapping::KEY => {
                return Ticket::Mapping;
            }
            Request::Get { key, .. } => return Ticket::Get(hash(job, key), *left),
            Request::Barrier { group: Group::World, .. } => {
                *entered += 1;
                return Ticket::Barrier;
            }
            Request::Spawn(spawn) => {
                self.preput.extend(spawn.preput.iter().map(|pair| hash(0, &pair.1) as u32));
                return Ticket::Nothing;
            }
            _ => return Ticket::Nothing,
        };
        let put = Put { value: hash(0, value) as u32, epoch, writer: process };
        match self.latest.find_mut(key, |entry| entry.0 == key) {
            Some(entry) => {
                self.earlier.entry(key).or_default().push(std::mem::replace(&mut entry.1, put))
            }
            None => _ = self.latest.insert_unique(key, (key, put), |entry| entry.0),
        }
        Ticket::Put(key)
    }

    /// Says what is wrong with the value that `process` read. `None` is a failed call.
    #[inline]
    pub fn check(
        &mut self,
        process: ProcessId,
        ticket: Ticket,
        answer: Option<&Answer<'_>>,
        jobs: &Jobs,
    ) -> Option<String> {
        match (ticket, answer) {
            (Ticket::Barrier, Some(_)) => self.epochs[process.index()].1 += 1,
            (Ticket::Put(key), None) => {
                let latest =
                    self.latest.find_mut(key, |entry| entry.0 == key).map(|entry| &mut entry.1);
                let earlier = self.earlier.get_mut(&key).into_iter().flatten().rev();
                latest.into_iter().chain(earlier).find(|put| put.writer == process)?.epoch = NEVER;
            }
            (Ticket::Get(key, epoch), Some(Answer::Value(value))) => {
                return self
                    .judge(key, epoch, value, jobs)
                    .map(|why| format!("read {}, {why}", Quoted(value)));
            }
            (Ticket::Mapping, Some(Answer::Value(value))) => {
                let truth = jobs.job_of(process).mapped(jobs.seat(process).node);
                if mapping::node_of(value, jobs.identity(process).rank) != truth {
                    return Some(format!(
                        "read the mapping {}, which does not have it on its node",
                        Quoted(value)
                    ));
                }
            }
            _ => {}
        }
        None
    }

    #[inline]
    fn judge(&self, key: u64, reader_epoch: u32, value: &[u8], jobs: &Jobs) -> Option<String> {
        let (latest, value) =
            (self.latest.find(key, |entry| entry.0 == key)?.1, hash(0, value) as u32);
        if latest.value == value {
            return None;
        }
        let writer = |put: &Put| name(Party::Process(put.writer), jobs);
        let mut why = format!("which is not what {} put", writer(&latest));
        // Later puts that a barrier has made binding for the reader.
        let mut binding: Vec<&Put> = Vec::new();
        for put in
            std::iter::once(&latest).chain(self.earlier.get(&key).into_iter().flatten().rev())
        {
            if put.value == value {
                let newer = binding
                    .iter()
                    .find(|later| later.epoch > put.epoch || later.writer == put.writer)?;
                why = format!(
                    "which is stale: {} put another value before the last barrier",
                    writer(newer)
                );
            }
            binding.extend(Some(put).filter(|put| put.epoch < reader_epoch));
        }
        Some(why).filter(|_| !self.preput.contains(&value))
    }
}
