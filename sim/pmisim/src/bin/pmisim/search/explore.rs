//! `pmisim explore`.

use std::path::PathBuf;
use std::time::Duration;

use pmisim::Scenario;
use pmisim::search::{Exploration, FaultKinds};
use pmisim_engine::parse_duration;
use serde_json::json;

use super::{DEFAULT_FOLDER, print, report_json, status};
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
    /// Fatal faults under which the job must pass all the same
    #[arg(long, value_name = "KIND,...", default_value = "none")]
    survive: FaultKinds,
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
    #[command(flatten)]
    job: JobFlags,
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    let plan = Plan::new(args.scenario.as_deref(), &args.job, &[])?;
    let kinds = args.inject.or(args.max_faults.map(|_| FaultKinds::ALL)).unwrap_or_default();
    let mut exploration = Exploration::new(&plan.scenario)
        .inject(kinds, args.max_faults.unwrap_or(1))
        .survive(args.survive)
        .time(args.time.unwrap_or(Exploration::DEFAULT_TIME))
        .findings_in(&args.out)
        .until(|| interrupt::signal().is_some());
    if args.unreduced {
        exploration = exploration.unreduced();
    }
    interrupt::watch()?;

    let explored = exploration.run(Scenario::run).map_err(|error| {
        match args.json {
            true => print(report_json(&error.report)),
            false => error.report.findings.iter().for_each(print),
        }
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
    }
    interrupt::die_of_signal();
    Ok(match status(&explored.report) {
        0 if !explored.is_complete() => NO_VERDICT,
        status => status,
    })
}
