//! How a proxy answers its clients.

use std::ops::ControlFlow;

use super::{Asker, Freshness, Proxy};
use crate::server::control::{Stage, Up, garbled};
use crate::server::{Lane, Shared, Violation};
use crate::settings::Fence;
use crate::wire::{Frame, Wire};
use crate::{
    Answer, Call, Envelope, Group, Maxes, ProcessId, Reply, Request, Text, Version, mapping,
};

/// The most requests that a process may have open: one for each of more threads than a node has.
const MAX_DEFERRED: u32 = 4096;

impl Proxy {
    #[inline]
    pub fn handle_client(&mut self, process: ProcessId, bytes: &[u8], shared: &mut Shared) {
        let connection = &mut shared.connections[process.index()];
        let result = if !connection.open {
            Ok(())
        } else if connection.paused {
            connection.decoder.hold(bytes).map_err(garbled)
        } else {
            let (mut decoder, mut served) = (std::mem::take(&mut connection.decoder), Ok(()));
            let fed = decoder.feed(bytes, |frame| {
                served = self.serve(process, frame, shared);
                let stop = served.is_err() || shared.connections[process.index()].paused;
                if stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            shared.connections[process.index()].decoder = decoder;
            served.and(fed.map_err(garbled))
        };
        if let Err(violation) = result {
            self.reject(process, violation, shared);
        }
    }

    #[inline]
    fn serve(
        &mut self,
        process: ProcessId,
        frame: Frame<'_>,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let (envelope, request) = Request::decode(frame).map_err(garbled)?;
        let (call, connection) = (request.call(), &mut shared.connections[process.index()]);
        let at = connection.job as usize;
        let job = &shared.jobs[self.jobs[at].id];
        let is_own = |kvsname: &Text<'_>| kvsname.is_empty() || **kvsname == *job.kvsname;
        let answer = match &request {
            Request::Init(asked) => self.init(process, *asked, shared),
            Request::InitAck { pmiid } => return self.init_ack(process, *pmiid, shared),
            Request::Abort { .. } => return self.ask_root(process, envelope, request, shared),
            _ if connection.stage != Stage::Initialized => Answer::failed("not_initialized"),
            Request::FullInit { .. } => {
                let spawner =
                    job.parent.map(|parent| shared.jobs.job_of(parent).kvsname.as_slice().into());
                Answer::Identity(shared.jobs.identity(process), spawner)
            }
            Request::Maxes => Answer::Maxes(Maxes::default()),
            Request::Appnum => Answer::Number(shared.jobs.identity(process).appnum.into()),
            Request::Kvsname => Answer::Value(job.kvsname.as_slice().into()),
            // Unknown, since spawning is not bounded by the slots.
            Request::UniverseSize => Answer::Number(-1),
            Request::Put { kvsname, .. } if !is_own(kvsname) => Answer::failed("not_your_kvsname"),
            Request::Put { key, value, .. } => self.put(at, key, value),
            Request::GetJobAttr { key } if **key != *mapping::KEY => Answer::Absent,
            Request::Get { kvsname, .. } if !is_own(kvsname) => {
                return self.ask_root(process, envelope, request, shared);
            }
            Request::Get { key, .. } | Request::GetJobAttr { key } if **key == *mapping::KEY => {
                job.mapping.as_deref().map_or(Answer::Absent, |text| Answer::Value(text.into()))
            }
            Request::Get { key, .. } => {
                let kvs = &mut self.jobs[at].kvs;
                match kvs.find(key).filter(|&slot| *kvs.note(slot) != Freshness::Outdated) {
                    Some(slot) => Answer::Value(kvs.pair(slot).1.into()),
                    None => return self.ask_root(process, envelope, request, shared),
                }
            }
            Request::Barrier { .. }
                if envelope.wire == Wire::Two && shared.settings.fence == Fence::ReturnsAtOnce =>
            {
                self.commit(at, &Up::Fenced(process), shared);
                Answer::Done
            }
            Request::Barrier { group, tag } => {
                let asker = Asker { tagged: tag.is_some(), ..Asker::new(process, envelope) };
                return self.enter_barrier(asker, (group.clone(), tag.unwrap_or(0)), shared);
            }
            Request::PutNodeAttr { key, value } => self.put_attr(at, key, value, shared),
            Request::GetNodeAttr { key, wait } => match self.jobs[at].attrs.get(key) {
                Some(value) => Answer::Value(value.into()),
                None if *wait => {
                    return self.await_attr(Asker::new(process, envelope), key, shared);
                }
                None => Answer::Absent,
            },
            Request::Finalize => {
                connection.stage = Stage::Finalized;
                Answer::Done
            }
            _ => return self.ask_root(process, envelope, request, shared),
        };
        let reply = Reply { call, answer };
        shared.outbox.send(Lane::Reply(process), call, |out| reply.encode(envelope, out));
        Ok(())
    }

    fn init(&mut self, process: ProcessId, asked: Version, shared: &mut Shared) -> Answer<'static> {
        let agreed = match asked {
            // MPICH 5 asks for 1.1, and learns from the answer that it may use 1.2.
            Version(1, _) => Version::V1_2,
            Version(2, _) => Version::V2,
            _ => return Answer::failed("unknown_version"),
        };
        let connection = &mut shared.connections[process.index()];
        connection.stage = Stage::Initialized;
        let job = &mut self.jobs[connection.job as usize];
        if !std::mem::replace(&mut job.joined, true) {
            let joined = Up::Joined(job.id);
            self.report(Call::Init, &joined, shared);
        }
        Answer::Version(agreed)
    }

    fn init_ack(
        &self,
        process: ProcessId,
        pmiid: u32,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        if pmiid != process.0 {
            return Err(format!("claimed to be PMI_ID {pmiid}, but is {process}"));
        }
        let identity = shared.jobs.identity(process);
        let sets = [("size", identity.size), ("rank", identity.rank.0), ("debug", 0)];
        let answers =
            [Answer::Done].into_iter().chain(sets.map(|(name, value)| Answer::Set(name, value)));
        shared.outbox.send(Lane::Reply(process), Call::InitAck, |out| {
            answers.for_each(|answer| {
                Reply { call: Call::InitAck, answer }.encode(Envelope::default(), out)
            });
        });
        Ok(())
    }

    #[inline]
    fn put(&mut self, job: usize, key: &[u8], value: &[u8]) -> Answer<'static> {
        let job = &mut self.jobs[job];
        let slot = match check_lengths(key, value)
            .and_then(|()| job.kvs.put(key, value).ok_or("kvs_full"))
        {
            Ok(slot) => slot,
            Err(refusal) => return Answer::failed(refusal),
        };
        if std::mem::replace(job.kvs.note(slot), Freshness::Unsent) != Freshness::Unsent {
            job.unsent.push(slot);
        }
        Answer::Done
    }

    fn put_attr(
        &mut self,
        job: usize,
        key: &[u8],
        value: &[u8],
        shared: &mut Shared,
    ) -> Answer<'static> {
        let job = &mut self.jobs[job];
        if let Err(refusal) =
            check_lengths(key, value).and_then(|()| job.attrs.put(key, value).ok_or("kvs_full"))
        {
            return Answer::failed(refusal);
        }
        for asker in job.attr_waiters.remove(key).unwrap_or_default() {
            shared.connections[asker.process.index()].deferred -= 1;
            asker.answer(Call::GetNodeAttr, Answer::Value(value.into()), shared);
        }
        Answer::Done
    }

    fn await_attr(
        &mut self,
        asker: Asker,
        key: &[u8],
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let at = defer(asker.process, shared)?;
        self.jobs[at].attr_waiters.entry(key.to_vec()).or_default().push(asker);
        Ok(())
    }

    #[inline]
    fn enter_barrier(
        &mut self,
        asker: Asker,
        key: (Group, u32),
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let (process, node) = (asker.process, self.node);
        let connection = &shared.connections[process.index()];
        let (local, may_repeat) =
            (&mut self.jobs[connection.job as usize], connection.deferred > 0);
        let job = &shared.jobs[local.id];
        if let Group::Ranks(ranks) = &key.0
            && (ranks.last().is_some_and(|last| last.0 >= job.size())
                || ranks.binary_search(&shared.jobs.identity(process).rank).is_err())
        {
            asker.answer(Call::Barrier, Answer::failed("invalid_group"), shared);
            return Ok(());
        }
        let is_in =
            |entered: &[Asker]| may_repeat && entered.iter().any(|other| other.process == process);
        let names_thread = asker.tagged || asker.thrid.is_some();
        if !names_thread && local.barriers.rounds(&key).any(|round| is_in(&round.entered)) {
            return Err("entered a barrier that it was already in".into());
        }
        let at = defer(process, shared)?;
        let job = &shared.jobs[local.id];
        let expected = || match &key.0 {
            Group::World | Group::Node => job.on_node(node).len(),
            Group::Ranks(ranks) => {
                ranks.iter().filter(|&&r| shared.jobs.seat(job.process(r)).node == node).count()
            }
        };
        if local.barriers.enter(&key, asker, is_in, expected) {
            if key.0 == Group::Node {
                return self.release(at, &key, shared);
            }
            let enter = Up::Enter(local.id, key);
            self.commit(at, &enter, shared);
        }
        Ok(())
    }

    /// Sends the root the node's new keys and then `last`, in one write.
    fn commit(&mut self, job: usize, last: &Up<'_>, shared: &mut Shared) {
        let job = &mut self.jobs[job];
        shared.outbox.send(Lane::Up(self.node), Call::Barrier, |out| {
            for slot in job.unsent.drain(..) {
                *job.kvs.note(slot) = Freshness::Current;
                let (key, value) = job.kvs.pair(slot);
                self.sender.up(&Up::Put(job.id, key.into(), value.into()), out);
            }
            self.sender.up(last, out);
        });
    }

    fn ask_root(
        &mut self,
        process: ProcessId,
        envelope: Envelope<'_>,
        request: Request<'_>,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        defer(process, shared)?;
        let call = request.call();
        self.last_ticket = self.last_ticket.wrapping_add(1);
        self.asked.push_back((self.last_ticket, call, Asker::new(process, envelope)));
        shared.connections[process.index()].paused = envelope.thrid.is_none();
        self.report(call, &Up::Ask(process, self.last_ticket, request), shared);
        Ok(())
    }
}

/// Counts a request that will be answered later, and gives the index of its job.
fn defer(process: ProcessId, shared: &mut Shared) -> Result<usize, Violation> {
    let connection = &mut shared.connections[process.index()];
    connection.deferred += 1;
    if connection.deferred > MAX_DEFERRED {
        return Err(format!("has over {MAX_DEFERRED} requests open at once"));
    }
    Ok(connection.job as usize)
}

fn check_lengths(key: &[u8], value: &[u8]) -> Result<(), &'static str> {
    let maxes = Maxes::default();
    if key.len() >= maxes.key as usize {
        Err("key_too_long")
    } else if value.len() >= maxes.value as usize {
        Err("value_too_long")
    } else {
        Ok(())
    }
}
