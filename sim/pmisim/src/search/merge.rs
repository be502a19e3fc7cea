//! Joins the results of a campaign's shards.

use std::collections::BTreeMap;
use std::path::Path;

use super::folder::{Folder, State};
use super::{Finding, Report};
use crate::InputError;

/// What the shards of one campaign have found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Merged {
    /// As one campaign over all their seeds would give it.
    pub report: Report,
    /// The number of shards that the campaign has.
    pub shards: u64,
    /// The numbers of those that are in none of the folders.
    pub missing: Vec<u64>,
    /// The numbers of those that still run, or were stopped.
    pub unfinished: Vec<u64>,
}

/// Reads each shard's folder. With `into`, each finding's file is written there too.
pub fn merge(folders: &[impl AsRef<Path>], into: Option<&Path>) -> Result<Merged, InputError> {
    let mut shards = BTreeMap::<u64, (&Path, State)>::new();
    for folder in folders.iter().map(AsRef::as_ref) {
        let name = folder.display();
        let none = || InputError::new(format_args!("`{name}` holds no campaign"));
        let state = State::read(folder)?.ok_or_else(none)?;
        if let Some((other, first)) = shards.values().next()
            && let Some(part) = state
                .difference(first)
                .or((state.seeds != first.seeds).then_some("number of seeds"))
        {
            return Err(InputError::new(format_args!(
                "`{}` and `{name}` hold different campaigns: they differ in their {part}",
                other.display()
            )));
        }
        let (index, count) = state.shard;
        if let Some((other, _)) = shards.insert(index, (folder, state)) {
            return Err(InputError::new(format_args!(
                "`{}` and `{name}` both hold shard {index}/{count}",
                other.display()
            )));
        }
    }
    let first = shards.values().next().ok_or_else(|| InputError::new("no folder is given"))?;
    let count = first.1.shard.1;
    let missing = (1..=count).filter(|index| !shards.contains_key(index)).collect();
    let unfinished = shards.iter().filter(|shard| !shard.1.1.is_finished).map(|shard| *shard.0);
    let unfinished = unfinished.collect();

    let mut report = join(shards.into_values().map(|(_, state)| state.report));
    if let Some(folder) = into.map(|path| Folder::new(path.to_owned())) {
        report.findings.iter_mut().try_for_each(|finding| folder.write_finding(finding))?;
    }
    Ok(Merged { report, shards: count, missing, unfinished })
}

/// Each cause keeps the scenario of its earliest run.
fn join(reports: impl Iterator<Item = Report>) -> Report {
    let (mut whole, mut by_cause) = (Report::default(), BTreeMap::<String, Finding>::new());
    for report in reports {
        whole.runs = whole.runs.saturating_add(report.runs);
        whole.exempt = whole.exempt.saturating_add(report.exempt);
        for mut finding in report.findings {
            if let Some(other) = by_cause.remove(&finding.signature) {
                let count = finding.count.saturating_add(other.count);
                finding = Finding { count, ..std::cmp::min_by_key(finding, other, |f| f.first) };
            }
            by_cause.insert(finding.signature.clone(), finding);
        }
    }
    whole.findings = by_cause.into_values().collect();
    whole.findings.sort_by_key(|finding| finding.first);
    whole
}
