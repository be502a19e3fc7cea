//! Holds a launcher's answers against those of `reference`, by what they mean.

use pmisim_proto::{Answer, Call, Identity, Rank, Reply, Settings, Status, mapping};
use serde::Serialize;

use crate::meaning::{decode, meaning};
use crate::probe::{Class, Probe, Role};
use crate::transcript::{CLOSED, Difference, END, Exit, KILLED, Pair, SILENT, Transcript};

/// What a probe says about a launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conformance {
    /// A correct client gets a wrong answer or none, or its job ends wrongly.
    Breaks,
    /// Ill-formed input makes a daemon die, or the launcher hang.
    Fragile,
    /// There was no reply, from daemons that may just have been slow.
    Unknown,
    /// It declines a version, spawn or the name service, as it may.
    Declines,
    /// It differs from `reference` where the protocol allows that.
    Differs,
    /// It means the same as `reference`.
    Conforms,
}

/// Judges one run, and gives the first difference in meaning. `trusts_silence` tells that a reply
/// which has not come in time will not come.
pub fn judge(
    probe: &Probe,
    real: &Transcript,
    trusts_silence: bool,
) -> (Conformance, Option<Difference>) {
    let reference = probe.simulate(&Settings::default());
    let first = real.beside(&reference).find(|pair| !is_equivalent(pair, probe.n));
    let ends_alike = |a: Exit, b: Exit| match (a.0, b.0) {
        (Some(Status::Exited(a)), Some(Status::Exited(b))) => (a == 0) == (b == 0),
        (a, b) => a == b,
    };
    let difference = match first {
        Some(pair) => describe(&pair),
        None if ends_alike(real.exit, reference.exit) => return (Conformance::Conforms, None),
        None => real.exit_difference(&reference),
    };
    let is_silent = match first {
        Some(pair) => pair.real.is_some_and(|real| real.1.ends_with(SILENT)),
        None => real.exit.0.is_none(),
    };
    let conformance = match probe.class {
        Class::IllFormed if real.exit.0.is_some() && has_lost_a_daemon(real) => {
            Conformance::Fragile
        }
        _ if !trusts_silence && (is_silent || real.exit.0.is_none()) => Conformance::Unknown,
        Class::IllFormed if real.exit.0.is_none() => Conformance::Fragile,
        Class::IllFormed => Conformance::Differs,
        _ if first.is_some_and(|pair| declines(&pair)) => Conformance::Declines,
        Class::Open => Conformance::Differs,
        Class::Defined => Conformance::Breaks,
    };
    let is_about_the_end = matches!(conformance, Conformance::Fragile | Conformance::Unknown)
        && !matches!(real.exit.0, Some(Status::Exited(_)));
    (
        conformance,
        Some(if is_about_the_end { real.exit_difference(&reference) } else { difference }),
    )
}

/// A launcher that ends a job in good order kills the ranks, and then exits.
fn has_lost_a_daemon(real: &Transcript) -> bool {
    let is_orphaned = real.ranks.values().flatten().any(|(_, reply)| reply.ends_with(CLOSED));
    match real.exit.0 {
        Some(Status::Exited(code)) => code != 0 && is_orphaned,
        status => status.is_some(),
    }
}

fn is_equivalent(pair: &Pair<'_>, size: u32) -> bool {
    let Some((step, real, reference)) = pair.replies() else { return false };
    if step == "env" || meaning(real) == meaning(reference) {
        return true;
    }
    let Some((real, reference)) = decode(real).zip(decode(reference)) else { return false };
    let asks_for = |key: &[u8]| step.contains(&format!("key={}", key.escape_ascii()));
    match (real.call, &real.answer, &reference.answer) {
        _ if real.call != reference.call => false,
        (_, Answer::Version(real), Answer::Version(reference)) => real.0 == reference.0,
        (Call::Maxes, Answer::Maxes(_), _)
        | (Call::UniverseSize, Answer::Number(_), _)
        | (Call::Appnum, Answer::Number(-1), _) => true,
        (_, Answer::Identity(real, spawner), Answer::Identity(reference, parent)) => {
            (real.rank, real.size, spawner.is_some())
                == (reference.rank, reference.size, parent.is_some())
                && [reference.appnum, Identity::NO_APPNUM].contains(&real.appnum)
        }
        // A launcher may place children as it likes, and need not have a mapping at all.
        (_, Answer::Value(real), Answer::Value(reference))
            if asks_for(mapping::KEY) && pair.who.starts_with(Role::Rank.name()) =>
        {
            neighbours(real, size) == neighbours(reference, size)
        }
        _ => asks_for(mapping::KEY) || asks_for(b"universeSize"),
    }
}

/// For each rank, the first that a mapping puts on the same node.
fn neighbours(mapping: &[u8], size: u32) -> Option<Vec<usize>> {
    let nodes =
        (0..size).map(|rank| mapping::node_of(mapping, Rank(rank))).collect::<Option<Vec<_>>>()?;
    nodes.iter().map(|node| nodes.iter().position(|other| other == node)).collect()
}

fn declines(pair: &Pair<'_>) -> bool {
    let decoded =
        pair.replies().and_then(|(_, real, reference)| decode(real).zip(decode(reference)));
    decoded.is_some_and(|(Reply { call, answer }, reference)| {
        let is_optional =
            matches!(call, Call::Init | Call::Spawn | Call::Publish | Call::Unpublish);
        let is_refusal = matches!(answer, Answer::Failed(_) | Answer::Version(_));
        is_optional && is_refusal && call == reference.call
    })
}

fn describe(pair: &Pair<'_>) -> Difference {
    let state = |side: Option<&(String, String)>| match side {
        Some((step, end)) if step == END && end == KILLED => meaning(end),
        Some((step, _)) if step == END => "the rank exits".into(),
        Some(_) => "the rank goes on".into(),
        None => "the rank never runs".into(),
    };
    let (real, model) = match pair.replies() {
        Some((_, real, reference)) => (meaning(real), meaning(reference)),
        None => (state(pair.real), state(pair.model)),
    };
    Difference { real, model, ..pair.difference() }
}
