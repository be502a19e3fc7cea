//! Finds the settings under which the one server answers as a real launcher did.

mod climb;
mod edit;
mod evidence;
mod layouts;
mod mechanisms;
mod variables;

use pmisim_engine::Model;

use crate::agreement::{Answered, differences};
use climb::Climb;
pub use evidence::to_toml;

/// A model that agrees on this many probes in ten is taken for a relative of the launcher.
const KINSHIP: usize = 8;
/// A probe with more requests than this takes as long as all others, so it joins in at the end.
const QUICK: u32 = 500;

/// The model that agrees best with the answers, found by changing `start` a setting at a time.
///
/// What the probes do not show stays as in `start` if that is a relative of the launcher.
/// Otherwise it is as in `reference`, since a stranger's quirks are no guide.
pub fn fit(answers: &[Answered], start: &Model) -> Model {
    let agreed = answers.len() - differences(answers, &start.settings).len();
    let is_kin = 10 * agreed >= KINSHIP * answers.len();
    let mut model = if is_kin { start.clone() } else { Model::default() };
    let plain = model.settings.clone();
    let quick = answers.iter().filter(|answered| answered.probe.effort() <= QUICK);
    let quick = Vec::from_iter(quick.cloned());
    // Each start has dead ends of its own.
    let mut starts = vec![plain.clone(), start.settings.clone()];
    starts.dedup();
    let climbs = starts.into_iter().map(|start| Climb::new(&quick, start).approach(&plain));
    let best = climbs.min_by_key(Climb::total).expect("there is a start").leap_on();
    model.settings = Climb::new(answers, best.settings).finish(&plain).settings;
    model.about = "A launcher as `pmisim probe` found it".into();
    model
}
