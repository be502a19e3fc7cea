//! The flags that describe a job, and the files that they name.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use pmisim::{Expectation, Scenario, Schedule, Verdict};
use pmisim_engine::{MAX_FILE, parse_duration};
use pmisim_proto::server::MAX_PROCESSES;

use crate::problem::{Problem, Source};

/// Each of these overrides the scenario's key of the same name.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Job")]
pub struct JobFlags {
    /// The number of ranks
    #[arg(short, long = "np", value_name = "RANKS", value_parser = count())]
    pub n: Option<u32>,
    /// The number of simulated nodes
    #[arg(long, value_name = "N", value_parser = count())]
    pub nodes: Option<u32>,
    /// How many ranks a node gets at a time; dealing wraps round
    #[arg(long, value_name = "P", value_parser = count())]
    pub ppn: Option<u32>,
    /// How the server behaves [default: reference]
    #[arg(long, value_name = "NAME|FILE")]
    pub model: Option<String>,
    /// Change one of the model's settings; see `pmisim list models reference`
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub set: Vec<(String, String)>,
    /// Add a fault, such as 'drop rank=2 before=barrier'; see `pmisim list faults`
    #[arg(long, value_name = "SPEC")]
    pub fault: Vec<String>,
    /// How a seed becomes an order: random, pct or starve [default: random; for `fuzz`, all three]
    #[arg(long, value_name = "NAME")]
    pub schedule: Option<Schedule>,
    /// A real launcher in place of the model's server: a Hydra mpiexec, or a command line with {n},
    /// {nodes}, {ppn} or {hosts}. For `matrix`, each is a column
    #[arg(long, value_name = "CMD")]
    pub launcher: Vec<String>,
    /// Hold each run of the launcher against this model; a difference is `wrong`
    #[arg(long, value_name = "NAME|FILE", requires = "launcher", conflicts_with = "model")]
    pub against: Option<String>,
    /// Allow what could harm the launcher's daemons, even if pmisim has not started them
    #[arg(long, requires = "launcher")]
    pub disruptive: bool,
    /// Set a variable for every rank
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub env: Vec<(String, String)>,
    /// The verdict that gives exit status 0 [default: pass]
    #[arg(long, value_name = "VERDICT")]
    pub expect: Option<Verdict>,
    /// For `run`, how long real processes may go without a PMI event [default: 60s]; for `mpiexec`, how
    /// long the job may take
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

pub fn count() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_PROCESSES))
}

pub fn variable(word: &str) -> Result<(String, String), &'static str> {
    let pair = word
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("write it as NAME=VALUE")?;
    Ok((pair.0.to_owned(), pair.1.to_owned()))
}

impl JobFlags {
    pub fn apply(&self, scenario: &mut Scenario) -> Result<(), Problem> {
        scenario.n = self.n.unwrap_or(scenario.n);
        // Together they are one layout, so half of the scenario's must not stay.
        if self.nodes.is_some() || self.ppn.is_some() {
            (scenario.nodes, scenario.ppn) = (self.nodes, self.ppn);
        }
        if let Some(name) = self.model.as_ref().or(self.against.as_ref()) {
            scenario.model = crate::model::load(name)?;
        }
        for (name, value) in &self.set {
            scenario.model.set(name, value)?;
        }
        for spec in &self.fault {
            scenario
                .faults
                .push(spec.parse().map_err(|error| Source::new("--fault", spec).blame(error))?);
        }
        scenario.schedule = self.schedule.unwrap_or(scenario.schedule);
        scenario.env.extend(self.env.iter().cloned());
        if let Some(verdict) = self.expect.filter(|&verdict| verdict != scenario.expect.verdict) {
            scenario.expect = Expectation { verdict, cause: None };
        }
        Ok(())
    }

    /// With no `-n`, a job fills the slots that it is given.
    pub fn slots(&self) -> u32 {
        self.nodes.unwrap_or(1).saturating_mul(self.ppn.unwrap_or(1))
    }

    /// The flags as they would be typed again.
    pub fn words(&self) -> Vec<String> {
        let counts = [("-n", self.n), ("--nodes", self.nodes), ("--ppn", self.ppn)];
        let flags = counts
            .into_iter()
            .filter_map(|(flag, count)| Some((flag, count?.to_string())))
            .chain(self.model.clone().map(|model| ("--model", model)))
            .chain(self.set.iter().map(|(name, value)| ("--set", format!("{name}={value}"))))
            .chain(self.fault.iter().map(|spec| ("--fault", spec.clone())))
            .chain(self.schedule.map(|schedule| ("--schedule", schedule.to_string())))
            .chain(self.env.iter().map(|(name, value)| ("--env", format!("{name}={value}"))))
            .chain(self.launcher.iter().map(|command| ("--launcher", command.clone())))
            .chain(self.against.clone().map(|model| ("--against", model)))
            .chain(self.expect.map(|verdict| ("--expect", verdict.to_string())))
            .chain(self.timeout.map(|timeout| ("--timeout", format!("{timeout:?}"))));
        let words = flags.flat_map(|(flag, value)| [flag.to_owned(), value]);
        words.chain(self.disruptive.then(|| "--disruptive".to_owned())).collect()
    }

    /// For the commands that only a model can serve.
    pub fn refuse_launcher(&self, command: &str) -> Result<(), Problem> {
        let problem = Problem::usage(format_args!("`{command}` takes no `--launcher`"));
        let problem = problem.help("`run`, `fuzz`, `matrix` and `probe` do");
        if self.launcher.is_empty() { Ok(()) } else { Err(problem) }
    }
}

/// The built-in scenario of this name or, failing that, the file; then also its text.
pub fn load(name: &str) -> Result<(Scenario, Option<Source>), Problem> {
    match pmisim::built_in(name) {
        Ok(scenario) => Ok((scenario, None)),
        Err(unknown) if is_name(name) && !Path::new(name).exists() => Err(unknown.into()),
        Err(_) => {
            let source = read(name.as_ref())?;
            Ok((source.text.parse().map_err(|error| source.blame(error))?, Some(source)))
        }
    }
}

/// Whether a word looks like the name of something built in, and not like a file's. Names have
/// dots only in version numbers.
pub fn is_name(word: &str) -> bool {
    !word.contains('/')
        && word.split('.').skip(1).all(|part| !part.starts_with(char::is_alphabetic))
}

pub fn read(path: &Path) -> Result<Source, Problem> {
    let (name, mut text) = (path.to_string_lossy(), String::new());
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE as u64 + 1).read_to_string(&mut text));
    read.map_err(|error| {
        let problem = Problem::usage(format_args!("cannot read `{name}`: {error}"));
        match error.kind() {
            std::io::ErrorKind::InvalidData => {
                problem.help("save the file as UTF-8; or if it is a program, put `--` before it")
            }
            _ => problem,
        }
    })?;
    Ok(Source::new(&name, text))
}
