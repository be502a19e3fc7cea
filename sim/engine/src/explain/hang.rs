//! Follows waits down to their root cause, and words the result so that it fits one screen.

use std::collections::BTreeMap;

use pmisim_proto::server::{Awaited, Jobs, Lane, Party, Wait};
use pmisim_proto::wire::Quoted;
use pmisim_proto::{Call, JobId, NodeId, ProcessId};

use super::first_job_ranks;
use super::graph::{Graph, State};
use crate::fault::Kind;
use crate::ledger::Failure;
use crate::network::{Damage, message_name};
use crate::ranges::{fold, name, name_all};
use crate::{Activity, Event, Outcome};

/// How many waits, and how many further causes, a report lists.
const SHOWN: usize = 6;

/// The end of a chain of waits.
struct Cause {
    weight: Weight,
    text: String,
    culprits: Vec<ProcessId>,
}

/// How well a cause explains a hang, best first. Lighter ones are taken for its echoes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    /// Enough for a hang by itself.
    Loss,
    Failure,
    Departure,
    /// A fault has hit a rank, which may have taken it badly.
    Harm,
    Suspect,
}

pub(super) fn explain(graph: &Graph<'_, '_>, failure: Option<&Failure>, outcome: &mut Outcome) {
    let (cluster, jobs) = (graph.cluster, graph.cluster.jobs());
    let mut causes = causes(graph);
    causes.extend(failure.map(|failure| Cause {
        weight: Weight::Failure,
        text: format!("{} {}", name(failure.party, jobs), failure.text),
        culprits: if let Party::Process(process) = failure.party {
            vec![process]
        } else {
            Vec::new()
        },
    }));
    causes.extend(harmed(graph));
    causes.sort_by_key(|cause| cause.weight);
    let lightest = causes.first().map(|best| best.weight.max(Weight::Failure));
    causes.retain(|cause| Some(cause.weight) <= lightest);
    if causes.is_empty() {
        causes.push(deadlock(graph));
    }
    outcome.waits = wait_lines(graph);
    outcome.cause.clone_from(&causes[0].text);
    outcome.summary = format!("{}: {}", outcome.waits[0], outcome.cause);
    if outcome.waits.len() == 1 && outcome.verdict == crate::Verdict::Hang {
        outcome.waits.clear();
    }
    outcome
        .remarks
        .extend(shorten(causes[1..].iter().map(|cause| format!("also, {}", cause.text)), "causes"));

    let is_blocked = |state| {
        matches!(
            state,
            State::Waiting { .. } | State::Loose(Activity::Calling { .. } | Activity::Waiting(_))
        )
    };
    let blocked =
        || graph.processes().filter(|&(_, state)| is_blocked(state)).map(|(process, _)| process);
    outcome.blocked = first_job_ranks(cluster, blocked());
    outcome.culprits =
        first_job_ranks(cluster, causes.iter().flat_map(|cause| cause.culprits.iter().copied()));
    outcome.events = history(graph, causes[0].culprits.first().copied(), blocked().last());
}

/// One line for each wait, symptoms first, and then for the ranks that are in none.
fn wait_lines(graph: &Graph<'_, '_>) -> Vec<String> {
    let jobs = graph.cluster.jobs();
    let mut lines: Vec<String> = Vec::new();
    // Nodes often wait for the same attribute, or on the same broken root.
    let mut alike = BTreeMap::<_, usize>::new();
    let mut joined: Vec<Wait> = Vec::new();
    for wait in symptoms_first(graph) {
        let kind = (
            wait.place.as_str(),
            jobs.seat(wait.waiting[0]).job,
            matches!(wait.on, Awaited::Links(_)),
        );
        let at = *alike.entry(kind).or_insert(joined.len());
        let Some(same) = joined.get_mut(at) else {
            joined.push(wait.clone());
            continue;
        };
        same.waiting.extend(&wait.waiting);
        match (&mut same.on, &wait.on) {
            (Awaited::All(all), Awaited::All(more)) | (Awaited::Any(all), Awaited::Any(more)) => {
                all.extend(more)
            }
            (Awaited::Links(all), Awaited::Links(more)) => all.extend(more),
            _ => {}
        }
    }
    lines.extend(shorten(joined.into_iter().map(|wait| wait_line(wait, jobs)), "waits"));
    let loose = graph.processes().filter_map(|(process, state)| match state {
        State::Loose(activity) => Some((activity, process)),
        _ => None,
    });
    lines.extend(shorten(
        group(loose).into_iter().map(|(activity, processes)| match activity {
            Activity::Calling { call, .. } => {
                format!("{} in {call} for a reply", subject(&processes, "waits", "wait", jobs))
            }
            Activity::Waiting(doing) | Activity::Busy(doing) => {
                format!("{} {doing}", subject(&processes, "is", "are", jobs))
            }
        }),
        "waits",
    ));
    if lines.is_empty() {
        let nodes = graph.cluster.server.unfinished_nodes();
        lines.push(format!("the launcher waits for {}", fold_nodes(&nodes)));
    }
    lines
}

/// Orders waits so that each comes before those that it waits for.
fn symptoms_first<'g>(graph: &'g Graph<'_, '_>) -> Vec<&'g Wait> {
    let next = |wait: &Wait| {
        let mut indices: Vec<usize> = awaited(wait)
            .iter()
            .filter_map(|&process| match graph.state(process) {
                State::Waiting { wait, .. } => Some(wait as usize),
                _ => None,
            })
            .collect();
        indices.dedup();
        indices
    };
    let edges: Vec<Vec<usize>> = graph.waits.iter().map(next).collect();
    let mut depth = vec![0; edges.len()];
    // A few rounds settle every chain that a screen can show, and end even on a cycle.
    for _ in 0..SHOWN {
        let before = depth.clone();
        for (from, to) in
            edges.iter().enumerate().flat_map(|(from, to)| to.iter().map(move |&to| (from, to)))
        {
            depth[to] = depth[to].max(before[from] + 1);
        }
    }
    let mut order: Vec<usize> = (0..edges.len()).collect();
    order.sort_by_key(|&index| (depth[index], std::cmp::Reverse(graph.waits[index].waiting.len())));
    order.into_iter().map(|index| &graph.waits[index]).collect()
}

fn awaited(wait: &Wait) -> &[ProcessId] {
    match &wait.on {
        Awaited::All(processes) | Awaited::Any(processes) => processes,
        Awaited::Links(_) | Awaited::Server(_) => &[],
    }
}

fn wait_line(wait: Wait, jobs: &Jobs) -> String {
    let whom = match wait.on {
        Awaited::Any(none) if none.is_empty() => "each other".to_owned(),
        Awaited::Any(several) if several.len() > 1 => {
            format!("one of {}", name_all(&sorted(several), jobs))
        }
        Awaited::All(processes) | Awaited::Any(processes) => name_all(&sorted(processes), jobs),
        Awaited::Links(nodes) => {
            format!("a message between the root and {}", fold_nodes(&sorted(nodes)))
        }
        Awaited::Server(_) => "the root".to_owned(),
    };
    format!(
        "{} in {} for {whom}",
        subject(&sorted(wait.waiting), "waits", "wait", jobs),
        wait.place
    )
}

fn causes(graph: &Graph<'_, '_>) -> Vec<Cause> {
    let (cluster, jobs) = (graph.cluster, graph.cluster.jobs());
    let (mut causes, mut nodes) = (Vec::new(), Vec::new());
    let mut is_awaited = vec![false; graph.states.len()];
    for wait in &graph.waits {
        awaited(wait).iter().for_each(|process| is_awaited[process.index()] = true);
        match &wait.on {
            Awaited::Links(more) => nodes.extend(more),
            Awaited::Server(why) => {
                causes.push(Cause { weight: Weight::Loss, text: why.clone(), culprits: Vec::new() })
            }
            Awaited::Any(none) if none.is_empty() => causes.push(Cause {
                weight: Weight::Departure,
                text: "every rank that could put it waits for it".to_owned(),
                culprits: wait.waiting.clone(),
            }),
            _ => {}
        }
    }
    causes.dedup_by(|later, first| {
        later.text == first.text && {
            first.culprits.append(&mut later.culprits);
            true
        }
    });
    let nobody_waits = graph.waits.is_empty();
    let ends = graph.processes().filter_map(|(process, state)| {
        let last_call =
            cluster.network.ledger.records.get(process.index()).and_then(|record| record.last_call);
        let end = match state {
            State::Unborn => {
                nodes.push(jobs.seat(process).node);
                return None;
            }
            State::Loose(Activity::Calling { .. }) => {
                End::Unanswered(worst_hit(graph, Lane::Request(process)).map(|hit| hit.0.fault))
            }
            State::Loose(Activity::Waiting(_)) if !cluster.server.unread(process).is_empty() => {
                End::Unanswered(None)
            }
            State::Ended(status) if is_awaited[process.index()] => {
                End::Left(status.to_string(), last_call)
            }
            State::Loose(Activity::Waiting(doing) | Activity::Busy(doing))
                if nobody_waits || is_awaited[process.index()] =>
            {
                End::Elsewhere(doing)
            }
            _ => return None,
        };
        Some((end, process))
    });
    causes.extend(group(ends).into_iter().map(|(end, processes)| end.cause(processes, graph)));
    if graph.states.iter().all(|state| matches!(state, State::Ended(_))) {
        nodes = cluster.server.unfinished_nodes();
    }
    causes.extend(link_cause(graph, &sorted(nodes)));
    causes
}

/// Why a process that is in no wait holds others up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    /// With the fault that hit its link last.
    Unanswered(Option<usize>),
    Left(String, Option<Call>),
    Elsewhere(&'static str),
}

impl End {
    fn cause(self, culprits: Vec<ProcessId>, graph: &Graph<'_, '_>) -> Cause {
        let (jobs, first) = (graph.cluster.jobs(), culprits[0]);
        let who = name_all(&culprits, jobs);
        let (weight, text) = match self {
            Self::Unanswered(_) => {
                let why = worst_hit(graph, Lane::Request(first))
                    .map(|hit| describe_hit(graph, hit))
                    .unwrap_or_else(|| match graph.cluster.server.unread(first) {
                        [] => format!(
                            "{} awaits a reply, but its proxy has no request to answer",
                            name_all(&[first], jobs)
                        ),
                        part => format!(
                            "the proxy of {} has only part of a request: {}",
                            name_all(&[first], jobs),
                            Quoted(part)
                        ),
                    });
                (
                    Weight::Loss,
                    if culprits.len() > 1 {
                        format!("{why}, and likewise for {}", name_all(&culprits[1..], jobs))
                    } else {
                        why
                    },
                )
            }
            Self::Left(how, None) => (Weight::Departure, format!("{who} {how} before init")),
            Self::Left(how, Some(Call::Finalize)) => {
                (Weight::Departure, format!("{who} finalized and {how}"))
            }
            Self::Left(how, Some(call)) => {
                (Weight::Departure, format!("{who} {how}, having last called {call}"))
            }
            Self::Elsewhere(doing) => {
                (Weight::Suspect, format!("{} {doing}", subject(&culprits, "is", "are", jobs)))
            }
        };
        Cause { weight, text, culprits }
    }
}

fn harmed(graph: &Graph<'_, '_>) -> Option<Cause> {
    let hits =
        graph.cluster.network.injector.damage.iter().filter_map(|(&lane, &hit)| match lane {
            Lane::Request(process) | Lane::Reply(process) => Some((hit, lane, process)),
            Lane::Up(_) | Lane::Down(_) => None,
        });
    let (hit, lane, process) = hits.max()?;
    Some(Cause {
        weight: Weight::Harm,
        text: describe_hit(graph, (hit, lane)),
        culprits: vec![process],
    })
}

/// The worst hit on either direction of the link of `lane`.
fn worst_hit(graph: &Graph<'_, '_>, lane: Lane) -> Option<(Damage, Lane)> {
    let damage = &graph.cluster.network.injector.damage;
    [lane, lane.reversed()].into_iter().filter_map(|lane| Some((*damage.get(&lane)?, lane))).max()
}

fn describe_hit(
    graph: &Graph<'_, '_>,
    (Damage { fault, call, .. }, lane): (Damage, Lane),
) -> String {
    let injector = &graph.cluster.network.injector;
    let fate = match injector.faults[fault].kind {
        Kind::Drop => "was dropped",
        Kind::Truncate(_) => "was cut short",
        Kind::Corrupt(_) => "was corrupted",
        Kind::Duplicate => "came twice",
        Kind::Partition => "was lost, like all else on that link since",
        Kind::Fail => "was made to fail",
        _ => "was lost",
    };
    format!("{} {fate}", message_name(lane, call, graph.cluster.jobs()))
}

fn link_cause(graph: &Graph<'_, '_>, nodes: &[NodeId]) -> Option<Cause> {
    let jobs = graph.cluster.jobs();
    let lost_news = graph.cluster.network.injector.damage.iter().filter_map(|(&lane, &hit)| {
        let is_there = |process| nodes.binary_search(&jobs.seat(process).node).is_ok();
        matches!(lane, Lane::Request(process) if hit.call == Call::Exit && is_there(process))
            .then_some((hit, lane))
    });
    let worst =
        nodes.iter().filter_map(|&node| worst_hit(graph, Lane::Up(node))).chain(lost_news).max();
    let text = worst.map(|hit| describe_hit(graph, hit));
    let silent = || {
        nodes.first().map(|_| format!("nothing passes between the root and {}", fold_nodes(nodes)))
    };
    Some(Cause { weight: Weight::Loss, text: text.or_else(silent)?, culprits: Vec::new() })
}

/// Every wait is for ranks in another. The fewest are the likeliest to have gone astray.
fn deadlock(graph: &Graph<'_, '_>) -> Cause {
    let jobs = graph.cluster.jobs();
    let fewest = graph.waits.iter().min_by_key(|wait| wait.waiting.len());
    let text = fewest.map_or("nothing more is known".to_owned(), |wait| {
        format!(
            "the waits form a cycle, and only {} in {}",
            subject(&wait.waiting, "is", "are", jobs),
            wait.place
        )
    });
    Cause {
        weight: Weight::Suspect,
        text,
        culprits: fewest.map(|wait| wait.waiting.clone()).unwrap_or_default(),
    }
}

/// The spawns that lead to the trouble, and the culprit's last act.
fn history(
    graph: &Graph<'_, '_>,
    culprit: Option<ProcessId>,
    victim: Option<ProcessId>,
) -> Vec<Event> {
    let (ledger, jobs) = (&graph.cluster.network.ledger, graph.cluster.jobs());
    let event = |step, text| Event { step, text, fault: None };
    let mut events = Vec::new();
    let mut job = culprit.or(victim).map_or(JobId(0), |process| jobs.seat(process).job);
    while let Some(parent) = jobs[job].parent.filter(|_| events.len() < 2) {
        let text = format!(
            "job {job} started with {} ranks, spawned by {}",
            jobs[job].size(),
            name_all(&[parent], jobs)
        );
        events.extend(
            ledger
                .launches
                .get(job.index())
                .map(|&step| event(step, text.replace(" 1 ranks", " 1 rank"))),
        );
        job = jobs.seat(parent).job;
    }
    let stuck =
        graph.waits.iter().find(|wait| awaited(wait).is_empty()).map(|wait| wait.waiting[0]);
    if let Some(process) = culprit.or(stuck) {
        let (record, who) = (ledger.records[process.index()], name_all(&[process], jobs));
        events.extend(match (graph.state(process), record.last_call) {
            (State::Ended(status), _) => Some(event(record.step, format!("{who} {status}"))),
            (_, call) => {
                call.map(|call| event(record.step, format!("{who} made its last call, {call}")))
            }
        });
    }
    events
}

fn subject(processes: &[ProcessId], singular: &str, plural: &str, jobs: &Jobs) -> String {
    format!(
        "{} {}",
        name_all(processes, jobs),
        if processes.len() == 1 { singular } else { plural }
    )
}

fn fold_nodes(nodes: &[NodeId]) -> String {
    fold("node", &nodes.iter().map(|node| node.0).collect::<Vec<_>>())
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}

fn group<K: Ord>(pairs: impl Iterator<Item = (K, ProcessId)>) -> BTreeMap<K, Vec<ProcessId>> {
    let mut groups = BTreeMap::<K, Vec<ProcessId>>::new();
    pairs.for_each(|(key, process)| groups.entry(key).or_default().push(process));
    groups
}

fn shorten(lines: impl ExactSizeIterator<Item = String>, what: &str) -> Vec<String> {
    let more = lines.len().saturating_sub(SHOWN);
    lines.take(SHOWN).chain((more > 0).then(|| format!("and {more} more {what}"))).collect()
}
