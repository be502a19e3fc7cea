//! A scenario: a cluster, a model, what the ranks run, faults, and the expected verdict.

mod builder;
mod evidence;
mod file;
mod model;
mod overlay;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use evidence::{Basis, Evidence};
pub use model::Model;
use pmisim_proto::App;
use pmisim_proto::client::Error;
use pmisim_proto::server::{Hosts, MAX_PROCESSES};

use crate::chooser::Tape;
use crate::network::Route;
use crate::script::{Interpreter, Script};
use crate::tasks::Tasks;
use crate::{
    Chooser, Cluster, Fault, InputError, Outcome, Pmi, Ranks, Schedule, Served, Server, Setup,
    TraceEntry, Verdict, printable,
};

/// Everything that decides a run. Parse one from TOML, or build one from [`Scenario::new`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scenario {
    /// What it shows, in a line.
    pub about: String,
    /// The number of ranks.
    pub n: u32,
    /// The number of nodes. The default is as many as `ppn` needs, or one.
    pub nodes: Option<u32>,
    /// How many ranks a node gets at a time. The default spreads them evenly.
    pub ppn: Option<u32>,
    /// How the server behaves.
    pub model: Model,
    /// What goes wrong.
    pub faults: Vec<Fault>,
    /// Variables for every rank.
    pub env: BTreeMap<String, String>,
    /// The seed of all choices.
    pub seed: u64,
    /// How the seed becomes an order of events.
    pub schedule: Schedule,
    /// How it should end.
    pub expect: Expectation,
    pub(crate) script: Script,
    pub(crate) steering: Steering,
}

/// What a search asks of a run, whoever plays its ranks. No file holds it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Steering {
    /// The outcome lists every message.
    pub records: bool,
    /// With that, the cluster also keeps all that an export needs.
    pub transcribes: bool,
    /// Choices that take the place of the seed's.
    pub tape: Option<Tape>,
    /// The turns of an exhaustive search, likewise.
    pub route: Option<Arc<Route>>,
}

impl Steering {
    /// Whether the seed makes the choices.
    pub fn is_seeded(&self) -> bool {
        self.tape.is_none() && self.route.is_none()
    }
}

/// How a scenario should end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expectation {
    /// The verdict.
    pub verdict: Verdict,
    /// Text that the summary must contain, so that another failure cannot pass for this one.
    pub cause: Option<String>,
}

impl Expectation {
    pub(crate) fn new(verdict: Verdict, cause: &str) -> Self {
        Self { verdict, cause: (!cause.is_empty()).then(|| cause.to_owned()) }
    }

    /// What a run that ended so would expect of the next. It leaves out what the cause quotes,
    /// since that can hold a path or an address of this machine.
    pub fn of(outcome: &Outcome) -> Self {
        let unquoted = outcome.cause.split(['`', ':']).next().map(str::trim_end);
        let cause = unquoted.filter(|cause| outcome.verdict != Verdict::Pass && !cause.is_empty());
        Self { verdict: outcome.verdict, cause: cause.map(str::to_owned) }
    }

    /// Whether the run ended so.
    pub fn is_met_by(&self, outcome: &Outcome) -> bool {
        self.verdict == outcome.verdict
            && self.cause.as_ref().is_none_or(|cause| outcome.summary.contains(cause))
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verdict.fmt(f)?;
        self.cause
            .iter()
            .try_for_each(|cause| write!(f, " with the cause \"{}\"", printable(cause)))
    }
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            about: String::new(),
            n: 1,
            nodes: None,
            ppn: None,
            model: Model::default(),
            faults: Vec::new(),
            env: BTreeMap::new(),
            seed: 0,
            schedule: Schedule::default(),
            expect: Expectation::default(),
            script: Script::default(),
            steering: Steering::default(),
        }
    }
}

impl Scenario {
    /// Whether it says what ranks do. If not, it needs async ranks or a real program.
    pub fn has_steps(&self) -> bool {
        !self.script.programs[0].steps.is_empty()
    }

    /// Drops the steps, as for a scenario that a real program plays.
    pub fn clear_steps(&mut self) {
        self.script = Script::default();
    }

    /// The nodes, once sizes and the faults' targets have been checked.
    pub fn hosts(&self) -> Result<Hosts, InputError> {
        for (name, count) in [("n", Some(self.n)), ("nodes", self.nodes), ("ppn", self.ppn)] {
            count.map_or(Ok(()), |count| check_count(name, count.into()))?;
        }
        if let Some((_, contradiction)) = self.model.settings.contradiction() {
            return Err(InputError::new(contradiction));
        }
        let hosts = match self.ppn {
            Some(ppn) => Hosts::uniform(self.nodes.unwrap_or(self.n.div_ceil(ppn)), ppn),
            None => Hosts::spread(self.nodes.unwrap_or(1), self.n),
        };
        self.check_faults(&hosts).map(|()| hosts)
    }

    /// Refuses a fault on a rank or node that does not exist.
    pub fn check_faults(&self, hosts: &Hosts) -> Result<(), InputError> {
        self.faults.iter().try_for_each(|fault| fault.validate(self.n, hosts.count()))
    }

    /// Runs the steps.
    pub fn run(&self) -> Result<Outcome, InputError> {
        Ok(self.cluster(None)?.run(&mut Interpreter::new(self)))
    }

    /// Runs the steps, and gives `tracer` a line for all that happens.
    pub fn trace(&self, mut tracer: impl FnMut(TraceEntry)) -> Result<Outcome, InputError> {
        Ok(self.cluster(Some(&mut tracer))?.run(&mut Interpreter::new(self)))
    }

    /// Runs `main` as every rank, in place of the steps. An error ends the rank with status 1.
    pub fn run_async<F: Future<Output = Result<(), Error>>>(
        &self,
        main: impl Fn(Pmi) -> F,
    ) -> Result<Outcome, InputError> {
        Ok(self.cluster(None)?.run(&mut Tasks::new(main)))
    }

    /// Runs the steps against a server of your own. The model only starts and ends the ranks.
    pub fn run_against(&self, server: impl Server) -> Result<Outcome, InputError> {
        Ok(self.cluster(None)?.run(&mut Served::new(scripted(self)?, server)))
    }

    /// The source of its run's choices.
    #[doc(hidden)]
    pub fn chooser(&self) -> Box<dyn Chooser> {
        match &self.steering.tape {
            Some(tape) => Box::new(tape.clone()),
            None => self.schedule.chooser(self.seed, self.n),
        }
    }

    pub(crate) fn cluster<'a>(
        &'a self,
        tracer: Option<&'a mut dyn FnMut(TraceEntry)>,
    ) -> Result<Cluster<'a>, InputError> {
        let (apps, chooser) = (vec![App { size: self.n, ..App::default() }], self.chooser());
        let hosts = self.hosts()?;
        self.script.validate(self.n)?;
        Ok(Cluster::new(self, Setup { apps, hosts, prefix: "kvs", chooser, tracer }))
    }
}

/// Ranks that take the scenario's steps.
pub fn scripted(scenario: &Scenario) -> Result<impl Ranks, InputError> {
    if !scenario.has_steps() {
        return Err(InputError::new("the scenario has no steps"));
    }
    Ok(Interpreter::new(scenario))
}

fn check_count(name: &str, count: i64) -> Result<(), InputError> {
    if (1..=MAX_PROCESSES.into()).contains(&count) {
        return Ok(());
    }
    Err(InputError::new(format_args!("`{name}` is {count}, but must be from 1 to {MAX_PROCESSES}")))
}
