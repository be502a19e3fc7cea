//! Carries out scripts.

mod probing;

use std::ops::Range;

use pmisim_proto::client::{Error, decode_reply};
use pmisim_proto::server::{Jobs, Use, Wait};
use pmisim_proto::settings::LibraryFiles;
use pmisim_proto::wire::{Frame, Quoted};
use pmisim_proto::{Answer, Call, JobId, ProcessId, Reply, Status, Text};

use super::Script;
use super::calls::CallStep;
use super::layout::Place;
use super::meetings::Meetings;
use super::process::{Process, State, Thread};
use super::step::{Action, Company, Framing, Repeat, Step, Takers};
use super::template::Facts;
use crate::caller::{Caller, Flight, Inbox, Link, LooseEnds, Reader, Turn};
use crate::export::Deed;
use crate::network::Resource;
use crate::{Activity, Input, Launch, Port, Ranks, Scenario, Verdict, printable};

/// Plays every rank from one script.
pub struct Interpreter<'s> {
    processes: Vec<Option<(Inbox, Process)>>,
    out: Vec<u8>,
    loose_ends: LooseEnds,
    shared: Shared<'s>,
}

struct Shared<'s> {
    script: &'s Script,
    meetings: Meetings,
    buffers: [Vec<u8>; 2],
    keeps_values: bool,
    keeps_env: bool,
}

/// One process's turn.
struct Run<'r, 's, 'p, 'a> {
    state: &'r mut Process,
    turn: Turn<'r, 'p, 'a>,
    shared: &'r mut Shared<'s>,
}

impl<'s> Interpreter<'s> {
    /// Ranks that take the scenario's steps.
    pub fn new(scenario: &'s Scenario) -> Self {
        let script = &scenario.script;
        let steps = || script.programs.iter().flat_map(|program| &program.steps);
        let shared = Shared {
            script,
            meetings: Meetings::default(),
            buffers: Default::default(),
            keeps_values: steps().any(|step| step.uses_value),
            keeps_env: steps()
                .any(|step| matches!(step.action, Action::Look(..) | Action::Getenv(..))),
        };
        Self { processes: Vec::new(), out: Vec::new(), loose_ends: LooseEnds::default(), shared }
    }
}

impl Ranks for Interpreter<'_> {
    fn launch(&mut self, launch: &Launch<'_>) -> Result<(), String> {
        let (job, programs) = (launch.jobs.job_of(launch.process), &self.shared.script.programs);
        let name = &job.apps[launch.jobs.identity(launch.process).appnum as usize].program;
        let program = match job.parent {
            None => 0,
            Some(_) => {
                let found =
                    programs[1..].binary_search_by(|program| program.name.as_bytes().cmp(name));
                found.map_err(|_| format!("the scenario has no program {}", Quoted(name)))? + 1
            }
        };
        let mut process =
            Process { caller: Caller::new(launch), main: Thread::new(program as u32), extra: None };
        if !launch.env.is_empty() && self.shared.keeps_env {
            process.extra().env = launch.env.to_vec();
        }
        self.processes.resize_with(launch.jobs.process_count() as usize, || None);
        self.processes[launch.process.index()] = Some((Inbox::default(), process));
        Ok(())
    }

    #[inline]
    fn handle(&mut self, process: ProcessId, input: Input<'_>, port: &mut Port<'_, '_>) {
        let (inbox, state) = self.processes[process.index()].as_mut().expect("it was launched");
        let mut run = Run {
            state,
            turn: Turn { process, port, out: &mut self.out, loose_ends: &mut self.loose_ends },
            shared: &mut self.shared,
        };
        if let Input::Wake(token) = input {
            run.wake((token >> 32) as usize, token as u32);
        }
        run.turn.resume_write(input);
        let lost = inbox.pump(input, run.turn.port.settings, &mut run);
        run.turn.loose_ends.note_lost(process, lost);
        if matches!(run.state.main.state, State::Done) {
            self.processes[process.index()] = None;
        }
    }

    fn kill(&mut self, process: ProcessId) -> Status {
        self.processes[process.index()] = None;
        Status::KILLED
    }

    fn activity(&self, process: ProcessId) -> Activity {
        let mut threads =
            self.processes[process.index()].iter().flat_map(|(_, process)| process.threads());
        match threads.clone().find_map(Thread::awaits) {
            Some(call) => Activity::Calling { call, threaded: false },
            None if threads.any(|thread| matches!(thread.state, State::Meeting)) => {
                Activity::Waiting("in a sync")
            }
            None => Activity::Busy("asleep"),
        }
    }

    #[inline]
    fn prefetch(&self, process: ProcessId) {
        if let Some((_, process)) = &self.processes[process.index()] {
            let (client, thread) = (&process.caller.client, &process.main);
            let name = client.kvsname().first().copied();
            std::hint::black_box((name, client.identity(), thread.step, thread.awaits()));
        }
    }

    fn waits(&self, jobs: &Jobs) -> Vec<Wait> {
        let mut waits = self.loose_ends.waits(|process| self.activity(process));
        let is_alive = |process: ProcessId| self.processes[process.index()].is_some();
        waits.extend(self.shared.meetings.waits(jobs, is_alive));
        waits
    }
}

impl Reader for Run<'_, '_, '_, '_> {
    #[inline]
    fn run(&mut self) -> bool {
        while let Some(thread) = self.state.find(|thread| matches!(thread.state, State::Ready))
            && !self.turn.port.is_halted()
        {
            self.start_step(thread);
        }
        self.state
            .find(|thread| matches!(thread.state, State::Calling(_) | State::Reading(..)))
            .is_some()
    }

    #[inline]
    fn take(&mut self, message: Result<Frame<'_>, Error>) {
        let decoded =
            message.clone().and_then(|frame| decode_reply(frame, self.turn.port.settings));
        if let Ok((envelope, reply)) = &decoded
            && let Some(thread) = Flight::recipient(self.state.flights(), *envelope, reply)
            && let (caller, Thread { state: State::Calling(flight), .. }) = self.state.split(thread)
        {
            let Ok((_, Reply { call, answer })) = decoded else { return };
            if let Some(result) = caller.advance(flight, answer, &mut self.turn) {
                self.finish_call(thread, call, result);
            }
        } else if let Some(thread) =
            self.state.find(|thread| matches!(thread.state, State::Reading(..)))
        {
            self.finish_read(thread, message.ok(), decoded.ok().map(|decoded| decoded.1));
        } else if let Some(thread) = self.state.find(|thread| thread.awaits().is_some()) {
            self.finish_call(
                thread,
                Call::Other,
                Err(decoded.map_or_else(|error| error, |(_, reply)| Error::Unexpected(reply.call))),
            );
        }
    }
}

impl<'s> Run<'_, 's, '_, '_> {
    #[inline]
    fn step(&mut self, thread: usize) -> Option<&'s Step> {
        let thread = self.state.thread(thread);
        self.shared.script.programs[thread.program as usize].steps.get(thread.step as usize)
    }

    #[inline]
    fn start_step(&mut self, thread: usize) {
        let Some(step) = self.step(thread) else { return self.end_thread(thread) };
        let process = self.turn.process;
        let turns = self.turns(step);
        let own = self.state.thread(thread);
        own.counter = own.counter.max(turns.start);
        if own.counter >= turns.end {
            return (own.step, own.counter) = (own.step + 1, 0);
        }
        if self.turn.port.network.journal.is_some() {
            self.transcribe(thread, step);
        }
        match &step.action {
            Action::Call(call) => return self.start_call(thread, call),
            Action::Write(framing, text) => {
                let call = self.write(thread, *framing, text);
                if *framing != Framing::None {
                    return self.start_read(thread, call);
                }
            }
            Action::Read => return self.start_read(thread, Call::Other),
            Action::Expect(wanted) => {
                let reply = self.state.extra().raw_reply.clone();
                if let Some(text) = self.lack(thread, &reply, wanted) {
                    return self.die(Verdict::Wrong, format!("got the reply {text}"));
                }
            }
            Action::Sync(company) => return self.sync(thread, *company),
            Action::Sleep(time) => {
                self.turn.port.wake(process, *time, (thread as u64) << 32);
                return self.state.thread(thread).state = State::Asleep;
            }
            Action::Threads(programs) => {
                self.state.extra().threads = programs.iter().copied().map(Thread::new).collect();
                return self.state.main.state = State::Joining;
            }
            Action::Use(_) if self.turn.port.settings.library_files == LibraryFiles::Apart => {
                let text = "switches interface, but the model's libpmi and libpmi2 share no init";
                return self.die(Verdict::Error, text.to_owned());
            }
            Action::Use(api) => self.state.caller.client.select(*api),
            Action::Close => {
                self.state.caller.link = Link::Closed;
                self.turn.port.close(process);
            }
            Action::Exit(status) => return self.exit(*status),
            Action::Look(sight, wanted) => {
                let seen = self.look(*sight);
                let lack = wanted.as_ref().and_then(|wanted| self.lack(thread, &seen, wanted));
                self.turn.port.note(process, step.label(), seen);
                if let Some(text) = lack {
                    return self.die(Verdict::Wrong, format!("saw {text}"));
                }
            }
            Action::Getenv(name, wanted) => {
                if let Some(text) = self.misread_variable(thread, name, wanted.as_ref()) {
                    return self.die(Verdict::Wrong, text);
                }
            }
        }
        self.finish_step(thread);
    }

    /// The values of `{i}` with which this rank takes a step.
    #[inline]
    fn turns(&self, step: &Step) -> Range<u32> {
        let (identity, place) = (self.state.caller.client.identity(), place(&self.turn));
        let takes_it = match &step.takers {
            Takers::All => true,
            Takers::Ranks(ranks) => ranks.contains(identity.rank.0),
            Takers::Leaders => place.is_leader(),
            Takers::Followers => !place.is_leader(),
            Takers::Remote => place.is_remote(),
        };
        match step.repeat {
            _ if !takes_it => 0..0,
            Repeat::Times(times) => 0..times,
            Repeat::Size => 0..identity.size.max(1),
            Repeat::RankShare => place.rank_share(),
            Repeat::NodeShare => place.node_share(),
            Repeat::Neighbours => 0..place.neighbour_count(),
        }
    }

    #[inline]
    fn finish_step(&mut self, thread: usize) {
        let is_single = self.step(thread).is_some_and(|step| step.repeat == Repeat::Times(1));
        let thread = self.state.thread(thread);
        thread.state = State::Ready;
        *(if is_single { &mut thread.step } else { &mut thread.counter }) += 1;
    }

    fn end_thread(&mut self, thread: usize) {
        if thread == 0 {
            return self.exit(Status::SUCCESS);
        }
        self.state.thread(thread).state = State::Done;
        if self.state.threads().skip(1).all(|thread| matches!(thread.state, State::Done)) {
            self.state.extra().threads.clear();
            self.finish_step(0);
        }
    }

    fn exit(&mut self, status: Status) {
        self.turn.port.exit(self.turn.process, status);
        self.stop();
    }

    #[cold]
    fn die(&mut self, verdict: Verdict, text: String) {
        self.turn.port.die(self.turn.process, verdict, text);
        self.stop();
    }

    fn stop(&mut self) {
        (self.state.main.state, self.state.extra) = (State::Done, None);
    }

    /// A token of 0 ends a sleep or a sync; any other is the number of a read that has timed out.
    fn wake(&mut self, thread: usize, token: u32) {
        let state = self.state.threads().nth(thread).map(|thread| &thread.state);
        match state {
            Some(State::Asleep | State::Meeting) if token == 0 => self.finish_step(thread),
            Some(&State::Reading(_, read)) if read == token => self.give_up_read(thread),
            _ => {}
        }
    }

    #[inline]
    fn start_call(&mut self, thread: usize, call: &'s CallStep) {
        let operation = call.operation(
            self.turn.process,
            &facts(self.state, thread, &self.turn),
            &mut self.shared.buffers,
        );
        match (self.state.caller.begin(operation, &mut self.turn), call.aborts()) {
            (_, Some(code)) => self.exit(Status::Exited(code)),
            (Ok(flight), None) => self.state.thread(thread).state = State::Calling(flight),
            (Err(error), None) => self.finish_call(thread, Call::Other, Err(error)),
        }
    }

    #[inline]
    fn finish_call(&mut self, thread: usize, call: Call, result: Result<Answer<'_>, Error>) {
        let Some(step @ Step { action: Action::Call(form), .. }) = self.step(thread) else {
            unreachable!("it was calling")
        };
        let label = || printable(step.label());
        let value: Text<'_> = match (result, form.succeeds) {
            (Err(error @ Error::Overflow { .. }), _) => {
                return self.die(Verdict::Crash, format!("crashed in `{}`: {error}", label()));
            }
            (Err(error), Some(true)) => {
                return self.die(Verdict::Error, format!("failed in `{}`: {error}", label()));
            }
            (Ok(_), Some(false)) => {
                return self.die(Verdict::Wrong, format!("succeeded in `{}`", label()));
            }
            (Ok(answer), _) if call == Call::Spawn => {
                self.learn(call, &answer);
                return self.finish_step(thread);
            }
            (Ok(Answer::Value(value)), _) => value,
            (Ok(Answer::Number(number)), _) if call != Call::Barrier => {
                number.to_string().into_bytes().into()
            }
            (Ok(Answer::Ring(_, left, right)), _) => [&*left, b",", &*right].concat().into(),
            _ => return self.finish_step(thread),
        };
        if let Some((wanted, verdict)) = &form.value {
            let wanted =
                wanted.expand(&facts(self.state, thread, &self.turn), &mut self.shared.buffers[0]);
            if wanted != value {
                let how = if *verdict == Verdict::Assertion {
                    "failed an assertion: it read"
                } else {
                    "read"
                };
                let text =
                    format!("{how} {} in `{}`, not {}", Quoted(&value), label(), Quoted(&wanted));
                return self.die(*verdict, text);
            }
        }
        if self.shared.keeps_values {
            self.state.extra().value = value.into_owned();
        }
        self.finish_step(thread);
    }

    /// Remembers the names of jobs that a reply tells.
    fn learn(&mut self, call: Call, answer: &Answer<'_>) {
        let (jobs, process, extra) = (self.turn.port.jobs(), self.turn.process, self.state.extra());
        match (call, answer) {
            (Call::Kvsname, Answer::Value(name)) => extra.job = name.to_vec(),
            (_, Answer::Identity(_, Some(name))) => extra.parent = name.to_vec(),
            (Call::Spawn, Answer::Value(_) | Answer::Done) => {
                extra.spawned =
                    if let Answer::Value(name) = answer { name.to_vec() } else { Vec::new() };
                // A reply may name no job. A real parent finds its children when they connect to it.
                let last =
                    || (0..jobs.count()).map(JobId).rfind(|&job| jobs[job].parent == Some(process));
                extra.spawned_job = jobs.named(&extra.spawned).or_else(last);
            }
            (_, Answer::Value(value)) => extra.value = value.to_vec(),
            _ => {}
        }
    }

    fn sync(&mut self, thread: usize, company: Company) {
        let (jobs, process) = (self.turn.port.jobs(), self.turn.process);
        let own = jobs.seat(process).job;
        let place = match company {
            Company::Job => Some((own, false)),
            Company::Parent => jobs[own].parent.map(|_| (own, true)),
            Company::Spawned => self.state.extra().spawned_job.map(|job| (job, true)),
        };
        let Some(place) = place else {
            return self.die(Verdict::Error, "has no such job to sync with".to_owned());
        };
        self.state.thread(thread).state = State::Meeting;
        self.turn.port.network.transcribe(|| Deed::Meets(process, place.0, place.1));
        let everyone = self.shared.meetings.arrive(place, process, jobs);
        let how = if everyone.is_empty() { Use::Add(0) } else { Use::Complete };
        self.turn.port.network.touch(Resource::Meeting(place.0, place.1), how);
        for present in everyone {
            self.turn.port.nudge(present, 0);
        }
    }
}

#[inline]
fn place<'p>(turn: &Turn<'_, 'p, '_>) -> Place<'p> {
    Place { jobs: turn.port.jobs(), process: turn.process }
}

#[inline]
fn facts<'f, 'p: 'f>(state: &'f Process, number: usize, turn: &Turn<'_, 'p, '_>) -> Facts<'f> {
    let client = &state.caller.client;
    let mut facts = Facts {
        identity: client.identity(),
        place: place(turn),
        counter: state.main.counter,
        job: client.kvsname(),
        parent: client.spawner().unwrap_or_default(),
        pmi_jobid: client.jobid(),
        thread: 0,
        spawned: &[],
        value: &[],
    };
    if let Some(extra) = &state.extra {
        if let Some(index) = number.checked_sub(1) {
            (facts.thread, facts.counter) = (index as u32, extra.threads[index].counter);
        }
        let or_learnt =
            |known: &'f [u8], learnt: &'f [u8]| if known.is_empty() { learnt } else { known };
        (facts.job, facts.parent) =
            (or_learnt(facts.job, &extra.job), or_learnt(facts.parent, &extra.parent));
        (facts.spawned, facts.value) = (&extra.spawned, &extra.value);
    }
    facts
}
