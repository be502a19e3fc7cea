//! The links of the cluster: each direction delivers in order, after a chosen latency.

mod agenda;
mod inject;
mod triggers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub(crate) use agenda::{Agenda, Page, What};
pub(crate) use inject::{Damage, Injector, message_name};
use pmisim_proto::server::{Jobs, Lane};
use pmisim_proto::{Call, ProcessId};

use crate::ledger::Ledger;
use crate::service::Early;
use crate::{Chooser, Fault, Millis};

/// The most bytes on their way at once. Only a script that writes without end gets this far.
const MAX_IN_FLIGHT: usize = 1 << 30;

pub(crate) struct Network<'a> {
    pub early: Early,
    pub agenda: Agenda,
    pub chooser: Box<dyn Chooser + 'a>,
    pub ledger: Ledger<'a>,
    pub injector: Injector<'a>,
    /// When the last message on each lane arrives: inward and outward, by process and by node.
    process_lanes: Vec<[Millis; 2]>,
    node_lanes: Vec<[Millis; 2]>,
    /// Bytes sent and not yet delivered.
    pub in_flight: usize,
    /// Lanes that carry no more bytes.
    cut: BTreeSet<Lane>,
    held: BTreeMap<Lane, Held>,
    /// Lanes in the order in which they were held; some may have been released since.
    held_order: VecDeque<Lane>,
}

/// A lane whose traffic waits.
#[derive(Debug, Default)]
struct Held {
    events: Page,
    /// The `hold` fault whose event ends the wait.
    fault: Option<u32>,
    /// A message that waits to be joined to the next one.
    merging: Option<(Call, Vec<u8>)>,
}

impl<'a> Network<'a> {
    pub fn new(
        nodes: u32,
        faults: &'a [Fault],
        chooser: Box<dyn Chooser + 'a>,
        ledger: Ledger<'a>,
    ) -> Self {
        Self {
            agenda: Agenda::default(),
            chooser,
            ledger,
            injector: Injector::new(faults),
            process_lanes: Vec::new(),
            node_lanes: vec![[0; 2]; nodes as usize],
            in_flight: 0,
            early: Early::new(),
            cut: BTreeSet::new(),
            held: BTreeMap::new(),
            held_order: VecDeque::new(),
        }
    }

    pub fn make_room(&mut self, processes: usize) {
        self.process_lanes.resize(processes, [0; 2]);
        self.ledger.records.resize(processes, Default::default());
    }

    #[inline]
    pub fn prefetch(&self, process: ProcessId) {
        std::hint::black_box(self.process_lanes[process.index()][0]);
    }

    /// Schedules an event that travels on no lane.
    pub fn schedule(&mut self, after: Millis, what: What, bytes: &[u8]) {
        self.in_flight += bytes.len();
        self.agenda.push(self.agenda.now() + after, what, bytes);
    }

    #[inline]
    pub fn send(&mut self, lane: Lane, call: Call, bytes: &[u8], jobs: &Jobs) {
        if self.cut.contains(&lane) {
            return;
        }
        if self.injector.watches(call) {
            self.send_through_faults(lane, What::Bytes(lane, call), call, bytes, jobs);
        } else {
            self.transmit(lane, What::Bytes(lane, call), bytes);
        }
    }

    /// The kernel tells a proxy of an exit, so the news needs no connection, but it follows the
    /// process's last bytes.
    pub fn send_exit(&mut self, process: ProcessId, jobs: &Jobs) {
        let lane = Lane::Request(process);
        if self.injector.watches(Call::Exit) {
            self.send_through_faults(lane, What::Exit(process), Call::Exit, &[], jobs);
        } else {
            self.transmit(lane, What::Exit(process), &[]);
        }
    }

    /// Closes a lane; its far end sees that after the bytes already sent.
    pub fn close(&mut self, lane: Lane) {
        if self.cut.insert(lane) {
            self.transmit(lane, What::Close(lane), &[]);
        }
    }

    #[inline]
    pub fn transmit(&mut self, lane: Lane, what: What, bytes: &[u8]) {
        self.in_flight += bytes.len();
        if self.in_flight > MAX_IN_FLIGHT {
            return self.ledger.halt = Some("over 1 GiB of messages is on its way");
        }
        if !self.held.is_empty() && self.held.contains_key(&lane) {
            return self.transmit_held(lane, what, bytes);
        }
        let arrival = self.agenda.now() + self.chooser.latency(lane);
        let last = self.last_arrival(lane);
        *last = arrival.max(*last);
        let time = *last;
        self.agenda.push(time, what, bytes);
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

    #[cold]
    fn transmit_held(&mut self, lane: Lane, what: What, bytes: &[u8]) {
        let held = self.held.get_mut(&lane).expect("the lane is held");
        let Some((call, mut merged)) = held.merging.take() else {
            return held.events.push(what, bytes);
        };
        self.held.remove(&lane);
        self.in_flight -= bytes.len();
        let joins = matches!(what, What::Bytes(..));
        merged.extend(bytes.iter().filter(|_| joins));
        self.transmit(lane, What::Bytes(lane, call), &merged);
        if !joins {
            self.transmit(lane, what, bytes);
        }
    }

    /// Makes all that is sent on `lane` from now on wait, unless it already does.
    fn hold(&mut self, lane: Lane, held: Held) {
        self.held.entry(lane).or_insert_with(|| {
            self.held_order.push_back(lane);
            held
        });
    }

    fn release(&mut self, lane: Lane) -> bool {
        let Some(held) = self.held.remove(&lane) else { return false };
        if let Some((call, bytes)) = &held.merging {
            self.transmit(lane, What::Bytes(lane, *call), bytes);
        }
        for (what, bytes) in held.events.events() {
            self.in_flight -= bytes.len();
            self.transmit(lane, what, bytes);
        }
        true
    }

    /// Releases the lanes that a `hold` fault holds, now that its event has happened.
    pub fn release_fault(&mut self, fault: u32) {
        for lane in self.injector.satisfy(fault) {
            if self.held.get(&lane).is_some_and(|held| held.fault == Some(fault)) {
                self.release(lane);
            }
        }
    }

    /// Releases the lane that has been held longest. False if none is held.
    pub fn release_oldest(&mut self) -> bool {
        while let Some(lane) = self.held_order.pop_front() {
            if self.release(lane) {
                return true;
            }
        }
        false
    }
}
