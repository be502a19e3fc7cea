//! How a proxy answers a request, or passes it on.

use super::screening::{Objection, unless_accepted};
use super::{Asker, Proxy};
use crate::server::control::{Stage, Up};
use crate::server::dialect::{Detail, Facts};
use crate::server::{Lane, Output, Shared};
use crate::settings::{AbsentJobAttr, AfterFinalize, Fence, Init, Kvsname, Pmi2Store, Reaction};
use crate::wire::{Quoted, Wire};
use crate::{Answer, Call, Envelope, ProcessId, Reply, Request, Text, Version};

pub(super) type Served = Result<(), Objection>;

impl Proxy {
    #[inline]
    pub(super) fn serve(
        &mut self,
        process: ProcessId,
        envelope: Envelope<'_>,
        request: Request<'_>,
        shared: &mut Shared,
    ) -> Served {
        let (call, settings, connection) =
            (request.call(), shared.settings, &shared.connections[process.index()]);
        let is_ready = match connection.stage {
            Stage::Finalized => settings.after_finalize == AfterFinalize::Served,
            stage => stage == Stage::Initialized,
        };
        let (at, mut subject) = (connection.job as usize, request.key().unwrap_or_default());
        let job = &shared.jobs[self.jobs[at].id];
        let is_foreign = |kvsname: &Text<'_>| {
            settings.kvsname == Kvsname::Honoured
                && !kvsname.is_empty()
                && **kvsname != *job.kvsname
        };
        let facts = Facts { settings, jobs: &shared.jobs, process };
        let answer = match &request {
            Request::Init(asked) => Answer::Version(self.init(process, *asked, shared)?),
            Request::InitAck { pmiid } => return init_ack(process, *pmiid, shared),
            Request::Abort { .. } => return self.ask_root(process, envelope, request, shared),
            _ if !is_ready => Answer::failed("not_initialized"),
            _ if is_for_the_root(envelope.wire, call, shared) => {
                return self.ask_root(process, envelope, request, shared);
            }
            Request::FullInit { .. } => {
                let spawner =
                    job.parent.map(|parent| shared.jobs.job_of(parent).kvsname.as_slice().into());
                Answer::Identity(shared.jobs.told(process), spawner)
            }
            Request::Maxes => Answer::Maxes(settings.maxes()),
            Request::Appnum => Answer::Number(shared.jobs.identity(process).appnum.into()),
            Request::Kvsname => Answer::Value(job.kvsname.as_slice().into()),
            Request::UniverseSize => Answer::Number(facts.universe_size()),
            Request::Put { kvsname, .. } if is_foreign(kvsname) => {
                subject = kvsname;
                Answer::failed("not_your_kvsname")
            }
            Request::Put { key, value, .. } => {
                let answer = self.jobs[at].put(key, value, envelope.wire, settings);
                if self.jobs[at].unsent.len() >= settings.flush_after.0 {
                    self.commit(at, Call::Put, &Up::Flushed(self.jobs[at].id), shared);
                }
                answer
            }
            Request::Get { kvsname, key } => {
                let defined = settings.defined_keys.find(key).filter(|_| !is_foreign(kvsname));
                match defined {
                    Some(template) => found(facts.expand(template, &mut shared.scratch)),
                    None => match self.jobs[at].get(key).filter(|_| !is_foreign(kvsname)) {
                        Some(value) => Answer::Value(value.into()),
                        None => return self.ask_root(process, envelope, request, shared),
                    },
                }
            }
            Request::GetJobAttr { key } => {
                match (settings.job_attrs.find(key), settings.absent_job_attr) {
                    (Some(template), _) => found(facts.expand(template, &mut shared.scratch)),
                    (None, AbsentJobAttr::Fails) => Answer::Absent,
                    (None, AbsentJobAttr::ReadsKeys) => {
                        return self.ask_root(process, envelope, request, shared);
                    }
                    (None, AbsentJobAttr::Waits) => {
                        let why = format!("asked for the unknown job attribute {}", Quoted(key));
                        return Err(Objection::new(Reaction::Ignore, why));
                    }
                }
            }
            Request::Barrier { .. }
                if envelope.wire == Wire::Two && settings.fence == Fence::ReturnsAtOnce =>
            {
                self.commit(at, Call::Barrier, &Up::Fenced(process), shared);
                Answer::Done
            }
            Request::Barrier { group, tag } => {
                return self.enter_barrier(Asker::new(process, envelope), group, *tag, shared);
            }
            Request::PutNodeAttr { key, value } => self.jobs[at].put_attr(key, value, shared),
            Request::GetNodeAttr { key, wait } => match self.jobs[at].attrs.get(key) {
                None if *wait => {
                    return self.jobs[at].await_attr(Asker::new(process, envelope), key, shared);
                }
                value => found(value),
            },
            Request::Finalize => return finalize(Asker::new(process, envelope), shared),
            _ => return self.ask_root(process, envelope, request, shared),
        };
        let facts = Facts { settings, jobs: &shared.jobs, process };
        facts.answer(envelope, &Reply { call, answer }, Detail::about(subject), &mut shared.outbox);
        Ok(())
    }

    fn init(
        &mut self,
        process: ProcessId,
        asked: Version,
        shared: &mut Shared,
    ) -> Result<Version, Objection> {
        let (settings, connection) = (shared.settings, &mut shared.connections[process.index()]);
        let job = &mut self.jobs[connection.job as usize];
        let spoken = &settings.versions.0;
        // MPICH 5 asks for 1.1, and learns from the answer that it may use 1.2.
        let highest = spoken.iter().copied().filter(|version| version.0 == asked.0).max();
        let agreed = highest.or(spoken.iter().copied().max()).unwrap_or(asked);
        let locked = job.version.filter(|_| settings.init == Init::FirstMessage);
        let reaction = match highest {
            None => settings.other_major,
            Some(_) if !spoken.contains(&asked) => settings.other_minor,
            Some(_) if locked.is_some_and(|locked| locked != agreed) => settings.other_major,
            Some(_) => Reaction::Accept,
        };
        unless_accepted(reaction, || format!("asked for PMI-{asked}")).map_err(|objection| {
            objection.saying("unknown_version").naming(locked.unwrap_or(asked))
        })?;
        (connection.stage, connection.has_version) = (Stage::Initialized, true);
        if job.version.is_none() {
            job.version = Some(agreed);
            let joined = Up::Joined(job.id);
            self.report(Call::Init, &joined, shared);
        }
        Ok(agreed)
    }

    fn ask_root(
        &mut self,
        process: ProcessId,
        envelope: Envelope<'_>,
        request: Request<'_>,
        shared: &mut Shared,
    ) -> Served {
        let call = request.call();
        let is_overtaken = envelope.thrid.is_some() || is_for_the_root(envelope.wire, call, shared);
        let connection = &mut shared.connections[process.index()];
        connection.defer()?;
        connection.paused = !is_overtaken;
        self.last_ticket = self.last_ticket.wrapping_add(1);
        self.asked.push_back((self.last_ticket, call, Asker::new(process, envelope)));
        self.report(call, &Up::Ask(process, self.last_ticket, envelope.wire, request), shared);
        Ok(())
    }
}

/// Whether the proxy passes the call on without a look. A fence that waits is gathered here first.
#[inline]
pub(super) fn is_for_the_root(wire: Wire, call: Call, shared: &Shared) -> bool {
    let is_fence = call == Call::Barrier && shared.settings.fence == Fence::ReturnsAtOnce;
    wire == Wire::Two
        && shared.settings.pmi2_store == Pmi2Store::Root
        && (is_fence || matches!(call, Call::Put | Call::Get))
}

#[inline]
fn found(value: Option<&[u8]>) -> Answer<'_> {
    value.map_or(Answer::Absent, |value| Answer::Value(value.into()))
}

fn finalize(asker: Asker, shared: &mut Shared) -> Served {
    asker.answer(Call::Finalize, Answer::Done, Detail::default(), shared);
    let connection = &mut shared.connections[asker.process.index()];
    connection.stage = Stage::Finalized;
    if shared.settings.after_finalize == AfterFinalize::Closed {
        connection.open = false;
        shared.outbox.push(Output::Close(Lane::Reply(asker.process)));
    }
    Ok(())
}

fn init_ack(process: ProcessId, pmiid: u32, shared: &mut Shared) -> Served {
    if pmiid != process.0 {
        return Err(format!("claimed to be PMI_ID {pmiid}, but is {process}").into());
    }
    let identity = shared.jobs.told(process);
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
