//! Which of a model's settings the probes have shown.

use std::collections::BTreeMap;

use pmisim_engine::{Basis, Model};
use pmisim_proto::Settings;
use pmisim_proto::settings::{Entry, Takes};
use rayon::prelude::*;

use super::edit::{USUAL, shortened, text, with};
use crate::agreement::Answered;

/// The most probes that a note names.
const NAMED: usize = 3;

/// The file for a fitted model. A setting is observed only if another value would lose agreement on
/// a probe. Unless `trusts_silence`, a probe in which a reply was missing shows nothing.
pub fn to_toml(model: &Model, answers: &[Answered], trusts_silence: bool) -> String {
    let base = Model::built_in(model.base).expect("a base is built in").settings;
    let mut agreed: Vec<_> =
        answers.par_iter().filter(|answered| answered.distance(&model.settings) == 0).collect();
    let is_doubtful = |answered: &Answered| {
        !trusts_silence && (answered.real.has_silence() || answered.real.exit.0.is_none())
    };
    agreed.sort_by_key(|answered| (is_doubtful(answered), answered.probe.effort()));

    let attest = |entry: Entry| {
        let witness = |other: String| {
            let changed = with(&model.settings, &entry.name, &other)?;
            Some((agreed.iter().find(|answered| answered.distance(&changed) > 0), other))
        };
        let trials = Vec::from_iter(alternatives(&entry, &base).into_iter().filter_map(witness));
        let (doubtful, sure): (Vec<&Answered>, Vec<_>) = trials
            .iter()
            .filter_map(|trial| trial.0.copied())
            .partition(|answered| is_doubtful(answered));
        let ties = trials.iter().filter(|trial| trial.0.is_none() && !entry.is_list);
        let ties = Vec::from_iter(ties.map(|trial| format!("`{}`", trial.1))).join(" or ");
        let evidence = match (names(&sure), names(&doubtful)) {
            (Some(probes), _) if ties.is_empty() => (Basis::Observed, probes),
            (Some(probes), _) => (Basis::Observed, format!("{probes}; {ties} would fit too")),
            (_, Some(probes)) => (Basis::Assumed, format!("from silence in {probes}")),
            _ if entry.text == text(&base, &entry.name) => {
                (Basis::Assumed, format!("as in {}", model.base))
            }
            _ => (Basis::Assumed, "it comes nearest, but settles no probe".into()),
        };
        (entry.name, evidence)
    };
    let evidence: BTreeMap<_, _> = model.entries().into_par_iter().map(attest).collect();
    let mut model = model.clone();
    model.about += &format!(", which agrees on {} of {} probes", agreed.len(), answers.len());
    model.to_attested_toml(|entry| evidence[&entry.name].clone())
}

/// The other values to hold against a setting. Those of a size are its neighbours, since that a
/// limit cannot be 1 says nothing of what it is.
fn alternatives(entry: &Entry, base: &Settings) -> Vec<String> {
    let mut others = vec![text(&Settings::default(), &entry.name), text(base, &entry.name)];
    match Settings::choices().into_iter().find(|setting| setting.0 == entry.name) {
        Some((_, choices, takes)) => {
            let number = entry
                .text
                .parse::<i64>()
                .ok()
                .filter(|_| matches!(takes, Takes::Size | Takes::Status));
            others.extend(
                number
                    .iter()
                    .flat_map(|number| [number - 1, number + 1])
                    .map(|near| near.to_string()),
            );
            others.extend(choices);
        }
        None => others.push(USUAL.into()),
    }
    others.extend(shortened(&entry.text).filter(|_| entry.is_list));
    others.sort();
    others.dedup();
    others
}

fn names(witnesses: &[&Answered]) -> Option<String> {
    let mut names = Vec::from_iter(witnesses.iter().map(|answered| &*answered.probe.name));
    names.sort_unstable();
    names.dedup();
    names.truncate(NAMED);
    (!names.is_empty()).then(|| names.join(", "))
}
