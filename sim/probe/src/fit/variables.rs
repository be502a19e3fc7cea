//! Tells what each variable that the ranks got stands for. No value but a small number is copied,
//! as the others can be a site's names or secrets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use pmisim_proto::Settings;
use pmisim_proto::settings::placeholders;
use rayon::prelude::*;

use super::edit::{text, with};
use crate::agreement::Answered;
use crate::rank::is_noted;

/// What stands for a value that follows no rule.
const UNKNOWN: &str = "unknown";
/// Placeholders whose values differ from run to run. Only which ranks share one can be compared.
const NAMES: [&str; 2] = ["job", "node"];

type Variables = BTreeMap<String, String>;

/// One rank's real variables, and the value of each placeholder for it.
struct Sample<'a> {
    run: usize,
    real: &'a Variables,
    holes: Variables,
}

/// The list for the setting `variables`, if any rank has told its own.
pub(super) fn infer(answers: &[Answered], settings: &Settings) -> Option<String> {
    let known = text(settings, "variables");
    let spies = placeholders().map(|hole| format!("{hole}={{{hole}}}"));
    let spying = with(
        settings,
        "variables",
        &Vec::from_iter(spies.chain(known.lines().map(Into::into))).join("\n"),
    )?;
    let samples = |(run, answered): (usize, _)| {
        let answered: &Answered = answered;
        let model = answered.probe.simulate(&spying).variables.into_iter();
        model.filter_map(move |(label, holes)| {
            Some(Sample { run, real: answers[run].real.variables.get(&label)?, holes })
        })
    };
    let samples: Vec<_> = answers.par_iter().enumerate().flat_map_iter(samples).collect();
    let names: BTreeSet<_> = samples.iter().flat_map(|sample| sample.real.keys()).collect();
    let is_word =
        |name: &str| name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let found = names.into_iter().filter(|name| *name != "PMI_FD" && is_word(name));
    let mut list = Vec::from_iter(found.map(|name| format!("{name}={}", template(name, &samples))));
    list.extend(known.lines().filter(|line| !is_noted(line)).map(Into::into));
    // The old order, so that a list that says the same is the same.
    list.sort_by_key(|line| known.lines().position(|old| old == line).unwrap_or(usize::MAX));
    (!samples.is_empty()).then(|| list.join("\n"))
}

fn template(name: &str, samples: &[Sample<'_>]) -> String {
    let values = Vec::from_iter(samples.iter().map(|sample| sample.real.get(name)));
    let hits = |value: &dyn for<'s> Fn(&'s Sample<'_>) -> Option<String>| {
        samples
            .iter()
            .zip(&values)
            .filter(|(sample, real)| value(sample).as_ref() == **real)
            .count()
    };
    // Among equals, a placeholder that the name hints at wins, and then a number.
    let letters = name.to_ascii_lowercase().replace('_', "-");
    let hole = |hole: String| {
        let hint = if letters.contains(&hole) { 1 + hole.len() } else { 0 };
        (hits(&|sample| sample.holes.get(&hole).cloned()), hint, format!("{{{hole}}}"))
    };
    let number = values.iter().flatten().next().filter(|value| value.parse::<i16>().is_ok());
    let number = number.map(|&number| (hits(&|_| Some(number.clone())), 1, number.clone()));
    let best =
        placeholders().map(hole).chain(number).min_by_key(|guess| Reverse((guess.0, guess.1)));
    match best.filter(|best| 10 * best.0 >= 9 * samples.len()) {
        Some((.., template)) => template,
        None => by_sharing(samples, &values),
    }
}

/// The name that the same ranks of a run share as they share this variable's value.
fn by_sharing(samples: &[Sample<'_>], values: &[Option<&String>]) -> String {
    let both = Vec::from_iter(samples.iter().zip(values));
    let runs = || both.chunk_by(|a, b| a.0.run == b.0.run);
    let pairs = || runs().flat_map(|run| run.iter().map(move |rank| (&run[0], rank)));
    let misses = |hole: &&str| {
        let shares = |a: &Sample<'_>, b: &Sample<'_>| a.holes.get(*hole) == b.holes.get(*hole);
        pairs().filter(|(a, b)| shares(a.0, b.0) != (a.1 == b.1)).count()
    };
    let constant = pairs().filter(|(a, b)| a.1 != b.1).count();
    match NAMES.into_iter().min_by_key(misses) {
        Some(hole) if misses(&hole) < constant => format!("{{{hole}}}"),
        _ => UNKNOWN.into(),
    }
}
