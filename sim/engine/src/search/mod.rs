//! Looking for failures that nobody has scripted.
//!
//! A search changes a [`Scenario`] and hands it to a [`Runner`], so it works with any kind of rank
//! or server. [`Dealer`] makes a scenario of each seed, [`Rule`] says which outcomes are findings,
//! and [`shrink`] makes a finding small. [`Explorer`] tries every order instead of some.

mod compare;
mod dealer;
mod explore;
mod rule;
mod shrink;
mod signature;
mod swarm;
mod workload;

pub use compare::compare;
pub use dealer::Dealer;
pub use explore::{Coverage, Explorer};
pub use rule::{Catch, Judgement, Rule};
pub use shrink::{Effort, Recurs, Shrunk, shrink};

use crate::network::Site;
use crate::{InputError, Outcome, Scenario};

/// Runs a scenario once, as [`Scenario::run`] does.
pub type Runner<'r> = &'r dyn Fn(&Scenario) -> Result<Outcome, InputError>;

/// Whether two runs have ended for the same reason.
pub fn are_alike(first: &Outcome, second: &Outcome) -> bool {
    signature::of(first) == signature::of(second)
}

/// The messages of a scenario's run, in the order of their arrival.
fn sites_of(scenario: &mut Scenario, run: Runner<'_>) -> Result<Vec<Site>, InputError> {
    scenario.steering.records = true;
    let outcome = run(scenario);
    scenario.steering.records = false;
    Ok(outcome?.sites)
}
