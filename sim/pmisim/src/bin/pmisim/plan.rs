//! A job that is ready to run: its scenario with the flags applied, and its real programs if any.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pmisim::{InputError, Outcome, Scenario, TraceEntry, Verdict};
use pmisim_engine::search::are_alike;
use pmisim_host::{Printing, Program, Stepping};

use crate::job::{JobFlags, load};
use crate::launcher::UnderTest;
use crate::problem::{Problem, Source};
use crate::programs::{Local, sections};
use crate::report::Report;
use crate::{interrupt, real};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// How often a failure that has not recurred at once is run again, to tell its rate.
const RERUNS: usize = 10;

pub struct Plan {
    pub scenario: Scenario,
    source: Option<Source>,
    /// Empty if the ranks are scripted.
    programs: Vec<Program>,
    pub launcher: Option<UnderTest>,
    timeout: Duration,
    /// The flags that a search's files need beside them.
    flags: JobFlags,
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
        } else if !words.is_empty() && job.against.is_some() {
            return Err(Problem::usage("`--against` compares scripted ranks, not a real program"));
        }
        let launcher = UnderTest::of(job)?;
        if launcher.is_some() {
            scenario.drop_server()?;
        }
        job.apply(&mut scenario)?;
        if launcher.is_some() {
            let expect = scenario.expect.clone();
            scenario.drop_server()?;
            scenario.expect = expect;
        }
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
        let flags = JobFlags {
            launcher: job.launcher.clone(),
            against: job.against.clone(),
            disruptive: job.disruptive,
            timeout: job.timeout,
            set: job.set.iter().filter(|_| job.against.is_some()).cloned().collect(),
            env: scenario.env.clone().into_iter().filter(|_| !words.is_empty()).collect(),
            ..JobFlags::default()
        };
        Ok(Self { scenario, source, programs, launcher, timeout, flags, command })
    }

    pub fn has_program(&self) -> bool {
        !self.programs.is_empty()
    }

    /// Whether a run starts processes.
    pub fn is_real(&self) -> bool {
        self.has_program() || self.launcher.is_some()
    }

    /// Runs it once. A real launcher keeps its own time, so its failures are run again; but not
    /// with a real program, which may not be fit to run twice.
    pub fn run(
        &self,
        printing: Printing,
        tracer: Option<&mut dyn FnMut(TraceEntry)>,
    ) -> Result<Outcome, Problem> {
        let mut outcome = self.run_as(&self.scenario, printing, tracer)?;
        let is_failure = !matches!(outcome.verdict, Verdict::Pass | Verdict::Unknown);
        if outcome.is_withheld {
            return Err(Problem::usage(outcome.summary));
        } else if is_failure && self.launcher.is_some() && !self.has_program() {
            let rerun = || self.run_as(&self.scenario, Printing::Dropped, None);
            let recurs = || rerun().is_ok_and(|again| are_alike(&outcome, &again));
            if !recurs() && interrupt::signal().is_none() {
                let count = (1..RERUNS).filter(|_| recurs()).count();
                outcome.remarks.push(format!("it has recurred in only {count} of {RERUNS} reruns"));
            }
        }
        Ok(outcome)
    }

    pub fn stepping<'a>(&self, printing: Printing) -> Result<Stepping<'a>, Problem> {
        Ok(Stepping {
            timeout: self.timeout,
            printing,
            interrupt: interrupt::watch()?,
            tracer: None,
        })
    }

    /// Runs a variant of its scenario. The first program makes up for a change in size.
    pub fn run_as(
        &self,
        scenario: &Scenario,
        printing: Printing,
        tracer: Option<&mut dyn FnMut(TraceEntry)>,
    ) -> Result<Outcome, Problem> {
        if !self.is_real() {
            return Ok(tracer.map_or_else(|| scenario.run(), |tracer| scenario.trace(tracer))?);
        }
        let stepping =
            Stepping { tracer: tracer.map(|tracer| tracer as _), ..self.stepping(printing)? };
        let mut programs = self.programs.clone();
        if let Some(first) = programs.first_mut() {
            first.size = (first.size + scenario.n).saturating_sub(self.scenario.n);
            if first.size == 0 {
                return Err(Problem::usage("the first program has no rank left"));
            }
        }
        let libraries = real::libraries(scenario);
        let job = real::job(scenario, scenario.hosts()?, programs, &libraries);
        match &self.launcher {
            Some(launcher) => launcher.run(job, stepping),
            None => Ok(pmisim_host::run(job, stepping)?),
        }
    }

    /// What tells its real processes from others: their words, and the contents of each word that
    /// names a file, here or on `PATH`.
    pub fn fingerprint(&self) -> Vec<u8> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let launcher = self.launcher.iter().map(|tested| tested.launcher.executable().into());
        let flags = JobFlags { timeout: None, env: Vec::new(), ..self.flags.clone() }.words();
        let words = self.programs.iter().flat_map(|program| program.argv.clone());
        let words = words.chain(launcher).chain(flags.into_iter().map(OsString::from));
        let parts = words.flat_map(|word| {
            let places = [PathBuf::new()].into_iter().chain(std::env::split_paths(&path));
            let files = places.map(|place| place.join(&word)).filter(|file| file.is_file());
            let contents = files.take(2).flat_map(std::fs::read).reduce(|a, b| [a, b].concat());
            [word.as_encoded_bytes().to_vec(), contents.unwrap_or_default()]
        });
        parts.flat_map(|part| pmisim_proto::hash(0, &part).to_le_bytes()).collect()
    }

    /// The command that runs a file which a search has written.
    pub fn rerun(&self, file: &Path) -> String {
        let words = ["pmisim", "run", &file.to_string_lossy()].map(str::to_owned);
        join(&[&words[..], &self.flags.words()].concat(), &self.command[1])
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
