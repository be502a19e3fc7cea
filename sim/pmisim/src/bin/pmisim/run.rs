//! `pmisim run`.

use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use pmisim::{Expectation, Outcome, Scenario, TraceEntry};
use pmisim_host::Printing;

use crate::interrupt;
use crate::job::JobFlags;
use crate::plan::Plan;
use crate::problem::{Problem, cannot_write};

#[derive(clap::Args, Debug)]
#[command(after_help = "Exit status: 0 for the expected verdict, 1 for another, 2 for bad input, \
    125 if the program cannot be started or the verdict is unknown.")]
pub struct Args {
    /// A file, or a name from `pmisim list scenarios` [default without a program: exchange]
    scenario: Option<String>,
    /// The seed of the order of events [default: the scenario's, or 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Write the run as a scenario file that expects its verdict
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Write every event; `-` is the terminal
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print one JSON object, and send all else to standard error
    #[arg(long)]
    json: bool,
    /// A real program for the ranks to run; `PROGRAM : -n 2 OTHER` launches several
    #[arg(last = true, value_name = "PROGRAM")]
    programs: Vec<OsString>,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run(args: Args) -> Result<u8, Problem> {
    let mut plan = Plan::new(args.scenario.as_deref(), &args.job, &args.programs)?;
    plan.scenario.seed = args.seed.unwrap_or(plan.scenario.seed);

    let mut trace = args.trace.as_deref().map(|path| open_trace(path, args.json)).transpose()?;
    let mut written = Ok(());
    let mut tracer = trace.as_mut().map(|trace| {
        |entry: TraceEntry| {
            written =
                std::mem::replace(&mut written, Ok(())).and_then(|()| writeln!(trace, "{entry}"))
        }
    });
    let printing = if args.json { Printing::ToStderr } else { Printing::AsIs };
    let outcome = plan.run(printing, tracer.as_mut().map(|tracer| tracer as _))?;
    let written = written.and_then(|()| trace.map_or(Ok(()), |mut trace| trace.flush()));

    let report = plan.report(&outcome);
    let text = if args.json { report.json().to_string() } else { report.text() };
    _ = writeln!(std::io::stdout(), "{text}");
    interrupt::die_of_signal();
    args.save.iter().try_for_each(|path| save(&plan.scenario, &outcome, path))?;
    if let Some(error) =
        written.err().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
    {
        return Err(Problem::usage(format_args!("cannot write the trace: {error}")));
    }
    Ok(report.status())
}

fn open_trace(path: &Path, json: bool) -> Result<Box<dyn Write>, Problem> {
    Ok(match path.to_str() {
        Some("-") if json => Box::new(std::io::LineWriter::new(std::io::stderr())),
        Some("-") => Box::new(std::io::stdout()),
        _ => Box::new(BufWriter::new(
            std::fs::File::create(path).map_err(|error| cannot_write(path, &error))?,
        )),
    })
}

fn save(scenario: &Scenario, outcome: &Outcome, path: &Path) -> Result<(), Problem> {
    let mut saved = scenario.clone();
    if !saved.expect.is_met_by(outcome) || saved.expect.cause.is_none() {
        saved.expect = Expectation::of(outcome);
    }
    let (text, left_out) = saved.to_toml();
    std::fs::write(path, text).map_err(|error| cannot_write(path, &error))?;
    for item in left_out {
        _ = writeln!(
            std::io::stderr(),
            "note: a scenario file may not hold {item}; give it on the command line again"
        );
    }
    Ok(())
}
