//! `pmisim run`.

use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use pmisim::{Expectation, InputError, Outcome, Scenario, TraceEntry, Verdict};
use pmisim_host::{Program, Stepping};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::job::{JobFlags, load};
use crate::problem::{NO_VERDICT, Problem, Source};
use crate::programs::{Local, sections};
use crate::real;
use crate::report::Report;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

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
    let (mut scenario, source) = args.scenario()?;
    let blame = |error: InputError| {
        source.as_ref().map_or(error.clone().into(), |source| source.blame(error))
    };
    let programs = match &*args.programs {
        [] if scenario.has_steps() => None,
        [] => {
            return Err(Problem::usage("the scenario has no steps")
                .help("give it `steps`, or name a real program after `--`"));
        }
        _ if args.job.model.is_none() && scenario.model.withholds_more() => {
            return Err(Problem::usage(
                "a scenario file may not keep variables from a real program",
            )
            .help("move `cleared` and `forwarded` to a model file, and give that to `--model`"));
        }
        words => {
            Some(real::size_programs(sections(args.job.n, Local::default(), words), &mut scenario)?)
        }
    };
    scenario.hosts().map_err(blame)?;

    let mut trace = args.trace.as_deref().map(|path| open_trace(path, args.json)).transpose()?;
    let mut written = Ok(());
    let mut tracer = trace.as_mut().map(|trace| {
        |entry: TraceEntry| {
            written =
                std::mem::replace(&mut written, Ok(())).and_then(|()| writeln!(trace, "{entry}"))
        }
    });
    let interrupt = Arc::new(AtomicUsize::new(0));
    let outcome = match (programs, &mut tracer) {
        (Some(programs), tracer) => {
            scenario.clear_steps();
            args.run_real(
                &scenario,
                programs,
                &interrupt,
                tracer.as_mut().map(|tracer| tracer as _),
            )?
        }
        (None, Some(tracer)) => scenario.trace(tracer)?,
        (None, None) => scenario.run()?,
    };
    let written = written.and_then(|()| trace.map_or(Ok(()), |mut trace| trace.flush()));

    let report = Report {
        scenario: &scenario,
        source: source.as_ref(),
        outcome: &outcome,
        rerun: args.rerun(scenario.seed),
    };
    _ = writeln!(std::io::stdout(), "{}", if args.json { report.json() } else { report.text() });
    if let signal @ 1.. = interrupt.load(Ordering::Relaxed) {
        // Dying of the signal tells a calling shell that it was not handled, so its loop stops too.
        _ = signal_hook::low_level::emulate_default_handler(signal as i32);
    }
    args.save.iter().try_for_each(|path| save(&scenario, &outcome, path))?;
    if let Some(error) =
        written.err().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
    {
        return Err(Problem::usage(format_args!("cannot write the trace: {error}")));
    }
    Ok(match outcome.verdict {
        _ if scenario.expect.is_met_by(&outcome) => 0,
        Verdict::Unknown => NO_VERDICT,
        _ => 1,
    })
}

impl Args {
    fn scenario(&self) -> Result<(Scenario, Option<Source>), Problem> {
        let (mut scenario, source) =
            match self.scenario.as_deref().or(self.programs.is_empty().then_some("exchange")) {
                Some(name) => load(name)?,
                None => {
                    let mut scenario = Scenario::default();
                    scenario.n = self.job.slots();
                    (scenario, None)
                }
            };
        self.job.apply(&mut scenario)?;
        scenario.seed = self.seed.unwrap_or(scenario.seed);
        Ok((scenario, source))
    }

    fn run_real(
        &self,
        scenario: &Scenario,
        programs: Vec<Program>,
        interrupt: &Arc<AtomicUsize>,
        tracer: Option<&mut dyn FnMut(TraceEntry)>,
    ) -> Result<Outcome, Problem> {
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(signal, Arc::clone(interrupt), signal as usize)
                .map_err(Problem::cannot_run)?;
        }
        let (timeout, tracer) =
            (self.job.timeout.unwrap_or(DEFAULT_TIMEOUT), tracer.map(|tracer| tracer as _));
        let stepping = Stepping { timeout, quiet_stdout: self.json, interrupt, tracer };
        let libraries = real::libraries(scenario);
        Ok(pmisim_host::run(
            real::job(scenario, scenario.hosts()?, programs, &libraries),
            stepping,
        )?)
    }

    /// The command that gives this run again, for a shell.
    fn rerun(&self, seed: u64) -> String {
        let mut words = vec!["pmisim".to_owned(), "run".to_owned()];
        words.extend(
            self.scenario
                .clone()
                .into_iter()
                .chain(self.job.words())
                .chain(["--seed".to_owned(), seed.to_string()]),
        );
        words.extend((!self.programs.is_empty()).then(|| "--".to_owned()));
        words.extend(self.programs.iter().map(|word| word.to_string_lossy().into_owned()));
        shlex::try_join(words.iter().map(String::as_str)).expect("arguments hold no NUL")
    }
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

fn cannot_write(path: &Path, error: &std::io::Error) -> Problem {
    Problem::usage(format_args!("cannot write `{}`: {error}", path.display()))
}
