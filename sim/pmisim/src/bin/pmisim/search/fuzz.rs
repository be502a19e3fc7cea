//! `pmisim fuzz`.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use pmisim::search::{Campaign, FaultKinds, Report};
use pmisim::{InputError, Scenario, Verdict, Version};
use pmisim_engine::{parse_duration, printable};
use pmisim_host::Printing;

use super::{DEFAULT_FOLDER, note_missing, print, report_json, status};
use crate::interrupt;
use crate::job::JobFlags;
use crate::launcher::UnderTest;
use crate::plan::Plan;
use crate::problem::Problem;

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Exit status: 0 for no finding but the expected verdict, 1 for any other, 2 \
    for bad input, 125 if the program cannot be started or the search shows nothing."
)]
pub struct Args {
    /// A file, or a name from `pmisim list scenarios` [default without a program: made-up jobs]
    scenario: Option<String>,
    /// How many seeds to run, over all shards
    #[arg(long, value_name = "N")]
    seeds: Option<u64>,
    /// How long to look [default without --seeds: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    time: Option<Duration>,
    /// The first seed [default: the scenario's, or 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// The faults that seeds pick from: none, legal, all, or kinds from `pmisim list faults`
    /// [default: legal; with --against, none]
    #[arg(long, value_name = "KIND,...")]
    inject: Option<FaultKinds>,
    /// Fatal faults to inject too, under which the job must pass all the same
    #[arg(long, value_name = "KIND,...", default_value = "none")]
    survive: FaultKinds,
    /// How many runs to make at a time [default: one for each core]
    #[arg(long, value_name = "J")]
    jobs: Option<usize>,
    /// Run only part I of N of the seeds; `pmisim merge` joins the parts
    #[arg(long, value_name = "I/N", value_parser = shard, requires = "out")]
    shard: Option<(u64, u64)>,
    /// Keep findings and progress here, and go on from there [default: findings alone, in
    /// pmisim-findings]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print one JSON object, and send all else to standard error
    #[arg(long)]
    json: bool,
    /// A real program for the ranks to run; what it prints is dropped
    #[arg(last = true, value_name = "PROGRAM")]
    programs: Vec<OsString>,
    #[command(flatten)]
    job: JobFlags,
}

fn shard(word: &str) -> Result<(u64, u64), &'static str> {
    let numbers = word.split_once('/').and_then(|(i, n)| i.parse().ok().zip(n.parse().ok()));
    numbers.ok_or("write it as I/N, such as 2/4")
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    let mut plan = Plan::new(args.scenario.as_deref(), &args.job, &args.programs)?;
    plan.scenario.seed = args.seed.unwrap_or(plan.scenario.seed);
    let inject = args.fit_to_launcher(&mut plan)?;
    let campaign = args.campaign(&plan, inject);
    if plan.is_real() { interrupt::watch().map(drop) } else { interrupt::watch_impatiently() }?;

    let is_first = AtomicBool::new(!args.makes_up_jobs(&plan));
    let obstacle = OnceLock::new();
    let run = |scenario: &Scenario| {
        if !plan.is_real() {
            return scenario.run();
        }
        let problem = match plan.run_as(scenario, Printing::Dropped, None) {
            // If the first run shows nothing, neither will the others.
            Ok(outcome)
                if is_first.swap(false, Ordering::Relaxed)
                    && outcome.verdict == Verdict::Unknown =>
            {
                let problem =
                    if outcome.is_withheld { Problem::usage } else { Problem::cannot_run };
                problem(outcome.summary)
            }
            Ok(outcome) => return Ok(outcome),
            Err(problem) => problem,
        };
        let error = InputError::new(&problem);
        _ = obstacle.set((error.clone(), problem));
        Err(error)
    };
    let mut progress = Progress::new(campaign.runs());
    let result = campaign.watch(run, |report| progress.show(report));
    progress.bar.finish_and_clear();

    let report = result.as_ref().unwrap_or_else(|error| &error.report);
    let has_begun = result.is_ok() || report.runs > 0;
    if has_begun && args.json {
        print(report_json(report));
    } else if has_begun {
        print(report);
        note_missing(&plan.scenario, report);
        let file = report.findings.iter().find_map(|finding| finding.file.as_ref());
        file.iter().for_each(|file| print(format_args!("next: {}", printable(&plan.rerun(file)))));
    }
    interrupt::die_of_signal();
    match (result, obstacle.into_inner()) {
        (Ok(report), _) => Ok(status(&report)),
        (Err(error), Some((same, problem))) if same == error.cause => Err(problem),
        (Err(error), _) => Err(error.cause.into()),
    }
}

impl Args {
    fn makes_up_jobs(&self, plan: &Plan) -> bool {
        self.scenario.is_none() && !plan.has_program()
    }

    /// Asks a real launcher which versions it speaks, if jobs are to be made up for it, and returns
    /// the kinds of fault to inject.
    fn fit_to_launcher(&self, plan: &mut Plan) -> Result<FaultKinds, Problem> {
        let is_compared = plan.launcher.as_ref().is_some_and(UnderTest::is_compared);
        let default = if is_compared { FaultKinds::NONE } else { FaultKinds::LEGAL };
        let wanted = self.inject.unwrap_or(default) | self.survive;
        let Some(launcher) = &plan.launcher else { return Ok(wanted) };
        let greet = |version| launcher.greet(version, plan.stepping(Printing::Dropped)?);
        let allowed = wanted & greet(Version::V1_1)?.1.allowed();
        if allowed != wanted {
            let text = "pmisim has not started the launcher's daemons, so without --disruptive";
            _ = writeln!(std::io::stderr(), "note: {text} it injects only: {allowed}");
        }
        if self.makes_up_jobs(plan) && !is_compared && self.job.model.is_none() {
            let mut versions = plan.scenario.model.settings.versions.0.clone();
            versions.retain(|&version| greet(version).is_ok_and(|greeted| greeted.0));
            interrupt::die_of_signal();
            if versions.is_empty() {
                return Err(Problem::cannot_run("the launcher accepts no version of PMI"));
            }
            plan.scenario.model.settings.versions.0 = versions;
        }
        Ok(allowed)
    }

    fn campaign(&self, plan: &Plan, inject: FaultKinds) -> Campaign {
        let mut campaign = match self.makes_up_jobs(plan) {
            true => Campaign::generated(&self.template(&plan.scenario)),
            false => Campaign::new(&plan.scenario),
        };
        if plan.is_real() {
            campaign = campaign.real(&plan.fingerprint());
        }
        campaign = campaign.inject(inject).survive(self.survive);
        campaign = self.seeds.into_iter().fold(campaign, Campaign::seeds);
        campaign = self.time.into_iter().fold(campaign, Campaign::time);
        campaign = self.jobs.into_iter().fold(campaign, Campaign::jobs);
        campaign = self.job.schedule.into_iter().fold(campaign, Campaign::schedule);
        let (index, count) = self.shard.unwrap_or((1, 1));
        campaign = campaign.shard(index, count).until(|| interrupt::signal().is_some());
        match &self.out {
            Some(folder) => campaign.folder(folder),
            None => campaign.findings_in(DEFAULT_FOLDER),
        }
    }

    /// The default scenario lends its layout only to flags that need one.
    fn template(&self, default: &Scenario) -> Scenario {
        let (job, mut scenario) = (&self.job, default.clone());
        scenario.clear_steps();
        if job.n.or(job.nodes).or(job.ppn).is_none() && job.fault.is_empty() {
            (scenario.n, scenario.nodes) = (1, None);
        }
        scenario
    }
}

/// A bar if standard error is a terminal, and a line for each finding as it is written.
struct Progress {
    bar: ProgressBar,
    /// How many findings have had their line. `None` before the first report.
    announced: Option<usize>,
}

impl Progress {
    fn new(runs: Option<u64>) -> Self {
        let (bar, template) = match runs {
            Some(runs) => {
                (ProgressBar::new(runs), "{bar:30} {human_pos}/{human_len} runs, {msg} ({eta})")
            }
            None => (ProgressBar::no_length(), "{spinner} {human_pos} runs, {msg} ({elapsed})"),
        };
        bar.set_style(ProgressStyle::with_template(template).expect("it is well formed"));
        Self { bar, announced: None }
    }

    fn show(&mut self, report: &Report) {
        if self.announced.is_none() && report.runs > 0 {
            _ = writeln!(std::io::stderr(), "going on from the {} runs in the folder", report.runs);
        }
        let found = report.findings.len();
        for finding in &report.findings[self.announced.replace(found).unwrap_or(found)..] {
            let file =
                finding.file.as_deref().map(|file| file.to_string_lossy()).unwrap_or_default();
            let line = printable(&format!("found {}: {file}", finding.verdict));
            self.bar.suspend(|| _ = writeln!(std::io::stderr(), "{line}"));
        }
        let shrinking = report.findings.iter().filter(|finding| !finding.is_shrunk).count();
        self.bar.set_message(match shrinking {
            0 => format!("{found} found"),
            _ => format!("{found} found, shrinking {shrinking}"),
        });
        self.bar.set_position(report.runs);
    }
}
