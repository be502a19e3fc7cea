//! Makes a failing scenario as small as it can be while it fails for the same reason.
//!
//! Each smaller candidate is tried under several orders, as the one that failed need not fit it.
//! Only at the end is the order written down, by [`order`].

mod layout;
mod order;
mod steps;

use std::cell::Cell;

use super::{Catch, Rule, Runner};
use crate::scenario::Steering;
use crate::{InputError, Model, Outcome, Scenario, Schedule, Verdict};

/// The most events that one finding is given, which is a few seconds' worth.
const MAX_STEPS: u64 = 20_000_000;

/// How many runs it counts as when real processes have run into their timeout.
const TIMEOUT_COST: u64 = 100;

/// How many orders show that a correct server passes a candidate.
const CONTROL_ORDERS: u64 = 48;

/// How many runs shrinking may make.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// Orders to try on each candidate.
    tries: u64,
    /// Seeds that must all fail before a scenario is said to need none.
    proof: u64,
    runs: u64,
    /// Runs of one seed that show whether it repeats.
    reruns: u64,
}

impl Effort {
    /// For runs that take microseconds.
    pub const SIMULATED: Self = Self { tries: 192, proof: 1000, runs: 200_000, reruns: 1 };
    /// For scripted ranks under a real launcher.
    pub const LAUNCHED: Self = Self { tries: 3, proof: 12, runs: 250, reruns: 10 };
    /// For real programs.
    pub const REAL: Self = Self { tries: 3, proof: 6, runs: 200, reruns: 6 };
}

/// When a finding's scenario fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Recurs {
    /// Under every seed that was tried.
    Always,
    /// Under its own seed and schedule, which hold for this version of pmisim only.
    WithItsSeed,
    /// Only in some runs of its own seed, as real processes have raced.
    Sometimes,
    /// It has not failed again.
    Never,
}

/// A failure as a scenario that expects it.
#[derive(Clone, Debug)]
pub struct Shrunk {
    /// The scenario.
    pub scenario: Scenario,
    /// How it ends.
    pub outcome: Outcome,
    /// When it does.
    pub recurs: Recurs,
    /// If its seed has not always repeated it: in how many reruns it has failed, and of how many.
    pub rate: Option<(u64, u64)>,
}

struct Shrinker<'r> {
    run: Runner<'r>,
    rule: Rule,
    signature: Option<String>,
    effort: Effort,
    /// The runs and the events so far.
    spent: Cell<(u64, u64)>,
    /// The smallest so far, with the choices under which it has failed.
    best: Catch,
    control: Option<Control>,
}

/// Without its put, any job fails in its get. So if a correct server passes the steps, it must pass
/// each candidate too.
struct Control {
    model: Model,
    /// In every order, and not just in one, as for steps that race.
    always: bool,
}

/// Shrinks a failure. A run that cannot be made counts as one that does not fail.
pub fn shrink(catch: Catch, rule: Rule, effort: Effort, run: Runner<'_>) -> Shrunk {
    let (signature, spent) = (rule.breach(&catch.scenario, &catch.outcome), Cell::default());
    let mut shrinker = Shrinker { run, rule, signature, effort, spent, best: catch, control: None };
    // Such a run has cost a whole timeout, and so would each candidate.
    if shrinker.best.outcome.verdict == Verdict::Unknown
        && shrinker.best.scenario.steering.is_seeded()
    {
        return shrinker.best.unshrunk();
    }
    // The control is set once the job is small, as it takes many runs.
    shrinker.reduce_layout();
    shrinker.control = shrinker.find_control();
    while shrinker.reduce_faults() | shrinker.reduce_steps() | shrinker.reduce_layout() {}
    shrinker.write_order()
}

impl Catch {
    /// The run as it was, in a scenario that expects its failure.
    pub fn unshrunk(mut self) -> Shrunk {
        let steering = std::mem::take(&mut self.scenario.steering);
        let recurs = if steering.is_seeded() { Recurs::WithItsSeed } else { Recurs::Never };
        self.scenario.expect =
            order::expectation(&self.outcome, [&self.outcome.summary].into_iter());
        Shrunk { scenario: self.scenario, outcome: self.outcome, recurs, rate: None }
    }
}

/// The reference, with the limits that the scenario's model advertises.
fn correct_model(scenario: &Scenario) -> Model {
    let (mut model, given) = (Model::default(), &scenario.model.settings);
    let settings = &mut model.settings;
    (settings.key_max, settings.longest_key.0) = (given.key_max, given.key_max as usize - 1);
    (settings.value_max, settings.longest_value.0) =
        (given.value_max, given.value_max as usize - 1);
    model
}

/// The `nth` of a fixed series of orders.
pub(super) fn set_order(scenario: &mut Scenario, nth: u64) {
    (scenario.seed, scenario.schedule) = (nth / 3, Schedule::ALL[(nth % 3) as usize].1);
}

impl Shrinker<'_> {
    /// Makes a run that counts as this many.
    fn spend(
        &self,
        cost: u64,
        run: impl FnOnce() -> Result<Outcome, InputError>,
    ) -> Option<Outcome> {
        let outcome = (!self.is_spent()).then(run)?.ok();
        let has_timed_out = outcome.as_ref().is_some_and(|o| {
            o.verdict == Verdict::Unknown && !o.is_withheld && o.launcher_status.is_none()
        });
        let cost = if has_timed_out { cost * TIMEOUT_COST } else { cost };
        let more = outcome.as_ref().map_or(0, |outcome| outcome.steps);
        self.spent.update(|(runs, steps)| (runs + cost, steps + more));
        outcome
    }

    fn is_spent(&self) -> bool {
        let (runs, steps) = self.spent.get();
        runs >= self.effort.runs || steps >= MAX_STEPS
    }

    /// The outcome, if the run fails for the reason in question.
    fn fails(&self, scenario: &Scenario) -> Option<Outcome> {
        let outcome = self.spend(1, || (self.run)(scenario))?;
        (self.rule.breach(scenario, &outcome) == self.signature).then_some(outcome)
    }

    fn find_control(&self) -> Option<Control> {
        let scenario = Some(&self.best.scenario).filter(|scenario| scenario.has_steps())?;
        let controls =
            [true, false].map(|always| Control { model: correct_model(scenario), always });
        controls.into_iter().find(|control| self.passes(control, scenario))
    }

    fn passes(&self, control: &Control, scenario: &Scenario) -> bool {
        let (model, faults, steering) = (control.model.clone(), Vec::new(), Steering::default());
        let mut scenario = Scenario { model, faults, steering, ..scenario.clone() };
        let mut passes = (0..CONTROL_ORDERS).map(|nth| {
            set_order(&mut scenario, nth);
            // These are simulated even if the others are not, so only their events count.
            let outcome = self.spend(0, || scenario.run());
            outcome.is_some_and(|outcome| self.rule.breach(&scenario, &outcome).is_none())
        });
        if control.always { passes.all(|passes| passes) } else { passes.any(|passes| passes) }
    }

    /// Changes a copy of the best, and takes that if it fails under its own order or another.
    fn attempt(&mut self, change: impl FnOnce(&mut Scenario) -> Option<()>) -> bool {
        let mut scenario = Scenario { steering: Steering::default(), ..self.best.scenario.clone() };
        if self.is_spent() || change(&mut scenario).is_none() {
            return false;
        }
        let outcome = self.fails(&scenario).or_else(|| {
            (0..self.effort.tries).find_map(|nth| {
                set_order(&mut scenario, nth);
                self.fails(&scenario)
            })
        });
        let is_legal =
            || self.control.as_ref().is_none_or(|control| self.passes(control, &scenario));
        let Some(outcome) = outcome.filter(|_| is_legal()) else { return false };
        (self.best.scenario, self.best.outcome) = (scenario, outcome);
        true
    }

    fn reduce_faults(&mut self) -> bool {
        let faults = self.best.scenario.faults.clone();
        let count = faults.len();
        let kept = minimise(faults, |faults| {
            self.attempt(|scenario| {
                scenario.faults = faults.to_vec();
                Some(())
            })
        });
        kept.len() < count
    }
}

/// Leaves out ever shorter runs of items, for as long as `holds` is true of the rest.
fn minimise<T: Clone>(mut items: Vec<T>, mut holds: impl FnMut(&[T]) -> bool) -> Vec<T> {
    let mut length = items.len().next_power_of_two();
    while length > 0 {
        let mut end = items.len();
        while end > 0 {
            let start = end.saturating_sub(length);
            let rest = [&items[..start], &items[end..]].concat();
            if holds(&rest) {
                items = rest;
            }
            end = start;
        }
        length = (length / 2).min(items.len().next_power_of_two() / 2);
    }
    items
}
