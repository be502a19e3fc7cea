//! A node's proxy: starts the node's processes, serves them, and follows the root's orders.
//!
//! A request passes through [`reading`] and [`screening`] to [`requests`], which hands on to
//! [`keys`] and [`entries`]. [`sharing`] reads for a proxy that has one buffer for its node.
//! [`endings`] watches the processes go, and [`footprint`] says what each input touches.

mod endings;
mod entries;
mod footprint;
mod keys;
mod reading;
mod requests;
mod screening;
mod sharing;

use std::collections::{BTreeMap, VecDeque};

use super::barriers::Barriers;
use super::control::{Down, Receiver, Sender, Stage, Up};
use super::dialect::{Detail, Facts};
use super::store::{Slot, Store};
use super::{Lane, Output, Shared, Violation};
use crate::wire::{Decoder, Wire};
use crate::{Answer, Call, Envelope, JobId, NodeId, ProcessId, Reply, Version};
use keys::Freshness;
use sharing::NodeInput;

/// The most requests that a process may have open: one for each of more threads than a node has.
const MAX_DEFERRED: u32 = 4096;

#[derive(Debug, Default)]
pub(super) struct Proxy {
    pub node: NodeId,
    /// In the order of their ids.
    pub jobs: Vec<LocalJob>,
    /// Requests that went to the root, with their tickets.
    pub asked: VecDeque<(u32, Call, Asker)>,
    /// The processes whose last request was passed over: its call, and why.
    pub ignored: BTreeMap<ProcessId, (Call, String)>,
    /// Only where ranks are not read each by itself.
    input: Option<Box<NodeInput>>,
    last_ticket: u32,
    sender: Sender,
    receiver: Receiver,
    orphaned: bool,
}

/// A job's part on one node.
#[derive(Debug, Default)]
pub(super) struct LocalJob {
    pub id: JobId,
    pub barriers: Barriers<Asker>,
    /// How many barriers of the whole job have been released.
    pub passed: u32,
    pub attr_waiters: BTreeMap<Vec<u8>, Vec<Asker>>,
    attrs: Store<()>,
    /// What ranks here have put. The root answers for the rest.
    kvs: Store<Freshness>,
    unsent: Vec<Slot>,
    running: usize,
    /// What the first `init` here agreed on.
    version: Option<Version>,
    /// Its processes have been killed because one on the node left early.
    is_cleared: bool,
    /// How many of its connections have closed before finalize.
    early_closes: u32,
}

/// What a proxy knows of one process.
#[derive(Debug, Default)]
pub(super) struct Connection {
    decoder: Decoder,
    /// The index of its job in the proxy's list.
    job: u32,
    /// How many of its requests await an answer.
    deferred: u32,
    stage: Stage,
    open: bool,
    running: bool,
    killed: bool,
    closed_early: bool,
    /// Whether an `init` of its own has succeeded.
    has_version: bool,
    /// Replies without a `thrid` must keep their order, so reading stops while the root is asked.
    paused: bool,
}

impl Connection {
    pub fn unread(&self) -> &[u8] {
        self.decoder.unread()
    }

    fn is_read(&self) -> bool {
        self.open && !self.paused
    }

    /// Counts a request that will be answered later.
    fn defer(&mut self) -> Result<(), Violation> {
        self.deferred += 1;
        if self.deferred > MAX_DEFERRED {
            return Err(format!("has over {MAX_DEFERRED} requests open at once"));
        }
        Ok(())
    }
}

/// Who gets a reply that comes later.
#[derive(Debug)]
pub(super) struct Asker {
    pub process: ProcessId,
    wire: Wire,
    tagged: bool,
    thrid: Option<Box<[u8]>>,
}

impl Asker {
    fn new(process: ProcessId, envelope: Envelope<'_>) -> Self {
        Self { process, wire: envelope.wire, tagged: false, thrid: envelope.thrid.map(Box::from) }
    }

    #[inline]
    fn answer(&self, call: Call, answer: Answer<'_>, detail: Detail<'_>, shared: &mut Shared) {
        if shared.connections[self.process.index()].open {
            let facts =
                Facts { settings: shared.settings, jobs: &shared.jobs, process: self.process };
            let envelope = Envelope { wire: self.wire, thrid: self.thrid.as_deref() };
            facts.answer(envelope, &Reply { call, answer }, detail, &mut shared.outbox);
        }
    }
}

impl Proxy {
    pub fn new(node: NodeId) -> Self {
        Self { node, ..Self::default() }
    }

    fn report(&mut self, call: Call, message: &Up<'_>, shared: &mut Shared) {
        if !self.orphaned {
            shared.outbox.send(Lane::Up(self.node), call, |out| self.sender.up(message, out));
        }
    }

    fn find(&self, job: JobId) -> Result<usize, Violation> {
        let found = self.jobs.binary_search_by_key(&job, |local| local.id);
        found.map_err(|_| format!("named job {job}, which does not run here"))
    }

    pub fn handle_root(&mut self, bytes: &[u8], shared: &mut Shared) {
        if self.orphaned {
            return;
        }
        let mut receiver = std::mem::take(&mut self.receiver);
        let resent = shared.settings.resent;
        let result = receiver.feed_down(bytes, resent, |order| self.obey(order, shared));
        self.receiver = receiver;
        if let Err(violation) = result {
            self.lose_root(format!("gave up, as the root {violation}"), shared);
        }
    }

    fn obey(&mut self, order: Down<'_>, shared: &mut Shared) -> Result<(), Violation> {
        match order {
            Down::Launch(id) => {
                let is_new =
                    self.jobs.last().is_none_or(|last| last.id < id) && id.0 < shared.jobs.count();
                if !is_new || shared.jobs[id].on_node(self.node).is_empty() {
                    return Err(format!("launched job {id}, which is not due here"));
                }
                self.jobs.reserve_exact(usize::from(self.jobs.is_empty()));
                self.jobs.push(LocalJob { id, ..LocalJob::default() });
                shared.outbox.push(Output::Launch(self.node, id));
            }
            Down::Release(job, key) => self.release(self.find(job)?, &key, shared)?,
            Down::Forget(job, key) => {
                let at = self.find(job)?;
                self.jobs[at].forget(&key);
            }
            Down::Tell(ticket, reply, subject) => {
                let at =
                    self.asked.iter().position(|asked| (asked.0, asked.1) == (ticket, reply.call));
                let asked = at.and_then(|at| self.asked.remove(at));
                let (_, call, asker) = asked.ok_or("answered a question that was not asked")?;
                shared.connections[asker.process.index()].deferred -= 1;
                asker.answer(call, reply.answer, Detail::about(&subject), shared);
                if asker.thrid.is_none() {
                    shared.connections[asker.process.index()].paused = false;
                    self.handle_client(asker.process, &[], shared);
                }
            }
            Down::Kill(job) => self.kill(self.jobs[self.find(job)?].id, shared),
        }
        Ok(())
    }

    pub fn handle_launched(&mut self, job: JobId, started: usize, shared: &mut Shared) {
        let at = self.find(job).expect("the caller answers a launch");
        let locals = shared.jobs[job].on_node(self.node);
        for &process in &locals[..started] {
            let connection = &mut shared.connections[process.index()];
            // The order to kill can come in the same read as the order to launch.
            if connection.killed {
                shared.outbox.push(Output::Kill(process));
            }
            (connection.job, connection.running, connection.open) =
                (at as u32, true, !connection.killed);
        }
        self.jobs[at].running = started;
        self.report(Call::Launch, &Up::Launched(job, started == locals.len()), shared);
        if started == 0 {
            self.report(Call::Exit, &Up::Done(job), shared);
        }
    }
}
