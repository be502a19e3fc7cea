//! `pmisim explore`.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use pmisim::Scenario;
use pmisim::search::{Exploration, FaultKinds};
use pmisim_engine::parse_duration;
use serde_json::json;

use super::{DEFAULT_FOLDER, note_missing, print, report_json, status};
use crate::interrupt;
use crate::job::JobFlags;
use crate::plan::Plan;
use crate::problem::{NO_VERDICT, Problem};

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Exit status: 0 if a complete search finds nothing but the expected verdict, \
    1 for any other finding, 2 for bad input, 125 if an incomplete search finds nothing."
)]
pub struct Args {
    /// A file, or a name from `pmisim list scenarios` [default: exchange]
    scenario: Option<String>,
    /// The faults to place: none, legal, all, or kinds [default: none; with --max-faults, all]
    #[arg(long, value_name = "KIND,...")]
    inject: Option<FaultKinds>,
    /// The most of them in one run [default: 1]
    #[arg(long, value_name = "K")]
    max_faults: Option<u32>,
    /// Fatal faults to place too, under which the job must pass all the same
    #[arg(long, value_name = "KIND,...", default_value = "none")]
    survive: FaultKinds,
    /// Picks the bytes at which the scenario's own faults act, where they name none
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// When to give up [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    time: Option<Duration>,
    /// Run even the orders that differ only in events which commute
    #[arg(long)]
    unreduced: bool,
    /// Where findings go
    #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER)]
    out: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[arg(last = true, hide = true)]
    programs: Vec<OsString>,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    args.job.refuse_launcher("explore")?;
    if !args.programs.is_empty() || args.job.timeout.is_some() {
        return Err(Problem::usage("`explore` runs no real program").help("`pmisim fuzz` does"));
    } else if args.job.schedule.is_some() {
        return Err(Problem::usage("`explore` tries every order, so it takes no `--schedule`"));
    }
    let mut plan = Plan::new(args.scenario.as_deref(), &args.job, &[])?;
    plan.scenario.seed = args.seed.unwrap_or(plan.scenario.seed);
    let kinds = args.inject.or(args.max_faults.map(|_| FaultKinds::ALL)).unwrap_or_default();
    let mut exploration = Exploration::new(&plan.scenario)
        .inject(kinds | args.survive, args.max_faults.unwrap_or(1))
        .survive(args.survive)
        .time(args.time.unwrap_or(Exploration::DEFAULT_TIME))
        .findings_in(&args.out)
        .until(|| interrupt::signal().is_some());
    if args.unreduced {
        exploration = exploration.unreduced();
    }
    interrupt::watch_impatiently()?;

    let explored = exploration.run(Scenario::run).map_err(|error| {
        error
            .report
            .findings
            .iter()
            .for_each(|finding| _ = writeln!(std::io::stderr(), "{finding}"));
        error.cause
    })?;
    if args.json {
        let mut value = report_json(&explored.report);
        value["complete"] = json!(explored.is_complete());
        value["executions"] = json!(explored.executions);
        value["endings"] = json!(explored.endings);
        (value["scope"], value["gap"]) = (json!(explored.scope), json!(explored.gap));
        print(value);
    } else {
        print(&explored);
        note_missing(&plan.scenario, &explored.report);
    }
    interrupt::die_of_signal();
    Ok(match status(&explored.report) {
        0 if !explored.is_complete() => NO_VERDICT,
        status => status,
    })
}
