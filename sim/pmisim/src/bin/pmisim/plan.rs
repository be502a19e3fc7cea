//! A job that is ready to run: its scenario with the flags applied, and its real programs if any.

use std::ffi::OsString;
use std::time::Duration;

use pmisim::{InputError, Outcome, Scenario, TraceEntry};
use pmisim_host::{Program, Stepping};

use crate::job::{JobFlags, load};
use crate::problem::{Problem, Source};
use crate::programs::{Local, sections};
use crate::report::Report;
use crate::{interrupt, real};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Plan {
    pub scenario: Scenario,
    source: Option<Source>,
    /// Empty if the ranks are scripted.
    programs: Vec<Program>,
    timeout: Duration,
    /// The words of `pmisim run` before the seed, and after it.
    command: [Vec<String>; 2],
}

/// What runs if no scenario is named. A real program needs none.
pub fn default_scenario(program: &[OsString]) -> Option<&'static str> {
    program.is_empty().then_some("exchange")
}

impl Plan {
    pub fn new(name: Option<&str>, job: &JobFlags, words: &[OsString]) -> Result<Self, Problem> {
        let (mut scenario, source) = match name.or(default_scenario(words)) {
            Some(name) => load(name)?,
            None => (Scenario::new(job.slots()), None),
        };
        if words.is_empty() && !scenario.has_steps() {
            return Err(Problem::usage("the scenario has no steps")
                .help("give it `steps`, or name a real program after `--`"));
        } else if !words.is_empty() && job.model.is_none() && scenario.model.withholds_more() {
            return Err(Problem::usage(
                "a scenario file may not keep variables from a real program",
            )
            .help("move `cleared` and `forwarded` to a model file, and give that to `--model`"));
        }
        job.apply(&mut scenario)?;
        let mut programs = Vec::new();
        if !words.is_empty() {
            programs =
                real::size_programs(sections(job.n, Local::default(), words), &mut scenario)?;
            scenario.clear_steps();
        }
        scenario.hosts().map_err(|error: InputError| match &source {
            Some(source) => source.blame(error),
            None => error.into(),
        })?;
        let command = [
            ["pmisim", "run"]
                .into_iter()
                .chain(name)
                .map(str::to_owned)
                .chain(job.words())
                .collect(),
            words.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        ];
        let timeout = job.timeout.unwrap_or(DEFAULT_TIMEOUT);
        Ok(Self { scenario, source, programs, timeout, command })
    }

    /// Runs it once. `quiet_stdout` sends what real ranks print to standard error.
    pub fn run(
        &self,
        quiet_stdout: bool,
        tracer: Option<&mut dyn FnMut(TraceEntry)>,
    ) -> Result<Outcome, Problem> {
        let scenario = &self.scenario;
        if self.programs.is_empty() {
            return Ok(tracer.map_or_else(|| scenario.run(), |tracer| scenario.trace(tracer))?);
        }
        let (interrupt, tracer) = (interrupt::watch()?, tracer.map(|tracer| tracer as _));
        let stepping = Stepping { timeout: self.timeout, quiet_stdout, interrupt, tracer };
        let libraries = real::libraries(scenario);
        let job = real::job(scenario, scenario.hosts()?, self.programs.clone(), &libraries);
        Ok(pmisim_host::run(job, stepping)?)
    }

    pub fn report<'a>(&'a self, outcome: &'a Outcome) -> Report<'a> {
        let ([before, program], seed) = (&self.command, self.scenario.seed.to_string());
        let words = (before.iter().map(String::as_str))
            .chain(["--seed", &seed])
            .chain((!program.is_empty()).then_some("--"))
            .chain(program.iter().map(String::as_str));
        let rerun = shlex::try_join(words).expect("arguments hold no NUL");
        Report { scenario: &self.scenario, source: self.source.as_ref(), outcome, rerun }
    }
}
