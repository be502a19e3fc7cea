//! Applies a scenario's faults to the messages that trigger them.

use std::collections::BTreeMap;

use pmisim_proto::server::{Jobs, Lane, Party, Use};
use pmisim_proto::wire::Frame;
use pmisim_proto::{Answer, Call, ProcessId, Reply, Request};

use super::holds::Reason;
use super::triggers::{Purpose, Triggers};
use super::{Network, Resource, What};
use crate::export::Deed;
use crate::fault::{Kind, Strain, Target, Topic};
use crate::ranges::name;
use crate::{Fault, Millis};

/// The faults of a run, and how far each has come.
pub(crate) struct Injector<'a> {
    pub faults: &'a [Fault],
    /// By fault: its first firing.
    pub firings: Vec<Option<Firing>>,
    /// Whether a fault has done what no implementation could see.
    has_deceived: bool,
    /// Whether the daemons are not ours, so that nothing is known of their messages.
    pub has_opaque_links: bool,
    /// The worst that faults have done to each lane.
    pub damage: BTreeMap<Lane, Damage>,
    triggers: Triggers<'a>,
    /// The lanes that each `hold` fault holds; `None` once its event has happened.
    holding: Vec<Option<Vec<Lane>>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Firing {
    pub step: u64,
    lane: Lane,
    /// `None` is the start of the lane's process.
    topic: Option<Topic>,
    /// How many have followed it.
    pub more: u64,
}

impl Firing {
    pub fn describe(&self, fault: &Fault, jobs: &Jobs) -> String {
        let victim = match (self.topic, self.lane) {
            (None, Lane::Request(process)) => {
                format!("the start of {}", name(Party::Process(process), jobs))
            }
            (topic, lane) => message_name(lane, topic.unwrap_or(Topic::Any), jobs),
        };
        format!("fault `{}` hit {victim}", fault.brief())
    }
}

/// A fatal fault's hit on a message. Of two on one link, the greater is the likelier reason for a silence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Damage {
    /// False for a duplicate.
    pub loses: bool,
    step: u64,
    pub fault: usize,
    pub topic: Topic,
}

/// What faults have made of one message.
#[derive(Default)]
struct Parcel {
    bytes: Vec<u8>,
    copies: u32,
    delay: Millis,
    /// Where it is cut in two, and how long the second part waits; `None` is as long as it can.
    split: Option<(usize, Option<Millis>)>,
    /// The last byte in which a bit has flipped.
    changed: usize,
    merge: bool,
    /// Its receiver dies in its place.
    is_deadly: bool,
    close: Vec<Lane>,
}

impl<'a> Injector<'a> {
    pub fn new(faults: &'a [Fault], watches_all: bool) -> Self {
        Self {
            faults,
            firings: vec![None; faults.len()],
            has_deceived: false,
            has_opaque_links: false,
            damage: BTreeMap::new(),
            triggers: Triggers::new(faults, watches_all),
            holding: vec![Some(Vec::new()); faults.len()],
        }
    }

    #[inline]
    pub fn watches(&self, topic: Topic) -> bool {
        self.triggers.watch(topic)
    }

    /// Each fault that has fired, with its index.
    pub fn fired(&self) -> impl Iterator<Item = (usize, &'a Fault, Firing)> {
        let faults = self.faults.iter().zip(&self.firings).enumerate();
        faults.filter_map(|(index, (fault, firing))| Some((index, fault, (*firing)?)))
    }

    pub fn strain(&self) -> Strain {
        let fatal = self.fired().map(|fired| &fired.1.kind).filter(|kind| kind.is_fatal());
        Strain { fatal: fatal.collect(), is_unseen: self.has_deceived }
    }

    pub(super) fn is_satisfied(&self, fault: usize) -> bool {
        self.holding[fault].is_none()
    }

    pub(super) fn satisfy(&mut self, fault: u32) -> Vec<Lane> {
        self.holding[fault as usize].take().unwrap_or_default()
    }
}

impl Network<'_> {
    pub(super) fn send_through_faults(
        &mut self,
        lane: Lane,
        what: What,
        topic: Topic,
        bytes: &[u8],
        jobs: &Jobs,
    ) {
        let written = Some(bytes).filter(|_| matches!(what, What::Bytes(..)));
        let hits = self.injector.triggers.hits(lane, topic, written, jobs);
        let note = |journal: &mut Option<super::Journal>, arriving| {
            journal
                .iter_mut()
                .for_each(|journal| journal.sent(lane, topic, bytes.len(), arriving, jobs))
        };
        if hits.is_empty() {
            note(&mut self.journal, written.map_or(1, <[u8]>::len));
            return self.transmit(lane, what, bytes);
        }
        self.touch(Resource::Lane(lane), Use::Write);
        let mut parcel = Parcel { bytes: bytes.to_vec(), copies: 1, ..Parcel::default() };
        for &(fault, _) in hits.iter().filter(|hit| hit.1 == Purpose::Fire) {
            self.fire(fault, lane, Some(topic), jobs);
            let kind = &self.injector.faults[fault].kind;
            if kind.is_fatal() {
                self.touch(Resource::Lane(lane.reversed()), Use::Write);
                let damage = Damage {
                    loses: *kind != Kind::Duplicate,
                    step: self.ledger.step,
                    fault,
                    topic,
                };
                let worst = self.injector.damage.entry(lane).or_insert(damage);
                *worst = damage.max(*worst);
            }
            if matches!(kind, Kind::Hold(_) | Kind::Stall(_, None) | Kind::Merge) {
                self.touch(Resource::Holds, Use::Write);
            }
            self.apply(fault, lane, what, &mut parcel, jobs);
            self.injector.has_deceived |= kind.is_unseen(lane, &parcel.bytes, parcel.changed)
                || self.injector.has_opaque_links && kind.may_be_unseen(lane);
        }
        let length = written.map_or(1, |_| parcel.bytes.len());
        note(&mut self.journal, parcel.copies as usize * length + usize::from(parcel.is_deadly));
        if parcel.delay > 0 {
            self.transcribe(|| Deed::Delayed(lane, topic, parcel.delay));
        }
        self.dispatch(lane, what, parcel, jobs);
        for &(fault, _) in hits.iter().filter(|hit| hit.1 == Purpose::Release) {
            self.transmit(lane, What::Release(fault as u32), &[]);
        }
    }

    fn fire(&mut self, index: usize, lane: Lane, topic: Option<Topic>, jobs: &Jobs) {
        let firing = Firing { step: self.ledger.step, lane, topic, more: 0 };
        self.ledger.trace(|| firing.describe(&self.injector.faults[index], jobs));
        match &mut self.injector.firings[index] {
            Some(first) => first.more += 1,
            none => *none = Some(firing),
        }
    }

    /// The changes to a new process's environment, and whether its descriptor is closed.
    pub fn apply_at_launch(
        &mut self,
        process: ProcessId,
        env: &mut Vec<(String, Option<String>)>,
        jobs: &Jobs,
    ) -> bool {
        let mut close_fd = false;
        for (index, _) in self.injector.triggers.at_launch(process, jobs) {
            let (lane, kind) = (Lane::Request(process), &self.injector.faults[index].kind);
            self.fire(index, lane, None, jobs);
            self.injector.has_deceived |= kind.is_unseen(lane, &[], 0);
            match kind {
                Kind::Env(name, value) => env.push((name.clone(), value.clone())),
                _ => close_fd = true,
            }
        }
        close_fd
    }

    fn apply(&mut self, index: usize, lane: Lane, what: What, parcel: &mut Parcel, jobs: &Jobs) {
        let fault = &self.injector.faults[index];
        let length = parcel.bytes.len();
        // A given place past the end means the last one that still changes something.
        let mut place = |at: Option<u32>, low: usize| match at {
            _ if length <= low => 0,
            Some(at) => (at as usize).clamp(low, length - 1),
            None => low + self.chooser.below((length - low) as u32) as usize,
        };
        match fault.kind {
            Kind::Delay(by) => parcel.delay += by,
            Kind::Split(at) => parcel.split = Some((place(at, 1), Some(0))),
            Kind::Stall(at, time) => parcel.split = Some((place(at, 1), time)),
            Kind::Merge => parcel.merge = true,
            Kind::Hold(None) => self.holds.add(lane, Reason::Plain),
            Kind::Hold(Some(_)) => {
                if let Some(lanes) = &mut self.injector.holding[index] {
                    lanes.push(lane);
                    self.holds.add(lane, Reason::Until(index));
                }
            }
            Kind::Stray(stray) => self.do_at_once(What::Stranger(stray, lane.process()), &[]),
            Kind::Drop => parcel.copies = 0,
            Kind::Duplicate => parcel.copies += u32::from(parcel.copies > 0),
            Kind::Truncate(at) => parcel.bytes.truncate(place(at, 1)),
            Kind::Corrupt(at, bit) => {
                let at = place(at, 0);
                parcel.changed = at;
                let bit = 1 << bit.unwrap_or_else(|| self.chooser.below(7));
                parcel.bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= bit);
            }
            Kind::Disconnect => {
                parcel.copies *= u32::from(!lane.is_inward());
                parcel.close = vec![lane, lane.reversed()];
            }
            Kind::Partition => {
                parcel.copies = 0;
                self.cut.extend([lane, lane.reversed()]);
            }
            Kind::Fail => match what {
                What::Bytes(_, call) => self.refuse(lane, call, parcel),
                _ => unreachable!("mere news cannot fail"),
            },
            Kind::End(_) => {
                parcel.copies = 0;
                parcel.is_deadly = self.end(index, lane, jobs);
            }
            Kind::CloseFd | Kind::Env(..) => unreachable!("these have no trigger"),
        }
    }

    /// A rank gets an error reply. A daemon's write fails, and it sees its link as closed.
    fn refuse(&mut self, lane: Lane, call: Call, parcel: &mut Parcel) {
        let frame = Frame::first(&parcel.bytes);
        let (back, envelope) = match lane {
            Lane::Request(_) => {
                (lane.reversed(), frame.and_then(|f| Request::decode(f).ok()).map(|m| m.0))
            }
            Lane::Reply(_) => (lane, frame.and_then(|f| Reply::decode(f).ok()).map(|m| m.0)),
            Lane::Up(_) | Lane::Down(_) => {
                (parcel.copies, parcel.close) = (0, vec![lane.reversed()]);
                return;
            }
        };
        let mut reply = Vec::new();
        Reply { call, answer: Answer::failed("injected_fault") }
            .encode(envelope.unwrap_or_default(), &mut reply);
        parcel.copies = 0;
        if let Some(journal) = &mut self.journal {
            journal.inserted(back, reply.len());
        }
        self.transmit(back, What::Bytes(back, call), &reply);
    }

    /// A sender dies before it writes the message, and a receiver as the message arrives. True
    /// if it is a rank or a proxy that receives.
    fn end(&mut self, index: usize, lane: Lane, jobs: &Jobs) -> bool {
        let (victim, sends) = match (&self.injector.faults[index].trigger.target, lane) {
            (Target::Root, _) => (Party::Root, !lane.is_inward()),
            (_, Lane::Request(process) | Lane::Reply(process)) => {
                (Party::Process(process), lane.is_inward())
            }
            (_, Lane::Up(node) | Lane::Down(node)) => (Party::Proxy(node), lane.is_inward()),
        };
        let (what, fault) = (What::Die(victim), (index as u64).to_le_bytes());
        if sends {
            self.do_at_once(what, &fault);
            // Nothing that it writes in this instant may follow the message that it never wrote.
            match victim {
                Party::Process(process) => {
                    self.cut.insert(lane);
                    self.ledger.records[process.index()].is_dying = true;
                }
                _ => self.close(lane, jobs),
            }
        } else {
            self.transmit(lane, what, &fault);
        }
        !sends && victim != Party::Root
    }

    fn dispatch(&mut self, lane: Lane, what: What, parcel: Parcel, jobs: &Jobs) {
        // The lane keeps its order, so this delays the message even if it is held first.
        let due = self.agenda.now() + parcel.delay + self.latency(lane);
        let last = self.last_arrival(lane);
        *last = due.max(*last);
        for _ in 0..parcel.copies {
            match (parcel.split, what) {
                (Some((at @ 1.., pause)), _) if at < parcel.bytes.len() => {
                    let (head, tail) = parcel.bytes.split_at(at);
                    self.transmit(lane, what, head);
                    match pause {
                        Some(pause) => *self.last_arrival(lane) += pause,
                        None => self.holds.add(lane, Reason::Plain),
                    }
                    self.transmit(lane, what, tail);
                }
                (_, What::Bytes(_, call)) if parcel.merge && !self.holds.has(lane) => {
                    self.holds.add(lane, Reason::Merge(call, parcel.bytes.clone()));
                }
                _ => self.transmit(lane, what, &parcel.bytes),
            }
        }
        parcel.close.into_iter().for_each(|lane| self.close(lane, jobs));
    }
}

/// "the barrier request of rank 2".
pub(crate) fn message_name(lane: Lane, call: Topic, jobs: &Jobs) -> String {
    let node = |link| jobs.node_of_link(link);
    match lane {
        Lane::Request(process) | Lane::Reply(process) if call == Topic::Close => {
            format!("the close of the connection of {}", name(Party::Process(process), jobs))
        }
        Lane::Up(link) | Lane::Down(link) if call == Topic::Close => {
            format!("the close of the link of node {}", node(link))
        }
        Lane::Request(process) if call == Topic::EXIT => {
            format!("the news that {} had ended", name(Party::Process(process), jobs))
        }
        Lane::Request(process) => {
            format!("the {call} request of {}", name(Party::Process(process), jobs))
        }
        Lane::Reply(process) => {
            format!("the {call} reply to {}", name(Party::Process(process), jobs))
        }
        Lane::Up(link) => format!("the {call} message from node {} to the root", node(link)),
        Lane::Down(link) => format!("the {call} message from the root to node {}", node(link)),
    }
}
