//! Real processes under the seed's order.
//!
//! The cluster owns every PMI link and delivers one thing at a time. A process's requests are read
//! at once but admitted only at points that do not depend on timing: see [`settle`].

mod rank;
mod settle;
mod watch;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use pmisim_engine::{
    Activity, Cluster, Ending, Input, LastWords, Launch, Outcome, Port, Ranks, Setup, Tap,
    TraceEntry, Verdict,
};
use pmisim_proto::{ProcessId, Status};
use rank::Rank;
pub(crate) use settle::Processes;

use crate::drive::{Limits, drive};
use crate::starter::{Program, Starter, here, unique_prefix};
use crate::stderr::Stderr;
use crate::tree::family;
use crate::{Error, Job, kernel};

const STILL_RUNNING: &str =
    "a healthy job that is busy in MPI looks the same, and needs a longer timeout";

/// Where what the ranks print goes. The end of their standard error is kept in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Printing {
    /// To pmisim's own standard output and error.
    AsIs,
    /// All to its standard error.
    ToStderr,
    /// Nowhere, and they get no input either, so that many runs can share a terminal.
    Dropped,
}

/// How to step a job.
pub struct Stepping<'a> {
    /// How long ranks may run with no PMI event before the verdict is `unknown`.
    pub timeout: Duration,
    /// Where the ranks' output goes.
    pub printing: Printing,
    /// Ends the run, as `unknown`, when a signal handler stores its signal here.
    pub interrupt: &'a AtomicUsize,
    /// Gets each line of the trace.
    pub tracer: Option<&'a mut dyn FnMut(TraceEntry)>,
}

/// Runs a job in the order that its scenario's seed gives, under the scenario's faults.
pub fn run<'a>(job: Job<'a>, stepping: Stepping<'a>) -> Result<Outcome, Error> {
    let (scenario, hosts, limits) = (job.scenario, here(job.hosts.clone()), Limits::of(&stepping));
    let (apps, prefix) = (job.programs.iter().map(Program::app).collect(), unique_prefix());
    let mut processes = Processes::start(job, stepping.printing, limits)?;
    let (chooser, tracer) = (scenario.chooser(), stepping.tracer.map(|tracer| tracer as _));
    let mut cluster =
        Cluster::new(scenario, Setup { apps, hosts, prefix: &prefix, chooser, tracer });
    let ending = drive(&mut cluster, &mut processes, None, limits)?;
    Ok(processes.conclude(&cluster, ending))
}

impl<'a> Processes<'a> {
    pub(crate) fn start(
        job: Job<'_>,
        printing: Printing,
        limits: Limits<'a>,
    ) -> Result<Self, Error> {
        let (mut starter, notices) = Starter::new(job.keeper, &job.programs, job.libraries)?;
        starter.passes_input = printing != Printing::Dropped;
        kernel::check(format!("/proc/{0}/task/{0}", starter.keeper.pid()).as_ref())?;
        Ok(Self::new(starter, notices, printing, limits))
    }

    /// Ends them all, and gives the verdict.
    pub(crate) fn conclude(&mut self, cluster: &Cluster<'_>, ending: Ending) -> Outcome {
        let has_passed = cluster.launcher_status() == Some(Status::SUCCESS);
        let orphans = if has_passed { self.orphans() } else { Vec::new() };
        self.sweep();
        let mut outcome = cluster.conclude(self, ending);
        match outcome.verdict {
            Verdict::Pass => check_pass(&self.ranks, &orphans, &mut outcome),
            Verdict::Unknown if !cluster.is_over() => {
                outcome.remarks.push(STILL_RUNNING.to_owned())
            }
            _ => {}
        }
        outcome
    }
}

/// A job can pass just because MPI never reached the server. `orphans` says of each process that
/// the ranks left running whether it has loaded MPI.
fn check_pass(ranks: &[Option<Rank>], orphans: &[bool], outcome: &mut Outcome) {
    let mut ranks = ranks.iter().flatten();
    let (count, silent) = (ranks.clone().count(), ranks.clone().all(|rank| !rank.watch.has_spoken));
    let (verdict, symptom, cause) = if silent && orphans.contains(&true) {
        (
            Verdict::Unknown,
            "the run shows nothing".to_owned(),
            "the ranks exited while MPI programs that they had started still ran",
        )
    } else if silent && count > 1 && ranks.any(|rank| rank.watch.has_mpi) {
        // An MPI library that finds no server that it knows runs alone.
        (
            Verdict::Wrong,
            format!("the job ran as {count} singletons"),
            "an MPI library was loaded, but no rank called PMI-1 or PMI-2",
        )
    } else {
        outcome.remarks.extend(silent.then(|| "no rank called PMI".to_owned()));
        outcome.remarks.extend(
            (!orphans.is_empty())
                .then(|| "the ranks left processes running, which were killed".to_owned()),
        );
        return;
    };
    (outcome.verdict, outcome.summary, outcome.cause) =
        (verdict, format!("{symptom}: {cause}"), cause.to_owned());
}

impl Ranks for Processes<'_> {
    fn launch(&mut self, launch: &Launch<'_>) -> Result<(), String> {
        let mut start = || {
            let (reader, writer) = io::pipe()?;
            let stdout: Box<dyn AsFd> = match self.printing {
                Printing::AsIs => Box::new(io::stdout()),
                Printing::ToStderr => Box::new(io::stderr()),
                Printing::Dropped => Box::new(File::options().write(true).open("/dev/null")?),
            };
            Rank::new(
                self.starter.launch(launch, stdout.as_fd(), writer.as_fd())?,
                Stderr::new(reader, self.printing != Printing::Dropped)?,
                Tap::new(launch),
            )
        };
        let rank = start().map_err(|error| error.to_string())?;
        self.ranks.resize_with(launch.jobs.process_count() as usize, || None);
        self.ranks[launch.process.index()] = Some(rank);
        Ok(())
    }

    fn handle(&mut self, process: ProcessId, input: Input<'_>, port: &mut Port<'_, '_>) {
        let rank = self.rank(process);
        match input {
            Input::Start => port.trace(process, || format!("has PMI_FD{}", rank.variables)),
            Input::Bytes(bytes) => rank.deliver(process, bytes, port),
            Input::Closed => rank.disconnect(),
            Input::Wake(_) => unreachable!("real processes keep their own timers"),
        }
        self.follow(process, port);
    }

    fn knock(&mut self, process: ProcessId, greeting: Option<&[u8]>) {
        let rank = self.rank(process);
        family(rank.watch.pid).into_iter().for_each(|pid| rank.strangers.knock(pid, greeting));
    }

    fn kill(&mut self, process: ProcessId) -> Status {
        // Killed before its socket closes, so that it prints no error of its own.
        let status = self.starter.kill(process);
        self.rank(process).bury();
        status
    }

    fn activity(&self, process: ProcessId) -> Activity {
        let rank = self.ranks[process.index()].as_ref().expect("it was launched");
        rank.tap.activity().unwrap_or(rank.watch.doing.activity())
    }

    fn last_words(&self, process: ProcessId) -> LastWords {
        self.ranks
            .get(process.index())
            .and_then(Option::as_ref)
            .map(|rank| rank.stderr.last_words())
            .unwrap_or_default()
    }
}
