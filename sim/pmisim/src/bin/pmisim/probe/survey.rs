//! Finds out what a launcher can be asked without harm, and asks it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use indicatif::{ProgressBar, ProgressStyle};
use pmisim_probe::{Conformance, Probe, Transcript, judge};
use pmisim_proto::Status;
use rayon::prelude::*;

use super::job::{Run, Runner};
use crate::interrupt;
use crate::problem::Problem;

/// Probes mostly sleep, so this many can share even a small machine.
const OWN_JOBS: usize = 8;
/// After this many jobs that have not started in time, no more are queued.
const MAX_UNSTARTED: u32 = 3;

/// What came of one probe.
pub enum Fate {
    Ran { real: Transcript, last_words: Vec<String> },
    Skipped(String),
}

/// A launcher that has run a first job.
pub struct Survey {
    runner: Runner,
    /// Whether its daemons descend from this pmisim, and so serve nobody else.
    pub owns_daemons: bool,
    /// Whether probes that could do harm may run.
    is_bold: bool,
    /// Whether it is told how many nodes to use, and how many ranks to give each at a time.
    takes: (bool, bool),
    /// The fewest nodes that it has refused, with the reason.
    too_many_nodes: Option<(u32, String)>,
    fails_pmi2: bool,
    unstarted: AtomicU32,
    /// Why the remaining probes are not run.
    halt: OnceLock<&'static str>,
}

impl Survey {
    /// Sends jobs that do no more than any MPI program, on as many nodes as `probes` need.
    pub fn greet(
        runner: Runner,
        command: &str,
        probes: &[Probe],
        is_disruptive: bool,
    ) -> Result<Self, Problem> {
        let takes = |placeholder| runner.launcher.is_hydra() || command.contains(placeholder);
        let takes = (takes("{nodes}") || takes("{hosts}"), takes("{ppn}"));
        let (mut runner, mut too_many_nodes) = (runner, None);
        let first = run(&runner, &Probe::greeting(1, 1, 1))?;
        check_first(&first, &runner)?;
        let mut hellos = first.hellos;
        runner.share_folder = hellos.iter().all(|hello| hello.sees_folder);

        let widest =
            probes.iter().map(|probe| probe.nodes).max().filter(|_| runner.launcher.takes_nodes());
        for nodes in 2..=widest.unwrap_or(1) {
            let greeting = run(&runner, &Probe::greeting(1, nodes, nodes))?;
            if greeting.started(nodes) < nodes {
                let why =
                    format!("the launcher starts no job on {nodes} nodes{}", quote(&greeting));
                too_many_nodes = Some((nodes, why));
                break;
            }
            hellos.extend(greeting.hellos);
            runner.share_folder = hellos.iter().all(|hello| hello.sees_folder);
        }
        let owns_daemons = hellos.iter().all(|hello| hello.is_descendant);
        let is_bold = owns_daemons || is_disruptive;
        // Some daemons die of any PMI-2 client. They are asked once, not with every probe.
        let fails_pmi2 = !is_bold && probes.iter().any(Probe::speaks_pmi2) && {
            let greeting = run(&runner, &Probe::greeting(2, 1, 1))?.transcript;
            greeting.exit.0 != Some(Status::SUCCESS) || greeting.has_silence()
        };
        let (unstarted, halt) = Default::default();
        Ok(Self {
            runner,
            owns_daemons,
            is_bold,
            takes,
            too_many_nodes,
            fails_pmi2,
            unstarted,
            halt,
        })
    }

    pub fn shares_folder(&self) -> bool {
        self.runner.share_folder
    }

    /// Runs the probes, by default one at a time if the daemons are someone else's.
    pub fn ask(&self, probes: &[Probe], jobs: Option<usize>) -> Result<Vec<Fate>, Problem> {
        let jobs = jobs.unwrap_or(if self.owns_daemons { OWN_JOBS } else { 1 });
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(jobs)
            .build()
            .map_err(Problem::cannot_run)?;
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} probes, {msg} ({elapsed})");
        let bar =
            ProgressBar::new(probes.len() as u64).with_style(style.expect("it is well formed"));
        let ask = |probe: &Probe| {
            bar.set_message(probe.name.clone());
            self.ask_one(probe).inspect(|_| bar.inc(1))
        };
        let fates = pool.install(|| probes.par_iter().with_max_len(1).map(ask).collect());
        bar.finish_and_clear();
        fates
    }

    fn ask_one(&self, probe: &Probe) -> Result<Fate, Problem> {
        if let Some(why) = self.obstacle(probe) {
            return Ok(Fate::Skipped(why.into()));
        }
        let run = self.run_patiently(probe)?;
        let (is_whole, has_hung) =
            (run.started(probe.n) == probe.n, run.transcript.exit.0.is_none());
        if has_hung
            && !is_whole
            && self.unstarted.fetch_add(1, Ordering::Relaxed) + 1 >= MAX_UNSTARTED
        {
            _ = self.halt.set("earlier jobs did not start within --timeout");
        } else if has_hung && is_whole && !self.is_bold {
            _ = self.halt.set("a job did not end, so only --disruptive goes on");
        }
        Ok(if !is_whole {
            Fate::Skipped(format!("the launcher did not start all ranks{}", quote(&run)))
        } else if run.is_garbled {
            Fate::Skipped("the launcher garbled the ranks' output".into())
        } else {
            Fate::Ran { real: run.transcript, last_words: run.last_words }
        })
    }

    /// Shared daemons may just have been busy, so a job that has ended with a reply missing gets a
    /// second chance.
    fn run_patiently(&self, probe: &Probe) -> Result<Run, Problem> {
        let is_unknown =
            |run: &Run| judge(probe, &run.transcript, self.owns_daemons).0 == Conformance::Unknown;
        let first = run(&self.runner, probe)?;
        if is_unknown(&first) && first.transcript.exit.0.is_some() {
            return run(&self.runner, probe);
        }
        Ok(first)
    }

    fn obstacle(&self, probe: &Probe) -> Option<&str> {
        let (is_spread, rounds) = (probe.nodes > 1, probe.n.cmp(&(probe.nodes * probe.ppn())));
        let refusal = self.too_many_nodes.as_ref().filter(|refused| probe.nodes >= refused.0);
        let obstacles = [
            (
                probe.is_disruptive() && !self.is_bold,
                "they could harm daemons that pmisim did not start; --disruptive runs them",
            ),
            (
                probe.speaks_pmi2() && self.fails_pmi2,
                "a first PMI-2 job failed; --disruptive runs them",
            ),
            (
                is_spread && !self.runner.launcher.takes_nodes(),
                "they need several nodes, and the command has no {nodes}, {hosts} or {ppn}",
            ),
            (
                is_spread && rounds.is_gt() && !self.takes.0,
                "their layout needs {nodes} or {hosts} in the command",
            ),
            (
                is_spread && rounds.is_ne() && !self.takes.1,
                "their layout needs {ppn} in the command",
            ),
            (refusal.is_some(), refusal.map_or("", |refused| &refused.1)),
            (
                probe.needs_folder() && !self.shares_folder(),
                "they spawn, and the nodes do not see the current directory",
            ),
        ];
        obstacles
            .into_iter()
            .find(|obstacle| obstacle.0)
            .map(|obstacle| obstacle.1)
            .or(self.halt.get().copied())
    }
}

fn run(runner: &Runner, probe: &Probe) -> Result<Run, Problem> {
    let is_interrupted =
        || interrupt::signal().map_or(Ok(()), |_| Err(Problem::cannot_run("interrupted")));
    is_interrupted()?;
    let run = runner.run(probe);
    is_interrupted()?;
    run.map_err(|error| Problem::cannot_run(format_args!("cannot run the launcher: {error}")))
}

fn quote(run: &Run) -> String {
    run.last_words.last().map(|line| format!(": {line}")).unwrap_or_default()
}

/// Refuses a launcher that nothing can be learnt of.
fn check_first(run: &Run, runner: &Runner) -> Result<(), Problem> {
    let (exit, opening) = (run.transcript.exit, run.transcript.ranks.values().flatten().next());
    let what = match (run.hellos.first(), opening) {
        (_, Some((_, reply))) if reply.starts_with("cmd=response_to_init") => return Ok(()),
        (_, Some((_, reply))) => format!("speaks no PMI: its answer to `init` is `{reply:.80}`"),
        (Some(_), None) => {
            "speaks no PMI: its rank lacks PMI_RANK, PMI_SIZE or an open PMI_FD".into()
        }
        (None, None) if exit.0.is_some() => format!("{exit} and started no rank"),
        (None, None) => format!("started no rank within {:?}", runner.timeout),
    };
    let problem = Problem::cannot_run(format_args!("the launcher {what}"));
    Err(match &run.last_words[..] {
        [] => problem,
        lines => problem.help(&format!("its last words were:\n{}", lines.join("\n"))),
    })
}
