//! What one scripted rank remembers. There can be millions, so the rare parts are boxed.

use pmisim_proto::{Call, JobId};

use crate::caller::{Caller, Flight};

#[derive(Debug)]
pub(super) struct Process {
    pub caller: Caller,
    pub main: Thread,
    pub extra: Option<Box<Extra>>,
}

#[derive(Debug, Default)]
pub(super) struct Extra {
    /// Those of a `threads` step, while the main thread waits for them.
    pub threads: Vec<Thread>,
    /// Names learnt from raw replies and from spawns.
    pub job: Vec<u8>,
    pub parent: Vec<u8>,
    pub spawned: Vec<u8>,
    pub spawned_job: Option<JobId>,
    /// The last value read, kept only if some step uses it.
    pub value: Vec<u8>,
    pub raw_reply: Vec<u8>,
    /// Raw reads that timed out in a row.
    pub silences: u32,
    /// Counts raw reads, so that the timer of one that has ended is known to be stale.
    pub reads: u32,
    pub env: Vec<(String, Option<String>)>,
}

#[derive(Debug)]
pub(super) struct Thread {
    pub program: u32,
    pub step: u32,
    /// How often the step has been repeated.
    pub counter: u32,
    pub state: State,
}

#[derive(Debug)]
pub(super) enum State {
    Ready,
    Calling(Flight),
    /// Awaits any message, past the client. It has the call that was written and the read's number.
    Reading(Call, u32),
    Asleep,
    Meeting,
    Joining,
    Done,
}

impl Thread {
    pub fn new(program: u32) -> Self {
        Self { program, step: 0, counter: 0, state: State::Ready }
    }

    /// The call whose reply it awaits.
    #[inline]
    pub fn awaits(&self) -> Option<Call> {
        match &self.state {
            State::Calling(flight) => Some(flight.call()),
            State::Reading(call, _) => Some(*call),
            _ => None,
        }
    }
}

impl Process {
    pub fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    /// The main thread is number 0.
    #[inline]
    pub fn threads(&self) -> impl Iterator<Item = &Thread> + Clone {
        std::iter::once(&self.main)
            .chain(self.extra.as_ref().map_or(&[][..], |extra| &extra.threads))
    }

    /// The calls under way, by thread.
    #[inline]
    pub fn flights(&self) -> impl Iterator<Item = (usize, &Flight)> {
        self.threads().enumerate().filter_map(|(number, thread)| match &thread.state {
            State::Calling(flight) => Some((number, flight)),
            _ => None,
        })
    }

    /// The number of the first thread of which `test` holds.
    #[inline]
    pub fn find(&self, test: impl Fn(&Thread) -> bool) -> Option<usize> {
        if test(&self.main) {
            Some(0)
        } else {
            Some(self.extra.as_ref()?.threads.iter().position(test)? + 1)
        }
    }

    #[inline]
    pub fn thread(&mut self, number: usize) -> &mut Thread {
        self.split(number).1
    }

    #[inline]
    pub fn split(&mut self, number: usize) -> (&mut Caller, &mut Thread) {
        match (number.checked_sub(1), &mut self.extra) {
            (Some(index), Some(extra)) => (&mut self.caller, &mut extra.threads[index]),
            _ => (&mut self.caller, &mut self.main),
        }
    }
}
