//! Every order of a small scenario.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pmisim_engine::search::{Catch, Coverage, Effort, Explorer, Judgement, Rule, shrink};

use super::folder::Folder;
use super::{Error, FaultKinds, Finding, MAX_FINDINGS, Report, STOPPED, digest, unless_stopped};
use crate::{InputError, Outcome, Scenario};

const MAX_FAULTS: u32 = 8;
const MAX_ENDINGS: usize = 10_000;

/// A search through every order of a scenario's messages and timers, and if asked, every placement
/// of a few faults. It has the rule of a [`Campaign`](super::Campaign).
///
/// ```
/// use pmisim::search::Exploration;
///
/// let scenario = pmisim::built_in("exchange")?;
///
/// let explored = Exploration::new(&scenario).run(pmisim::Scenario::run)?;
///
/// assert!(explored.is_complete() && explored.report.findings.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Exploration {
    scenario: Scenario,
    explorer: Explorer,
    rule: Rule,
    shrinks: bool,
    time: Duration,
    folder: Option<PathBuf>,
    is_stopped: fn() -> bool,
}

/// What an [`Exploration`] has found, and how far it has come. `Display` says both.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explored {
    /// The findings. Its runs leave out those that only repeated another.
    pub report: Report,
    /// How many runs were started.
    pub executions: u64,
    /// Each verdict and summary that a run has had, up to 10,000.
    pub endings: BTreeSet<String>,
    /// What was to be searched, in words.
    pub scope: String,
    /// Why the search is not complete, and what it has covered.
    pub gap: Option<String>,
}

impl Exploration {
    /// How long it may take unless it is told otherwise.
    pub const DEFAULT_TIME: Duration = Duration::from_secs(60);

    /// A search with the scenario's own faults alone.
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            scenario: scenario.clone(),
            explorer: Explorer { inject: FaultKinds::NONE, max_faults: 0, reduces: true },
            rule: Rule::default(),
            shrinks: true,
            time: Self::DEFAULT_TIME,
            folder: None,
            is_stopped: || false,
        }
    }

    /// Also tries every way to place up to `most` faults of these kinds.
    pub fn inject(mut self, kinds: FaultKinds, most: u32) -> Self {
        let most = if Explorer::adds_anything(kinds) { most } else { 0 };
        (self.explorer.inject, self.explorer.max_faults) = (kinds, most);
        self
    }

    /// Fatal kinds under which the job must pass all the same.
    pub fn survive(mut self, kinds: FaultKinds) -> Self {
        self.rule.survives = kinds;
        self
    }

    /// Runs even the orders that differ only in events which commute. Ranks of your own need this
    /// if they share state behind the cluster's back.
    pub fn unreduced(mut self) -> Self {
        self.explorer.reduces = false;
        self
    }

    /// Leaves findings as they are, for a search that only asks which endings there are.
    pub fn unshrunk(self) -> Self {
        Self { shrinks: false, ..self }
    }

    /// Gives up after this long.
    pub fn time(self, time: Duration) -> Self {
        Self { time, ..self }
    }

    /// Writes findings to a folder, which is made when there is one.
    pub fn findings_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Gives up once `is_stopped` is true.
    pub fn until(self, is_stopped: fn() -> bool) -> Self {
        Self { is_stopped, ..self }
    }

    /// Searches. `run` is [`Scenario::run`], or a closure that runs your own code.
    pub fn run(
        &self,
        run: impl Fn(&Scenario) -> Result<Outcome, InputError>,
    ) -> Result<Explored, Error> {
        if self.explorer.max_faults > MAX_FAULTS {
            return Err(
                InputError::new(format_args!("at most {MAX_FAULTS} faults can be placed")).into()
            );
        }
        let (start, mut notes, mut trouble) = (Instant::now(), Notes::default(), None);
        let coverage = self.explorer.explore(&self.scenario, &run, &mut |scenario, outcome| {
            if let Some(Err(error)) = outcome.map(|end| self.note(scenario, end, &run, &mut notes))
            {
                return ControlFlow::Break(trouble.insert(error).to_string());
            }
            match ((self.is_stopped)(), start.elapsed() >= self.time) {
                (true, _) => ControlFlow::Break(STOPPED.to_owned()),
                (_, true) => ControlFlow::Break("its time was up".to_owned()),
                _ => ControlFlow::Continue(()),
            }
        });
        let Notes { report, endings, .. } = notes;
        match trouble.map_or(coverage, Err) {
            Err(cause) => Err(Error { cause, report: report.into() }),
            Ok(coverage) => {
                let (executions, scope, gap) = (coverage.executions, self.scope(), gap(coverage));
                Ok(Explored { report, executions, endings, scope, gap })
            }
        }
    }

    fn note(
        &self,
        scenario: &Scenario,
        outcome: Outcome,
        run: &dyn Fn(&Scenario) -> Result<Outcome, InputError>,
        Notes { report, known, endings }: &mut Notes,
    ) -> Result<(), InputError> {
        report.runs += 1;
        if endings.len() < MAX_ENDINGS {
            endings.insert(format!("{}: {}", outcome.verdict, outcome.summary));
        }
        let signature = match self.rule.judge(scenario, &outcome) {
            Judgement::Broken(signature) => signature,
            judgement => {
                report.exempt += u64::from(matches!(judgement, Judgement::Exempt));
                return Ok(());
            }
        };
        let at = *known.entry(signature.clone()).or_insert(report.findings.len());
        if let Some(finding) = report.findings.get_mut(at) {
            finding.count += 1;
            return Ok(());
        } else if at == MAX_FINDINGS {
            return Err(InputError::new(format_args!("there are over {MAX_FINDINGS} findings")));
        }
        let catch = Catch { scenario: scenario.clone(), outcome, oddity: None };
        let finding = Finding {
            count: 1,
            ..Finding::new(digest(self.scenario.to_toml()), signature, report.runs - 1, &catch)
        };
        let finding = report.findings.push_mut(finding);
        let run = |scenario: &Scenario| unless_stopped(self.is_stopped, || run(scenario));
        if self.shrinks {
            finding.shrink_to(shrink(catch, self.rule, Effort::SIMULATED, &run));
            finding.is_shrunk = !(self.is_stopped)();
        }
        self.folder.iter().try_for_each(|path| Folder::new(path.clone()).write_finding(finding))
    }

    fn scope(&self) -> String {
        let Explorer { inject, max_faults, .. } = self.explorer;
        let mut scope = "every order of messages and timers".to_owned();
        if max_faults > 0 {
            let faults = if max_faults == 1 { "fault" } else { "faults" };
            scope += &format!(", with up to {max_faults} {faults} ({inject}) on any message");
        }
        if max_faults > 0 && Explorer::picks_bytes(inject) {
            scope += ", at its second, middle or last byte";
        }
        if self.scenario.faults.iter().any(crate::Fault::leaves_choice) {
            scope += "; the seed picks the places that the scenario's own faults leave open";
        }
        scope
    }
}

#[derive(Default)]
struct Notes {
    report: Report,
    /// By signature: its place among the findings.
    known: BTreeMap<String, usize>,
    endings: BTreeSet<String>,
}

fn gap(Coverage { gap, depth, placements, .. }: Coverage) -> Option<String> {
    let done = match depth {
        0 => String::new(),
        1 => format!("; every order without faults is done, and {} placements", placements - 1),
        _ => format!(
            "; every order with fewer than {depth} faults is done, {placements} placements in all"
        ),
    };
    Some(gap? + &done)
}

impl Explored {
    /// Whether everything in its [`scope`](Self::scope) has been searched.
    pub fn is_complete(&self) -> bool {
        self.gap.is_none()
    }
}

impl fmt::Display for Explored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.report)?;
        match &self.gap {
            None => write!(f, "complete: {}", self.scope),
            Some(gap) => write!(f, "incomplete: {gap}\n   sought: {}", self.scope),
        }
    }
}
