//! The root: starts jobs and hears the proxies. [`requests`], [`keys`] and [`fences`] have what it
//! does for clients, and [`endings`] decides the launcher's status.

mod endings;
mod fences;
mod footprint;
mod keys;
mod requests;
mod retirement;

use std::collections::{BTreeMap, BTreeSet};

use super::barriers::Barriers;
use super::control::{Down, Receiver, Sender, Up};
use super::proxy::Connection;
use super::store::Store;
use super::{Alarm, Lane, MAX_JOBS, MAX_PROCESSES, Output, Party, Shared, Violation};
use crate::settings::{FailedSpawn, FenceIdentity, SpawnReply, Strangers};
use crate::wire::{Quoted, Wire};
use crate::{Answer, Call, JobId, NodeId, ProcessId, Rank, Reply, Spawn, Status};
use endings::Tally;
pub(super) use fences::Fences;

/// The bytes with which a proxy says who it is.
const GREETING: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Root {
    pub jobs: Vec<RootJob>,
    /// Every fence that returned at once, of any job.
    pub fences_seen: u64,
    /// It awaits the rest of a stranger's greeting, and hears nobody else.
    pub stalled: bool,
    /// Requests that it has passed over, and why.
    pub ignored: Vec<(Ticket, String)>,
    links: Vec<Link>,
    names: BTreeMap<Vec<u8>, Vec<u8>>,
    /// How many jobs have processes left.
    running: usize,
    tally: Tally,
    ending: bool,
}

#[derive(Debug, Default)]
struct Link {
    sender: Sender,
    receiver: Receiver,
    open_barriers: u32,
    /// How many keys have come in a row.
    flushed: u32,
    /// How many processes its proxy has been told to start.
    started: usize,
    lost: bool,
    /// Whether its proxy has left for lack of ranks.
    has_retired: bool,
}

#[derive(Debug, Default)]
pub(super) struct RootJob {
    pub barriers: Barriers<NodeId>,
    pub fences: Fences,
    /// Each rank that has entered the ring, with the values for its left and right neighbours.
    pub ring: BTreeMap<Rank, (Ticket, Vec<u8>, Vec<u8>)>,
    /// The spawn request, until it is answered.
    pub spawn: Option<Ticket>,
    pub starting: BTreeSet<NodeId>,
    /// Gets that wait for a put, by key.
    pub awaited: BTreeMap<Vec<u8>, Vec<Ticket>>,
    running: BTreeSet<NodeId>,
    /// The nodes on which a status has come up that ends all jobs.
    failed: BTreeSet<NodeId>,
    /// How many processes of earlier jobs each node has had, where that matters.
    started_before: BTreeMap<NodeId, usize>,
    /// Each key with the node whose proxy has a copy.
    kvs: Store<Option<NodeId>>,
    /// Likewise, for keys that become readable when a barrier is released.
    staged: Store<Option<NodeId>>,
    joined: bool,
    /// The first process that left without calling init, and its status.
    absentee: Option<(ProcessId, Option<Status>)>,
    killed: bool,
}

/// Who gets the answer to a forwarded request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub process: ProcessId,
    number: u32,
    pub call: Call,
    wire: Wire,
}

impl Root {
    pub fn new(nodes: u32) -> Self {
        Self { links: (0..nodes).map(|_| Link::default()).collect(), ..Self::default() }
    }

    #[inline]
    fn order(&mut self, node: NodeId, call: Call, message: &Down<'_>, shared: &mut Shared) {
        self.links[node.index()].order(node, call, message, &mut shared.outbox);
    }

    /// Answers a request. `subject` is the key or name that a failure is about.
    fn tell(&mut self, ticket: Ticket, answer: Answer<'_>, subject: &[u8], shared: &mut Shared) {
        let (node, call) = (shared.jobs.seat(ticket.process).node, ticket.call);
        let subject =
            if matches!(answer, Answer::Failed(_) | Answer::Absent) { subject } else { &[] };
        self.order(
            node,
            call,
            &Down::Tell(ticket.number, Reply { call, answer }, subject.into()),
            shared,
        );
    }

    /// Starts a job, or says why not.
    pub fn start(
        &mut self,
        spawn: Spawn,
        asker: Option<Ticket>,
        shared: &mut Shared,
    ) -> Result<(), &'static str> {
        let size: u64 = spawn.apps.iter().map(|app| u64::from(app.size)).sum();
        if size == 0 {
            return Err("no_processes");
        } else if self.ending {
            return Err("job_is_ending");
        } else if !shared.jobs.has_room(size) {
            let text =
                format!("was asked for over {MAX_PROCESSES} processes or {MAX_JOBS} jobs in all");
            shared.outbox.alarm(Alarm::Limit, Party::Root, text);
            return Err("too_many_processes");
        }
        let id = shared.jobs.add(spawn.apps, asker.map(|ticket| ticket.process), shared.settings);
        shared.connections.resize_with(shared.jobs.process_count() as usize, Connection::default);
        let nodes: BTreeSet<NodeId> = shared.jobs[id].nodes().collect();
        // A parent waits for its children outside PMI, so they too must call init.
        let joined = asker.is_some();
        let mut job =
            RootJob { spawn: asker, joined, starting: nodes.clone(), ..RootJob::default() };
        for (key, value) in &spawn.preput {
            job.kvs.put(key, value).expect("one message cannot fill a store");
        }
        if shared.settings.fence_identity == FenceIdentity::Descriptor {
            for &node in &nodes {
                let started = &mut self.links[node.index()].started;
                job.started_before.insert(node, *started);
                *started += shared.jobs[id].on_node(node).len();
            }
        }
        if let Some(ticket) =
            job.spawn.take_if(|_| shared.settings.spawn_reply == SpawnReply::AtOnce)
        {
            self.tell_spawned(ticket, id, shared);
        }
        self.miss_retired(id, &nodes, shared);
        nodes.iter().for_each(|&node| self.order(node, Call::Launch, &Down::Launch(id), shared));
        self.jobs.push(RootJob { running: nodes, ..job });
        self.running += 1;
        Ok(())
    }

    pub fn handle_proxy(&mut self, node: NodeId, bytes: &[u8], shared: &mut Shared) {
        if self.links[node.index()].lost || self.stalled {
            return;
        }
        let mut receiver = std::mem::take(&mut self.links[node.index()].receiver);
        let resent = shared.settings.resent;
        let result = receiver.feed_up(bytes, resent, |message| self.hear(node, message, shared));
        self.links[node.index()].receiver = receiver;
        if let Err(violation) = result {
            self.lose(node, violation, shared);
        }
    }

    fn hear(
        &mut self,
        node: NodeId,
        message: Up<'_>,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let is_there = match message {
            Up::Launched(job, _)
            | Up::Joined(job)
            | Up::Put(job, ..)
            | Up::Flushed(job)
            | Up::Enter(job, _)
            | Up::Done(job) => {
                job.0 < shared.jobs.count() && !shared.jobs[job].on_node(node).is_empty()
            }
            Up::Fenced(process)
            | Up::Quit(process)
            | Up::Ask(process, ..)
            | Up::Left(process, ..) => {
                process.0 < shared.jobs.process_count() && shared.jobs.seat(process).node == node
            }
        };
        if !is_there {
            return Err("spoke for a job or process that is not on its node".into());
        }
        self.measure_flush(node, matches!(message, Up::Put(..)), shared);
        match message {
            Up::Flushed(_) => {}
            Up::Launched(job, ok) => self.launched(node, job, ok, shared),
            Up::Joined(job) => {
                self.jobs[job.index()].joined = true;
                self.check_absentee(job, shared);
            }
            Up::Put(job, key, value) => self.put(node, job, &key, &value, shared)?,
            Up::Enter(job, key) => self.enter_barrier(node, job, key, shared)?,
            Up::Fenced(process) => self.count_fence(process, shared),
            Up::Ask(process, number, wire, request) => {
                self.serve(Ticket { process, number, call: request.call(), wire }, request, shared)?
            }
            Up::Quit(_) => self.hear_quit(shared),
            Up::Left(process, stage, status) => self.left(process, stage, status, shared),
            Up::Done(job) => {
                self.done(node, job, shared);
                self.retire(node, shared);
            }
        }
        Ok(())
    }

    fn launched(&mut self, node: NodeId, id: JobId, ok: bool, shared: &mut Shared) {
        let (job, settings) = (&mut self.jobs[id.index()], shared.settings);
        job.starting.remove(&node);
        let asker = job.spawn.take_if(|_| !ok || job.starting.is_empty());
        if ok {
            return asker.into_iter().for_each(|ticket| self.tell_spawned(ticket, id, shared));
        } else if id == JobId(0) {
            return self.end(Some(Status::NOT_STARTED), shared);
        } else if settings.spawn_reply == SpawnReply::AtOnce {
            let text = "answered a spawn with success, but its program could not be started";
            shared.outbox.alarm(Alarm::Error, Party::Root, text);
        }
        match settings.failed_spawn {
            FailedSpawn::KillsChildren => self.kill(id, shared),
            FailedSpawn::Exits => self.note_status(id, node, Status::Exited(1), settings),
            FailedSpawn::Teardown => self.tear_down(shared),
        }
        if let Some(ticket) = asker {
            self.tell(ticket, Answer::failed("program_not_started"), &[], shared);
        }
    }

    fn tell_spawned(&mut self, ticket: Ticket, id: JobId, shared: &mut Shared) {
        let name = shared.jobs[id].kvsname.clone();
        self.tell(ticket, Answer::Value(name.into()), &[], shared);
    }

    pub fn handle_stranger(&mut self, bytes: Option<&[u8]>, shared: &mut Shared) {
        let is_partial = bytes.is_some_and(|bytes| bytes.len() < GREETING);
        match shared.settings.strangers {
            Strangers::Awaited | Strangers::Trusted if is_partial => self.stalled = true,
            Strangers::Trusted => {
                let did =
                    bytes.map_or("closed".to_owned(), |bytes| format!("sent {}", Quoted(bytes)));
                let text = format!(
                    "took a stray connection for a proxy, and failed an assertion when it {did}"
                );
                shared.outbox.alarm(Alarm::Assertion, Party::Root, text);
                shared.outbox.push(Output::Finished(shared.settings.teardown_status));
            }
            Strangers::Ignored | Strangers::Awaited => {}
        }
    }

    pub fn unfinished_nodes(&self) -> Vec<NodeId> {
        let nodes: BTreeSet<_> = self.jobs.iter().flat_map(|job| &job.running).copied().collect();
        nodes.into_iter().collect()
    }
}

impl Link {
    #[inline]
    fn order(&mut self, node: NodeId, call: Call, message: &Down<'_>, outbox: &mut super::Outbox) {
        if !self.lost {
            outbox.send(Lane::Down(node), call, |out| self.sender.down(message, out));
        }
    }
}
