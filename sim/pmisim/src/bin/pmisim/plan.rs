//! A job that is ready to run: its scenario with the flags applied, and its real programs if any.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pmisim::{InputError, Outcome, Scenario, TraceEntry};
use pmisim_host::{Printing, Program, Stepping};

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

    pub fn is_real(&self) -> bool {
        !self.programs.is_empty()
    }

    /// Runs it once.
    pub fn run(
        &self,
        printing: Printing,
        tracer: Option<&mut dyn FnMut(TraceEntry)>,
    ) -> Result<Outcome, Problem> {
        self.run_as(&self.scenario, printing, tracer)
    }

    /// Runs a variant of its scenario. The first program makes up for a change in size.
    pub fn run_as(
        &self,
        scenario: &Scenario,
        printing: Printing,
        tracer: Option<&mut dyn FnMut(TraceEntry)>,
    ) -> Result<Outcome, Problem> {
        if self.programs.is_empty() {
            return Ok(tracer.map_or_else(|| scenario.run(), |tracer| scenario.trace(tracer))?);
        }
        let (interrupt, tracer) = (interrupt::watch()?, tracer.map(|tracer| tracer as _));
        let stepping = Stepping { timeout: self.timeout, printing, interrupt, tracer };
        let mut programs = self.programs.clone();
        programs[0].size = (programs[0].size + scenario.n).saturating_sub(self.scenario.n);
        if programs[0].size == 0 {
            return Err(Problem::usage("the first program has no rank left"));
        }
        let libraries = real::libraries(scenario);
        let job = real::job(scenario, scenario.hosts()?, programs, &libraries);
        Ok(pmisim_host::run(job, stepping)?)
    }

    /// What tells its real programs from others: their words, and the contents of each word that
    /// names a file, here or on `PATH`. Nothing for scripted ranks.
    pub fn fingerprint(&self) -> Vec<u8> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let words = self.programs.iter().flat_map(|program| &program.argv);
        let parts = words.flat_map(|word| {
            let places = [PathBuf::new()].into_iter().chain(std::env::split_paths(&path));
            let files = places.map(|place| place.join(word)).filter(|file| file.is_file());
            let contents = files.take(2).flat_map(std::fs::read).reduce(|a, b| [a, b].concat());
            [word.as_encoded_bytes().to_vec(), contents.unwrap_or_default()]
        });
        parts.flat_map(|part| pmisim_proto::hash(0, &part).to_le_bytes()).collect()
    }

    /// The command that runs a file which a search has written.
    pub fn rerun(&self, file: &Path) -> String {
        let (file, program) = (file.to_string_lossy(), &self.command[1]);
        let variables = self.scenario.env.iter().filter(|_| self.is_real());
        let timeout = Some(self.timeout).filter(|&timeout| timeout != DEFAULT_TIMEOUT);
        let words = ["pmisim", "run", &file].map(str::to_owned).into_iter();
        let words: Vec<_> = words
            .chain(variables.flat_map(|(name, value)| ["--env".into(), format!("{name}={value}")]))
            .chain(timeout.into_iter().flat_map(|time| ["--timeout".into(), format!("{time:?}")]))
            .collect();
        join(&words, program)
    }

    pub fn report<'a>(&'a self, outcome: &'a Outcome) -> Report<'a> {
        let ([before, program], seed) = (&self.command, self.scenario.seed.to_string());
        let rerun = join(&[&before[..], &["--seed".to_owned(), seed]].concat(), program);
        Report { scenario: &self.scenario, source: self.source.as_ref(), outcome, rerun }
    }
}

fn join(words: &[String], program: &[String]) -> String {
    let words = (words.iter().map(String::as_str))
        .chain((!program.is_empty()).then_some("--"))
        .chain(program.iter().map(String::as_str));
    shlex::try_join(words).expect("arguments hold no NUL")
}
