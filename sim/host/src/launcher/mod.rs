//! A real launcher under test.
//!
//! The launcher starts a [stub](stub) in place of each rank, and a Hydra also in place of its
//! remote shell. The [`Relay`] so gets hold of their links, and the cluster's own ranks, scripted or
//! real, speak through them.

mod command;
mod daemon;
mod names;
mod proxy;
mod pump;
mod quiet;
mod relay;
mod seats;
mod stub;
mod wire;

use std::cell::RefCell;
use std::process::Command;
use std::time::{Duration, Instant};

pub use command::{Launcher, Layout};
use names::{Names, Role};
use pmisim_engine::{Caution, Cluster, Ending, Outcome, Scenario, Scripted, Setup, Verdict};
use pmisim_proto::server::Hosts;
use pmisim_proto::{App, JobId};
pub(crate) use relay::Relay;
pub use stub::be_stub_if_named;

use crate::drive::{Limits, Lively, drive};
use crate::keeper::Keeper;
use crate::snapshot::Snapshot;
use crate::starter::{Program, raise_file_limit, unique_name};
use crate::stepped::Processes;
use crate::{Error, Job, Printing, Stepping, kernel};

/// The most ranks of a first job. Each step looks at all of their stubs.
pub const MAX_LAUNCHED: u32 = 1024;

const SLICE: Duration = Duration::from_millis(20);
const LEAVE: Duration = Duration::from_secs(2);

/// How a run under a real launcher has gone.
#[derive(Debug)]
pub struct Trial {
    /// The verdict.
    pub outcome: Outcome,
    /// What the launcher could be given.
    pub caution: Caution,
}

impl Lively for Scripted<'_> {}

impl Launcher {
    /// Runs a job under it, in the order that the scenario's seed gives and under its faults. With no
    /// programs, the ranks take the scenario's steps. `is_disruptive` accepts harm to the launcher.
    pub fn run(
        &self,
        job: Job<'_>,
        stepping: Stepping<'_>,
        is_disruptive: bool,
    ) -> Result<Trial, Error> {
        let (scenario, limits) = (job.scenario, Limits::of(&stepping));
        let hosts = self.hosts(&job.hosts);
        let is_folded = hosts.count() < job.hosts.count();
        let apps = match &*job.programs {
            [] => vec![App { size: scenario.n, ..App::default() }],
            programs => programs.iter().map(Program::app).collect(),
        };
        let mut relay = self.start(&job, &hosts, &apps, &stepping)?;
        relay.await_ranks(self, scenario.n)?;
        let (is_scripted, is_shared) = (job.programs.is_empty(), relay.is_shared);
        let (caution, relay) =
            (Caution { is_scripted, is_shared, is_disruptive }, RefCell::new(relay));
        let (printing, tracer) = (stepping.printing, stepping.tracer.map(|tracer| tracer as _));
        let setup = Setup { apps, hosts, prefix: "", chooser: scenario.chooser(), tracer };
        let mut cluster = Cluster::under(&relay, caution, scenario, setup);

        let mut outcome = if is_scripted {
            let mut ranks = Scripted::new(scenario);
            let ending = drive(&mut cluster, &mut ranks, Some(&relay), limits)?;
            doubt(cluster.conclude(&ranks, ending.clone()), &cluster, ending)
        } else {
            let mut ranks = Processes::start(job, printing, limits)?;
            let ending = drive(&mut cluster, &mut ranks, Some(&relay), limits)?;
            doubt(ranks.conclude(&cluster, ending.clone()), &cluster, ending)
        };
        relay.borrow().check_start(scenario, &outcome)?;
        outcome.remarks.extend((is_shared && outcome.verdict == Verdict::Unknown).then(|| {
            "pmisim has not started the launcher's daemons, so their silence proves nothing".into()
        }));
        if is_folded {
            let text = "the launcher's command has no {nodes}, {ppn} or {hosts}, so it was not told of the nodes";
            outcome.remarks.push(text.to_owned());
        }
        Ok(Trial { outcome, caution })
    }

    /// The nodes that it can be asked for.
    fn hosts(&self, wanted: &Hosts) -> Hosts {
        let slots = wanted.slots().next().expect("a cluster has a node");
        match (self.is_hydra(), self.takes_nodes()) {
            (true, _) => wanted.clone(),
            (false, true) => Hosts::uniform(wanted.count(), slots),
            (false, false) => Hosts::uniform(1, slots),
        }
    }

    fn start<'a>(
        &self,
        job: &Job<'_>,
        hosts: &Hosts,
        apps: &[App],
        stepping: &Stepping<'a>,
    ) -> Result<Relay<'a>, Error> {
        let mut keeper = Command::new(job.keeper.get_program());
        keeper.args(job.keeper.get_args());
        let (mut keeper, notices) = Keeper::start(keeper)?;
        kernel::check(format!("/proc/{0}/task/{0}", keeper.pid()).as_ref())?;
        raise_file_limit()?;
        if !self.is_hydra() {
            keeper.be_gentle()?;
        }
        let folder = std::path::absolute(std::env::temp_dir())?.join(unique_name("pmisim"));
        keeper.make_folder(&folder)?;
        let nodes = if self.is_hydra() { hosts.count() } else { 0 };
        let names = Names::new(folder, job.programs.is_empty(), nodes);

        // Only Hydra is known to take several programs.
        let sizes = apps.iter().map(|app| app.size);
        let sizes = if self.is_hydra() { sizes.collect() } else { vec![sizes.sum()] };
        let layout = Layout { n: sizes[0], slots: hosts.slots().collect() };
        let mut argv = self.command(&layout, &names.stub(Role::Shell)?)?;
        for (app, size) in (0..).zip(sizes) {
            argv.extend(
                [":", "-n", &size.to_string()].map(Into::into).into_iter().filter(|_| app > 0),
            );
            argv.push(names.stub(Role::Rank(JobId(0), app))?.into());
        }
        let passes_on = stepping.printing != Printing::Dropped;
        Ok(Relay::start((keeper, notices), names, argv, passes_on, Limits::of(stepping))?)
    }
}

impl Relay<'_> {
    /// Waits until the launcher has asked for its proxies, or else has started every rank.
    fn await_ranks(&mut self, launcher: &Launcher, size: u32) -> Result<(), Error> {
        let start = Instant::now();
        self.settle();
        while self.summoned.is_empty() && self.newcomers.len() < size as usize {
            self.check()?;
            // To stop a shared launcher in mid-launch can leave its job behind.
            if !self.is_shared {
                self.check_pmi()?;
            }
            let started = match self.newcomers.len() {
                0 => "started no rank".to_owned(),
                count => format!("started only {count} of {size} ranks on this machine"),
            };
            if let Some(status) = self.root.exit {
                return Err(self.refusal(format!("{started}, and {status}")));
            } else if start.elapsed() >= self.limits.timeout || self.limits.is_interrupted() {
                return Err(self.refusal(format!("{started} in {:?}", self.limits.timeout)));
            } else if self.pump(SLICE) {
                self.settle();
            } else if !launcher.is_hydra() && self.is_stuck_alone() {
                return Err(self.refusal(format!("{started}, and waits for nothing")));
            }
        }
        self.check_pmi()
    }

    /// Whether nothing outside its own processes could wake it.
    fn is_stuck_alone(&mut self) -> bool {
        Snapshot::take(self.root.pid).is_blocked() && self.is_blocked()
    }

    fn check_pmi(&self) -> Result<(), Error> {
        match self.lacks_pmi {
            true => Err(self.refusal(
                "gives its ranks no PMI_FD, so it speaks no PMI that pmisim can relay".into(),
            )),
            false => Ok(()),
        }
    }

    /// A launcher that starts no rank although no fault has been near it cannot be judged.
    fn check_start(&self, scenario: &Scenario, outcome: &Outcome) -> Result<(), Error> {
        self.check_pmi()?;
        let has_faults = outcome.events.iter().any(|event| event.fault.is_some());
        let is_excused = outcome.is_withheld || has_faults && !scenario.faults.is_empty();
        match self.seats.is_empty() && self.ended.is_empty() && !is_excused {
            true => Err(self.refusal("started no rank".into())),
            false => Ok(()),
        }
    }

    fn refusal(&self, why: String) -> Error {
        let proxies = self.proxies.values().map(|proxy| &proxy.daemon);
        let words = proxies.chain([&self.root]).map(|daemon| daemon.words.last_words().tail);
        Error::Launcher(why, words.into_iter().find(|tail| !tail.is_empty()).unwrap_or_default())
    }
}

/// Shared daemons keep their books best if a job ends by itself, as it does once its stubs are let go.
impl Drop for Relay<'_> {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.is_shared && self.root.exit.is_none() && start.elapsed() < LEAVE {
            self.seats.clear();
            self.newcomers.clear();
            self.pump(SLICE);
        }
    }
}

/// A rank's failure is no verdict on a launcher that may yet end the job.
fn doubt(mut outcome: Outcome, cluster: &Cluster<'_>, ending: Ending) -> Outcome {
    if let (Ending::Limit(limit), Verdict::Error | Verdict::Crash, None) =
        (ending, outcome.verdict, cluster.launcher_status())
    {
        outcome.verdict = Verdict::Unknown;
        outcome.summary = format!("{limit}, and the launcher still runs: {}", outcome.cause);
    }
    outcome
}
