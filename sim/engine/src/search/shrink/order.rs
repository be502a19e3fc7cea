//! Writes a failing order down as a few `hold` faults, so that the failure needs no seed.
//!
//! If each message of the failing run is held until the one before it has arrived, every seed gives
//! that run. Messages are then left out of this chain for as long as every seed still fails.

use std::collections::BTreeSet;

use super::{Recurs, Shrinker, Shrunk, minimise, set_order};
use crate::fault::Kind;
use crate::network::Site;
use crate::scenario::Steering;
use crate::search::{Catch, sites_of};
use crate::{Expectation, Fault, Outcome, Scenario, Schedule, Verdict};

/// How many seeds a chain is tried with at first while it shrinks. Each time that it turns out too
/// short, they double.
const QUICK: u64 = 24;

/// The most messages in a chain. Each hold is looked at for every message on its link.
const MAX_CHAIN: usize = 4096;

/// Past this many messages, a chain explains nothing anyway.
const MAX_TIGHTENED: usize = 8;

/// The most words of a cause that a file quotes, and the fewest that are worth looking at.
const QUOTED_WORDS: usize = 16;
const MIN_QUOTED_WORDS: usize = 3;

type Order = (u64, Schedule);

impl Shrinker<'_> {
    pub(super) fn write_order(mut self) -> Shrunk {
        // What is left of the effort may be nothing, and this part matters most.
        self.spent.take();
        let timed = Scenario { steering: Steering::default(), ..self.best.scenario.clone() };
        let mut bare = timed.clone();
        bare.faults.retain(|fault| !matches!(fault.kind, Kind::Delay(_) | Kind::Hold(_)));
        let sites = self.chain(&bare);
        let steady = (self.pin(&bare, &sites))
            .or_else(|| (timed != bare).then(|| self.pin(&timed, &sites))?)
            .or_else(|| self.make_one_late(&timed, &sites));
        steady.unwrap_or_else(|| self.keep_seed(held(&bare, &sites)))
    }

    /// The failing run's messages. A rank that was slow to start or wake there has not sent some that
    /// it does in a plain run, and those come last.
    fn chain(&mut self, plain: &Scenario) -> Vec<Site> {
        let mut sites = sites_of(&mut self.best.scenario, self.run).unwrap_or_default();
        let name = |site: &Site| (site.link, site.after, site.topic, site.nth);
        let sent: BTreeSet<_> = sites.iter().map(name).collect();
        let others = sites_of(&mut plain.clone().schedule(Schedule::Random), self.run);
        sites.extend(others.into_iter().flatten().filter(|site| !sent.contains(&name(site))));
        sites.truncate(MAX_CHAIN);
        sites
    }

    fn pin(&self, base: &Scenario, sites: &[Site]) -> Option<Shrunk> {
        let mut quick = QUICK.min(self.effort.proof);
        let mut orders: Vec<Order> = (0..quick).map(|seed| (seed, Schedule::Random)).collect();
        // Holds that stand up to unlikely orders too say more, but no hold can place a timer.
        let mut whole = held(base, sites);
        let unlikely = (0..quick.min(self.effort.tries / 4)).map(|seed| (seed, Schedule::Pct));
        orders.extend(unlikely.filter(|&order| self.fails_in(&mut whole, order).is_some()));
        while quick < 4 * self.effort.proof {
            let mut is_steady = |mut scenario: Scenario| {
                let missed = orders.iter().position(|&o| self.fails_in(&mut scenario, o).is_none());
                // The order that one candidate has slipped through is likely to catch the next.
                missed.inspect(|&at| orders[..=at].rotate_right(1)).is_none()
            };
            let chain = match is_steady(base.clone()) {
                true => Vec::new(),
                false if !is_steady(whole.clone()) => return None,
                false => {
                    let mut holds = |chain: &[Site]| is_steady(held(base, chain));
                    tighten(minimise(sites.to_vec(), &mut holds), sites, holds)
                }
            };
            let scenario = simplify(held(base, &chain), is_steady);
            // A chain that the effort has run out on is longer than it needs to be, but still good.
            self.spent.take();
            match self.prove(scenario) {
                Ok(shrunk) => return Some(shrunk),
                Err(order) => orders.insert(0, order),
            }
            orders.extend((quick..self.effort.proof.min(2 * quick)).map(|s| (s, Schedule::Random)));
            quick *= 2;
        }
        None
    }

    /// No `until` can name a timer, or the first part of a message. But a message that is very late
    /// comes after those, and before a second part that waits as long as it can.
    fn make_one_late(&self, base: &Scenario, sites: &[Site]) -> Option<Shrunk> {
        let mut base = base.clone();
        for fault in &mut base.faults {
            if let Kind::Split(at) | Kind::Stall(at, _) = fault.kind {
                fault.kind = Kind::Stall(at, None);
            }
        }
        let late = [Kind::Hold(None), Kind::Delay(1000)].into_iter().flat_map(|kind| {
            sites.iter().map(move |site| Fault::injected(kind.clone(), site.trigger()))
        });
        [None].into_iter().chain(late.map(Some)).find_map(|fault| {
            let mut scenario = base.clone();
            scenario.faults.splice(0..0, fault);
            self.prove(scenario).ok()
        })
    }

    fn fails_in(&self, scenario: &mut Scenario, order: Order) -> Option<Outcome> {
        (scenario.seed, scenario.schedule) = order;
        self.fails(scenario)
    }

    /// The finding, or an order in which the scenario does not fail.
    fn prove(&self, mut scenario: Scenario) -> Result<Shrunk, Order> {
        let (mut summaries, mut last) = (BTreeSet::new(), None);
        for order in (0..self.effort.proof).rev().map(|seed| (seed, Schedule::Random)) {
            let outcome = self.fails_in(&mut scenario, order).ok_or(order)?;
            summaries.insert(outcome.summary.clone());
            last = Some(outcome);
        }
        let outcome = last.expect("a proof has a seed");
        scenario.expect = expectation(&outcome, summaries.iter());
        Ok(Shrunk { scenario, outcome, recurs: Recurs::Always, rate: None })
    }

    /// Choices that came from no seed cannot be saved, so it looks for one that fails with `whole`.
    fn keep_seed(self, mut whole: Scenario) -> Shrunk {
        self.spent.take();
        let reruns = if self.best.scenario.steering.is_seeded() { self.effort.reruns } else { 0 };
        let failed = (0..reruns).filter_map(|_| self.fails(&self.best.scenario)).count() as u64;
        let rate = (failed < reruns).then_some((failed, reruns));
        if failed > 0 {
            let recurs = if rate.is_some() { Recurs::Sometimes } else { Recurs::WithItsSeed };
            return Shrunk { recurs, rate, ..self.best.unshrunk() };
        }
        let outcome = (0..self.effort.tries).find_map(|nth| {
            set_order(&mut whole, nth);
            self.fails(&whole)
        });
        match outcome {
            Some(outcome) => Catch { scenario: whole, outcome, ..self.best }.unshrunk(),
            None => Shrunk { recurs: Recurs::Never, rate, ..self.best.unshrunk() },
        }
    }
}

/// The scenario with each message held until the last whole one before it has arrived.
fn held(base: &Scenario, chain: &[Site]) -> Scenario {
    let (mut holds, mut last) = (Vec::new(), None::<Site>);
    for &site in chain {
        // A lane keeps its own order.
        if let Some(last) = last.filter(|last| (last.link, last.after) != (site.link, site.after)) {
            holds.push(Fault::injected(Kind::Hold(Some(last.trigger().into())), site.trigger()));
        }
        last = Some(site).filter(|site| site.is_whole).or(last);
    }
    let mut scenario = base.clone();
    scenario.faults.splice(0..0, holds);
    scenario
}

/// Moves the chain's first message back and the others on, each along its own link, so that the
/// holds name the messages that race and not some that only come near them.
fn tighten(
    mut chain: Vec<Site>,
    sites: &[Site],
    mut holds: impl FnMut(&[Site]) -> bool,
) -> Vec<Site> {
    for at in 0..chain.len().min(MAX_TIGHTENED) {
        let mut others: Vec<_> = sites.iter().filter(|site| site.link == chain[at].link).collect();
        if at > 0 {
            others.reverse();
        }
        let others = others.into_iter().take_while(|&&site| site != chain[at]);
        let mut chains = others.map(|&site| [&chain[..at], &[site], &chain[at + 1..]].concat());
        chain = chains.find(|chain| holds(chain)).unwrap_or(chain);
    }
    chain
}

/// Leaves out each fault, and each `nth=1`, that the failure can do without.
fn simplify(mut scenario: Scenario, mut is_steady: impl FnMut(Scenario) -> bool) -> Scenario {
    let with = |faults: &[Fault]| Scenario { faults: faults.to_vec(), ..scenario.clone() };
    let mut faults = minimise(scenario.faults.clone(), |faults| is_steady(with(faults)));
    for at in 0..faults.iter_mut().flat_map(Fault::triggers_mut).count() {
        let mut plainer = faults.clone();
        let trigger = plainer.iter_mut().flat_map(Fault::triggers_mut).nth(at);
        if trigger.and_then(|trigger| trigger.nth.take()) == Some(1) && is_steady(with(&plainer)) {
            faults = plainer;
        }
    }
    scenario.faults = faults;
    scenario
}

/// Expects the verdict, with the longest run of words that all the summaries have. A path belongs to
/// one machine, and what follows it says most, as in a failed assertion.
pub(super) fn expectation<'s>(
    outcome: &Outcome,
    summaries: impl Iterator<Item = &'s String> + Clone,
) -> Expectation {
    let text = if outcome.verdict == Verdict::Hang { &outcome.cause } else { &outcome.summary };
    let words: Vec<&str> = text.split(' ').collect();
    let mut parts = words.rsplit(|word| word.contains('/'));
    let part = parts.find(|part| part.len() >= MIN_QUOTED_WORDS).unwrap_or_default();
    let runs = (1..=QUOTED_WORDS).rev().flat_map(|length| part.windows(length));
    let is_in_all = |text: &String| summaries.clone().all(|summary| summary.contains(text));
    let cause = runs.map(|run| run.join(" ")).find(is_in_all);
    Expectation::new(outcome.verdict, &cause.unwrap_or_default())
}
