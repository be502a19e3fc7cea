//! Reads from the server's state who waits for what. Hang reports are built on this.

use std::collections::{BTreeMap, BTreeSet};

use super::Shared;
use super::proxy::{LocalJob, Proxy};
use super::root::Root;
use crate::wire::Quoted;
use crate::{Call, Group, JobId, NodeId, ProcessId};

/// Processes whose requests wait for the same thing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The call that they are in.
    pub call: Call,
    /// That call in a report's words, such as "barrier 2".
    pub place: String,
    /// The processes, ascending.
    pub waiting: Vec<ProcessId>,
    /// What would end the wait.
    pub on: Awaited,
}

/// What a request waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// A call from each of these processes.
    All(Vec<ProcessId>),
    /// A call from one of these processes.
    Any(Vec<ProcessId>),
    /// A message between the root and one of these nodes.
    Links(Vec<NodeId>),
    /// Nothing: the server has what it needs, but does not answer, for this reason.
    Root(String),
    /// Nothing: the server has passed over the request, for this reason.
    Ignored(String),
    /// Nothing that can be seen: a launcher that is not ours does not answer, as this says.
    Launcher(String),
    /// A put from one of these processes, as the root holds the get for this reason.
    Put(Vec<ProcessId>, String),
}

pub(super) fn collect(root: &Root, proxies: &[Proxy], shared: &Shared) -> Vec<Wait> {
    let mut waits = Vec::new();
    at_root(root, shared, &mut waits);
    let known: BTreeSet<_> =
        waits.iter().flat_map(|w| w.waiting.iter().map(|&p| (p, w.call))).collect();
    for proxy in proxies {
        let mut lost = BTreeMap::<Call, Vec<ProcessId>>::new();
        for (_, call, asker) in &proxy.asked {
            if !known.contains(&(asker.process, *call)) {
                lost.entry(*call).or_default().push(asker.process);
            }
        }
        for (call, waiting) in lost {
            waits.push(Wait {
                call,
                place: call.to_string(),
                waiting,
                on: Awaited::Links(vec![proxy.node]),
            });
        }
        waits.extend(
            proxy.ignored.iter().map(|(&process, (call, why))| ignored(process, *call, why)),
        );
        waits.extend(proxy.jobs.iter().filter_map(|job| on_attributes(job, proxy.node, shared)));
    }
    in_barriers(root, proxies, shared, &mut waits);
    waits.iter_mut().for_each(|wait| wait.waiting.sort_unstable());
    waits
}

fn ignored(process: ProcessId, call: Call, why: &str) -> Wait {
    let place = if call == Call::Other { "a call".into() } else { call.to_string() };
    Wait { call, place, waiting: vec![process], on: Awaited::Ignored(why.into()) }
}

/// The place of a wait for this many keys.
fn keyed(call: Call, first: &[u8], keys: usize) -> String {
    match keys {
        1 => format!("{call} {}", Quoted(first)),
        _ => format!("{call} of {keys} keys such as {}", Quoted(first)),
    }
}

/// One wait for all of a node's keys: any rank there that is free could put any of them.
fn on_attributes(job: &LocalJob, node: NodeId, shared: &Shared) -> Option<Wait> {
    let (call, (key, _)) = (Call::GetNodeAttr, job.attr_waiters.first_key_value()?);
    let place = keyed(call, key, job.attr_waiters.len());
    let waiting = sorted(job.attr_waiters.values().flatten().map(|asker| asker.process));
    let on = Awaited::Any(without(shared.jobs[job.id].on_node(node).iter().copied(), &waiting));
    Some(Wait { call, place, waiting, on })
}

fn at_root(root: &Root, shared: &Shared, waits: &mut Vec<Wait>) {
    waits
        .extend(root.ignored.iter().map(|(ticket, why)| ignored(ticket.process, ticket.call, why)));
    for (id, state) in (0..).map(JobId).zip(&root.jobs) {
        let job = &shared.jobs[id];
        if let Some(ticket) = state.spawn {
            let on = Awaited::Links(state.starting.iter().copied().collect());
            waits.push(Wait {
                call: Call::Spawn,
                place: "spawn".into(),
                waiting: vec![ticket.process],
                on,
            });
        }
        if !state.ring.is_empty() {
            let waiting = sorted(state.ring.values().map(|entry| entry.0.process));
            let on = Awaited::All(without(job.processes(), &waiting));
            waits.push(Wait { call: Call::Ring, place: "the ring".into(), waiting, on });
        }
        if let Some((key, _)) = state.awaited.first_key_value() {
            let waiting = sorted(state.awaited.values().flatten().map(|ticket| ticket.process));
            let why = format!(
                "nobody has put {}, and the server holds such a get instead of failing it",
                Quoted(key)
            );
            let on = Awaited::Put(without(job.processes(), &waiting), why);
            waits.push(Wait {
                call: Call::Get,
                place: keyed(Call::Get, key, state.awaited.len()),
                waiting,
                on,
            });
        }
        // By fence, not by key: the list of ranks that are behind is as long as the job.
        let mut held = BTreeMap::<u32, (&[u8], Vec<ProcessId>)>::new();
        for (key, tickets) in &state.fences.held {
            for ticket in tickets {
                let fence = state.fences.passed(ticket.process, &shared.jobs);
                held.entry(fence).or_insert((key, Vec::new())).1.push(ticket.process);
            }
        }
        for (fence, (key, waiting)) in held {
            let behind =
                sorted(job.processes().filter(|&p| state.fences.passed(p, &shared.jobs) < fence));
            let on = if behind.is_empty() {
                let why = root.why_unfenced(id, &shared.jobs);
                Awaited::Root(format!("every rank of job {id} has passed fence {fence}, but {why}"))
            } else {
                Awaited::All(behind)
            };
            let place = match state.fences.held.len() {
                1 => format!("get {} after fence {fence}", Quoted(key)),
                _ => format!("get after fence {fence}"),
            };
            waits.push(Wait { call: Call::Get, place, waiting, on });
        }
    }
}

/// Joins each barrier's parts across nodes. A full part that the root lacks is stuck on its link.
fn in_barriers(root: &Root, proxies: &[Proxy], shared: &Shared, waits: &mut Vec<Wait>) {
    let mut heard = BTreeMap::<_, usize>::new();
    for (id, job) in (0..).map(JobId).zip(&root.jobs) {
        for key in job.barriers.keys() {
            for &node in job.barriers.rounds(key).flat_map(|round| &round.entered) {
                *heard.entry((id, node, key)).or_default() += 1;
            }
        }
    }
    let mut joined = BTreeMap::<_, (String, Vec<ProcessId>)>::new();
    for (proxy, job) in
        proxies.iter().flat_map(|proxy| proxy.jobs.iter().map(move |job| (proxy, job)))
    {
        for key in job.barriers.keys() {
            let full = job.barriers.rounds(key).filter(|round| round.is_full()).count();
            let heard = heard.get(&(job.id, proxy.node, key)).unwrap_or(&0);
            let stuck = full.saturating_sub(*heard);
            for (nth, round) in job.barriers.rounds(key).enumerate() {
                let waiting = round.entered.iter().map(|asker| asker.process);
                let place = match key {
                    (Group::World, 0) => format!("barrier {}", job.passed as usize + nth + 1),
                    (Group::Node, tag) => format!("the node barrier with tag {tag}"),
                    (_, tag) => format!("the group barrier with tag {tag}"),
                };
                if nth < stuck {
                    let (waiting, on) = (waiting.collect(), Awaited::Links(vec![proxy.node]));
                    waits.push(Wait { call: Call::Barrier, place, waiting, on });
                } else {
                    let node = Some(proxy.node).filter(|_| key.0 == Group::Node);
                    let part = joined.entry((job.id, key, node, nth - stuck));
                    part.or_insert((place, Vec::new())).1.extend(waiting);
                }
            }
        }
    }
    for ((id, key, node, _), (place, waiting)) in joined {
        let (job, waiting) = (&shared.jobs[id], sorted(waiting));
        let absent = match (&key.0, node) {
            (Group::Ranks(ranks), _) => {
                without(ranks.iter().map(|&rank| job.process(rank)), &waiting)
            }
            (_, Some(node)) => without(job.on_node(node).iter().copied(), &waiting),
            _ => without(job.processes(), &waiting),
        };
        waits.push(Wait { call: Call::Barrier, place, waiting, on: Awaited::All(absent) });
    }
}

fn sorted(processes: impl IntoIterator<Item = ProcessId>) -> Vec<ProcessId> {
    let mut processes: Vec<_> = processes.into_iter().collect();
    processes.sort_unstable();
    processes
}

fn without(all: impl Iterator<Item = ProcessId>, sorted: &[ProcessId]) -> Vec<ProcessId> {
    all.filter(|process| sorted.binary_search(process).is_err()).collect()
}
