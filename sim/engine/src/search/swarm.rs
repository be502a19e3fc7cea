//! Swarm testing, after Groce and others (2012): each seed has its own few kinds of fault. With all
//! kinds in every run, those that end a job soonest would hide the rest.

use pmisim_proto::Status;

use crate::fault::{Kind, Stray, Target, Trigger};
use crate::network::{Link, Site};
use crate::{Chooser, Fault, FaultKinds};

const MAX_LEGAL: u32 = 6;

/// Adds one seed's faults. `sites` are the messages of a run without them.
pub(super) fn inject(
    faults: &mut Vec<Fault>,
    kinds: FaultKinds,
    sites: &[Site],
    dice: &mut dyn Chooser,
) {
    if sites.is_empty() {
        return;
    }
    let named = |legal| -> Vec<_> {
        kinds.members().filter(|kind| kind.1 == legal).map(|kind| kind.0).collect()
    };
    let (legal, fatal) = (dice.some_of(&named(true)), named(false));
    if !legal.is_empty() {
        let most = 1 + dice.below(MAX_LEGAL);
        for _ in 0..dice.below(most + 1) {
            faults.extend(place(&legal, sites, dice));
        }
    }
    // The first fatal fault ends most jobs, so a second is rare.
    let count = if fatal.is_empty() { 0 } else { *dice.one_of(&[0, 0, 1, 1, 1, 1, 1, 2]) };
    for _ in 0..count {
        faults.extend(place(&fatal, sites, dice));
    }
}

fn place(names: &[&str], sites: &[Site], dice: &mut dyn Chooser) -> Option<Fault> {
    let (name, site) = (*dice.one_of(names), *dice.one_of(sites));
    let at = dice.below(site.length.max(1));
    let mut kind = dice.one_of(&forms(name, site, at)).clone();
    let mut trigger = site.trigger();
    match &mut kind {
        Kind::Hold(until) if dice.one_in(2) => *until = Some(dice.one_of(sites).trigger().into()),
        Kind::Corrupt(_, bit) => *bit = Some(dice.below(7)),
        Kind::End(_) if matches!(site.link, Link::Node(_)) && dice.one_in(4) => {
            trigger.target = Target::Root;
        }
        _ => {}
    }
    if dice.one_in(6) {
        trigger.nth = None;
    }
    if let (Link::Rank(job, _), true) = (site.link, dice.one_in(6)) {
        trigger.target = Target::Ranks(job, None);
    }
    aim(kind, trigger)
}

/// The fault, if this kind can act there.
pub(super) fn aim(kind: Kind, trigger: Trigger) -> Option<Fault> {
    let trigger = if kind.acts_at_launch() { Trigger::on(trigger.target) } else { trigger };
    kind.suits(&trigger).then(|| Fault::injected(kind, trigger))
}

/// The forms that a kind takes at a site. Those that cut or change the message do so at byte `at`.
pub(super) fn forms(name: &str, site: Site, at: u32) -> Vec<Kind> {
    let at = Some(at);
    let variable = |name: &str, value: Option<&str>| Kind::Env(name.into(), value.map(Into::into));
    match name {
        "delay" => [20, 100, 1000].map(Kind::Delay).into(),
        "hold" => vec![Kind::Hold(None)],
        "split" => vec![Kind::Split(at)],
        "merge" => vec![Kind::Merge],
        "stall" => vec![Kind::Stall(at, None), Kind::Stall(at, Some(100))],
        "stray" => Stray::ALL.map(Kind::Stray).into(),
        "disconnect" => vec![Kind::Disconnect],
        // A launcher that exits with 0 on a fault's order has no failure of its own to hide.
        "exit" if matches!(site.link, Link::Node(_)) => vec![Kind::End(Status::Exited(1))],
        "exit" => [1, 0].map(|code| Kind::End(Status::Exited(code))).into(),
        "kill" => vec![Kind::End(Status::KILLED)],
        "drop" => vec![Kind::Drop],
        "duplicate" => vec![Kind::Duplicate],
        "truncate" => vec![Kind::Truncate(at)],
        "corrupt" => vec![Kind::Corrupt(at, Some(0))],
        "fail" => vec![Kind::Fail],
        "partition" => vec![Kind::Partition],
        "close-fd" => vec![Kind::CloseFd],
        "env" => vec![
            variable("PMI_FD", None),
            variable("PMI_RANK", Some("0")),
            variable("PMI_SIZE", Some("1")),
        ],
        _ => unreachable!("`{name}` is a kind of fault that a search cannot inject"),
    }
}
