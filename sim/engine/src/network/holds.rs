//! Lanes whose traffic waits: for a `hold`, for the rest of a `stall`, or for a `merge`.

use std::collections::{BTreeMap, VecDeque};

use pmisim_proto::Call;
use pmisim_proto::server::{Lane, Use};

use super::{Network, Page, Resource, What};
use crate::export::Deed;

#[derive(Debug, Default)]
pub(super) struct Holds {
    /// Each lane's waits, oldest first. What is sent joins the last.
    lanes: BTreeMap<Lane, VecDeque<Held>>,
    /// Every wait's lane and number, oldest first; some may have ended since.
    order: VecDeque<(Lane, u64)>,
    count: u64,
}

#[derive(Debug)]
struct Held {
    number: u64,
    reason: Reason,
    events: Page,
}

#[derive(Debug)]
pub(super) enum Reason {
    /// It ends when nothing else can move, as all do.
    Plain,
    /// The event of the `hold` fault of this index ends it.
    Until(usize),
    /// This message waits to be joined to the next one.
    Merge(Call, Vec<u8>),
}

impl Holds {
    #[inline]
    pub fn has(&self, lane: Lane) -> bool {
        !self.lanes.is_empty() && self.lanes.contains_key(&lane)
    }

    /// Makes all that is sent on `lane` from now on wait. A lane that waits already takes on only
    /// a wait for an event.
    pub fn add(&mut self, lane: Lane, reason: Reason) {
        let waits = self.lanes.entry(lane).or_default();
        match (waits.back().map(|last| &last.reason), &reason) {
            (Some(Reason::Merge(..)), _) | (Some(_), Reason::Plain | Reason::Merge(..)) => {}
            _ => {
                self.count += 1;
                self.order.push_back((lane, self.count));
                waits.push_back(Held { number: self.count, reason, events: Page::default() });
            }
        }
    }

    fn end_first(&mut self, lane: Lane, test: impl FnOnce(&Held) -> bool) -> Option<Held> {
        let waits = self.lanes.get_mut(&lane)?;
        let first = waits.pop_front_if(|first| test(first))?;
        if waits.is_empty() {
            self.lanes.remove(&lane);
        }
        Some(first)
    }
}

impl Network<'_> {
    #[cold]
    pub(super) fn transmit_held(&mut self, lane: Lane, what: What, bytes: &[u8]) {
        self.touch(Resource::Lane(lane), Use::Write);
        let is_merge = |held: &Held| matches!(held.reason, Reason::Merge(..));
        let Some(Held { reason: Reason::Merge(call, mut merged), .. }) =
            self.holds.end_first(lane, is_merge)
        else {
            let last = self.holds.lanes.get_mut(&lane).and_then(VecDeque::back_mut);
            return last.expect("the lane is held").events.push(what, bytes);
        };
        self.in_flight += merged.len();
        let joins = matches!(what, What::Bytes(..));
        merged.extend(bytes.iter().filter(|_| joins));
        self.carry(lane, What::Bytes(lane, call), &merged);
        if !joins {
            self.carry(lane, what, bytes);
        }
    }

    /// Ends the lane's first wait if it has this number, and then each whose event has happened.
    fn release(&mut self, lane: Lane, number: Option<u64>) -> bool {
        let mut has_moved = false;
        while let Some(held) = self.holds.end_first(lane, |held| {
            Some(held.number) == number
                || matches!(held.reason, Reason::Until(fault) if self.injector.is_satisfied(fault))
        }) {
            has_moved = true;
            self.transcribe(|| Deed::Released(lane));
            if let Reason::Merge(call, bytes) = &held.reason {
                self.in_flight += bytes.len();
                self.carry(lane, What::Bytes(lane, *call), bytes);
            }
            held.events.events().for_each(|(what, bytes)| self.carry(lane, what, bytes));
        }
        has_moved
    }

    /// Releases the lanes that a `hold` fault holds, now that its event has happened.
    pub fn release_fault(&mut self, fault: u32) {
        self.touch(Resource::Holds, Use::Write);
        for lane in self.injector.satisfy(fault) {
            self.touch(Resource::Lane(lane), Use::Write);
            self.release(lane, None);
        }
    }

    /// Ends the wait that has lasted longest. False if there is none.
    pub fn release_oldest(&mut self) -> bool {
        self.walk.iter_mut().for_each(|walk| walk.come_to_rest());
        while let Some((lane, number)) = self.holds.order.pop_front() {
            if self.release(lane, Some(number)) {
                return true;
            }
        }
        false
    }
}
