//! A launcher that is not ours, in place of the model's server.
//!
//! The cluster still carries every message, so choices, faults and checks work as ever. But the
//! launcher starts and ends the ranks, and what passes between its daemons is opaque.

mod gate;
mod hints;
mod scenario;
mod waits;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

pub use gate::Caution;
pub(crate) use gate::Gate;
pub use hints::{host_name, node_named};
use pmisim_proto::server::{Jobs, Lane, Party};
use pmisim_proto::wire::{Decoder, Frame};
use pmisim_proto::{Answer, Call, JobId, NodeId, ProcessId, Reply, Spawn, Status};
pub(crate) use waits::waits;

use crate::LastWords;

/// The processes of a real launcher, with every link between them cut open.
pub trait Daemons {
    /// Hands them one thing, and waits until they have done all that they can about it.
    fn handle(&mut self, delivery: Delivery<'_>);

    /// Fixes how a process has ended, so that a kill comes too late. They must not notice yet.
    fn note_end(&mut self, process: ProcessId, status: Status);

    /// The next thing that they have done.
    fn poll(&mut self, jobs: &Jobs) -> Option<Act>;

    /// Changes a spawn so that the processes of `job` will be within reach.
    fn disguise(&mut self, job: JobId, spawn: &mut Spawn);

    /// How many nodes a spawn may ask for by name.
    fn named_nodes(&self) -> u32;

    /// Whether the root does nothing but wait for the rest of a stranger's greeting.
    fn is_stalled(&self) -> bool;
}

/// What can reach [`Daemons`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery<'a> {
    /// Bytes at the far end of a lane.
    Bytes(Lane, &'a [u8]),
    /// The end of a lane.
    Close(Lane),
    /// The news that a process has ended.
    Exit(ProcessId, Status),
    /// A stranger at the root's port sends these bytes, or with `None`, closes.
    Stranger(Option<&'a [u8]>),
    /// A fault ends the proxy of this link.
    Death(NodeId, Status),
}

/// What [`Daemons`] can do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Act {
    /// The root has asked for a proxy on this link. It starts when a byte comes down.
    Summoned(NodeId),
    /// Processes of one job have started, and none of them shares a node with a later one.
    Started(Vec<Birth>),
    /// Bytes have been written to a lane.
    Wrote(Lane, Vec<u8>),
    /// A lane has been closed.
    Closed(Lane),
    /// A process has been killed.
    Killed(ProcessId, Status),
    /// A daemon has failed an assertion, or has ended badly, with these words.
    Failed(Party, Option<Status>, LastWords),
    /// The launcher has exited.
    Finished(Status),
}

/// A process as a launcher has started it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Birth {
    /// Which one it is taken for.
    pub process: ProcessId,
    /// Its node, if that can be told.
    pub node: Option<NodeId>,
    /// The variables that the launcher has set or, with no value, removed.
    pub env: Vec<(String, Option<String>)>,
    /// Its arguments.
    pub args: Vec<Vec<u8>>,
    /// Its working directory, if a spawn has named that.
    pub directory: Option<Vec<u8>>,
}

/// What a cluster knows of a launcher that is not ours.
pub(crate) struct Foreign<'a> {
    pub daemons: &'a RefCell<dyn Daemons + 'a>,
    pub jobs: Jobs,
    pub gate: Gate,
    /// The call of the last delivery. What daemons then say to each other goes by its name.
    pub cause: Call,
    /// The links of the proxies that the root has not seen go.
    pub links: BTreeSet<NodeId>,
    /// The last lines of the daemon that has failed first.
    pub output: Vec<String>,
    /// The start of a reply whose rest has not been read.
    unfinished: BTreeMap<ProcessId, Vec<u8>>,
}

impl<'a> Foreign<'a> {
    pub fn new(daemons: &'a RefCell<dyn Daemons + 'a>, jobs: Jobs, gate: Gate) -> Self {
        let (links, output, unfinished) = Default::default();
        Self { daemons, jobs, gate, cause: Call::Launch, links, output, unfinished }
    }

    /// Fails, with the reason, if the launcher may not get these bytes.
    pub fn deliver(&mut self, cause: Call, delivery: Delivery<'_>) -> Result<(), &'static str> {
        let mut daemons = self.daemons.borrow_mut();
        self.cause = cause;
        let Delivery::Bytes(lane @ Lane::Request(process), bytes) = delivery else {
            if let Delivery::Close(Lane::Up(link)) = delivery {
                self.links.remove(&link);
            }
            daemons.handle(delivery);
            return Ok(());
        };
        let bytes = self.gate.pass(process, cause, bytes, |spawn| {
            let job = self.jobs.announce(spawn.apps.clone(), Some(process));
            daemons.disguise(job, spawn);
        })?;
        daemons.handle(Delivery::Bytes(lane, &bytes));
        Ok(())
    }

    /// Cuts what a proxy has written into replies, so that faults meet each one whole.
    pub fn replies(&mut self, process: ProcessId, bytes: &[u8]) -> Vec<(Call, Vec<u8>)> {
        let (pending, mut replies) = (self.unfinished.entry(process).or_default(), Vec::new());
        pending.extend_from_slice(bytes);
        while let Some(frame) = Frame::first(pending) {
            let reply = Reply::decode(frame).ok().map(|reply| reply.1);
            if let Some(Reply { call: Call::Kvsname, answer: Answer::Value(name) }) = &reply {
                self.jobs.rename(process, name);
            }
            let (call, length) = (reply.map_or(Call::Other, |reply| reply.call), frame.length());
            replies.push((call, pending.drain(..length).collect()));
        }
        if <Decoder>::default().feed(pending, |_| ControlFlow::Continue(())).is_err() {
            replies.push((Call::Other, std::mem::take(pending)));
        }
        replies
    }
}
