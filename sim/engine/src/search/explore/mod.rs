//! Every order of a scenario, under every placement of a few faults.

mod orders;
mod races;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow;

use orders::Orders;

use super::{Runner, swarm};
use crate::fault::{Kind, Target};
use crate::network::{Link, NOT_DETERMINISTIC, Site};
use crate::{Fault, FaultKinds, InputError, Outcome, Scenario};

/// An exhaustive search.
#[derive(Clone, Copy, Debug)]
pub struct Explorer {
    /// The kinds of fault to place.
    pub inject: FaultKinds,
    /// The most that one run gets.
    pub max_faults: u32,
    /// Whether to make only one of the runs that differ in the order of commuting events alone.
    pub reduces: bool,
}

/// How far a search has come.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// The runs that it has started, those that turned out to repeat another included.
    pub executions: u64,
    /// The sets of faults whose every order it has run. The empty set is one.
    pub placements: u64,
    /// Every set of fewer faults than this is among them.
    pub depth: u32,
    /// Why it is not complete.
    pub gap: Option<String>,
}

/// Gets each run's scenario and, unless it has repeated another, its outcome. It can stop the search
/// with a reason.
type Visitor<'v> = &'v mut dyn FnMut(&Scenario, Option<Outcome>) -> ControlFlow<String>;

impl Explorer {
    /// Whether some of these kinds do more than change the order.
    pub fn adds_anything(kinds: FaultKinds) -> bool {
        placed(kinds).next().is_some()
    }

    /// Whether some of them act at a byte, of which only a few are tried.
    pub fn picks_bytes(kinds: FaultKinds) -> bool {
        placed(kinds).any(|name| ["split", "truncate", "corrupt"].contains(&name))
    }

    /// Searches with fewer faults first.
    pub fn explore(
        self,
        scenario: &Scenario,
        run: Runner<'_>,
        visit: Visitor<'_>,
    ) -> Result<Coverage, InputError> {
        let (own, mut scenario) = (scenario.faults.len(), scenario.clone());
        let (mut coverage, mut menu) = (Coverage::default(), Menu::default());
        // Each set that has been searched, with the faults that could join it.
        let mut queue = VecDeque::from([(Vec::new(), vec![None])]);
        let mut seen = BTreeSet::new();
        while let Some((set, additions)) = queue.pop_front() {
            for addition in additions {
                let mut set: Vec<usize> = set.iter().copied().chain(addition).collect();
                set.sort_unstable();
                if !seen.insert(set.clone()) {
                    continue;
                }
                coverage.depth = set.len() as u32;
                scenario.faults.truncate(own);
                scenario.faults.extend(set.iter().map(|&fault| menu.faults[fault].clone()));
                scenario.steering.records = coverage.depth < self.max_faults;
                let sites = self.run_orders(&mut scenario, run, visit, &mut coverage)?;
                if coverage.gap.is_some() {
                    return Ok(coverage);
                }
                coverage.placements += 1;
                let more = sites.into_iter().flat_map(|site| faults_at(site, self.inject));
                let more: BTreeSet<_> = more.map(|fault| menu.number(fault)).collect();
                let more: Vec<_> =
                    more.into_iter().filter(|f| !set.contains(f)).map(Some).collect();
                queue.extend((!more.is_empty()).then_some((set, more)));
            }
        }
        Ok(Coverage { depth: self.max_faults + 1, ..coverage })
    }

    /// Gives the messages that have come up, if the scenario records them.
    fn run_orders(
        self,
        scenario: &mut Scenario,
        run: Runner<'_>,
        visit: Visitor<'_>,
        coverage: &mut Coverage,
    ) -> Result<BTreeSet<Site>, InputError> {
        let (mut orders, mut sites) = (Orders::new(self.reduces), BTreeSet::new());
        loop {
            scenario.steering.route = Some(orders.route());
            let mut outcome = run(scenario)?;
            // One run can stand for all only if it repeats.
            let repeats = coverage.executions > 0 || run(scenario)? == outcome;
            coverage.executions += 1;
            let lost =
                || InputError::new("the function has not run the scenario that it was given");
            let mut walk = outcome.walk.take().ok_or_else(lost)?;
            walk.flaw = walk.flaw.or((!repeats).then_some(NOT_DETERMINISTIC));
            sites.extend(outcome.sites.drain(..).map(|site| Site { is_whole: true, ..site }));
            let flow = visit(scenario, (!walk.is_cut_short).then_some(outcome));
            scenario.steering.route = None;
            coverage.gap = match (orders.advance(&mut walk), flow) {
                (Ok(true), ControlFlow::Continue(())) => continue,
                (Err(flaw), _) => Some(flaw.to_owned()),
                (Ok(false), ControlFlow::Break(_)) if self.max_faults == 0 => None,
                (Ok(_), flow) => flow.break_value(),
            };
            return Ok(sites);
        }
    }
}

/// Numbers the faults that have come up.
#[derive(Default)]
struct Menu {
    faults: Vec<Fault>,
    numbers: BTreeMap<String, usize>,
}

impl Menu {
    fn number(&mut self, fault: Fault) -> usize {
        *self.numbers.entry(fault.to_string()).or_insert_with(|| {
            self.faults.push(fault);
            self.faults.len() - 1
        })
    }
}

/// Every order is tried anyway, so a `delay` or a `hold` adds nothing, and a `stall` is a `split`.
fn placed(kinds: FaultKinds) -> impl Iterator<Item = &'static str> {
    kinds.members().filter_map(|(name, _)| match name {
        "delay" | "hold" => None,
        "stall" => Some("split"),
        _ => Some(name),
    })
}

fn faults_at(site: Site, kinds: FaultKinds) -> Vec<Fault> {
    let places = [1, site.length / 2, site.length.saturating_sub(1)];
    let mut faults = Vec::new();
    for kind in
        placed(kinds).flat_map(|name| places.map(|at| swarm::forms(name, site, at))).flatten()
    {
        let mut trigger = site.trigger();
        faults.extend(swarm::aim(kind.clone(), trigger.clone()));
        if let (Kind::End(_), Link::Node(_)) = (&kind, site.link) {
            trigger.target = Target::Root;
            faults.extend(swarm::aim(kind, trigger));
        }
    }
    faults
}
