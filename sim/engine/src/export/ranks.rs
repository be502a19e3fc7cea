//! Turns a run's transcript into a function for each job.

use std::collections::BTreeMap;
use std::fmt::Write;

use pmisim_proto::server::{Jobs, Lane, Party};
use pmisim_proto::wire::{Frame, Wire};
use pmisim_proto::{Answer, Call, JobId, ProcessId, Reply, Status};

use super::{Deed, text};
use crate::fault::Topic;
use crate::foreign::Gate;
use crate::ledger::Life;
use crate::network::What;
use crate::script::{DIRECTORY, Sight};
use crate::{Caution, Cluster, InputError, Millis, printable};

/// What one rank does.
#[derive(Default)]
struct Rank {
    lines: Vec<Line>,
    checks: (bool, bool),
    /// Requests that have had no reply, and the start of one.
    unanswered: u32,
    reply: Vec<u8>,
    delays: Vec<(Lane, Topic, Millis)>,
    meetings: BTreeMap<(JobId, bool), u32>,
    spawns: usize,
    has_ended: bool,
}

enum Line {
    Code(String),
    /// One write. Requests are only whole once all writes are known.
    Write(Vec<u8>),
}

struct Author<'c, 'a> {
    cluster: &'c Cluster<'a>,
    jobs: &'c Jobs,
    gate: Gate,
    ranks: Vec<Rank>,
    /// The rank whose request has arrived last. It does what no rank is named for.
    last: ProcessId,
    turns: u32,
}

pub(super) fn write(cluster: &Cluster<'_>, nodes: u32) -> Result<String, InputError> {
    let journal = cluster.network.journal.as_ref();
    let deeds = journal.and_then(|journal| journal.deeds.as_ref()).expect("it was asked for");
    if !Deed::fits(deeds) {
        return Err(InputError::new("the scenario does too much to be exported"));
    }
    let (jobs, caution) =
        (cluster.jobs(), Caution { is_scripted: true, is_shared: false, is_disruptive: true });
    let ranks = (0..jobs.process_count()).map(|_| Rank::default()).collect();
    let mut author = Author {
        cluster,
        jobs,
        gate: Gate::new(caution, nodes),
        ranks,
        last: ProcessId(0),
        turns: 0,
    };
    deeds.iter().try_for_each(|deed| author.take(deed)).map_err(InputError::new)?;
    Ok((0..jobs.count()).map(|job| author.job(JobId(job))).collect::<Vec<_>>().join("\n"))
}

fn seconds(millis: Millis) -> String {
    format!("{}.{:03}", millis / 1000, millis % 1000)
}

impl Author<'_, '_> {
    fn say(&mut self, process: ProcessId, code: String) {
        let rank = &mut self.ranks[process.index()];
        rank.lines.extend((!rank.has_ended).then_some(Line::Code(code)));
    }

    fn take(&mut self, deed: &Deed) -> Result<(), &'static str> {
        match *deed {
            Deed::Step { process, ref label, checks } => {
                self.ranks[process.index()].checks = checks;
                self.say(process, format!("# {:.90}", printable(label)));
            }
            Deed::Expects(process, sight, ref wanted) => {
                let (seen, wanted) = match sight {
                    None => ("$reply", text::bytes(wanted)),
                    Some(Sight::Args) => ("$arguments", text::bytes(wanted)),
                    Some(Sight::Cwd) if wanted == DIRECTORY.as_bytes() => return Ok(()),
                    Some(Sight::Cwd) => ("$PWD", text::bytes(text::FOLDER.as_bytes())),
                    Some(Sight::Env) => ("${!MPI_*} ${!PMI_*}", text::bytes(wanted)),
                };
                self.say(process, format!("contains \"{seen}\" {wanted}"));
            }
            Deed::Meets(process, job, with_parent) => {
                let nth =
                    self.ranks[process.index()].meetings.entry((job, with_parent)).or_default();
                *nth += 1;
                let name = format!("{}{job}-{nth}", if with_parent { "spawn" } else { "job" });
                self.say(
                    process,
                    format!("meet {name} {}", self.jobs[job].size() + u32::from(with_parent)),
                );
            }
            Deed::Sleeps(process, time) => self.say(process, format!("sleep {}", seconds(time))),
            Deed::Delayed(lane, topic, time) => {
                lane.process()
                    .into_iter()
                    .for_each(|p| self.ranks[p.index()].delays.push((lane, topic, time)));
            }
            Deed::Released(lane) => {
                self.turns += 1;
                lane.process()
                    .into_iter()
                    .for_each(|p| self.say(p, format!("await_turn {}", self.turns)));
            }
            Deed::Arrived(what, ref bytes) => return self.arrive(what, bytes),
        }
        Ok(())
    }

    fn arrive(&mut self, what: What, bytes: &[u8]) -> Result<(), &'static str> {
        match what {
            What::Bytes(lane @ Lane::Request(process), call) => {
                self.wait_out(lane, Topic::Call(call));
                self.request(process, call, bytes)?;
            }
            What::Bytes(lane @ Lane::Reply(process), call) => {
                self.wait_out(lane, Topic::Call(call));
                self.reply(process, bytes);
            }
            What::Close(Lane::Request(process)) => self.say(process, "disconnect".into()),
            What::Exit(process) => {
                self.wait_out(Lane::Request(process), Topic::EXIT);
                let code = match self.cluster.network.ledger.records[process.index()].life {
                    Life::Ended(Status::Exited(code)) => format!("exit {code}"),
                    Life::Ended(Status::Signalled(signal)) if self.has_died_alone(process) => {
                        format!("kill -{signal} $$")
                    }
                    _ => return Ok(()),
                };
                self.say(process, code);
                self.ranks[process.index()].has_ended = true;
            }
            What::Stranger(stray, process) => {
                let greeting = stray.greeting().map(|bytes| format!(" {}", text::bytes(bytes)));
                self.say(
                    process.unwrap_or(self.last),
                    format!("stray{}", greeting.unwrap_or_default()),
                );
            }
            What::Die(Party::Proxy(node)) => {
                let is_there = |process: &ProcessId| self.jobs.seat(*process).node == node;
                let mut ranks =
                    [self.last].into_iter().chain((0..self.jobs.process_count()).map(ProcessId));
                if let Some(process) = ranks.find(is_there) {
                    self.say(process, "kill -KILL $PPID # its proxy".into());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether it is not the server that has killed it.
    fn has_died_alone(&self, process: ProcessId) -> bool {
        let journal = self.cluster.network.journal.iter();
        let mut deeds = journal.flat_map(|journal| journal.deeds.iter().flatten());
        self.cluster.network.ledger.records[process.index()].life != Life::Ended(Status::KILLED)
            || deeds.any(|deed| matches!(deed, &Deed::Arrived(what, _) if what == What::Die(Party::Process(process))))
    }

    fn wait_out(&mut self, lane: Lane, topic: Topic) {
        let Some(process) = lane.process() else { return };
        let delays = &mut self.ranks[process.index()].delays;
        if let Some(at) = delays.iter().position(|delay| (delay.0, delay.1) == (lane, topic)) {
            let time = seconds(delays.remove(at).2);
            self.say(process, format!("sleep {time}"));
        }
    }

    fn request(
        &mut self,
        process: ProcessId,
        call: Call,
        bytes: &[u8],
    ) -> Result<(), &'static str> {
        let (jobs, rank) = (self.jobs, &mut self.ranks[process.index()]);
        let mut children = (0..jobs.count())
            .map(JobId)
            .filter(|&job| jobs[job].parent == Some(process))
            .skip(rank.spawns);
        let bytes = self.gate.pass(process, call, bytes, |spawn| {
            let name = children.next().map_or("missing".to_owned(), |job| format!("job{job}"));
            rank.lines.push(Line::Code(format!("install_as {name}")));
            rank.spawns += 1;
            for app in &mut spawn.apps {
                app.program = format!("{}/{name}", text::FOLDER).into();
                app.info
                    .iter_mut()
                    .filter(|pair| pair.0 == b"wdir")
                    .for_each(|pair| pair.1 = text::FOLDER.into());
            }
        })?;
        rank.unanswered += requests(&bytes).count().max(1) as u32;
        rank.lines.extend((!bytes.is_empty()).then_some(Line::Write(bytes)));
        self.last = process;
        Ok(())
    }

    /// A fault may have made the reply up, so only one that was asked for is read.
    fn reply(&mut self, process: ProcessId, bytes: &[u8]) {
        let rank = &mut self.ranks[process.index()];
        rank.reply.extend_from_slice(bytes);
        while let Some(frame) = Frame::first(&rank.reply).filter(|_| rank.unanswered > 0) {
            let answer = Reply::decode(frame).map(|reply| reply.1.answer);
            let wanted = match (answer, rank.checks) {
                (Err(_), _) | (_, (false, _)) => String::new(),
                (Ok(Answer::Failed(_) | Answer::Absent), _) => " error".to_owned(),
                (Ok(Answer::Value(value)), (_, true)) => {
                    let doubles = |byte| 1 + usize::from(byte == b';' && frame.wire == Wire::Two);
                    let sent =
                        value.iter().flat_map(|&byte| std::iter::repeat_n(byte, doubles(byte)));
                    format!(" ok {}", text::bytes(&Vec::from_iter(sent)))
                }
                _ => " ok".to_owned(),
            };
            rank.lines.push(Line::Code(format!("receive{wanted}")));
            rank.unanswered -= 1;
            rank.reply.drain(..frame.length());
        }
    }

    /// Ranks that do the same share their lines, and so does what all do first.
    fn job(&self, job: JobId) -> String {
        let mut alike = Vec::<(Vec<String>, Vec<String>)>::new();
        for (process, number) in self.jobs[job].processes().zip(0_u32..) {
            let code = self.ranks[process.index()].code(number);
            match alike.iter_mut().find(|known| known.0 == code) {
                Some(known) => known.1.push(number.to_string()),
                None => alike.push((code, vec![number.to_string()])),
            }
        }
        let first = &alike[0].0;
        let is_common = |&at: &usize| alike.iter().all(|other| other.0.get(at) == first.get(at));
        let mut common = (0..first.len()).take_while(is_common).count();
        while alike.len() > 1 && first[..common].last().is_some_and(|line| line.starts_with('#')) {
            common -= 1;
        }
        let indented = |lines: &[String], depth| {
            String::from_iter(lines.iter().map(|line| format!("{:depth$}{line}\n", "")))
        };
        let mut text = format!(
            "job{job}() {{\n    size_is {}\n{}",
            self.jobs[job].size(),
            indented(&first[..common], 4)
        );
        if alike.len() > 1 {
            text += "    case $PMI_RANK in\n";
            for (code, ranks) in &alike {
                _ = write!(
                    text,
                    "    {})\n{}        ;;\n",
                    ranks.join(" | "),
                    indented(&code[common..], 8)
                );
            }
            text += "    esac\n";
        }
        text + "}\n"
    }
}

/// The whole requests at the start of some bytes.
fn requests(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        Frame::first(bytes).inspect(|frame| bytes = &bytes[frame.length()..])
    })
}

impl Rank {
    /// A request is queued whole, as its length depends on names that are not known yet.
    fn code(&self, rank: u32) -> Vec<String> {
        let writes = self
            .lines
            .iter()
            .filter_map(|line| if let Line::Write(bytes) = line { Some(&**bytes) } else { None });
        let (stream, mut code) = (Vec::from_iter(writes).concat(), Vec::new());
        let (mut queued, mut written) = (0, 0);
        for line in &self.lines {
            let length = match line {
                Line::Code(line) => {
                    code.push(line.clone());
                    continue;
                }
                Line::Write(bytes) => bytes.len(),
            };
            let (start, is_fresh) = (code.len(), queued == written);
            written += length;
            while queued < written {
                let (line, length) = queue(&stream[queued..], written - queued, rank);
                code.push(line);
                queued += length;
            }
            match &mut code[start..] {
                [only] if is_fresh && queued == written => {
                    *only = only.replacen("queue", "send", 1)
                }
                _ if queued == written => code.push("flush".to_owned()),
                _ => code.push(format!("flush {length}")),
            }
        }
        if !self.has_ended {
            code.extend((self.unanswered > 0).then(|| "receive".to_owned()));
            code.push("linger".to_owned());
        }
        code
    }
}

/// The line that queues the first request of a stream, or else `length` bytes as they are; and how
/// many bytes that takes.
fn queue(stream: &[u8], length: usize, rank: u32) -> (String, usize) {
    match Frame::first(stream) {
        Some(frame @ Frame { wire: Wire::One, body }) => {
            (format!("queue1 {}", text::bytes(body)), frame.length())
        }
        Some(frame) if !stream.starts_with(b" ") => {
            let (own, body) = (format!("cmd=fullinit;pmirank={rank};"), frame.body);
            let rest = body.strip_prefix(own.as_bytes());
            let body = rest.map_or(body.to_vec(), |rest| {
                [b"cmd=fullinit;", text::SELF.as_bytes(), rest].concat()
            });
            (format!("queue2 {}", text::bytes(&body)), frame.length())
        }
        frame => {
            let length = frame.map_or(length, Frame::length);
            (format!("queue {}", text::bytes(&stream[..length])), length)
        }
    }
}
