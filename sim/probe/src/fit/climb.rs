//! The search: for each probe that disagrees, take the change that helps it and is best for all.

use pmisim_proto::Settings;
use rayon::prelude::*;

use super::edit::{Change, shortened, text, with};
use super::layouts::{self, Scope};
use super::{mechanisms, variables};
use crate::agreement::{Answered, DISAGREEMENT, Distance};

/// How many first changes a leap tries for a probe.
const LEAPS: usize = 8;
/// How many of the probes that such a change has broken are mended before it is judged.
const REPAIRS: usize = 3;

#[derive(Clone)]
pub(super) struct Climb<'a> {
    answers: &'a [Answered],
    pub settings: Settings,
    distances: Vec<Distance>,
}

impl<'a> Climb<'a> {
    pub fn new(answers: &'a [Answered], settings: Settings) -> Self {
        let distances = answers.par_iter().map(|answered| answered.distance(&settings)).collect();
        Self { answers, settings, distances }
    }

    pub fn total(&self) -> Distance {
        self.distances.iter().sum()
    }

    /// Takes single changes until none helps. What then makes no difference is as in `plain`.
    pub fn approach(mut self, plain: &Settings) -> Self {
        self.define_variables();
        // Wording goes first, or mechanisms would be judged by replies that can never match.
        for probe in self.disagreeing() {
            while self.distances[probe] > 0 && self.reword(probe, Scope::Wording) {}
        }
        self.finish(plain)
    }

    /// Tries pairs of changes on each probe that is left.
    pub fn leap_on(mut self) -> Self {
        for probe in self.disagreeing() {
            if self.distances[probe] > 0 {
                self.leap(probe);
            }
        }
        self
    }

    /// As [`approach`](Self::approach), for settings whose wording is right.
    pub fn finish(mut self, plain: &Settings) -> Self {
        self.ascend();
        self.simplify(plain);
        self.define_variables();
        self
    }

    fn define_variables(&mut self) {
        let variables = variables::infer(self.answers, &self.settings);
        if let Some(settings) = variables.and_then(|list| with(&self.settings, "variables", &list))
        {
            *self = Self::new(self.answers, settings);
        }
    }

    /// The shortest first: they point at one setting, and are quick to play.
    fn disagreeing(&self) -> Vec<usize> {
        let mut probes =
            Vec::from_iter((0..self.answers.len()).filter(|&at| self.distances[at] > 0));
        probes.sort_by_key(|&at| self.answers[at].probe.effort());
        probes
    }

    /// A probe that nothing has helped is tried again only once it has come out differently.
    fn ascend(&mut self) {
        let mut stuck = vec![0; self.answers.len()];
        while let Some(probe) =
            self.disagreeing().into_iter().find(|&at| stuck[at] != self.distances[at])
        {
            if !self.mend(probe, None) {
                stuck[probe] = self.distances[probe];
            }
        }
    }

    /// A layout that changes what a reply means comes last: a wrong limit is not a matter of words.
    fn mend(&mut self, probe: usize, barred: Option<&Settings>) -> bool {
        self.distances[probe] > 0
            && (self.reword(probe, Scope::Wording)
                || self.take_best(probe, self.mechanisms(probe), barred)
                || self.reword(probe, Scope::Meaning))
    }

    fn apply(&self, changes: Vec<Change>) -> Vec<Settings> {
        changes
            .into_par_iter()
            .filter_map(|(name, value)| with(&self.settings, &name, &value))
            .collect()
    }

    fn mechanisms(&self, probe: usize) -> Vec<Settings> {
        let mut all =
            self.apply(mechanisms::propose(self.answers, &self.answers[probe], &self.settings));
        all.extend(mechanisms::substitutions(&self.settings));
        all
    }

    fn reword(&mut self, probe: usize, scope: Scope) -> bool {
        let changes = layouts::propose(self.answers, &self.answers[probe], &self.settings, scope);
        self.take_best(probe, self.apply(changes), None)
    }

    /// Of the candidates that help `probe`, takes the first of those that gain most over all probes.
    fn take_best(
        &mut self,
        probe: usize,
        candidates: Vec<Settings>,
        barred: Option<&Settings>,
    ) -> bool {
        let try_out = |settings: Settings| {
            let helps = Some(&settings) != barred
                && self.answers[probe].distance(&settings) < self.distances[probe];
            helps.then(|| self.within(settings, self.total() - 1))?
        };
        let gains: Vec<_> = candidates.into_par_iter().filter_map(try_out).collect();
        gains.into_iter().min_by_key(Self::total).map(|best| *self = best).is_some()
    }

    /// The climb under other settings, unless its total would be over `limit`.
    fn within(&self, settings: Settings, limit: Distance) -> Option<Self> {
        // Only those that disagree can gain, so after them the first loss may settle it.
        let mut order = Vec::from_iter(0..self.answers.len());
        order.sort_by_cached_key(|&at| (self.distances[at] == 0, self.answers[at].probe.effort()));
        let (mut distances, mut total) = (vec![0; order.len()], 0);
        for at in order {
            distances[at] = self.answers[at].distance(&settings);
            total += distances[at];
            if total > limit {
                return None;
            }
        }
        Some(Self { answers: self.answers, settings, distances })
    }

    /// Tries changes that gain nothing alone, each with those that can follow it.
    fn leap(&mut self, probe: usize) {
        for mut trial in self.first_steps(probe) {
            let mut broken = trial.disagreeing();
            broken.retain(|&at| at != probe && trial.distances[at] > self.distances[at]);
            for target in broken.into_iter().take(REPAIRS).chain([probe]) {
                while trial.mend(target, Some(&self.settings)) {}
            }
            if trial.total() < self.total() {
                return *self = trial;
            }
        }
    }

    /// For each other way that the probe can go, the change that costs least. Those that bring the
    /// probe nearest come first.
    fn first_steps(&self, probe: usize) -> Vec<Self> {
        let answered = &self.answers[probe];
        let now = answered.probe.simulate(&self.settings);
        let step = |settings: Settings| {
            let transcript = Some(answered.probe.simulate(&settings)).filter(|new| *new != now)?;
            // One that settles the probe may break many others for a single reason.
            let slack = if transcript == answered.real { 40 } else { 8 };
            Some((self.within(settings, self.total() + slack * DISAGREEMENT)?, transcript))
        };
        let mut steps: Vec<_> = self.mechanisms(probe).into_par_iter().filter_map(step).collect();
        steps.sort_by_key(|(step, _)| (step.distances[probe], step.total()));
        let mut seen = Vec::new();
        steps.retain(|(_, transcript)| {
            let is_new = !seen.contains(transcript);
            seen.extend(is_new.then(|| transcript.clone()));
            is_new
        });
        steps.into_iter().take(LEAPS).map(|step| step.0).collect()
    }

    /// Undoes each change that no probe needs, as one that a later change has made redundant.
    fn simplify(&mut self, plain: &Settings) {
        for entry in self.settings.entries() {
            let usual = text(plain, &entry.name);
            if self.take_if_no_worse(&entry.name, &usual) || !entry.is_list {
                continue;
            }
            for item in entry.text.lines().filter(|&item| usual.lines().all(|own| own != item)) {
                let list = text(&self.settings, &entry.name);
                if let Some(shorter) =
                    shortened(&list).find(|list| list.lines().all(|own| own != item))
                {
                    self.take_if_no_worse(&entry.name, &shorter);
                }
            }
        }
    }

    fn take_if_no_worse(&mut self, name: &str, value: &str) -> bool {
        let changed = with(&self.settings, name, value);
        changed
            .and_then(|settings| self.within(settings, self.total()))
            .map(|new| *self = new)
            .is_some()
    }
}
