//! The queue of future events: a wheel of one bucket a millisecond, with message bytes inline.
//!
//! A heap of boxed events misses the cache on every level. Here writing and reading both stream
//! through pages, and a page that has been read is written again while it is still warm.

use std::collections::{BTreeMap, VecDeque};

use pmisim_proto::server::{Jobs, Lane, Party};
use pmisim_proto::{Call, NodeId, ProcessId};

use crate::Millis;
use crate::fault::Stray;

const SLOTS: u32 = u32::BITS;
const PAGE: usize = 4096;
const HEADER: usize = 10;

/// An event. Bytes come with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum What {
    Bytes(Lane, Call),
    Close(Lane),
    /// A proxy learns that a process has ended.
    Exit(ProcessId),
    Start(ProcessId),
    /// The bytes are the timer's token.
    Wake(ProcessId),
    /// A fault ends a party. The bytes are the fault's index.
    Die(Party),
    /// The event that this `hold` fault waits for has happened.
    Release(u32),
    /// A stranger comes to the root's port, and to those of this process.
    Stranger(Stray, Option<ProcessId>),
}

/// A lane's kind, and the number of its process or node.
#[inline]
pub(super) fn split(lane: Lane) -> (u64, u32) {
    match lane {
        Lane::Request(process) => (0, process.0),
        Lane::Reply(process) => (1, process.0),
        Lane::Up(node) => (2, node.0),
        Lane::Down(node) => (3, node.0),
    }
}

impl What {
    /// Its receiver, if that is a process.
    #[inline]
    pub fn process(self) -> Option<ProcessId> {
        match self {
            Self::Bytes(Lane::Reply(p), _)
            | Self::Close(Lane::Reply(p))
            | Self::Start(p)
            | Self::Wake(p)
            | Self::Die(Party::Process(p)) => Some(p),
            _ => None,
        }
    }

    pub fn receiver(self, jobs: &Jobs) -> Option<Party> {
        Some(match self {
            Self::Bytes(Lane::Request(p), _) | Self::Close(Lane::Request(p)) | Self::Exit(p) => {
                Party::Proxy(jobs.seat(p).node)
            }
            Self::Bytes(Lane::Down(node), _) | Self::Close(Lane::Down(node)) => Party::Proxy(node),
            Self::Bytes(Lane::Up(_), _) | Self::Close(Lane::Up(_)) | Self::Stranger(..) => {
                Party::Root
            }
            Self::Die(party) => party,
            _ => Party::Process(self.process()?),
        })
    }

    /// The event as one number, which is also what the digest is made of.
    #[inline]
    pub fn pack(self) -> u64 {
        let (kind, call, id) = match self {
            Self::Bytes(on, call) => (split(on).0, call as u8, split(on).1),
            Self::Close(on) => (4 + split(on).0, 0, split(on).1),
            Self::Exit(process) => (8, 0, process.0),
            Self::Start(process) => (9, 0, process.0),
            Self::Wake(process) => (10, 0, process.0),
            Self::Die(Party::Process(process)) => (11, 0, process.0),
            Self::Die(Party::Proxy(node)) => (12, 0, node.0),
            Self::Die(Party::Root) => (13, 0, 0),
            Self::Release(fault) => (14, 0, fault),
            Self::Stranger(stray, process) => (15, stray as u8, process.map_or(0, |p| p.0 + 1)),
        };
        kind | u64::from(call) << 8 | u64::from(id) << 16
    }

    #[inline]
    fn unpack(packed: u64) -> Self {
        let id = (packed >> 16) as u32;
        let (process, node) = (ProcessId(id), NodeId(id));
        let lane = [Lane::Request(process), Lane::Reply(process), Lane::Up(node), Lane::Down(node)]
            [packed as usize & 3];
        match packed as u8 {
            0..4 => Self::Bytes(lane, Call::ALL[usize::from((packed >> 8) as u8)]),
            4..8 => Self::Close(lane),
            8 => Self::Exit(process),
            9 => Self::Start(process),
            10 => Self::Wake(process),
            11 => Self::Die(Party::Process(process)),
            12 => Self::Die(Party::Proxy(node)),
            13 => Self::Die(Party::Root),
            14 => Self::Release(id),
            _ => Self::Stranger(
                Stray::ALL[usize::from((packed >> 8) as u8)],
                id.checked_sub(1).map(ProcessId),
            ),
        }
    }
}

/// Some events of one instant, in the order in which they were scheduled.
#[derive(Debug, Default)]
pub(crate) struct Page(Vec<u8>);

impl Page {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, what: What, bytes: &[u8]) {
        let header = u128::from(what.pack()) | (bytes.len() as u128) << 48;
        self.0.extend_from_slice(&header.to_le_bytes()[..HEADER]);
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    pub fn events(&self) -> impl Iterator<Item = (What, &[u8])> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (&[a, b, c, d, e, f, length @ ..], after) = rest.split_first_chunk::<HEADER>()?;
            let bytes;
            (bytes, rest) = after.split_at(u32::from_le_bytes(length) as usize);
            Some((What::unpack(u64::from_le_bytes([a, b, c, d, e, f, 0, 0])), bytes))
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    now: Millis,
    wheel: [Bucket; SLOTS as usize],
    /// One bit for each bucket that holds something.
    occupied: u32,
    /// Events past the wheel's reach. They were scheduled before any in the wheel for their
    /// instant.
    far: BTreeMap<Millis, Page>,
    spare: Vec<Page>,
}

#[derive(Debug, Default)]
struct Bucket {
    full: VecDeque<Page>,
    open: Page,
}

impl Agenda {
    #[inline]
    pub fn now(&self) -> Millis {
        self.now
    }

    #[inline(always)]
    pub fn push(&mut self, time: Millis, what: What, bytes: &[u8]) {
        if time - self.now >= SLOTS.into() {
            return self.far.entry(time).or_default().push(what, bytes);
        }
        let slot = time as u32 % SLOTS;
        self.occupied |= 1 << slot;
        let bucket = &mut self.wheel[slot as usize];
        if bucket.open.0.capacity() - bucket.open.0.len() < HEADER + bytes.len() {
            let fresh = self.spare.pop().unwrap_or_else(|| Page(Vec::with_capacity(PAGE)));
            let full = std::mem::replace(&mut bucket.open, fresh);
            bucket.full.extend(Some(full).filter(|page| !page.is_empty()));
        }
        bucket.open.push(what, bytes);
    }

    /// When the next event is due.
    #[inline]
    pub fn next_time(&self) -> Option<Millis> {
        let ahead = self.occupied.rotate_right(self.now as u32 % SLOTS).trailing_zeros();
        let near = (self.occupied != 0).then(|| self.now + Millis::from(ahead));
        near.into_iter().chain(self.far.first_key_value().map(|far| *far.0)).min()
    }

    /// Moves time on to the next events, unless they are due after `limit`, and takes them.
    #[inline]
    pub fn pop(&mut self, limit: Millis) -> Option<Page> {
        self.now = self.next_time().filter(|&time| time <= limit)?;
        if let Some(far) = self.far.first_entry().filter(|far| *far.key() == self.now) {
            return Some(far.remove());
        }
        let slot = self.now as u32 % SLOTS;
        let bucket = &mut self.wheel[slot as usize];
        bucket.full.pop_front().or_else(|| {
            self.occupied &= !(1 << slot);
            Some(std::mem::take(&mut bucket.open))
        })
    }

    /// Lets time pass up to `time`, or to the next event.
    pub fn idle_until(&mut self, time: Millis) {
        self.now = self.next_time().unwrap_or(time).min(time).max(self.now);
    }

    #[inline]
    pub fn recycle(&mut self, mut page: Page) {
        page.0.clear();
        self.spare.extend(Some(page).filter(|page| page.0.capacity() == PAGE));
    }
}
