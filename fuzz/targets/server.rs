//! The server against any bytes from its clients, under any model: it does not panic. The reference
//! also ends once every process has.

#![no_main]

use std::collections::{BTreeSet, VecDeque};

use arbitrary::Arbitrary;
use pmisim_fuzz::{Message, Quirks};
use pmisim_proto::server::{Hosts, Lane, Output, Server};
use pmisim_proto::{App, Envelope, NodeId, ProcessId, Request, Settings, Spawn, Status, Version};

/// Spawns of more do not start.
const MAX_PROCESSES: u32 = 64;

#[derive(Debug, Arbitrary)]
struct Input<'a> {
    quirks: Quirks,
    acts: Vec<(u8, Act<'a>)>,
}

/// What a live process does.
#[derive(Debug, Arbitrary)]
enum Act<'a> {
    Init(u8),
    Write(Message<'a>),
    Spawn(u8),
    Close,
    Exit(u8),
    /// Lets this many messages pass between the daemons.
    Wait(u8),
}

struct Launcher<'s> {
    server: Server<'s>,
    alive: BTreeSet<ProcessId>,
    dead: BTreeSet<NodeId>,
    /// Between daemons. No bytes is a close.
    underway: VecDeque<(Lane, Option<Vec<u8>>)>,
    is_finished: bool,
}

impl Launcher<'_> {
    fn drain(&mut self) {
        while let Some((output, jobs)) = self.server.poll_output() {
            match output {
                Output::Send(Lane::Reply(_), ..)
                | Output::Close(Lane::Reply(_))
                | Output::Alarm(..) => {}
                Output::Send(lane, _, bytes) => self.underway.push_back((lane, Some(bytes.into()))),
                Output::Close(lane) => self.underway.push_back((lane, None)),
                Output::Launch(node, job) => {
                    let fits = jobs.process_count() <= MAX_PROCESSES;
                    let started = if fits { jobs[job].on_node(node) } else { &[] };
                    self.alive.extend(started);
                    let count = started.len();
                    self.server.handle_launched(node, job, count);
                }
                Output::Kill(process) => self.end(process, Status::KILLED),
                Output::Died(node) => _ = self.dead.insert(node),
                Output::Finished(_) => self.is_finished = true,
            }
        }
    }

    fn is_heard(&self, process: ProcessId) -> bool {
        !self.is_finished && !self.dead.contains(&self.server.jobs().seat(process).node)
    }

    fn end(&mut self, process: ProcessId, status: Status) {
        if self.alive.remove(&process) && self.is_heard(process) {
            self.server.handle_exit(process, status);
        }
    }

    fn wait(&mut self, messages: usize) {
        self.drain();
        for _ in 0..messages {
            match self.underway.pop_front().filter(|_| !self.is_finished) {
                None => return,
                Some((Lane::Down(node), _)) if self.dead.contains(&node) => {}
                Some((lane, Some(bytes))) => self.server.handle_bytes(lane, &bytes),
                Some((lane, None)) => self.server.handle_close(lane),
            }
            self.drain();
        }
    }

    fn act(&mut self, process: ProcessId, act: &Act<'_>) {
        let (lane, mut bytes) = (Lane::Request(process), Vec::new());
        let mut write = |request: Request<'_>| request.encode(Envelope::default(), &mut bytes);
        match *act {
            Act::Init(version) => write(Request::Init(Version::ALL[usize::from(version) % 4])),
            Act::Spawn(size) => {
                let apps =
                    vec![App { program: b"p".into(), size: u32::from(size % 4), ..App::default() }];
                write(Request::Spawn(Spawn { apps, preput: Vec::new() }.into()));
            }
            Act::Write(ref message) => bytes = message.bytes(),
            Act::Close => self.server.handle_close(lane),
            Act::Exit(code) => self.end(process, Status::Exited(code)),
            Act::Wait(messages) => self.wait(messages.into()),
        }
        if !bytes.is_empty() {
            self.server.handle_bytes(lane, &bytes);
        }
        self.drain();
    }
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let apps = vec![App { size: 3, ..App::default() }];
    let server = Server::new(input.quirks.0, Hosts::uniform(2, 2), "kvs", apps);
    let (alive, dead, underway) = Default::default();
    let mut launcher = Launcher { server, alive, dead, underway, is_finished: false };
    launcher.wait(2);
    for (who, act) in &input.acts {
        let process = launcher.alive.iter().nth(usize::from(*who) % launcher.alive.len().max(1));
        if let Some(&process) = process.filter(|&&process| launcher.is_heard(process)) {
            launcher.act(process, act);
        }
    }
    _ = launcher.server.waits();
    launcher.wait(usize::MAX);
    while let Some(&process) = launcher.alive.first() {
        launcher.end(process, Status::SUCCESS);
        launcher.wait(usize::MAX);
    }
    assert!(launcher.is_finished || *input.quirks.0 != Settings::default());
});
