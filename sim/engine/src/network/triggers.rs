//! Finds the faults that a message, or the start of a process, sets off.

use std::collections::{BTreeMap, BTreeSet};

use pmisim_proto::server::{Jobs, Lane};
use pmisim_proto::wire::Frame;
use pmisim_proto::{JobId, NodeId, ProcessId, Request};

use crate::Fault;
use crate::fault::{Target, Topic, Trigger};

pub(super) struct Triggers<'a> {
    watches: Vec<Watch<'a>>,
    /// Indices of watches, so that a fault for each rank does not cost ranks times ranks.
    by_scope: BTreeMap<Scope, Vec<usize>>,
    /// One bit for each topic that some watch looks at, so that other messages cost nothing.
    topics: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Rank(JobId, u32),
    Job(JobId),
    Node(NodeId),
    Root,
}

/// Why a fault watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Fire,
    /// The `until` of a `hold`.
    Release,
    Launch,
}

struct Watch<'a> {
    trigger: &'a Trigger,
    fault: usize,
    purpose: Purpose,
    counts: BTreeMap<Lane, u32>,
    /// Replies do not repeat the key, so these lanes owe a reply to a request that had it.
    armed: BTreeSet<Lane>,
}

impl<'a> Triggers<'a> {
    pub fn new(faults: &'a [Fault], watches_all: bool) -> Self {
        let topics = if watches_all { u32::MAX } else { 0 };
        let mut triggers = Self { watches: Vec::new(), by_scope: BTreeMap::new(), topics };
        for (index, fault) in faults.iter().enumerate() {
            let purpose = if fault.kind.acts_at_launch() { Purpose::Launch } else { Purpose::Fire };
            triggers.add(&fault.trigger, index, purpose);
            fault
                .until()
                .into_iter()
                .for_each(|until| triggers.add(until, index, Purpose::Release));
        }
        triggers
    }

    fn add(&mut self, trigger: &'a Trigger, fault: usize, purpose: Purpose) {
        let scope = match &trigger.target {
            Target::Ranks(job, ranks) => ranks
                .as_ref()
                .and_then(|ranks| ranks.single())
                .map_or(Scope::Job(*job), |rank| Scope::Rank(*job, rank)),
            Target::Node(node) => Scope::Node(*node),
            Target::Root => Scope::Root,
        };
        if purpose != Purpose::Launch {
            self.topics |= trigger.topic.bits();
        }
        self.by_scope.entry(scope).or_default().push(self.watches.len());
        self.watches.push(Watch {
            trigger,
            fault,
            purpose,
            counts: BTreeMap::new(),
            armed: BTreeSet::new(),
        });
    }

    #[inline]
    pub fn watch(&self, topic: Topic) -> bool {
        self.topics & topic.bits() != 0
    }

    /// The faults that a message sets off, in the scenario's order. Mere news has no bytes.
    pub fn hits(
        &mut self,
        lane: Lane,
        topic: Topic,
        bytes: Option<&[u8]>,
        jobs: &Jobs,
    ) -> Vec<(usize, Purpose)> {
        self.select(lane, jobs, |watch| {
            watch.purpose != Purpose::Launch && watch.matches(lane, topic, bytes)
        })
    }

    /// The faults that act on the start of a process.
    pub fn at_launch(&mut self, process: ProcessId, jobs: &Jobs) -> Vec<(usize, Purpose)> {
        self.select(Lane::Request(process), jobs, |watch| watch.purpose == Purpose::Launch)
    }

    fn select(
        &mut self,
        lane: Lane,
        jobs: &Jobs,
        mut test: impl FnMut(&mut Watch<'a>) -> bool,
    ) -> Vec<(usize, Purpose)> {
        let scopes = match lane {
            Lane::Request(process) | Lane::Reply(process) => {
                let job = jobs.seat(process).job;
                [Scope::Rank(job, jobs.identity(process).rank.0), Scope::Job(job)]
            }
            Lane::Up(link) | Lane::Down(link) => {
                [Scope::Node(jobs.node_of_link(link)), Scope::Root]
            }
        };
        let mut hits = Vec::new();
        for &index in scopes.iter().filter_map(|scope| self.by_scope.get(scope)).flatten() {
            let watch = &mut self.watches[index];
            let is_target = match (&watch.trigger.target, scopes[0]) {
                (Target::Ranks(_, Some(ranks)), Scope::Rank(_, rank)) => ranks.contains(rank),
                _ => true,
            };
            if is_target && test(watch) {
                hits.push((watch.fault, watch.purpose));
            }
        }
        hits.sort_by_key(|hit| hit.0);
        hits
    }
}

impl Watch<'_> {
    fn matches(&mut self, lane: Lane, topic: Topic, bytes: Option<&[u8]>) -> bool {
        let trigger = self.trigger;
        if trigger.topic != topic && (trigger.topic != Topic::Any || bytes.is_none()) {
            return false;
        }
        let has_key = |key: &String| {
            let request =
                bytes.and_then(Frame::first).and_then(|frame| Request::decode(frame).ok());
            request.is_some_and(|(_, request)| request.key() == Some(key.as_bytes()))
        };
        let hit = match (trigger.after, lane.is_inward(), &trigger.key) {
            (false, true, key) => key.as_ref().is_none_or(has_key),
            (true, false, key) => key.is_none() || self.armed.remove(&lane),
            (true, true, Some(key)) if has_key(key) => {
                self.armed.insert(lane.reversed());
                false
            }
            _ => false,
        };
        hit && trigger.nth.is_none_or(|nth| {
            let count = self.counts.entry(lane).or_default();
            *count += 1;
            *count == nth
        })
    }
}
