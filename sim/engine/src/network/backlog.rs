//! Events that wait for their turn, under a chooser that gives turns.

use pmisim_proto::server::Lane;

use super::What;
use crate::Chooser;

const NONE: u32 = u32::MAX;

/// Something whose events come in order: one direction of a link, or a single timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel(u32);

impl Channel {
    /// Two directions for each of three kinds: a process's link, a node's link and a timer.
    const KINDS: u32 = 6;

    /// The timer of this number.
    pub(super) fn timer(number: u32) -> Self {
        Self(number * Self::KINDS + 4)
    }

    /// A small number that no other channel has.
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    /// A small number that only the other direction has too.
    #[inline]
    pub(crate) fn link(self) -> usize {
        self.index() / 2
    }
}

impl From<Lane> for Channel {
    #[inline]
    fn from(lane: Lane) -> Self {
        let (kind, id) = super::agenda::split(lane);
        Self(id * Self::KINDS + kind as u32)
    }
}

/// A list of events for each channel. Their slots, with the buffers in them, are used again.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// By channel: its first slot and its last.
    ends: Vec<(u32, u32)>,
    slots: Vec<Slot>,
    free: Vec<u32>,
}

#[derive(Debug)]
struct Slot {
    what: What,
    bytes: Vec<u8>,
    next: u32,
}

impl Backlog {
    #[inline]
    pub fn push(&mut self, channel: Channel, what: What, bytes: &[u8], chooser: &mut dyn Chooser) {
        let at = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot { what, bytes: Vec::with_capacity(160), next: NONE });
            self.slots.len() as u32 - 1
        });
        let slot = &mut self.slots[at as usize];
        (slot.what, slot.next) = (what, NONE);
        slot.bytes.clear();
        slot.bytes.extend_from_slice(bytes);
        if self.ends.len() <= channel.index() {
            self.ends.resize(2 * channel.index() + 1, (NONE, NONE));
        }
        let (first, last) = &mut self.ends[channel.index()];
        if *first == NONE {
            *first = at;
            chooser.offer(channel);
        } else {
            self.slots[*last as usize].next = at;
        }
        *last = at;
    }

    /// Takes the channel's first event, and swaps its bytes into `bytes`.
    #[inline]
    pub fn pop(
        &mut self,
        channel: Channel,
        bytes: &mut Vec<u8>,
        chooser: &mut dyn Chooser,
    ) -> What {
        let first = &mut self.ends[channel.index()].0;
        let slot = &mut self.slots[*first as usize];
        self.free.push(std::mem::replace(first, slot.next));
        if slot.next != NONE {
            chooser.offer(channel);
        }
        std::mem::swap(bytes, &mut slot.bytes);
        slot.what
    }

    pub fn is_empty(&self) -> bool {
        self.free.len() == self.slots.len()
    }
}
