//! A process that takes a probe's steps. It has no I/O, so that a model and a real launcher are
//! asked in the same way.

use std::collections::{BTreeMap, VecDeque};

use pmisim_engine::Millis;

use crate::message::{Message, framed_length, names_a_job};
use crate::probe::{Probe, Role};
use crate::step::{Action, Names, Step};
use crate::transcript::{CLOSED, END, SILENT};

/// A rank that finds its socket closed waits this long, so that a kill which follows reads as one.
const AFTER_CLOSE: Millis = 300;
/// How often a rank looks whether the others have come to a meeting.
const POLL: Millis = 20;

/// What a process finds when it starts.
#[derive(Clone, Debug)]
pub struct Birth {
    /// Which steps it takes.
    pub role: Role,
    /// Its rank.
    pub rank: u32,
    /// The size of its job.
    pub size: u32,
    /// The launcher's variables for it. Only those that [`is_noted`] count.
    pub variables: BTreeMap<String, String>,
    /// The arguments that a spawn has given it.
    pub args: Vec<String>,
    /// Its working directory.
    pub cwd: String,
    /// The run's folder, which has a program for each role.
    pub folder: String,
}

/// Whether the `env` step notes a variable of this name.
pub fn is_noted(variable: &str) -> bool {
    variable.starts_with("PMI_") || variable.starts_with("MPI_")
}

/// Where ranks wait for each other, unseen by the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meeting {
    /// One of those in which the ranks of a role take turns to open.
    Opening(Role, u32),
    /// A `sync` step.
    Sync(Role, u32),
    /// All processes of all jobs, before any finalizes: an early exit would race with the others.
    Done,
}

/// What a [`Rank`] acts on.
pub trait Surroundings {
    /// Writes to the server.
    fn write(&mut self, bytes: &[u8]);
    /// Closes the connection.
    fn close(&mut self);
    /// Ends the process.
    fn exit(&mut self, code: u8);
    /// Asks for [`Event::Alarm`] after this time, in place of any earlier one.
    fn set_alarm(&mut self, after: Millis);
    /// Makes it known that this process has come, and tells whether `count` have.
    fn meet(&mut self, meeting: Meeting, count: u32) -> bool;
    /// Keeps a step or what came of it. They alternate, so a kill shows where the rank stood.
    fn note(&mut self, entry: String);
}

/// What can happen to a [`Rank`].
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Its first turn.
    Start,
    /// Bytes from the server.
    Bytes(&'a [u8]),
    /// The end of its connection.
    Closed,
    /// The time that it has asked for.
    Alarm,
}

/// One process of a probe. [`handle`](Self::handle) its events, starting with [`Event::Start`],
/// until it exits.
#[derive(Debug)]
pub struct Rank<'p> {
    probe: &'p Probe,
    birth: Birth,
    names: Names,
    todo: VecDeque<Task>,
    wait: Option<Wait>,
    unread: Vec<u8>,
    /// The replies of a `repeat` so far, each with its count.
    runs: Vec<(u32, String)>,
    syncs: u32,
    silences: u32,
    is_accepted: bool,
    /// The connection is closed, or has been silent twice in a row.
    is_lost: bool,
    is_closed: bool,
}

#[derive(Debug)]
enum Task {
    Meet(Meeting),
    /// A step of the opening, which must succeed for the rest to follow.
    Open(Step),
    Step(Step),
    /// One round of a `repeat`.
    Round(Step, u32),
    Finalize,
    Exit,
}

#[derive(Debug)]
enum Wait {
    Sleep,
    /// With how many must come, and how much longer to wait.
    Meeting(Meeting, u32, Millis),
    Reply(Task),
    AfterClose(Task),
}

impl<'p> Rank<'p> {
    /// A process that has not yet acted.
    pub fn new(probe: &'p Probe, birth: Birth) -> Self {
        let Birth { role, rank, size, ref folder, .. } = birth;
        let jobid = birth.variables.get("PMI_JOBID").map(|id| format!("pmijobid={id};"));
        let names = Names::from([
            ("rank", rank.to_string()),
            ("next", rank.wrapping_add(1).checked_rem(size).unwrap_or(0).to_string()),
            ("pmijobid", jobid.unwrap_or_default()),
            ("child", format!("{folder}/child")),
            ("child2", format!("{folder}/child2")),
            ("dir", folder.clone()),
        ]);
        // Rank 0 opens alone, so a server that dies of the opening does so in a fixed order.
        let mut todo = Vec::from_iter((0..3).map(|turn| Task::Meet(Meeting::Opening(role, turn))));
        let turn = if rank == 0 { 1 } else { 2 };
        todo.splice(turn..turn, probe.opening().iter().cloned().map(Task::Open));
        todo.extend(
            probe.steps(role).iter().filter(|step| step.is_for(rank)).cloned().map(Task::Step),
        );
        todo.extend([Task::Meet(Meeting::Done), Task::Finalize, Task::Exit]);
        Self {
            probe,
            birth,
            names,
            todo: todo.into(),
            wait: None,
            unread: Vec::new(),
            runs: Vec::new(),
            syncs: 0,
            silences: 0,
            is_accepted: true,
            is_lost: false,
            is_closed: false,
        }
    }

    /// Whether it would now be reading its connection.
    pub fn awaits_reply(&self) -> bool {
        matches!(self.wait, Some(Wait::Reply(_)))
    }

    /// Takes an event, and goes on until it has to wait or has exited.
    pub fn handle(&mut self, event: Event<'_>, world: &mut impl Surroundings) {
        match event {
            Event::Bytes(bytes) => self.unread.extend_from_slice(bytes),
            Event::Closed => self.is_closed = true,
            Event::Start | Event::Alarm => {}
        }
        let mut is_due = matches!(event, Event::Alarm);
        while self.resume(std::mem::take(&mut is_due), world)
            && let Some(task) = self.todo.pop_front()
        {
            self.begin(task, world);
        }
    }

    fn wait(&mut self, wait: Wait, time: Millis, world: &mut impl Surroundings) {
        self.wait = Some(wait);
        world.set_alarm(time);
    }

    /// Ends the wait if it can. `is_due` tells that its time has run out.
    fn resume(&mut self, is_due: bool, world: &mut impl Surroundings) -> bool {
        let line = || self.unread.iter().position(|&byte| byte == b'\n').map(|at| at + 1);
        let end = framed_length(&self.unread).or_else(line).filter(|&end| end <= self.unread.len());
        match (self.wait.take(), end) {
            (Some(Wait::Reply(task)), Some(end)) => {
                self.silences = 0;
                self.finish(task, end, "", world);
            }
            (Some(Wait::Reply(task)), _) if self.is_closed => {
                self.wait(Wait::AfterClose(task), AFTER_CLOSE, world);
            }
            (Some(Wait::Reply(task)), _) if is_due => {
                self.silences += 1;
                self.is_lost = self.silences >= 2;
                self.finish(task, self.unread.len(), SILENT, world);
            }
            (Some(Wait::AfterClose(task)), _) if is_due => {
                self.is_lost = true;
                self.finish(task, self.unread.len(), CLOSED, world);
            }
            (Some(Wait::Meeting(meeting, count, left)), _) if is_due => {
                self.meet(meeting, count, left, world);
            }
            (Some(Wait::Sleep), _) if is_due => {}
            (wait, _) => self.wait = wait,
        }
        self.wait.is_none()
    }

    fn meet(&mut self, meeting: Meeting, count: u32, left: Millis, world: &mut impl Surroundings) {
        if !world.meet(meeting, count) && left >= POLL {
            self.wait(Wait::Meeting(meeting, count, left - POLL), POLL, world);
        }
    }

    fn begin(&mut self, task: Task, world: &mut impl Surroundings) {
        let (probe, goes_on) = (self.probe, self.is_accepted && !self.is_lost);
        match task {
            Task::Meet(meeting) => {
                let count = match meeting {
                    Meeting::Done if goes_on => probe.n + probe.children,
                    Meeting::Done => probe.n,
                    _ => self.birth.size,
                };
                self.meet(meeting, count, probe.meeting_time(), world);
            }
            Task::Open(step) if goes_on => {
                world.note(step.text.clone());
                self.ask(step, Task::Open, world);
            }
            Task::Step(step) if goes_on => self.perform(step, world),
            Task::Round(step, round) => {
                self.names.insert("i", format!("#{round:04}"));
                self.ask(step, |step| Task::Round(step, round), world);
            }
            Task::Finalize if !self.is_lost => {
                probe
                    .closing(self.is_accepted)
                    .into_iter()
                    .for_each(|step| self.perform(step, world));
            }
            Task::Exit => self.exit(0, world),
            Task::Open(_) | Task::Step(_) | Task::Finalize => {}
        }
    }

    fn perform(&mut self, step: Step, world: &mut impl Surroundings) {
        let mut see = |sight: String| [step.text.clone(), sight].map(|entry| world.note(entry));
        match step.action {
            Action::Ask(..) | Action::Read => {
                world.note(step.text.clone());
                self.ask(step, Task::Step, world);
            }
            Action::Repeat(..) => {
                world.note(step.text.clone());
                self.todo.push_front(Task::Round(step, 0));
            }
            Action::Write(_) => self.write(&step, world),
            Action::Sync => {
                self.syncs += 1;
                self.todo.push_front(Task::Meet(Meeting::Sync(self.birth.role, self.syncs)));
            }
            Action::Sleep(time) => self.wait(Wait::Sleep, time, world),
            Action::Close => {
                self.is_closed = true;
                world.close();
            }
            Action::Exit(code) => self.exit(code, world),
            Action::Env => {
                let names = self.birth.variables.keys().map(String::as_str);
                see(Vec::from_iter(names.filter(|name| is_noted(name))).join(" "));
            }
            Action::Args => _ = see(format!("{:?}", self.birth.args)),
            Action::Cwd => _ = see(self.birth.cwd.clone()),
        }
    }

    fn write(&self, step: &Step, world: &mut impl Surroundings) {
        if let Some(bytes) = step.bytes(&self.names).filter(|_| !self.is_closed) {
            world.write(bytes.as_bytes());
        }
    }

    fn ask(&mut self, step: Step, task: impl FnOnce(Step) -> Task, world: &mut impl Surroundings) {
        self.write(&step, world);
        self.wait(Wait::Reply(task(step)), self.probe.patience(), world);
    }

    fn exit(&mut self, code: u8, world: &mut impl Surroundings) {
        self.todo.clear();
        world.note(END.into());
        world.note(format!("exit {code}"));
        world.meet(Meeting::Done, 0);
        world.exit(code);
    }

    /// Ends a step with the first `length` unread bytes, and with why there are no more.
    fn finish(&mut self, task: Task, length: usize, why: &str, world: &mut impl Surroundings) {
        let mut reply = self.unread.drain(..length).map(char::from).collect::<String>() + why;
        self.learn_names(&reply);
        match task {
            Task::Open(step) => {
                self.is_lost |= self.silences > 0;
                let is_refused = step.text.contains("cmd=init")
                    && !reply.contains(&format!("pmi_version={}", self.probe.wire));
                self.is_accepted = !self.is_lost && !is_refused;
            }
            Task::Round(step, round) => {
                let same = reply.replace(&self.names["i"], "{i}");
                let before = self.runs.pop_if(|run| run.1 == same).map_or(0, |run| run.0);
                self.runs.push((before + 1, same));
                let has_more =
                    matches!(step.action, Action::Repeat(count, ..) if round + 1 < count);
                if has_more && !self.is_lost {
                    return self.todo.push_front(Task::Round(step, round + 1));
                }
                let runs = self.runs.drain(..).map(|(times, reply)| format!("{times} x {reply}"));
                reply = Vec::from_iter(runs).join(" | ");
            }
            _ => {}
        }
        world.note(reply);
    }

    fn learn_names(&mut self, reply: &str) {
        let Some(message) = names_a_job(reply).then(|| Message::reply(reply)).flatten() else {
            return;
        };
        let (name, field) = match &*message.command {
            "my_kvsname" => ("job", "kvsname"),
            "job-getid-response" => ("job", "jobid"),
            "spawn-response" => ("spawned", "jobid"),
            _ => ("parent", "spawner-jobid"),
        };
        self.names.extend(message.field(field).map(|value| (name, value.to_owned())));
    }
}
