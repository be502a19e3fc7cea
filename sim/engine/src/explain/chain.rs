//! The chain of waits, from the symptom down.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pmisim_proto::server::{Awaited, Jobs, Wait};

use super::graph::{Graph, State, awaited};
use super::words::{SHOWN, fold_nodes, group, shorten, sorted, who_is, who_waits};
use crate::Activity;
use crate::ranges::name_all;

/// A line for each wait, and then for the ranks that are in none. There is at least one.
pub(super) fn lines(graph: &Graph<'_, '_>) -> Vec<String> {
    let jobs = graph.cluster.jobs();
    let waits = join_alike(symptoms_first(graph), jobs).into_iter().map(|wait| line(wait, jobs));
    let loose = graph.processes().filter_map(|(process, state)| match state {
        State::Loose(activity) => Some((activity, process)),
        _ => None,
    });
    let loose = group(loose).into_iter().map(|(activity, processes)| match activity {
        Activity::Calling { call, .. } => {
            format!("{} in {call} for a reply", who_waits(&processes, jobs))
        }
        Activity::Waiting(doing) | Activity::Busy(doing) => {
            format!("{} {doing}", who_is(&processes, jobs))
        }
    });
    let mut lines = [shorten(waits, "waits"), shorten(loose, "waits")].concat();
    if lines.is_empty() {
        let nodes = graph.cluster.server.unfinished_nodes();
        lines.push(match nodes.is_empty() {
            true => "no rank is running".to_owned(),
            false => format!("the launcher waits for {}", fold_nodes(&nodes, jobs)),
        });
    }
    lines
}

/// Orders waits so that each comes before those that it waits for.
fn symptoms_first<'g>(graph: &'g Graph<'_, '_>) -> Vec<&'g Wait> {
    let mut edges = Vec::new();
    for (from, wait) in graph.waits.iter().enumerate() {
        for &process in awaited(wait) {
            if let State::Waiting { wait: to, .. } = graph.state(process) {
                edges.push((from, to as usize));
            }
        }
    }
    edges.dedup();
    let mut depth = vec![0; graph.waits.len()];
    // A few rounds settle every chain that a screen can show, and end even on a cycle.
    for _ in 0..SHOWN {
        let before = depth.clone();
        edges.iter().for_each(|&(from, to)| depth[to] = depth[to].max(before[from] + 1));
    }
    let mut waits: Vec<_> = depth.into_iter().zip(&graph.waits).collect();
    waits.sort_by_key(|&(depth, wait)| (depth, Reverse(wait.waiting.len())));
    waits.into_iter().map(|(_, wait)| wait).collect()
}

/// Many nodes often wait for the same attribute, or on the same broken root.
fn join_alike(waits: Vec<&Wait>, jobs: &Jobs) -> Vec<Wait> {
    let (mut joined, mut positions) = (Vec::<Wait>::new(), BTreeMap::new());
    for wait in waits {
        let on_links = matches!(wait.on, Awaited::Links(_));
        let kind = (&wait.place, jobs.seat(wait.waiting[0]).job, on_links);
        let at = *positions.entry(kind).or_insert(joined.len());
        let Some(same) = joined.get_mut(at) else {
            joined.push(wait.clone());
            continue;
        };
        same.waiting.extend(&wait.waiting);
        match (&mut same.on, &wait.on) {
            (Awaited::All(processes) | Awaited::Any(processes), _) => {
                processes.extend(awaited(wait))
            }
            (Awaited::Links(nodes), Awaited::Links(more)) => nodes.extend(more),
            _ => {}
        }
    }
    joined
}

fn line(wait: Wait, jobs: &Jobs) -> String {
    let whom = match wait.on {
        Awaited::Any(none) if none.is_empty() && wait.waiting.len() == 1 => "itself".to_owned(),
        Awaited::Any(none) if none.is_empty() => "each other".to_owned(),
        Awaited::Any(several) if several.len() > 1 => {
            format!("one of {}", name_all(&sorted(several), jobs))
        }
        Awaited::All(processes) | Awaited::Any(processes) => name_all(&sorted(processes), jobs),
        Awaited::Links(nodes) => {
            format!("a message between the root and {}", fold_nodes(&nodes, jobs))
        }
        Awaited::Root(_) => "the root".to_owned(),
        Awaited::Launcher(_) => "the launcher".to_owned(),
        Awaited::Ignored(_) => "a reply".to_owned(),
        Awaited::Put(..) => "a put".to_owned(),
    };
    format!("{} in {} for {whom}", who_waits(&sorted(wait.waiting), jobs), wait.place)
}
