//! A node's proxy: starts and watches the node's processes, and follows the root's orders.
//! [`requests`] has its answers to clients.

mod requests;

use std::collections::{BTreeMap, VecDeque};

use super::barriers::{BarrierKey, Barriers};
use super::control::{Down, Receiver, Sender, Stage, Up};
use super::store::{Slot, Store};
use super::{Alarm, Lane, Output, Party, Shared, Violation};
use crate::wire::{Decoder, Quoted, Wire};
use crate::{Answer, Call, Envelope, JobId, NodeId, ProcessId, Reply, Status};

#[derive(Debug)]
pub(super) struct Proxy {
    pub node: NodeId,
    /// In the order of their ids.
    pub jobs: Vec<LocalJob>,
    /// Requests that went to the root, with their tickets.
    pub asked: VecDeque<(u32, Call, Asker)>,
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
    joined: bool,
}

/// How a proxy's value stands to the root's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Freshness {
    #[default]
    Outdated,
    Unsent,
    Current,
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
    /// Replies without a `thrid` must keep their order, so reading stops while the root is asked.
    paused: bool,
}

impl Connection {
    pub fn unread(&self) -> &[u8] {
        self.decoder.unread()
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
    fn answer(&self, call: Call, answer: Answer<'_>, shared: &mut Shared) {
        if shared.connections[self.process.index()].open {
            let envelope = Envelope { wire: self.wire, thrid: self.thrid.as_deref() };
            let reply = Reply { call, answer };
            shared.outbox.send(Lane::Reply(self.process), call, |out| reply.encode(envelope, out));
        }
    }
}

impl Proxy {
    pub fn new(node: NodeId) -> Self {
        Self {
            node,
            jobs: Vec::new(),
            asked: VecDeque::new(),
            last_ticket: 0,
            sender: Sender::default(),
            receiver: Receiver::default(),
            orphaned: false,
        }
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
        let result = receiver.feed_down(bytes, |order| self.obey(order, shared));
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
                let kvs = &mut self.jobs[at].kvs;
                // An unsent value is newer still, and will replace the root's.
                if let Some(slot) =
                    kvs.find(&key).filter(|&slot| *kvs.note(slot) == Freshness::Current)
                {
                    *kvs.note(slot) = Freshness::Outdated;
                }
            }
            Down::Tell(ticket, reply) => {
                let at =
                    self.asked.iter().position(|asked| (asked.0, asked.1) == (ticket, reply.call));
                let asked = at.and_then(|at| self.asked.remove(at));
                let (_, call, asker) = asked.ok_or("answered a question that was not asked")?;
                shared.connections[asker.process.index()].deferred -= 1;
                asker.answer(call, reply.answer, shared);
                if asker.thrid.is_none() {
                    shared.connections[asker.process.index()].paused = false;
                    self.handle_client(asker.process, &[], shared);
                }
            }
            Down::Kill(job) => self.kill(self.jobs[self.find(job)?].id, shared),
        }
        Ok(())
    }

    fn release(
        &mut self,
        job: usize,
        key: &BarrierKey,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let job = &mut self.jobs[job];
        let released = job.barriers.release(key).ok_or("released a barrier that is not full")?;
        job.passed += u32::from(key.0 == crate::Group::World);
        for asker in released {
            shared.connections[asker.process.index()].deferred -= 1;
            let answer = if asker.tagged { Answer::Number(key.1.into()) } else { Answer::Done };
            asker.answer(Call::Barrier, answer, shared);
        }
        Ok(())
    }

    fn kill(&self, job: JobId, shared: &mut Shared) {
        for &process in shared.jobs[job].on_node(self.node) {
            let connection = &mut shared.connections[process.index()];
            // What a dying process still says must not become a second failure.
            connection.open = false;
            if !std::mem::replace(&mut connection.killed, true) && connection.running {
                shared.outbox.push(Output::Kill(process));
            }
        }
    }

    /// Without the root nothing can finish, so the node's processes are ended.
    pub fn lose_root(&mut self, text: String, shared: &mut Shared) {
        if !std::mem::replace(&mut self.orphaned, true) {
            shared.outbox.push(Output::Alarm(Alarm::Error, Party::Proxy(self.node), text));
            shared.outbox.push(Output::Close(Lane::Up(self.node)));
            self.jobs.iter().for_each(|job| self.kill(job.id, shared));
        }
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

    /// Drops a client that has broken the protocol.
    fn reject(&mut self, process: ProcessId, violation: Violation, shared: &mut Shared) {
        shared.outbox.push(Output::Alarm(Alarm::Error, Party::Process(process), violation));
        shared.outbox.push(Output::Close(Lane::Reply(process)));
        shared.connections[process.index()].open = false;
        // It has spoken, so it counts as a client even if it never got through init.
        self.report(Call::Exit, &Up::Left(process, Stage::Initialized, None), shared);
    }

    fn reject_half_request(&mut self, process: ProcessId, shared: &mut Shared) {
        let connection = &shared.connections[process.index()];
        if connection.open && !connection.paused && !connection.unread().is_empty() {
            let violation =
                format!("left in the middle of a request, {}", Quoted(connection.unread()));
            self.reject(process, violation, shared);
        }
    }

    pub fn handle_close(&mut self, process: ProcessId, shared: &mut Shared) {
        self.reject_half_request(process, shared);
        let connection = &mut shared.connections[process.index()];
        if std::mem::take(&mut connection.open) && connection.stage != Stage::Finalized {
            self.report(Call::Exit, &Up::Left(process, connection.stage, None), shared);
        }
    }

    pub fn handle_exit(&mut self, process: ProcessId, status: Status, shared: &mut Shared) {
        self.reject_half_request(process, shared);
        let connection = &mut shared.connections[process.index()];
        if !std::mem::take(&mut connection.running) {
            return;
        }
        connection.open = false;
        let (at, stage) = (connection.job as usize, connection.stage);
        let expected = match status {
            Status::SUCCESS => connection.killed || stage == Stage::Finalized,
            Status::KILLED => connection.killed,
            _ => false,
        };
        if !expected {
            self.report(Call::Exit, &Up::Left(process, stage, Some(status)), shared);
        }
        self.jobs[at].running -= 1;
        if self.jobs[at].running == 0 {
            self.report(Call::Exit, &Up::Done(self.jobs[at].id), shared);
        }
    }
}
