//! `--launcher`: a real launcher in place of the model's server.

use pmisim::{Model, Outcome, Scenario, Verdict, Version};
use pmisim_engine::Caution;
use pmisim_engine::search::compare;
use pmisim_host::{Job, Launcher, MAX_LAUNCHED, Stepping};

use crate::job::JobFlags;
use crate::problem::Problem;
use crate::real;

/// A launcher, with the flags that go with it.
pub struct UnderTest {
    pub launcher: Launcher,
    is_disruptive: bool,
    /// The model that each run is held against.
    against: Option<Model>,
}

impl UnderTest {
    pub fn of(job: &JobFlags) -> Result<Option<Self>, Problem> {
        let command = match &*job.launcher {
            [] => return Ok(None),
            [command] => command,
            _ => return Err(Problem::usage("only `matrix` takes several launchers")),
        };
        // A path needs no further quotes for its spaces.
        let path = std::path::Path::new(command).is_file().then(|| vec![command.clone()]);
        let words = path.or_else(|| shlex::split(command)).filter(|words| !words.is_empty());
        let words = words
            .ok_or(Problem::usage("`--launcher` is empty, or has a quote that is not closed"))?;
        let mut against = job.against.as_deref().map(crate::model::load).transpose()?;
        for (name, value) in &job.set {
            against.iter_mut().try_for_each(|model| model.set(name, value))?;
        }
        Ok(Some(Self { launcher: Launcher::new(&words)?, is_disruptive: job.disruptive, against }))
    }

    pub fn is_compared(&self) -> bool {
        self.against.is_some()
    }

    pub fn run(&self, job: Job<'_>, stepping: Stepping<'_>) -> Result<Outcome, Problem> {
        let scenario = job.scenario;
        if scenario.n.max(job.hosts.count()) > MAX_LAUNCHED {
            return Err(Problem::usage(format_args!(
                "a job under a real launcher has at most {MAX_LAUNCHED} ranks and nodes"
            )));
        }
        let outcome = self.launcher.run(job, stepping, self.is_disruptive)?.outcome;
        match &self.against {
            Some(model) => Ok(compare(outcome, scenario, model)?),
            None => Ok(outcome),
        }
    }

    /// Whether a rank can open and close its connection with a version, and what the launcher may
    /// be given.
    pub fn greet(
        &self,
        version: Version,
        stepping: Stepping<'_>,
    ) -> Result<(bool, Caution), Problem> {
        let scenario: Scenario =
            format!("format = 1\npmi = '{version}'\nsteps = ['init', 'finalize']").parse()?;
        let job = real::job(&scenario, scenario.hosts()?, Vec::new(), &|_| Ok(()));
        let trial = self.launcher.run(job, stepping, self.is_disruptive)?;
        Ok((trial.outcome.verdict == Verdict::Pass, trial.caution))
    }
}
