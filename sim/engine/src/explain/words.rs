//! Wording that keeps a report on one screen.

use std::collections::BTreeMap;

use pmisim_proto::server::Jobs;
use pmisim_proto::{NodeId, ProcessId};

use crate::ranges::{fold, name_all};

/// How many lines of one kind a report has before it only counts.
pub(super) const SHOWN: usize = 6;

/// "rank 1 is", or "ranks 0-3 are".
pub(super) fn who_is(processes: &[ProcessId], jobs: &Jobs) -> String {
    format!("{} {}", name_all(processes, jobs), if processes.len() == 1 { "is" } else { "are" })
}

/// "rank 1 waits", or "ranks 0-3 wait".
pub(super) fn who_waits(processes: &[ProcessId], jobs: &Jobs) -> String {
    format!("{} wait{}", name_all(processes, jobs), if processes.len() == 1 { "s" } else { "" })
}

pub(super) fn fold_nodes(links: &[NodeId], jobs: &Jobs) -> String {
    fold("node", &sorted(links.iter().map(|&link| jobs.node_of_link(link).0).collect()))
}

pub(super) fn shorten(lines: impl ExactSizeIterator<Item = String>, what: &str) -> Vec<String> {
    let more = lines.len().saturating_sub(SHOWN);
    lines.take(SHOWN).chain((more > 0).then(|| format!("and {more} more {what}"))).collect()
}

/// The processes of which the same can be said.
pub(super) fn group<K: Ord>(
    pairs: impl Iterator<Item = (K, ProcessId)>,
) -> BTreeMap<K, Vec<ProcessId>> {
    let mut groups = BTreeMap::<K, Vec<ProcessId>>::new();
    pairs.for_each(|(key, process)| groups.entry(key).or_default().push(process));
    groups
}

pub(super) fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}
