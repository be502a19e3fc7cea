//! The root: starts jobs, hears how their processes end, and decides the launcher's status.
//! [`requests`] has what it does for clients.

mod fences;
mod requests;

use std::collections::{BTreeMap, BTreeSet};

use super::barriers::Barriers;
use super::control::{Down, Receiver, Sender, Stage, Up};
use super::proxy::Connection;
use super::store::Store;
use super::{Alarm, Hosts, Lane, MAX_JOBS, MAX_PROCESSES, Output, Party, Shared, Violation};
use crate::settings::{EarlyLeave, Strangers};
use crate::wire::Quoted;
use crate::{Answer, Call, JobId, NodeId, ProcessId, Rank, Reply, Spawn, Status};
pub(super) use fences::Fences;

#[derive(Debug)]
pub(super) struct Root {
    pub jobs: Vec<RootJob>,
    /// Every fence that returned at once, of any job.
    pub fences_seen: u64,
    hosts: Hosts,
    links: Vec<Link>,
    names: BTreeMap<Vec<u8>, Vec<u8>>,
    /// How many jobs have processes left.
    running: usize,
    /// The first failing status.
    status: Option<u8>,
    ending: bool,
}

#[derive(Debug, Default)]
struct Link {
    sender: Sender,
    receiver: Receiver,
    open_barriers: u32,
    lost: bool,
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
    running: BTreeSet<NodeId>,
    /// Each key with the node whose proxy has a copy.
    kvs: Store<Option<NodeId>>,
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
}

impl Root {
    pub fn new(hosts: Hosts) -> Self {
        let links = (0..hosts.count()).map(|_| Link::default()).collect();
        let (jobs, names) = Default::default();
        Self { jobs, fences_seen: 0, hosts, links, names, running: 0, status: None, ending: false }
    }

    #[inline]
    fn order(&mut self, node: NodeId, call: Call, message: &Down<'_>, shared: &mut Shared) {
        self.links[node.index()].order(node, call, message, &mut shared.outbox);
    }

    fn tell(&mut self, ticket: Ticket, call: Call, answer: Answer<'_>, shared: &mut Shared) {
        let node = shared.jobs.seat(ticket.process).node;
        self.order(node, call, &Down::Tell(ticket.number, Reply { call, answer }), shared);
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
            shared.outbox.push(Output::Alarm(Alarm::Limit, Party::Root, text));
            return Err("too_many_processes");
        }
        let id = shared.jobs.add(spawn.apps, asker.map(|ticket| ticket.process), &mut self.hosts);
        shared.connections.resize_with(shared.jobs.process_count() as usize, Connection::default);
        let nodes: BTreeSet<NodeId> = shared.jobs[id].nodes().collect();
        // A parent waits for its children outside PMI, so they too must call init.
        let joined = asker.is_some();
        let mut job =
            RootJob { spawn: asker, joined, starting: nodes.clone(), ..RootJob::default() };
        for (key, value) in &spawn.preput {
            job.kvs.put(key, value).expect("one message cannot fill a store");
        }
        nodes.iter().for_each(|&node| self.order(node, Call::Launch, &Down::Launch(id), shared));
        self.jobs.push(RootJob { running: nodes, ..job });
        self.running += 1;
        Ok(())
    }

    pub fn handle_proxy(&mut self, node: NodeId, bytes: &[u8], shared: &mut Shared) {
        if self.links[node.index()].lost {
            return;
        }
        let mut receiver = std::mem::take(&mut self.links[node.index()].receiver);
        let result = receiver.feed_up(bytes, |message| self.hear(node, message, shared));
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
            | Up::Enter(job, _)
            | Up::Done(job) => {
                job.0 < shared.jobs.count() && !shared.jobs[job].on_node(node).is_empty()
            }
            Up::Fenced(process) | Up::Ask(process, ..) | Up::Left(process, ..) => {
                process.0 < shared.jobs.process_count() && shared.jobs.seat(process).node == node
            }
        };
        if !is_there {
            return Err("spoke for a job or process that is not on its node".into());
        }
        match message {
            Up::Launched(job, ok) => self.launched(node, job, ok, shared),
            Up::Joined(job) => {
                self.jobs[job.index()].joined = true;
                self.check_absentee(job, shared);
            }
            Up::Put(job, key, value) => self.put(node, job, &key, &value, shared)?,
            Up::Enter(job, key) => self.enter_barrier(node, job, key, shared)?,
            Up::Fenced(process) => self.count_fence(process, shared),
            Up::Ask(process, number, request) => {
                self.serve(Ticket { process, number }, request, shared)?
            }
            Up::Left(process, stage, status) => self.left(process, stage, status, shared),
            Up::Done(job) => self.done(node, job, shared),
        }
        Ok(())
    }

    /// A spawn is answered only when its processes run, so a missing program fails the call.
    fn launched(&mut self, node: NodeId, id: JobId, ok: bool, shared: &mut Shared) {
        let job = &mut self.jobs[id.index()];
        job.starting.remove(&node);
        let asker = job.spawn.take_if(|_| !ok || job.starting.is_empty());
        match (asker, ok) {
            (Some(ticket), true) => {
                let name = shared.jobs[id].kvsname.clone();
                self.tell(ticket, Call::Spawn, Answer::Value(name.into()), shared);
            }
            (Some(ticket), false) => {
                self.kill(id, shared);
                self.tell(ticket, Call::Spawn, Answer::failed("program_not_started"), shared);
            }
            (None, false) if id == JobId(0) => self.end(Some(Status::NOT_STARTED.code()), shared),
            (None, _) => {}
        }
    }

    fn left(
        &mut self,
        process: ProcessId,
        stage: Stage,
        status: Option<Status>,
        shared: &mut Shared,
    ) {
        let id = shared.jobs.seat(process).job;
        if self.jobs[id.index()].killed && !self.ending {
            return;
        }
        self.status = self.status.or(status.map(Status::code).filter(|&code| code != 0));
        match (stage, status) {
            (_, Some(Status::Signalled(_))) => self.leave_early(process, status, "", shared),
            (Stage::Initialized, _) => {
                self.leave_early(process, status, " before finalize", shared)
            }
            // A job that is no PMI program never calls init, and that is no fault.
            (Stage::Started, _) => {
                self.jobs[id.index()].absentee.get_or_insert((process, status));
                self.check_absentee(id, shared);
            }
            (Stage::Finalized, _) => {}
        }
    }

    /// Ranks can wait for each other outside PMI, where no server sees it. So once one rank has
    /// called init, all must.
    fn check_absentee(&mut self, job: JobId, shared: &mut Shared) {
        let job = &mut self.jobs[job.index()];
        if let Some((process, status)) = job.absentee.take_if(|_| job.joined && !job.killed) {
            self.leave_early(process, status, " before init", shared);
        }
    }

    fn leave_early(
        &mut self,
        process: ProcessId,
        status: Option<Status>,
        when: &str,
        shared: &mut Shared,
    ) {
        if shared.settings.early_leave == EarlyLeave::EndsJob && !self.ending {
            let how = status.map_or("lost its connection".to_owned(), |status| status.to_string());
            let text = format!("{how}{when}");
            shared.outbox.push(Output::Alarm(Alarm::Error, Party::Process(process), text));
            self.end(None, shared);
        }
    }

    fn kill(&mut self, id: JobId, shared: &mut Shared) {
        let job = &mut self.jobs[id.index()];
        if !std::mem::replace(&mut job.killed, true) {
            for &node in &job.running {
                self.links[node.index()].order(
                    node,
                    Call::Exit,
                    &Down::Kill(id),
                    &mut shared.outbox,
                );
            }
        }
    }

    /// Kills every job. With no status, a process's own may still come in.
    fn end(&mut self, status: Option<u8>, shared: &mut Shared) {
        self.status = self.status.or(status);
        if !std::mem::replace(&mut self.ending, true) {
            (0..shared.jobs.count()).for_each(|job| self.kill(JobId(job), shared));
        }
    }

    fn done(&mut self, node: NodeId, job: JobId, shared: &mut Shared) {
        let job = &mut self.jobs[job.index()];
        if job.running.remove(&node) && job.running.is_empty() {
            self.running -= 1;
            if self.running == 0 {
                shared.outbox.push(Output::Finished(self.status.unwrap_or(self.ending.into())));
            }
        }
    }

    pub fn lose(&mut self, node: NodeId, violation: Violation, shared: &mut Shared) {
        if !std::mem::replace(&mut self.links[node.index()].lost, true) {
            shared.outbox.push(Output::Alarm(Alarm::Error, Party::Proxy(node), violation));
            shared.outbox.push(Output::Close(Lane::Down(node)));
            self.end(None, shared);
            (0..shared.jobs.count()).for_each(|job| self.done(node, JobId(job), shared));
        }
    }

    pub fn handle_stranger(&mut self, bytes: Option<&[u8]>, shared: &mut Shared) {
        if shared.settings.strangers == Strangers::Trusted {
            let did = bytes.map_or("closed".to_owned(), |bytes| format!("sent {}", Quoted(bytes)));
            let text = format!(
                "took a stray connection for a proxy, and failed an assertion when it {did}"
            );
            shared.outbox.push(Output::Alarm(Alarm::Assertion, Party::Root, text));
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
