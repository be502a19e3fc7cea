//! Who waits for whom, when only the ranks' side of each link can be seen.

use std::collections::BTreeMap;

use pmisim_proto::server::{Awaited, Lane, Wait};
use pmisim_proto::{Call, ProcessId};

use crate::Cluster;

/// `calling` gives the call whose reply a process awaits.
pub(crate) fn waits(
    cluster: &Cluster<'_>,
    calling: impl Fn(ProcessId) -> Option<Call>,
) -> Vec<Wait> {
    let (jobs, damage) = (cluster.jobs(), &cluster.network.injector.damage);
    let is_hit =
        |p| [Lane::Request(p), Lane::Reply(p)].iter().any(|lane| damage.contains_key(lane));
    let hit_links = damage.keys().filter_map(|&lane| match lane {
        Lane::Up(link) | Lane::Down(link) => Some(link),
        _ => None,
    });
    let mut alike = BTreeMap::<_, Vec<ProcessId>>::new();
    for process in (0..jobs.process_count()).map(ProcessId).filter(|&p| !is_hit(p)) {
        let Some(call) = calling(process) else { continue };
        let (seat, barriers) = (jobs.seat(process), cluster.oracle.barriers(process));
        let node = Some(seat.node).filter(|_| call == Call::GetNodeAttr);
        alike.entry((seat.job, call, barriers, node)).or_default().push(process);
    }
    let wait = |((job, call, (entered, left), node), waiting): ((_, _, (u32, u32), _), Vec<_>)| {
        let is_other = |process: &ProcessId| waiting.binary_search(process).is_err();
        // A request that a fault has hit may never have come.
        let is_behind = |&process: &ProcessId| {
            let (its_entered, its_left) = cluster.oracle.barriers(process);
            entered > if is_hit(process) { its_left } else { its_entered }
        };
        let others = jobs[job].processes().filter(is_other);
        let absent: Vec<_> = match (call, node) {
            (Call::Barrier | Call::Get, _) => others.filter(is_behind).collect(),
            (Call::Ring, _) => others.collect(),
            (_, Some(node)) => jobs[job].on_node(node).iter().copied().filter(is_other).collect(),
            _ => Vec::new(),
        };
        let (place, though) = match call {
            Call::Barrier if entered > left => {
                (format!("barrier {entered}"), ", though every rank has entered")
            }
            Call::Get if entered > 0 => (
                format!("get after barrier {entered}"),
                ", though every rank has passed the barrier",
            ),
            _ => (call.to_string(), ""),
        };
        let on = match (absent.is_empty(), hit_links.clone().next()) {
            (false, _) if node.is_some() => Awaited::Any(absent),
            (false, _) => Awaited::All(absent),
            (true, Some(_)) => Awaited::Links(hit_links.clone().collect()),
            (true, None) => Awaited::Launcher(format!("the launcher answers no {call}{though}")),
        };
        Wait { call, place, waiting, on }
    };
    alike.into_iter().map(wait).collect()
}
