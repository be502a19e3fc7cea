//! Plays a probe against a model, in virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use pmisim_engine::{
    Activity, Cluster, Ending, Immediate, Input, Launch, Millis, Outcome, Port, Ranks, Scenario,
    Seeded, Setup, Tap,
};
use pmisim_proto::server::Hosts;
use pmisim_proto::{App, ProcessId, Settings, Status};

use crate::probe::{Probe, Role};
use crate::rank::{Birth, Event, Meeting, Rank, Surroundings};
use crate::transcript::{FOLDER, Log, Site, Transcript};

const MACHINE: &str = "localhost";

impl Probe {
    /// Runs it as `pmisim mpiexec` would, with no latency.
    pub fn simulate(&self, settings: &Settings) -> Transcript {
        self.play(settings, |_, _| ()).0
    }

    /// The same, with the engine's account of the run.
    pub fn simulate_and_explain(&self, settings: &Settings) -> (Transcript, Outcome) {
        self.play(settings, |cluster, ranks| cluster.conclude(ranks, Ending::IDLE))
    }

    fn play<T>(
        &self,
        settings: &Settings,
        inspect: impl FnOnce(&Cluster<'_>, &Processes<'_>) -> T,
    ) -> (Transcript, T) {
        // A new one reads the reference model's file, and a fit plays a million probes.
        static BLANK: LazyLock<Scenario> = LazyLock::new(Scenario::default);
        let mut scenario = BLANK.clone();
        (scenario.n, scenario.model.settings) = (self.n, settings.clone());
        let program = format!("{FOLDER}/{}", Role::Rank.name()).into();
        let setup = Setup {
            apps: vec![App { program, size: self.n, ..App::default() }],
            hosts: Hosts::uniform(self.nodes, self.ppn()).on_machine(MACHINE.into()),
            prefix: "kvs",
            chooser: Box::new(Immediate(Seeded::new(0))),
            tracer: None,
        };
        let mut cluster = Cluster::new(&scenario, setup);
        let mut ranks = Processes { probe: self, all: BTreeMap::new(), come: BTreeMap::new() };
        cluster.advance(Some(self.time_limit()), &mut ranks);

        let inspected = inspect(&cluster, &ranks);
        let logs = ranks.all.into_values().map(|(_, process)| process.log).collect();
        let site = Site { folder: FOLDER, hosts: &[MACHINE.into()] };
        (Transcript::new(cluster.launcher_status(), logs, site), inspected)
    }
}

/// Who has come to each meeting.
type Attendance = BTreeMap<Meeting, BTreeSet<ProcessId>>;

struct Processes<'p> {
    probe: &'p Probe,
    all: BTreeMap<ProcessId, (Rank<'p>, Process)>,
    come: Attendance,
}

struct Process {
    log: Log,
    tap: Tap,
    /// Counts alarms, so that an earlier one is known to be stale.
    alarm: u64,
}

impl Ranks for Processes<'_> {
    fn launch(&mut self, launch: &Launch<'_>) -> Result<(), String> {
        let identity = launch.jobs.told(launch.process);
        let app = &launch.jobs.job_of(launch.process).apps[identity.appnum as usize];
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let role =
            text(&app.program).strip_prefix(FOLDER).and_then(|name| Role::named(name.get(1..)?));
        let given = launch.variables().into_iter().chain([("PMI_FD", String::new())]);
        let birth = Birth {
            role: role.ok_or("no such file")?,
            rank: identity.rank.0,
            size: identity.size,
            variables: given.map(|(name, value)| (name.into(), value)).collect(),
            args: app.args.iter().map(|arg| text(arg)).collect(),
            cwd: app.info("wdir").map_or(FOLDER.into(), text),
            folder: FOLDER.into(),
        };
        let (role, rank, variables) = (birth.role, birth.rank, birth.variables.clone());
        let log = Log { role, rank, variables, entries: Vec::new() };
        let process = Process { log, tap: Tap::new(launch), alarm: 0 };
        self.all.insert(launch.process, (Rank::new(self.probe, birth), process));
        Ok(())
    }

    fn handle(&mut self, id: ProcessId, input: Input<'_>, port: &mut Port<'_, '_>) {
        let (rank, process) = self.all.get_mut(&id).expect("it has been launched");
        let event = match input {
            Input::Start => Event::Start,
            Input::Bytes(bytes) => Event::Bytes(bytes),
            Input::Closed => Event::Closed,
            Input::Wake(alarm) if alarm == process.alarm => Event::Alarm,
            Input::Wake(_) => return,
        };
        rank.handle(event, &mut Turn { id, process, come: &mut self.come, port });
    }

    fn kill(&mut self, _process: ProcessId) -> Status {
        Status::KILLED
    }

    fn activity(&self, _process: ProcessId) -> Activity {
        Activity::Busy("probing")
    }
}

struct Turn<'t, 'p, 'a> {
    id: ProcessId,
    process: &'t mut Process,
    come: &'t mut Attendance,
    port: &'t mut Port<'p, 'a>,
}

impl Surroundings for Turn<'_, '_, '_> {
    fn write(&mut self, bytes: &[u8]) {
        self.process.tap.handle_written(self.id, bytes, self.port);
    }

    fn close(&mut self) {
        self.port.close(self.id);
    }

    fn exit(&mut self, code: u8) {
        self.process.tap.flush(self.id, self.port);
        self.port.exit(self.id, Status::Exited(code));
    }

    fn set_alarm(&mut self, after: Millis) {
        self.process.alarm += 1;
        self.port.wake(self.id, after, self.process.alarm);
    }

    fn meet(&mut self, meeting: Meeting, count: u32) -> bool {
        let come = self.come.entry(meeting).or_default();
        come.insert(self.id);
        come.len() >= count as usize
    }

    fn note(&mut self, entry: String) {
        self.process.log.entries.push(entry);
    }
}
