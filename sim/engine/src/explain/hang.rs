//! The report of a run that stopped with ranks still waiting.

use pmisim_proto::{JobId, ProcessId};

use super::graph::{Graph, State, awaited};
use super::words::shorten;
use super::{causes, chain, first_job_ranks};
use crate::ledger::Failure;
use crate::ranges::name_all;
use crate::{Event, Outcome, Verdict};

/// How many of the spawns that lead to the trouble are listed.
const SPAWNS_SHOWN: usize = 2;

pub(super) fn explain(graph: &Graph<'_, '_>, failure: Option<&Failure>, outcome: &mut Outcome) {
    let (causes, chain) = (causes::find(graph, failure), chain::lines(graph));
    outcome.cause.clone_from(&causes[0].text);
    outcome.is_unheeded = causes[0].is_in_plain_sight();
    outcome.summary = format!("{}: {}", chain[0], outcome.cause);
    // A hang's one wait is its headline already.
    if chain.len() > 1 || outcome.verdict != Verdict::Hang {
        outcome.waits = chain;
    }
    let others = causes[1..].iter().map(|cause| format!("also, {}", cause.text));
    outcome.remarks.extend(shorten(others, "causes"));

    let blocked = graph.processes().filter(|(_, state)| state.is_blocked());
    let blocked: Vec<ProcessId> = blocked.map(|(process, _)| process).collect();
    let culprit = causes[0].culprits.first().copied();
    let troubled = culprit.or(blocked.last().copied());
    outcome.events = troubled.map_or(Vec::new(), |process| spawns_of(graph, process));
    outcome.events.extend(culprit.or(first_stuck(graph)).and_then(|last| last_act(graph, last)));
    outcome.blocked = first_job_ranks(graph.cluster, blocked);
    let culprits = causes.into_iter().flat_map(|cause| cause.culprits);
    outcome.culprits = first_job_ranks(graph.cluster, culprits);
}

/// A process that waits for no other.
fn first_stuck(graph: &Graph<'_, '_>) -> Option<ProcessId> {
    graph.waits.iter().find(|wait| awaited(wait).is_empty()).map(|wait| wait.waiting[0])
}

fn spawns_of(graph: &Graph<'_, '_>, process: ProcessId) -> Vec<Event> {
    let (ledger, jobs) = (&graph.cluster.network.ledger, graph.cluster.jobs());
    let spawner = |&job: &JobId| Some(jobs.seat(jobs[job].parent?).job);
    let event = |job: JobId| {
        let (size, parent) = (jobs[job].size(), name_all(&[jobs[job].parent?], jobs));
        let ranks = if size == 1 { "rank" } else { "ranks" };
        let text = format!("job {job} started with {size} {ranks}, spawned by {parent}");
        Some(Event { step: *ledger.launches.get(job.index())?, text, fault: None })
    };
    let ancestry = std::iter::successors(Some(jobs.seat(process).job), spawner);
    ancestry.take(SPAWNS_SHOWN).filter_map(event).collect()
}

fn last_act(graph: &Graph<'_, '_>, process: ProcessId) -> Option<Event> {
    let (record, who) = (graph.record(process), name_all(&[process], graph.cluster.jobs()));
    let text = match graph.state(process) {
        State::Ended(status) => format!("{who} {status}"),
        _ => format!("{who} made its last call, {}", record.last_call?),
    };
    Some(Event { step: record.step, text, fault: None })
}
