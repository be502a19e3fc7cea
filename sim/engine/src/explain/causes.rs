//! Finds what lies at the ends of the chains of waits.

use pmisim_proto::server::{Awaited, Lane, Party};
use pmisim_proto::wire::Quoted;
use pmisim_proto::{Call, NodeId, ProcessId};

use super::graph::{Graph, State, awaited};
use super::words::{fold_nodes, group, sorted, who_is};
use crate::Activity;
use crate::fault::{Kind, Topic};
use crate::ledger::Failure;
use crate::network::{Damage, message_name};
use crate::ranges::{name, name_all};

pub(super) struct Cause {
    weight: Weight,
    pub text: String,
    pub culprits: Vec<ProcessId>,
}

impl Cause {
    /// Whether a launcher could have seen it, and ended the job.
    pub fn is_in_plain_sight(&self) -> bool {
        matches!(self.weight, Weight::Failure | Weight::Departure)
    }
}

/// How well a cause explains a hang, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    /// Enough for a hang by itself.
    Loss,
    Failure,
    /// The server has a request, and keeps back the answer.
    Withheld,
    Departure,
    /// A fault has hit a rank, which may have taken it badly.
    Harm,
    Suspect,
}

/// Why a process that is in no wait holds others up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    /// With the fault that hit its link worst.
    Unanswered(Option<usize>),
    /// With how it ended, and its last call.
    Left(String, Option<Call>),
    Elsewhere(&'static str),
}

/// At least one cause, the best first. Those that the best one would account for are left out.
pub(super) fn find(graph: &Graph<'_, '_>, failure: Option<&Failure>) -> Vec<Cause> {
    let mut causes = in_waits(graph);
    causes.extend(group(ends(graph)).into_iter().map(|(end, culprits)| end.cause(culprits, graph)));
    causes.extend(on_links(graph));
    causes.extend(undone(graph));
    causes.extend(harmed(graph));
    causes.extend(failure.map(|Failure { party, text, .. }| {
        let culprits = if let Party::Process(process) = party { vec![*process] } else { vec![] };
        let text = format!("{} {text}", name(*party, graph.cluster.jobs()));
        Cause { weight: Weight::Failure, text, culprits }
    }));
    causes.sort_by_key(|cause| cause.weight);
    let Some(best) = causes.first().map(|cause| cause.weight) else { return vec![cycle(graph)] };
    causes.retain(|cause| cause.weight <= best.max(Weight::Failure));
    causes
}

/// Waits that point at nobody else.
fn in_waits(graph: &Graph<'_, '_>) -> Vec<Cause> {
    let (mut causes, mut culprits, mut ignored) = (Vec::new(), Vec::new(), Vec::new());
    for wait in &graph.waits {
        match &wait.on {
            Awaited::Root(why) => {
                causes.push(Cause { weight: Weight::Loss, text: why.clone(), culprits: vec![] })
            }
            Awaited::Ignored(why) => ignored.push((why, wait.waiting[0])),
            Awaited::Put(_, why) | Awaited::Launcher(why) => {
                causes.push(Cause { weight: Weight::Withheld, text: why.clone(), culprits: vec![] })
            }
            Awaited::Any(none) if none.is_empty() => culprits.extend(&wait.waiting),
            _ => {}
        }
    }
    let ignored = group(ignored.into_iter()).into_iter();
    causes.extend(ignored.map(|(why, culprits)| Cause {
        weight: Weight::Withheld,
        text: why.clone(),
        culprits,
    }));
    if !culprits.is_empty() {
        let text = "every rank that could put it waits for it".to_owned();
        causes.push(Cause { weight: Weight::Departure, text, culprits });
    }
    causes
}

fn ends(graph: &Graph<'_, '_>) -> impl Iterator<Item = (End, ProcessId)> {
    let mut is_awaited = vec![false; graph.states.len()];
    graph.waits.iter().flat_map(awaited).for_each(|process| is_awaited[process.index()] = true);
    graph.processes().zip(is_awaited).filter_map(|((process, state), is_awaited)| {
        let end = match state {
            State::Loose(Activity::Calling { .. }) => {
                End::Unanswered(worst_hit(graph, Lane::Request(process)).map(|hit| hit.0.fault))
            }
            State::Loose(Activity::Waiting(_))
                if !graph.cluster.server.unread(process).is_empty() =>
            {
                End::Unanswered(None)
            }
            State::Loose(Activity::Waiting(doing) | Activity::Busy(doing))
                if is_awaited || graph.waits.is_empty() =>
            {
                End::Elsewhere(doing)
            }
            State::Ended(status) if is_awaited => {
                End::Left(status.to_string(), graph.record(process).last_call)
            }
            _ => return None,
        };
        Some((end, process))
    })
}

impl End {
    fn cause(self, culprits: Vec<ProcessId>, graph: &Graph<'_, '_>) -> Cause {
        let jobs = graph.cluster.jobs();
        let who = name_all(&culprits, jobs);
        let (weight, text) = match self {
            // What a user's server waits for is not known, so any other cause says more.
            Self::Unanswered(None) if graph.has_own_server => {
                (Weight::Suspect, format!("the server has not answered {who}"))
            }
            Self::Unanswered(_) => {
                let mut why = unanswered(graph, culprits[0]);
                if culprits.len() > 1 {
                    why += &format!(", and likewise for {}", name_all(&culprits[1..], jobs));
                }
                (Weight::Loss, why)
            }
            Self::Left(how, last_call) => {
                let text = match last_call {
                    None => format!("{who} {how} before init"),
                    Some(Call::Finalize) => format!("{who} finalized and {how}"),
                    Some(call) => format!("{who} {how}, having last called {call}"),
                };
                (Weight::Departure, text)
            }
            Self::Elsewhere(doing) => {
                (Weight::Suspect, format!("{} {doing}", who_is(&culprits, jobs)))
            }
        };
        Cause { weight, text, culprits }
    }
}

fn unanswered(graph: &Graph<'_, '_>, process: ProcessId) -> String {
    let who = name_all(&[process], graph.cluster.jobs());
    match (worst_hit(graph, Lane::Request(process)), graph.cluster.server.unread(process)) {
        (Some((damage, lane)), _) => describe(graph, damage, lane),
        (None, []) => format!("{who} awaits a reply, but its proxy has no request to answer"),
        (None, part) => format!("the proxy of {who} has only part of a request: {}", Quoted(part)),
    }
}

/// The nodes from which, or at which, a message is overdue.
fn silent_nodes(graph: &Graph<'_, '_>) -> Vec<NodeId> {
    if graph.states.iter().all(|state| matches!(state, State::Ended(_))) {
        return graph.cluster.server.unfinished_nodes();
    }
    let unborn = graph.processes().filter(|(_, state)| *state == State::Unborn);
    let mut nodes: Vec<_> = unborn.map(|(p, _)| graph.cluster.jobs().seat(p).node).collect();
    for wait in &graph.waits {
        if let Awaited::Links(more) = &wait.on {
            nodes.extend(more);
        }
    }
    sorted(nodes)
}

fn on_links(graph: &Graph<'_, '_>) -> Option<Cause> {
    if graph.cluster.server.is_stalled() {
        let text =
            "the root awaits the rest of a stray connection's greeting, and hears nobody else";
        return Some(Cause { weight: Weight::Loss, text: text.to_owned(), culprits: vec![] });
    }
    let mut nodes = silent_nodes(graph);
    // A proxy's death is a failure of its own.
    nodes.retain(|&node| !graph.cluster.dead.contains(&Party::Proxy(node)));
    nodes.first()?;
    let jobs = graph.cluster.jobs();
    let is_there = |process| nodes.binary_search(&jobs.seat(process).node).is_ok();
    let lost_news =
        hits_on_ranks(graph).filter(|&(hit, _, p)| hit.topic == Topic::EXIT && is_there(p));
    let hits = nodes.iter().filter_map(|&node| worst_hit(graph, Lane::Up(node)));
    let hits = hits.chain(lost_news.map(|(damage, lane, _)| (damage, lane)));
    let text = match hits.min_by_key(|(damage, _)| !damage.loses) {
        Some((damage, lane)) => describe(graph, damage, lane),
        None if jobs.is_observed() => return None,
        None => format!("nothing passes between the root and {}", fold_nodes(&nodes, jobs)),
    };
    Some(Cause { weight: Weight::Loss, text, culprits: vec![] })
}

/// What a launcher that is not ours has left undone, for reasons that cannot be seen.
fn undone(graph: &Graph<'_, '_>) -> Option<Cause> {
    let jobs = Some(graph.cluster.jobs()).filter(|jobs| jobs.is_observed())?;
    let unborn = graph.processes().filter(|(_, state)| *state == State::Unborn);
    let unborn: Vec<_> = unborn.map(|(process, _)| process).collect();
    let text = if !unborn.is_empty() {
        format!("the launcher has not started {}", name_all(&unborn, jobs))
    } else if graph.states.iter().all(|state| matches!(state, State::Ended(_))) {
        "the launcher does not exit".to_owned()
    } else {
        return None;
    };
    Some(Cause { weight: Weight::Withheld, text, culprits: vec![] })
}

fn harmed(graph: &Graph<'_, '_>) -> Option<Cause> {
    let (damage, lane, process) = hits_on_ranks(graph).min_by_key(|(damage, ..)| !damage.loses)?;
    let text = describe(graph, damage, lane);
    Some(Cause { weight: Weight::Harm, text, culprits: vec![process] })
}

/// Every wait is for ranks in another. The fewest are the likeliest to have gone astray.
fn cycle(graph: &Graph<'_, '_>) -> Cause {
    let (text, culprits) = match graph.waits.iter().min_by_key(|wait| wait.waiting.len()) {
        Some(wait) => {
            let who = who_is(&wait.waiting, graph.cluster.jobs());
            (
                format!("the waits form a cycle, and only {who} in {}", wait.place),
                wait.waiting.clone(),
            )
        }
        None => ("nothing more is known".to_owned(), vec![]),
    };
    Cause { weight: Weight::Suspect, text, culprits }
}

fn hits_on_ranks(graph: &Graph<'_, '_>) -> impl Iterator<Item = (Damage, Lane, ProcessId)> {
    let damage = graph.cluster.network.injector.damage.iter();
    damage.filter_map(|(&lane, &damage)| Some((damage, lane, lane.process()?)))
}

/// The worst hit on either direction of the link of `lane`.
fn worst_hit(graph: &Graph<'_, '_>, lane: Lane) -> Option<(Damage, Lane)> {
    let damage = &graph.cluster.network.injector.damage;
    [lane, lane.reversed()].into_iter().filter_map(|lane| Some((*damage.get(&lane)?, lane))).max()
}

fn describe(graph: &Graph<'_, '_>, damage: Damage, lane: Lane) -> String {
    let fate = match graph.cluster.network.injector.faults[damage.fault].kind {
        Kind::Drop => "was dropped",
        Kind::Truncate(_) => "was cut short",
        Kind::Corrupt(..) => "was corrupted",
        Kind::Duplicate => "came twice",
        Kind::Partition => "was lost, like all else on that link since",
        Kind::Fail => "was made to fail",
        _ => "was lost",
    };
    format!("{} {fate}", message_name(lane, damage.topic, graph.cluster.jobs()))
}
