//! How near a model is to a launcher, byte for byte.

use pmisim_proto::Settings;
use rayon::prelude::*;

use crate::meaning::meaning;
use crate::probe::Probe;
use crate::transcript::{Difference, Pair, Transcript};

/// A probe, and what a real launcher has made of it.
#[derive(Clone, Debug)]
pub struct Answered {
    /// The probe.
    pub probe: Probe,
    /// The run.
    pub real: Transcript,
}

/// 0 for agreement. Any disagreement costs [`DISAGREEMENT`], and up to three times as much again
/// for how far it goes, so that a search has a slope to follow.
pub(crate) type Distance = u64;

pub(crate) const DISAGREEMENT: Distance = 10_000;

impl Answered {
    pub(crate) fn distance(&self, settings: &Settings) -> Distance {
        self.distance_to(&self.probe.simulate(settings))
    }

    pub(crate) fn distance_to(&self, model: &Transcript) -> Distance {
        const WORDING: Distance = 1;
        const SUBSTANCE: Distance = 3;
        if self.real == *model {
            return 0;
        }
        let weigh = |pair: Pair<'_>| match pair.replies() {
            Some((_, real, model)) if real == model => 0,
            Some((_, real, model)) if meaning(real) == meaning(model) => WORDING,
            Some(_) => SUBSTANCE - 1,
            None => SUBSTANCE,
        };
        let exit = if self.real.exit == model.exit { 0 } else { SUBSTANCE };
        let sum = exit + self.real.beside(model).map(weigh).sum::<Distance>();
        let places = 1 + self.real.ranks.values().map(Vec::len).sum::<usize>() as Distance;
        DISAGREEMENT + DISAGREEMENT * SUBSTANCE * sum / (sum + places)
    }
}

/// The probes on which a model disagrees, each with its first difference.
pub fn differences<'a>(
    answers: &'a [Answered],
    settings: &Settings,
) -> Vec<(&'a Probe, Difference)> {
    let differ = |answered: &'a Answered| {
        Some((&answered.probe, answered.real.difference(&answered.probe.simulate(settings))?))
    };
    answers.par_iter().filter_map(differ).collect()
}

/// Which of these agrees on most probes or, among equals, is nearest on the rest. Of two that the
/// probes cannot tell apart, it is the later.
pub fn nearest<'s>(
    answers: &[Answered],
    models: impl IntoIterator<Item = &'s Settings>,
) -> Option<usize> {
    let score = |settings| {
        let distances: Vec<_> =
            answers.par_iter().map(|answered| answered.distance(settings)).collect();
        let agreed = distances.iter().filter(|&&distance| distance == 0).count();
        (agreed, std::cmp::Reverse(distances.iter().sum::<Distance>()))
    };
    models.into_iter().map(score).enumerate().max_by_key(|scored| scored.1).map(|best| best.0)
}
