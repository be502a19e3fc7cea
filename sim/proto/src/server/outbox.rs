//! What the server asks of whoever runs it.

use std::collections::VecDeque;

use crate::{Call, JobId, NodeId, ProcessId, Status};

/// One put can answer every rank of a large node with a long value.
const MAX_QUEUED: usize = 512 << 20;

/// One direction of one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// From a process to its proxy.
    Request(ProcessId),
    /// From a proxy to one of its processes.
    Reply(ProcessId),
    /// From a proxy to the root.
    Up(NodeId),
    /// From the root to a proxy.
    Down(NodeId),
}

impl Lane {
    /// The other direction of the same link.
    pub fn reversed(self) -> Self {
        match self {
            Self::Request(process) => Self::Reply(process),
            Self::Reply(process) => Self::Request(process),
            Self::Up(node) => Self::Down(node),
            Self::Down(node) => Self::Up(node),
        }
    }

    /// The process whose link it is, unless it is a proxy's.
    pub fn process(self) -> Option<ProcessId> {
        match self {
            Self::Request(process) | Self::Reply(process) => Some(process),
            Self::Up(_) | Self::Down(_) => None,
        }
    }

    /// Whether it leads towards the root.
    pub fn is_inward(self) -> bool {
        matches!(self, Self::Request(_) | Self::Up(_))
    }
}

/// Anything that runs in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    /// A rank of some job.
    Process(ProcessId),
    /// A node's proxy.
    Proxy(NodeId),
    /// The root.
    Root,
}

/// Why the server raises an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    /// A peer broke the protocol or went away.
    Error,
    /// The party failed an assertion.
    Assertion,
    /// The party crashed.
    Crash,
    /// A limit of this implementation, or of the model's knowledge, was reached.
    Limit,
}

/// Something for the server's caller to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output<'a> {
    /// Write these bytes, which concern this call.
    Send(Lane, Call, &'a [u8]),
    /// Close the link of this lane.
    Close(Lane),
    /// Start the job's processes on this node in order, then call
    /// [`handle_launched`](super::Server::handle_launched).
    Launch(NodeId, JobId),
    /// Kill this process, and report its exit as usual.
    Kill(ProcessId),
    /// Note a failure. The text continues a sentence that starts with the party's name.
    Alarm(Alarm, Party, String),
    /// This proxy is dead. Close its links, and give it nothing more.
    Died(NodeId),
    /// The launcher ends so. Unless the root has crashed, every process has ended.
    Finished(Status),
}

#[derive(Debug)]
enum Entry {
    Send(Lane, Call, usize),
    Other(Output<'static>),
}

/// One queue for all proxies and the root, so that a node costs no buffer of its own.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    entries: VecDeque<Entry>,
    bytes: Vec<u8>,
    polled: usize,
}

impl Outbox {
    /// Queues whatever `write` appends as one write.
    #[inline]
    pub fn send(&mut self, lane: Lane, call: Call, write: impl FnOnce(&mut Vec<u8>)) {
        if self.polled == self.bytes.len() && self.entries.is_empty() {
            self.bytes.clear();
            self.polled = 0;
        }
        if self.bytes.len() > MAX_QUEUED {
            return self.alarm(Alarm::Limit, Party::Root, "has over 512 MiB to send at once");
        }
        write(&mut self.bytes);
        self.entries.push_back(Entry::Send(lane, call, self.bytes.len()));
    }

    pub fn push(&mut self, output: Output<'static>) {
        self.entries.push_back(Entry::Other(output));
    }

    #[cold]
    pub fn alarm(&mut self, alarm: Alarm, party: Party, text: impl Into<String>) {
        self.push(Output::Alarm(alarm, party, text.into()));
    }

    #[inline]
    pub fn poll(&mut self) -> Option<Output<'_>> {
        Some(match self.entries.pop_front()? {
            Entry::Send(lane, call, end) => {
                Output::Send(lane, call, &self.bytes[std::mem::replace(&mut self.polled, end)..end])
            }
            Entry::Other(output) => output,
        })
    }
}
