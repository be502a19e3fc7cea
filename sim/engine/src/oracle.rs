//! Checks each value that a rank reads against what ranks really put.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashTable;
use pmisim_proto::server::{Jobs, Party};
use pmisim_proto::wire::Quoted;
use pmisim_proto::{Answer, Group, JobId, ProcessId, Request, Settings, hash, mapping};

use crate::ranges::name;

/// The epoch of a put that no barrier makes binding, such as a published name.
const NEVER: u32 = u32::MAX;
/// The scope of service names. Those of keys and attributes are made from jobs and nodes.
const NAMES: u64 = u64::MAX;

/// A key in its scope, and a value, are known by their hashes, so a million ranks cost little.
type Key = u64;
type Value = u32;

/// A put's epoch is the number of barriers that its writer had entered. It is binding for a reader
/// that has left more.
#[derive(Debug, Default)]
pub(crate) struct Oracle {
    /// Each key's first put, which nearly always is its only one.
    first: HashTable<(Key, Value, u32, ProcessId)>,
    /// For keys put more than once: each value's epoch, and the epoch in which its writer replaced
    /// it.
    values: BTreeMap<(Key, Value, ProcessId), (u32, u32)>,
    /// Each writer's last accepted value for such a key.
    latest: BTreeMap<(Key, ProcessId), Value>,
    /// Accepted puts of such a key, by the barriers that their writers had left: epoch and writer.
    rewrites: BTreeMap<(Key, u32), (u32, ProcessId)>,
    /// What spawns gave their jobs to start with, in no scope.
    preput: BTreeSet<(Key, Value)>,
    /// By process: how many barriers of its whole job it has entered, and how many it has left.
    epochs: Vec<(u32, u32)>,
}

/// What to check when a request's answer comes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Ticket {
    #[default]
    Nothing,
    Barrier,
    Mapping,
    /// A put that leaves nothing to check.
    Put(Key),
    Rewrite(Key, Value),
    /// The key, and the barriers that the reader had left when it asked.
    Get(Key, u32),
}

/// Applying the same scope again takes it off.
#[inline]
fn scoped(key: Key, scope: u64) -> Key {
    key ^ scope.wrapping_add(2).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Oracle {
    pub fn make_room(&mut self, processes: usize) {
        self.epochs.resize(processes, (0, 0));
    }

    /// How many barriers of its whole job a process has entered, and how many it has left.
    pub fn barriers(&self, process: ProcessId) -> (u32, u32) {
        self.epochs[process.index()]
    }

    #[inline]
    pub fn observe(
        &mut self,
        process: ProcessId,
        request: &Request<'_>,
        jobs: &Jobs,
        settings: &Settings,
    ) -> Ticket {
        let (seat, (entered, left)) = (jobs.seat(process), &mut self.epochs[process.index()]);
        let (job, node) = (u64::from(seat.job.0), u64::from(seat.node.0 + 1) << 32);
        let within = |scope, key: &[u8]| scoped(hash(0, key), scope);
        let prefix = settings.local_prefix.as_bytes();
        let is_local = |key: &[u8]| !prefix.is_empty() && key.starts_with(prefix);
        let (key, value, epoch) = match request {
            Request::Put { key, value, .. } if is_local(key) => {
                (within(job | node, key), value, *entered)
            }
            Request::Get { key, .. } if is_local(key) => {
                return Ticket::Get(within(job | node, key), *left);
            }
            Request::Put { key, value, .. } => (within(job, key), value, *entered),
            Request::PutNodeAttr { key, value } => (within(job | node, key), value, *entered),
            Request::Publish { service, port } => (within(NAMES, service), port, NEVER),
            Request::GetNodeAttr { key, .. } => return Ticket::Get(within(job | node, key), *left),
            Request::Lookup { service } => return Ticket::Get(within(NAMES, service), 0),
            Request::Get { kvsname, key }
                if !kvsname.is_empty() && **kvsname != *jobs[seat.job].kvsname =>
            {
                return jobs
                    .named(kvsname)
                    .map_or(Ticket::Nothing, |other| Ticket::Get(within(other.0.into(), key), 0));
            }
            Request::Get { key, .. } | Request::GetJobAttr { key } if **key == *mapping::KEY => {
                return Ticket::Mapping;
            }
            Request::Get { key, .. } => return Ticket::Get(within(job, key), *left),
            Request::Barrier { group: Group::World, .. } => {
                *entered += 1;
                return Ticket::Barrier;
            }
            Request::Spawn(spawn) => {
                self.preput.extend(
                    spawn.preput.iter().map(|(key, value)| (hash(0, key), hash(0, value) as Value)),
                );
                return Ticket::Nothing;
            }
            _ => return Ticket::Nothing,
        };
        self.put(key, hash(0, value) as Value, epoch, process)
    }

    /// The value may be read from now on, even before the server has accepted it.
    #[inline]
    fn put(&mut self, key: Key, value: Value, epoch: u32, writer: ProcessId) -> Ticket {
        let Some(&(_, first, first_epoch, first_writer)) = self.first.find(key, |put| put.0 == key)
        else {
            self.first.insert_unique(key, (key, value, epoch, writer), |put| put.0);
            return Ticket::Put(key);
        };
        self.values.entry((key, first, first_writer)).or_insert((first_epoch, NEVER));
        self.latest.entry((key, first_writer)).or_insert(first);
        self.values.insert((key, value, writer), (epoch, NEVER));
        if epoch == NEVER { Ticket::Put(key) } else { Ticket::Rewrite(key, value) }
    }

    /// Takes the answer to a call that succeeded, and says what is wrong with it.
    #[inline]
    pub fn check(
        &mut self,
        process: ProcessId,
        ticket: Ticket,
        answer: &Answer<'_>,
        jobs: &Jobs,
    ) -> Option<String> {
        match (ticket, answer) {
            (Ticket::Barrier, _) => self.epochs[process.index()].1 += 1,
            (Ticket::Rewrite(key, value), _) => {
                let (entered, left) = self.epochs[process.index()];
                self.rewrites.entry((key, left)).or_insert((entered, process));
                let old = self.latest.insert((key, process), value).filter(|&old| old != value)?;
                self.values.get_mut(&(key, old, process))?.1 = entered;
            }
            (Ticket::Get(key, left), Answer::Value(value)) => {
                let why =
                    self.judge(key, hash(0, value) as Value, left, jobs.seat(process).job, jobs)?;
                return Some(format!("read {}, {why}", Quoted(value)));
            }
            (Ticket::Mapping, Answer::Value(value)) if !jobs.is_mapped_by(process, value) => {
                let value = Quoted(value);
                return Some(format!(
                    "read the mapping {value}, which does not have it on its node"
                ));
            }
            _ => {}
        }
        None
    }

    #[inline]
    fn judge(&self, key: Key, value: Value, left: u32, job: JobId, jobs: &Jobs) -> Option<String> {
        let first = self.first.find(key, |put| put.0 == key);
        let (bare, who) = (scoped(key, job.0.into()), |writer| name(Party::Process(writer), jobs));
        let mut replacer = None;
        let puts =
            self.values.range((key, value, ProcessId(0))..=(key, value, ProcessId(u32::MAX)));
        for (&(_, _, writer), &(epoch, replaced)) in puts {
            let later = self.rewrites.range((key, epoch.saturating_add(1))..=(key, NEVER)).next();
            let other = later.filter(|(_, put)| put.0 < left).map(|(_, put)| put.1);
            replacer = Some(other.or((replaced < left).then_some(writer))?);
        }
        match (replacer, first) {
            (Some(writer), _) => Some(format!(
                "which is stale: {} put another value before the last barrier",
                who(writer)
            )),
            (None, Some(put)) if put.1 == value => None,
            _ if self.preput.contains(&(bare, value)) => None,
            (None, Some(put)) => Some(format!("which is not what {} put", who(put.3))),
            (None, None) => {
                let is_preput = self.preput.range((bare, 0)..=(bare, Value::MAX)).next().is_some();
                is_preput.then(|| "which no spawn gave that key".to_owned())
            }
        }
    }
}
