//! The links of the cluster: each direction delivers in order, after a chosen latency.

mod agenda;
mod backlog;
mod holds;
mod inject;
mod journal;
mod triggers;
mod walk;

use std::collections::BTreeSet;

pub(crate) use agenda::{Agenda, Page, What};
use backlog::Backlog;
pub use backlog::Channel;
use holds::Holds;
pub(crate) use inject::{Damage, Injector, message_name};
pub(crate) use journal::{Journal, Link, Site};
use pmisim_proto::server::{Jobs, Lane, Use};
use pmisim_proto::{Call, NodeId, ProcessId};
pub(crate) use walk::{Fork, NOT_DETERMINISTIC, Resource, Route, Step, Touch, Walk};

use crate::export::Deed;
use crate::fault::Topic;
use crate::ledger::Ledger;
use crate::service::Early;
use crate::{Chooser, Millis, Scenario};

/// The most bytes on their way at once. Only a script that writes without end gets this far.
const MAX_IN_FLIGHT: usize = 1 << 30;

pub(crate) struct Network<'a> {
    pub early: Early,
    pub agenda: Agenda,
    /// What faults do along with the present event, so that no other can come between.
    pub urgent: Page,
    pub chooser: Box<dyn Chooser + 'a>,
    pub ledger: Ledger<'a>,
    pub injector: Injector<'a>,
    /// Kept only for a search.
    pub journal: Option<Journal>,
    /// Kept only for a chooser that gives turns.
    backlog: Option<Backlog>,
    /// In an exhaustive search, this gives the turns, and no time passes.
    pub walk: Option<Box<Walk>>,
    /// When the last message on each lane arrives: inward and outward, by process and by node.
    process_lanes: Vec<[Millis; 2]>,
    node_lanes: Vec<[Millis; 2]>,
    /// Bytes sent and not yet delivered.
    pub in_flight: usize,
    /// Lanes that carry no more bytes.
    cut: BTreeSet<Lane>,
    holds: Holds,
}

impl<'a> Network<'a> {
    pub fn new(
        nodes: u32,
        scenario: &'a Scenario,
        chooser: Box<dyn Chooser + 'a>,
        ledger: Ledger<'a>,
    ) -> Self {
        let walk = scenario.steering.route.clone().map(|route| Walk::new(route).into());
        Self {
            agenda: Agenda::default(),
            urgent: Page::default(),
            backlog: (chooser.picks() || walk.is_some()).then(Backlog::default),
            walk,
            chooser,
            ledger,
            injector: Injector::new(&scenario.faults, scenario.steering.records),
            journal: scenario.steering.records.then(|| Journal::new(scenario.steering.transcribes)),
            process_lanes: Vec::new(),
            node_lanes: vec![[0; 2]; nodes as usize],
            in_flight: 0,
            early: Early::new(),
            cut: BTreeSet::new(),
            holds: Holds::default(),
        }
    }

    pub fn make_room(&mut self, processes: usize) {
        self.process_lanes.resize(processes, [0; 2]);
        self.ledger.records.resize(processes, Default::default());
    }

    /// Makes room for the link of a node's further proxy.
    pub fn add_link(&mut self, link: NodeId) {
        self.node_lanes.resize(self.node_lanes.len().max(link.index() + 1), [0; 2]);
    }

    #[inline]
    pub fn prefetch(&self, process: ProcessId) {
        std::hint::black_box(self.process_lanes[process.index()][0]);
    }

    fn do_at_once(&mut self, what: What, bytes: &[u8]) {
        self.in_flight += bytes.len();
        self.urgent.push(what, bytes);
    }

    /// Sets a timer.
    pub fn schedule(&mut self, after: Millis, what: What, bytes: &[u8]) {
        self.in_flight += bytes.len();
        match (&mut self.walk, &mut self.backlog) {
            (Some(walk), Some(backlog)) => backlog.push(walk.new_timer(), what, bytes, &mut **walk),
            _ => self.agenda.push(self.agenda.now() + after, what, bytes),
        }
    }

    /// Adds to the transcript, if one is kept.
    #[inline]
    pub fn transcribe(&mut self, deed: impl FnOnce() -> Deed) {
        if let Some(Journal { deeds: Some(deeds), .. }) = &mut self.journal {
            deeds.extend(Deed::fits(deeds).then(deed));
        }
    }

    /// Tells an exhaustive search what the present event has used.
    #[inline]
    pub fn touch(&mut self, resource: Resource, how: Use) {
        if let Some(walk) = &mut self.walk {
            walk.touch(resource, how);
        }
    }

    #[inline]
    pub fn send(&mut self, lane: Lane, call: Call, bytes: &[u8], jobs: &Jobs) {
        if self.cut.contains(&lane) {
            return self.touch(Resource::Lane(lane), Use::Read);
        }
        self.post(lane, What::Bytes(lane, call), Topic::Call(call), bytes, jobs);
    }

    /// The kernel tells a proxy of an exit, so the news needs no connection, but it follows the
    /// process's last bytes.
    pub fn send_exit(&mut self, process: ProcessId, jobs: &Jobs) {
        self.post(Lane::Request(process), What::Exit(process), Topic::EXIT, &[], jobs);
    }

    /// Closes a lane; its far end sees that after the bytes already sent.
    pub fn close(&mut self, lane: Lane, jobs: &Jobs) {
        self.touch(Resource::Lane(lane), Use::Write);
        if self.cut.insert(lane) {
            self.post(lane, What::Close(lane), Topic::Close, &[], jobs);
        }
    }

    #[inline(always)]
    fn post(&mut self, lane: Lane, what: What, topic: Topic, bytes: &[u8], jobs: &Jobs) {
        if self.injector.watches(topic) {
            self.send_through_faults(lane, what, topic, bytes, jobs);
        } else {
            self.transmit(lane, what, bytes);
        }
    }

    #[inline]
    pub fn transmit(&mut self, lane: Lane, what: What, bytes: &[u8]) {
        self.in_flight += bytes.len();
        if self.in_flight > MAX_IN_FLIGHT {
            return self.ledger.halt = Some("over 1 GiB of messages is on its way");
        }
        if self.holds.has(lane) {
            return self.transmit_held(lane, what, bytes);
        }
        self.carry(lane, what, bytes);
    }

    #[inline(always)]
    fn carry(&mut self, lane: Lane, what: What, bytes: &[u8]) {
        let now = self.agenda.now();
        let arrival = now + self.latency(lane);
        let last = self.last_arrival(lane);
        *last = arrival.max(*last);
        let time = *last;
        if self.backlog.is_some() && (time == now || self.walk.is_some()) {
            return self.line_up(lane, what, bytes);
        }
        self.agenda.push(time, what, bytes);
    }

    #[inline(never)]
    fn line_up(&mut self, lane: Lane, what: What, bytes: &[u8]) {
        let backlog = self.backlog.as_mut().expect("events take turns");
        match &mut self.walk {
            Some(walk) => backlog.push(walk.send(lane), what, bytes, &mut **walk),
            None => backlog.push(lane.into(), what, bytes, &mut *self.chooser),
        }
    }

    #[inline]
    pub fn latency(&mut self, lane: Lane) -> Millis {
        if self.backlog.is_some() { 0 } else { self.chooser.latency(lane) }
    }

    /// Whether an event is urgent, or waits for its turn. Time stands still until none does.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.urgent.is_empty() || self.backlog.as_ref().is_some_and(|backlog| !backlog.is_empty())
    }

    /// Takes the event whose turn it is, and swaps its bytes into `bytes`.
    #[inline]
    pub fn pick(&mut self, bytes: &mut Vec<u8>) -> Option<What> {
        let backlog = self.backlog.as_mut()?;
        let chooser = self.walk.as_deref_mut().map_or(&mut *self.chooser, |walk| walk);
        let Some(channel) = chooser.pick() else {
            self.ledger.halt = self.ledger.halt.or((!backlog.is_empty()).then_some(walk::GIVEN_UP));
            return None;
        };
        Some(backlog.pop(channel, bytes, chooser))
    }

    /// Makes whatever is sent on `lane` next arrive no sooner than this long from now.
    #[inline]
    pub fn delay(&mut self, lane: Lane, by: Millis) {
        if by > 0 {
            let time = self.agenda.now() + by;
            let last = self.last_arrival(lane);
            *last = time.max(*last);
        }
    }

    #[inline]
    fn last_arrival(&mut self, lane: Lane) -> &mut Millis {
        match lane {
            Lane::Request(process) => &mut self.process_lanes[process.index()][0],
            Lane::Reply(process) => &mut self.process_lanes[process.index()][1],
            Lane::Up(node) => &mut self.node_lanes[node.index()][0],
            Lane::Down(node) => &mut self.node_lanes[node.index()][1],
        }
    }
}
