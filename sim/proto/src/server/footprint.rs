//! Which parts of the server's state an input will use, so that a search can tell which inputs
//! commute.
//!
//! Only everyday inputs are described. Any other may change all that its proxy, or the root, has.

use super::{Lane, Server};
use crate::{JobId, NodeId, ProcessId, Settings, Status, hash};

/// A part of a proxy's state if it names a node or a process, and else of the root's. Keys and names
/// are known by their hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// What a proxy knows of one process.
    Connection(ProcessId),
    /// Whether one of a job's ranks has called init, and for which version.
    Joined(Option<NodeId>, JobId),
    /// The barrier of a whole job.
    Barrier(Option<NodeId>, JobId),
    /// One key.
    Key(Option<NodeId>, JobId, u64),
    /// One node attribute.
    Attr(NodeId, JobId, u64),
    /// The keys that a proxy has yet to send.
    Unsent(NodeId, JobId),
    /// How many of a job's processes still run on a node.
    Running(NodeId, JobId),
    /// The nodes that have yet to start a job.
    Starting(JobId),
    /// The nodes whose processes have yet to end.
    Unfinished,
    /// A job's ring.
    Ring(JobId),
    /// The count of fences that return at once, and the gets that wait for it.
    Fences,
    /// One published name.
    Name(u64),
}

/// How an input uses a part. Two uses commute if they are the same, and not `Write`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// It only looks.
    Read,
    /// It changes it.
    Write,
    /// It counts itself in, along with others of the same number.
    Add(u16),
    /// It is the last `Add(0)` that was awaited. What it uses and sends after this follows from
    /// all of them, whichever came last.
    Complete,
}

impl Use {
    pub(super) fn counting(is_last: bool) -> Self {
        if is_last { Self::Complete } else { Self::Add(0) }
    }
}

pub(super) type Uses = Vec<(Part, Use)>;

/// Keys that are cut to the same length are one.
pub(super) fn key_hash(key: &[u8], settings: &Settings) -> u64 {
    hash(0, &key[..key.len().min(settings.longest_key.0)])
}

/// These append to `uses`, in order. They give `None` if the input is no everyday one. An input that
/// leads to any output but a send, a close or the launcher's end is none either.
impl Server<'_> {
    /// What [`handle_bytes`](Self::handle_bytes) would use.
    pub fn bytes_use(&self, lane: Lane, bytes: &[u8], uses: &mut Uses) -> Option<()> {
        let shared = &self.shared;
        match lane {
            Lane::Request(process) => {
                self.proxy_of(process).request_uses(process, bytes, shared, uses)
            }
            Lane::Down(node) => self.proxies[node.index()].order_uses(bytes, shared, uses),
            Lane::Up(node) => self.root.report_uses(node, bytes, shared, uses),
            Lane::Reply(_) => unreachable!("replies go to ranks"),
        }
    }

    /// What [`handle_exit`](Self::handle_exit) would use or, with no status, the close of the
    /// process's connection.
    pub fn end_uses(
        &self,
        process: ProcessId,
        status: Option<Status>,
        uses: &mut Uses,
    ) -> Option<()> {
        self.proxy_of(process).end_uses(process, status, &self.shared, uses)
    }

    fn proxy_of(&self, process: ProcessId) -> &super::Proxy {
        &self.proxies[self.shared.jobs.seat(process).node.index()]
    }
}
