//! Ranks that take a probe's steps as the recorder's processes did, but in virtual time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::LazyLock;

use pmisim_engine::{Activity, Input, Launch, Millis, Port, Ranks, Tap};
use pmisim_proto::{ProcessId, Status};
use regex_lite::{Captures, Regex};

use crate::probe::{CLOSED, Probe, SILENT, framed_length};

/// A rank that finds its socket closed waits this long, so that a kill which follows reads as one.
const AFTER_CLOSE: Millis = 300;
/// How often a rank looks whether the others have come to a meeting.
const POLL: Millis = 20;

pub struct Prober<'p> {
    probe: &'p Probe,
    pub ranks: BTreeMap<ProcessId, Rank>,
    /// Each meeting that a rank has come to.
    marks: BTreeSet<(String, ProcessId)>,
}

pub struct Rank {
    pub label: String,
    /// Steps and what came of them, in turn.
    pub log: Vec<String>,
    role: String,
    tap: Tap,
    todo: VecDeque<Task>,
    variables: BTreeMap<String, String>,
    /// The results of the steps that only look.
    sights: BTreeMap<&'static str, String>,
    buffer: String,
    /// The replies of a `repeat` so far, each with its count.
    runs: Vec<(u32, String)>,
    waits: Option<Wait>,
    /// Counts waits, so that the timer of an earlier one is known to be stale.
    timer: u64,
    syncs: u32,
    silences: u32,
    is_accepted: bool,
    is_lost: bool,
    is_closed: bool,
}

#[derive(Clone)]
enum Task {
    Step(String),
    /// A step of the opening, which must succeed for the rest to follow.
    Open(String),
    /// One round of a `repeat`, and how many there are.
    Round(String, u32, u32),
    Body,
    Gather,
    Closing,
}

enum Wait {
    Sleep,
    /// A meeting, how many must come, and how many more times to look.
    Meeting(String, usize, u64),
    Reply(Task),
    Grace(Task),
}

impl<'p> Prober<'p> {
    pub fn new(probe: &'p Probe) -> Self {
        Self { probe, ranks: BTreeMap::new(), marks: BTreeSet::new() }
    }
}

impl Ranks for Prober<'_> {
    fn launch(&mut self, launch: &Launch<'_>) -> Result<(), String> {
        let identity = launch.jobs.told(launch.process);
        let app = &launch.jobs.job_of(launch.process).apps[identity.appnum as usize];
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let role = text(&app.program).replace("<dir>/", "");
        self.probe.steps(&role).ok_or("no such file")?;
        let given: BTreeMap<_, _> =
            launch.variables().into_iter().chain([("PMI_FD", String::new())]).collect();
        let names: Vec<_> = given
            .keys()
            .copied()
            .filter(|name| name.starts_with("PMI_") || name.starts_with("MPI_"))
            .collect();
        let args: Vec<_> = app.args.iter().map(|arg| format!("{:?}", text(arg))).collect();
        let variables = [
            ("rank", identity.rank.to_string()),
            ("next", ((identity.rank.0 + 1) % identity.size).to_string()),
            (
                "pmijobid",
                given.get("PMI_JOBID").map(|id| format!("pmijobid={id};")).unwrap_or_default(),
            ),
            ("child", "<dir>/child".into()),
            ("child2", "<dir>/child2".into()),
            ("dir", "<dir>".into()),
        ];
        // Rank 0 opens alone, so a server that dies of the opening does so in a fixed order.
        let (sync, mut todo) = (|| Task::Step("sync".into()), VecDeque::new());
        for turn in [identity.rank.0 == 0, identity.rank.0 != 0] {
            todo.push_back(sync());
            todo.extend(
                self.probe.opening().iter().filter(|_| turn).map(|&step| Task::Open(step.into())),
            );
        }
        todo.extend([sync(), Task::Body, Task::Gather, Task::Closing, Task::Step("exit 0".into())]);
        let rank = Rank {
            label: format!("{}.{}", role.replace("steps", "rank"), identity.rank),
            log: Vec::new(),
            role,
            tap: Tap::new(launch),
            todo,
            variables: variables.map(|(name, value)| (name.into(), value)).into(),
            sights: [
                ("env", names.join(" ")),
                ("args", format!("[{}]", args.join(", "))),
                ("cwd", app.info("wdir").map_or("<dir>".into(), text)),
            ]
            .into(),
            buffer: String::new(),
            runs: Vec::new(),
            waits: None,
            timer: 0,
            syncs: 0,
            silences: 0,
            is_accepted: true,
            is_lost: false,
            is_closed: false,
        };
        self.ranks.insert(launch.process, rank);
        Ok(())
    }

    fn handle(&mut self, process: ProcessId, input: Input<'_>, port: &mut Port<'_, '_>) {
        let rank = self.ranks.get_mut(&process).unwrap();
        let mut is_due = input == Input::Wake(rank.timer);
        match input {
            Input::Bytes(bytes) => rank.buffer.extend(bytes.iter().map(|&byte| char::from(byte))),
            Input::Closed => rank.is_closed = true,
            Input::Start | Input::Wake(_) => {}
        }
        let mut turn = Turn { probe: self.probe, rank, marks: &mut self.marks, process, port };
        while turn.port.is_alive(process) && turn.resume(std::mem::take(&mut is_due)) {
            let task = turn.rank.todo.pop_front().unwrap();
            turn.begin(task);
        }
    }

    fn kill(&mut self, _process: ProcessId) -> Status {
        Status::KILLED
    }

    fn activity(&self, _process: ProcessId) -> Activity {
        Activity::Busy("probing")
    }
}

struct Turn<'t, 'p, 'a> {
    probe: &'t Probe,
    rank: &'t mut Rank,
    marks: &'t mut BTreeSet<(String, ProcessId)>,
    process: ProcessId,
    port: &'t mut Port<'p, 'a>,
}

impl Turn<'_, '_, '_> {
    fn wait(&mut self, wait: Wait, time: Millis) {
        (self.rank.waits, self.rank.timer) = (Some(wait), self.rank.timer + 1);
        self.port.wake(self.process, time, self.rank.timer);
    }

    /// Ends the rank's wait if it can. `is_due` tells that its timer has run out.
    fn resume(&mut self, is_due: bool) -> bool {
        let rank = &mut *self.rank;
        let length = framed_length(&rank.buffer).map(|length| length + 6);
        let end = length
            .or(rank.buffer.find('\n').map(|at| at + 1))
            .filter(|&end| end <= rank.buffer.len());
        match (rank.waits.take(), end) {
            (Some(Wait::Reply(task)), Some(end)) => {
                let reply = rank.buffer.drain(..end).collect();
                rank.silences = 0;
                self.finish(task, reply);
            }
            (Some(Wait::Reply(task)), _) if rank.is_closed => {
                self.wait(Wait::Grace(task), AFTER_CLOSE)
            }
            (Some(Wait::Reply(task)), _) if is_due => {
                rank.silences += 1;
                rank.is_lost = rank.silences >= 2;
                let reply = std::mem::take(&mut rank.buffer) + SILENT;
                self.finish(task, reply);
            }
            (Some(Wait::Grace(task)), _) if is_due => {
                rank.is_lost = true;
                let reply = std::mem::take(&mut rank.buffer) + CLOSED;
                self.finish(task, reply);
            }
            (Some(Wait::Meeting(name, count, looks)), _) if is_due => self.meet(name, count, looks),
            (Some(Wait::Sleep), _) if is_due => {}
            (wait, _) => rank.waits = wait,
        }
        self.rank.waits.is_none()
    }

    fn meet(&mut self, name: String, count: usize, looks: u64) {
        self.marks.insert((name.clone(), self.process));
        if self.marks.iter().filter(|mark| mark.0 == name).count() < count && looks > 0 {
            self.wait(Wait::Meeting(name, count, looks - 1), POLL);
        }
    }

    fn begin(&mut self, task: Task) {
        let (probe, rank) = (self.probe, &mut *self.rank);
        let goes_on = rank.is_accepted && !rank.is_lost;
        match &task {
            Task::Body => {
                let own = probe.steps(&rank.role).unwrap().iter().filter(|_| goes_on).filter_map(
                    |line| {
                        let ranks = line.split_once(": ").filter(|(ranks, _)| {
                            ranks.split(',').all(|r| r.parse::<u32>().is_ok())
                        });
                        ranks.map_or(Some(&**line), |(ranks, step)| {
                            ranks.split(',').any(|r| r == rank.variables["rank"]).then_some(step)
                        })
                    },
                );
                own.rev().for_each(|step| rank.todo.push_front(Task::Step(step.into())));
            }
            Task::Gather => {
                let count = probe.n + if goes_on { probe.children } else { 0 };
                self.meet("done".into(), count as usize, (2 * probe.patience() + 1000) / POLL);
            }
            Task::Closing if !rank.is_lost => {
                rank.todo.push_front(Task::Step(probe.closing(rank.is_accepted).into()));
            }
            Task::Open(_) if !goes_on => {}
            Task::Step(step) | Task::Open(step) | Task::Round(step, ..) => {
                self.perform(step, task.clone())
            }
            Task::Closing => {}
        }
    }

    fn perform(&mut self, step: &str, task: Task) {
        let (verb, text) = step.split_once(' ').unwrap_or((step, ""));
        let (rank, patience) = (&mut *self.rank, self.probe.patience());
        if let Task::Round(_, round, _) = task {
            rank.variables.insert("i".into(), format!("#{round:04}"));
        } else if ["v1", "v2", "v2right", "read", "repeat", "env", "args", "cwd"].contains(&verb) {
            rank.log.push(step.into());
        }
        let (expanded, seat) = (rank.expand(text), self.port.jobs().seat(self.process));
        match verb {
            "" => {}
            "sync" => {
                rank.syncs += 1;
                let (name, size) =
                    (format!("{}.{}", rank.role, rank.syncs), self.port.jobs()[seat.job].size());
                self.meet(name, size as usize, (2 * patience + 1000) / POLL);
            }
            "sleep" => self.wait(Wait::Sleep, (text.parse::<f64>().unwrap() * 1000.0) as Millis),
            "raw" => self.write(&expanded),
            "close" => self.port.close(self.process),
            "exit" => {
                rank.log.extend(["end".into(), step.into()]);
                rank.tap.flush(self.process, self.port);
                self.marks.insert(("done".into(), self.process));
                self.port.exit(self.process, Status::Exited(text.parse().unwrap()));
            }
            "env" | "args" | "cwd" => rank.log.push(rank.sights[verb].clone()),
            "repeat" => {
                let (count, step) = text.split_once(' ').unwrap();
                rank.todo.push_front(Task::Round(step.into(), 0, count.parse().unwrap()));
            }
            _ => {
                self.write(&match verb {
                    "v1" => format!("{expanded}\n"),
                    "v2" => format!("{:<6}{expanded}", expanded.len()),
                    "v2right" => format!("{:>6}{expanded}", expanded.len()),
                    "read" => String::new(),
                    _ => panic!("unknown step {verb}"),
                });
                self.wait(Wait::Reply(task), patience);
            }
        }
    }

    fn write(&mut self, text: &str) {
        self.rank.tap.handle_written(self.process, text.as_bytes(), self.port);
    }

    fn finish(&mut self, task: Task, mut reply: String) {
        static NAMES: LazyLock<[(&str, Regex); 3]> = LazyLock::new(|| {
            let patterns = [
                ("job", r"(?:my_kvsname.* kvsname|job-getid-response.*;jobid)=([^ ;\n]+)"),
                ("parent", r"spawner-jobid=([^;]+)"),
                ("spawned", r"spawn-response.*;jobid=([^;]+)"),
            ];
            patterns.map(|(name, pattern)| (name, Regex::new(pattern).unwrap()))
        });
        let rank = &mut *self.rank;
        for (name, pattern) in
            NAMES.iter().filter(|_| reply.contains("name=") || reply.contains("jobid="))
        {
            rank.variables
                .extend(pattern.captures(&reply).map(|found| ((*name).into(), found[1].into())));
        }
        match task {
            Task::Open(step) => {
                rank.is_lost |= rank.silences > 0;
                let is_refused = step.contains("cmd=init")
                    && !reply.contains(&format!("pmi_version={}", self.probe.wire));
                rank.is_accepted = !rank.is_lost && !is_refused;
            }
            Task::Round(step, round, count) => {
                let same = reply.replace(&rank.variables["i"], "{i}");
                let before = rank.runs.pop_if(|run| run.1 == same).map_or(0, |run| run.0);
                rank.runs.push((before + 1, same));
                if round + 1 < count && !rank.is_lost {
                    return rank.todo.push_front(Task::Round(step, round + 1, count));
                }
                let runs: Vec<_> = rank
                    .runs
                    .drain(..)
                    .map(|(times, reply)| format!("{times} x {reply}"))
                    .collect();
                reply = runs.join(" | ");
            }
            _ => {}
        }
        rank.log.push(reply);
        // A rank that is lost skips the rest of its steps, but not the opening's meetings.
        while rank.is_lost
            && rank.syncs >= 3
            && matches!(rank.todo.front(), Some(Task::Step(_)))
            && rank.todo.len() > 1
        {
            rank.todo.pop_front();
        }
    }
}

impl Rank {
    fn expand(&self, text: &str) -> String {
        static HOLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\{(?:(.)\*(\d+)|(\w+))\}").unwrap());
        let fill = |found: &Captures<'_>| match found.get(3) {
            Some(name) => self.variables.get(name.as_str()).map_or("unknown".into(), String::clone),
            None => found[1].repeat(found[2].parse().unwrap()),
        };
        HOLE.replace_all(text, fill).into_owned()
    }
}
