//! Follows the conversation of a process whose client is not ours.

use std::ops::ControlFlow;

use pmisim_proto::wire::{Decoder, Frame, Wire};
use pmisim_proto::{Answer, Call, Identity, ProcessId, Reply, Request, Version};

use crate::oracle::Ticket;
use crate::{Activity, Launch, Port};

/// More open requests than a server accepts; past this the tap keeps no more.
const MAX_OPEN: usize = 1 << 16;

/// Sits between a real process and the cluster. It names the process's requests for faults, has
/// the values that it reads checked, and knows whether it awaits a reply.
#[derive(Debug)]
pub struct Tap {
    /// Who its environment says it is, until the server has told it otherwise.
    believed: Option<Identity>,
    requests: Decoder,
    /// The bytes of `requests` that no whole message has claimed yet.
    unsent: Vec<u8>,
    replies: Decoder,
    open: Vec<Open>,
    threaded: bool,
    garbled: bool,
    /// Whether the server's answers depend on how the bytes are cut.
    keeps_cuts: bool,
}

#[derive(Debug)]
struct Open {
    call: Call,
    thrid: Option<Vec<u8>>,
    tag: Option<u32>,
    ticket: Ticket,
}

impl Tap {
    /// The tap for a new process.
    pub fn new(launch: &Launch<'_>) -> Self {
        let (requests, unsent, replies, open) = Default::default();
        Self {
            believed: Some(launch.believed()),
            requests,
            unsent,
            replies,
            open,
            threaded: false,
            garbled: false,
            keeps_cuts: launch.settings.sees_writes(),
        }
    }

    /// Takes bytes that the process wrote. Each request goes on once it is whole, so that how the
    /// process cuts its writes cannot change the run; unless the model is one that it does change.
    pub fn handle_written(&mut self, process: ProcessId, bytes: &[u8], port: &mut Port<'_, '_>) {
        if self.keeps_cuts {
            return self.pass_on(process, bytes, port);
        }
        self.unsent.extend_from_slice(bytes);
        let (mut decoder, mut sent) = (std::mem::take(&mut self.requests), 0);
        if !self.garbled {
            let fed = decoder.feed(bytes, |frame| {
                let call = self.note(process, frame, port);
                let end = sent + frame.length();
                port.send(process, call, &self.unsent[std::mem::replace(&mut sent, end)..end]);
                ControlFlow::Continue(())
            });
            self.garbled = fed.is_err();
        }
        self.requests = decoder;
        self.unsent.drain(..sent);
        // The server must see what is wrong with them, and say so.
        if self.garbled {
            self.flush(process, port);
        }
    }

    /// Sends bytes on as they are, as the first call that they complete.
    fn pass_on(&mut self, process: ProcessId, bytes: &[u8], port: &mut Port<'_, '_>) {
        let (mut decoder, mut first) = (std::mem::take(&mut self.requests), None);
        let fed = decoder.feed(bytes, |frame| {
            first = first.or(Some(self.note(process, frame, port)));
            ControlFlow::Continue(())
        });
        if fed.is_ok() {
            self.requests = decoder;
        }
        if !bytes.is_empty() {
            port.send(process, first.unwrap_or(Call::Other), bytes);
        }
    }

    /// Sends on the start of a request whose rest is not coming.
    pub fn flush(&mut self, process: ProcessId, port: &mut Port<'_, '_>) {
        if !self.unsent.is_empty() {
            self.garbled = true;
            port.send(process, Call::Other, &std::mem::take(&mut self.unsent));
        }
    }

    /// The start of a request that the process has not finished writing.
    pub fn unfinished(&self) -> &[u8] {
        if self.keeps_cuts { self.requests.unread() } else { &self.unsent }
    }

    fn note(&mut self, process: ProcessId, frame: Frame<'_>, port: &mut Port<'_, '_>) -> Call {
        let Ok((envelope, request)) = Request::decode(frame) else { return Call::Other };
        if let (Request::Init(Version(1, _)), Some(believed)) = (&request, self.believed.take()) {
            port.check_identity(process, believed);
        }
        let tag = if let Request::Barrier { tag, .. } = request { tag } else { None };
        self.threaded |= tag.is_some()
            || envelope.thrid.is_some()
            || matches!(request, Request::FullInit { threaded: true, .. });
        let (call, ticket) = (request.call(), port.observe(process, &request));
        if call != Call::Abort && self.open.len() < MAX_OPEN {
            let thrid = envelope.thrid.filter(|_| envelope.wire == Wire::Two).map(Vec::from);
            self.open.push(Open { call, thrid, tag, ticket });
        }
        call
    }

    /// Takes bytes that the process is about to read.
    pub fn handle_delivered(&mut self, process: ProcessId, bytes: &[u8], port: &mut Port<'_, '_>) {
        let mut understood = true;
        let fed = self.replies.feed(bytes, |frame| {
            let answered = Reply::decode(frame).ok().and_then(|(envelope, reply)| {
                let is_for = |open: &Open| {
                    let same_tag =
                        reply.tag().is_none_or(|tag| tag == open.tag.unwrap_or(0).into());
                    let same_thread =
                        envelope.thrid.is_none() || open.thrid.as_deref() == envelope.thrid;
                    open.call == reply.call && same_thread && same_tag
                };
                let open = self.open.remove(self.open.iter().position(is_for)?);
                if !matches!(reply.answer, Answer::Failed(_)) {
                    port.check(process, open.ticket, &reply.answer);
                }
                Some(())
            });
            understood &= answered.is_some();
            ControlFlow::Continue(())
        });
        // What the client makes of such a reply is unknown, so nothing proves that it still waits.
        if fed.is_err() || !understood {
            self.handle_closed();
        }
    }

    /// Takes the news that the connection has closed, which ends every wait for a reply.
    pub fn handle_closed(&mut self) {
        self.open.clear();
        self.replies = Decoder::default();
    }

    /// The reply that the process awaits, if any.
    pub fn activity(&self) -> Option<Activity> {
        self.open.first().map(|open| Activity::Calling { call: open.call, threaded: self.threaded })
    }
}
