//! What proxies and the root say to each other.
//!
//! The messages are framed as PMI-2, which can carry any bytes, and numbered, so that a reader
//! notices a repeated or a missing one.

use std::ops::ControlFlow;

use super::Violation;
use super::barriers::BarrierKey;
use crate::settings::Resent;
use crate::wire::{Decoder, Fields, Frame, Wire, WireError, Writer};
use crate::{Envelope, Group, JobId, ProcessId, Reply, Request, Status, Text};

/// What PMI-2's header can count, which is room for the longest request with every byte escaped.
const MAX_CONTROL: usize = 999_998;

const FRAMED: Envelope<'static> = Envelope { wire: Wire::Two, thrid: None };

/// How far a process has come with its proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Started,
    Initialized,
    Finalized,
}

/// A message from a proxy to the root.
#[derive(Debug)]
pub(super) enum Up<'a> {
    /// Whether all of the job's processes here have started.
    Launched(JobId, bool),
    /// The first of them has called init.
    Joined(JobId),
    Put(JobId, Text<'a>, Text<'a>),
    /// Ends puts that come ahead of a barrier.
    Flushed(JobId),
    /// All of a barrier's ranks here have entered it.
    Enter(JobId, BarrierKey),
    /// A rank has passed a fence that returns at once.
    Fenced(ProcessId),
    /// A request that only the root can answer, with a ticket for the answer and the wire format
    /// that it came in.
    Ask(ProcessId, u32, Wire, Request<'a>),
    /// The proxy cannot go on, and has killed its ranks.
    Quit(ProcessId),
    /// A process failed or left early. No status means that it lives, but its connection is gone.
    Left(ProcessId, Stage, Option<Status>),
    /// All of the job's processes here have ended.
    Done(JobId),
}

/// A message from the root to a proxy.
#[derive(Debug)]
pub(super) enum Down<'a> {
    Launch(JobId),
    Release(JobId, BarrierKey),
    /// Another node has put this key since.
    Forget(JobId, Text<'a>),
    /// The answer for a ticket and, if the call has failed, the key or name that it was about.
    Tell(u32, Reply<'a>, Text<'a>),
    Kill(JobId),
}

/// The numbering of one end of a control link.
#[derive(Debug, Default)]
pub(super) struct Sender(u32);

/// The reading of one end of a control link.
#[derive(Debug, Default)]
pub(super) struct Receiver {
    decoder: Decoder<MAX_CONTROL>,
    received: u32,
}

impl Sender {
    #[inline]
    fn end(&mut self, writer: &mut Writer<'_>) {
        self.0 = self.0.wrapping_add(1);
        writer.number("seq", self.0).end();
    }

    pub fn up(&mut self, message: &Up<'_>, out: &mut Vec<u8>) {
        let mut w;
        match message {
            Up::Launched(job, ok) => w = about(out, "launched", *job, |w| w.flag("ok", *ok)),
            Up::Joined(job) => w = about(out, "joined", *job, |w| w),
            Up::Put(job, key, value) => {
                w = about(out, "put", *job, |w| w.text("key", key).text("value", value))
            }
            Up::Enter(job, key) => w = about(out, "enter", *job, |w| write_barrier(key, w)),
            Up::Flushed(job) => w = about(out, "flushed", *job, |w| w),
            Up::Done(job) => w = about(out, "done", *job, |w| w),
            Up::Fenced(process) | Up::Quit(process) => {
                let command: &[u8] = if let Up::Quit(_) = message { b"quit" } else { b"fenced" };
                w = Writer::new(out, Wire::Two, command);
                w.number("id", process.0);
            }
            Up::Ask(process, ticket, wire, request) => {
                w = request.write(FRAMED, out);
                w.number("id", process.0).number("ticket", *ticket);
                if *wire == Wire::Two {
                    w.number("pmi", 2);
                }
            }
            Up::Left(process, stage, status) => {
                w = Writer::new(out, Wire::Two, b"left");
                w.number("id", process.0).number("stage", *stage as u8);
                match status {
                    Some(Status::Exited(code)) => w.number("code", *code),
                    Some(Status::Signalled(signal)) => w.number("signal", *signal),
                    None => &mut w,
                };
            }
        }
        self.end(&mut w);
    }

    pub fn down(&mut self, message: &Down<'_>, out: &mut Vec<u8>) {
        let mut w;
        match message {
            Down::Launch(job) => w = about(out, "launch", *job, |w| w),
            Down::Release(job, key) => w = about(out, "release", *job, |w| write_barrier(key, w)),
            Down::Forget(job, key) => w = about(out, "forget", *job, |w| w.text("key", key)),
            Down::Kill(job) => w = about(out, "kill", *job, |w| w),
            Down::Tell(ticket, reply, subject) => {
                w = reply.write(FRAMED, out);
                w.number("id", *ticket);
                if !subject.is_empty() {
                    w.text("key", subject);
                }
            }
        }
        self.end(&mut w);
    }
}

#[inline]
fn about<'o>(
    out: &'o mut Vec<u8>,
    command: &str,
    job: JobId,
    more: impl for<'w> FnOnce(&'w mut Writer<'o>) -> &'w mut Writer<'o>,
) -> Writer<'o> {
    let mut writer = Writer::new(out, Wire::Two, command.as_bytes());
    more(writer.number("id", job.0));
    writer
}

fn write_barrier<'w, 'o>((group, tag): &BarrierKey, w: &'w mut Writer<'o>) -> &'w mut Writer<'o> {
    group.write(Some(*tag).filter(|&tag| tag != 0), w);
    w
}

fn read_barrier<'a>(
    f: &Fields<'a>,
    group: crate::wire::Field<'a>,
) -> Result<BarrierKey, WireError> {
    Group::read(f, group).map(|(group, tag)| (group, tag.unwrap_or(0)))
}

impl<'a> Up<'a> {
    /// The message and its number.
    fn decode(frame: Frame<'a>) -> Result<(Self, u32), WireError> {
        let (command, f) = Fields::open(frame)?;
        let [id, seq, key, value, group, ticket, pmi] =
            f.pick(["id", "seq", "key", "value", "group", "ticket", "pmi"]);
        let id = f.number(id)?;
        let (job, process) = (JobId(id), ProcessId(id));
        let message = match command {
            b"put" => Self::Put(job, f.text(key)?, f.text(value)?),
            b"enter" => Self::Enter(job, read_barrier(&f, group)?),
            b"launched" => Self::Launched(job, f.pick(["ok"])[0].is_true()),
            b"joined" => Self::Joined(job),
            b"flushed" => Self::Flushed(job),
            b"done" => Self::Done(job),
            b"fenced" => Self::Fenced(process),
            b"quit" => Self::Quit(process),
            b"left" => {
                let [stage, code, signal] = f.pick(["stage", "code", "signal"]);
                let stages = [Stage::Started, Stage::Initialized, Stage::Finalized];
                let known = stages.get(f.number::<usize>(stage)?);
                let status = match (code.raw, signal.raw) {
                    (Some(_), _) => Some(Status::Exited(f.number(code)?)),
                    (_, Some(_)) => Some(Status::Signalled(f.number(signal)?)),
                    _ => None,
                };
                Self::Left(process, *known.ok_or_else(|| f.error("no valid", stage))?, status)
            }
            _ => {
                let wire = if pmi.raw.is_some() { Wire::Two } else { Wire::One };
                Self::Ask(process, f.number(ticket)?, wire, Request::decode(frame)?.1)
            }
        };
        Ok((message, f.number(seq)?))
    }
}

impl<'a> Down<'a> {
    /// The message and its number.
    fn decode(frame: Frame<'a>) -> Result<(Self, u32), WireError> {
        let (command, f) = Fields::open(frame)?;
        let [id, seq, key, group] = f.pick(["id", "seq", "key", "group"]);
        let id = f.number(id)?;
        let message = match command {
            b"release" => Self::Release(JobId(id), read_barrier(&f, group)?),
            b"launch" => Self::Launch(JobId(id)),
            b"forget" => Self::Forget(JobId(id), f.text(key)?),
            b"kill" => Self::Kill(JobId(id)),
            _ => Self::Tell(id, Reply::decode(frame)?.1, f.optional(key).unwrap_or_default()),
        };
        Ok((message, f.number(seq)?))
    }
}

impl Receiver {
    /// A copy that would read on as this one does, unless it is in the middle of a message.
    pub fn between_messages(&self) -> Option<Self> {
        let copy = Self { received: self.received, ..Self::default() };
        self.decoder.unread().is_empty().then_some(copy)
    }

    pub fn feed_up(
        &mut self,
        bytes: &[u8],
        resent: Resent,
        mut each: impl FnMut(Up<'_>) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        self.feed(bytes, resent, |frame, is_next| {
            let (message, seq) = Up::decode(frame).map_err(garbled)?;
            if is_next(seq)? { each(message) } else { Ok(()) }
        })
    }

    pub fn feed_down(
        &mut self,
        bytes: &[u8],
        resent: Resent,
        mut each: impl FnMut(Down<'_>) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        self.feed(bytes, resent, |frame, is_next| {
            let (message, seq) = Down::decode(frame).map_err(garbled)?;
            if is_next(seq)? { each(message) } else { Ok(()) }
        })
    }

    fn feed(
        &mut self,
        bytes: &[u8],
        resent: Resent,
        mut each: impl FnMut(
            Frame<'_>,
            &mut dyn FnMut(u32) -> Result<bool, Violation>,
        ) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        let received = &mut self.received;
        let mut is_next = |seq: u32| match seq.wrapping_sub(*received).cast_signed() {
            ..=0 if resent == Resent::Fatal => Err(format!("sent message {seq} twice")),
            ..=0 => Ok(false),
            1 => {
                *received = seq;
                Ok(true)
            }
            2.. => Err(format!("sent message {seq} after message {received}, so one was lost")),
        };
        let mut result = Ok(());
        let fed = self.decoder.feed(bytes, |frame| {
            result = each(frame, &mut is_next);
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        result.and(fed.map_err(garbled))
    }
}

pub(super) fn garbled(error: WireError) -> Violation {
    format!("sent {error}")
}

/// Whether a frame on a link between daemons is a message of the kind that goes that way.
pub fn is_control(frame: Frame<'_>, is_inward: bool) -> bool {
    if is_inward { Up::decode(frame).is_ok() } else { Down::decode(frame).is_ok() }
}
