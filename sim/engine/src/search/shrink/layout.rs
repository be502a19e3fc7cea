//! Fewer ranks on fewer nodes.

use std::collections::BTreeMap;

use pmisim_proto::{JobId, NodeId};

use super::Shrinker;
use crate::fault::Target;
use crate::{Chooser, Scenario, Seeded};

/// Ranks, nodes and ranks to a node. Most failures fit one of the first few.
type Layout = (u32, Option<u32>, Option<u32>);

/// How many ways are tried to move the ranks and nodes that faults and steps name.
const MOVES: u64 = 8;

impl Shrinker<'_> {
    pub(super) fn reduce_layout(&mut self) -> bool {
        let mut has_shrunk = false;
        while smaller(&self.best.scenario).into_iter().any(|layout| self.try_layout(layout)) {
            has_shrunk = true;
        }
        has_shrunk
    }

    fn try_layout(&mut self, layout: Layout) -> bool {
        let mut tried = Vec::new();
        (0..MOVES.min(self.effort.tries)).any(|way| {
            self.attempt(|scenario| {
                let moves = lay_out(scenario, layout, way)?;
                (!tried.contains(&moves)).then(|| tried.push(moves))
            })
        })
    }
}

/// The layouts to try, smallest first.
fn smaller(scenario: &Scenario) -> Vec<Layout> {
    let size = |&(n, nodes, ppn): &Layout| {
        (n, nodes.unwrap_or(n.div_ceil(ppn.unwrap_or(n))), ppn.unwrap_or(0), nodes.is_some())
    };
    let current @ (n, nodes, ppn) = (scenario.n, scenario.nodes, scenario.ppn);
    let count = size(&current).1;
    let tiny = (1..=4).flat_map(|n| (1..=n.max(2)).map(move |nodes| (n, Some(nodes), None)));
    let fewer = |count: u32| (1..6).map(move |shift| count - (count >> shift).max(1));
    let mut layouts: Vec<Layout> = (tiny.chain([(n, Some(count), None)]))
        .chain(fewer(n).map(|n| (n, nodes, ppn)))
        .chain(fewer(count).map(|nodes| (n, Some(nodes), ppn)))
        .chain(fewer(ppn.unwrap_or(1)).map(|ppn| (n, Some(count), Some(ppn))))
        .filter(|&(n, nodes, ppn)| n > 0 && nodes != Some(0) && ppn != Some(0))
        .map(|(n, nodes, ppn)| (n, nodes.filter(|&nodes| nodes > 1 || ppn.is_some()), ppn))
        .filter(|layout| size(layout) < size(&current) && size(layout).1 <= count)
        .collect();
    layouts.sort_by_key(size);
    layouts.dedup();
    layouts
}

/// Where numbers have gone. The first way keeps those that still exist, and the others draw lots.
#[derive(Default, PartialEq)]
struct Moves(BTreeMap<u32, u32>);

impl Moves {
    fn apply(&mut self, old: u32, count: u32, way: u64) -> u32 {
        let start = if way == 0 { old } else { Seeded::stream(way, old.into()).below(count) };
        let mut free = (0..count).map(|offset| (start + offset) % count);
        let new = free.find(|new| !self.0.values().any(|taken| taken == new));
        *self.0.entry(old).or_insert(new.unwrap_or(start % count))
    }
}

fn lay_out(scenario: &mut Scenario, layout: Layout, way: u64) -> Option<[Moves; 2]> {
    (scenario.n, scenario.nodes, scenario.ppn) = layout;
    let mut faults = std::mem::take(&mut scenario.faults);
    let (n, count) = (scenario.n, scenario.hosts().ok()?.count());
    let [mut ranks, mut nodes] = <[Moves; 2]>::default();
    for trigger in faults.iter_mut().flat_map(|fault| fault.triggers_mut()) {
        match &mut trigger.target {
            Target::Ranks(JobId(0), named) => {
                *named = named.take().and_then(|named| match named.single() {
                    Some(rank) => Some(ranks.apply(rank, n, way).into()),
                    None => Some(named).filter(|named| named.highest() < n),
                });
            }
            Target::Node(NodeId(node)) => *node = nodes.apply(*node, count, way),
            _ => {}
        }
    }
    scenario.faults = faults;
    let (mut steps, programs) = scenario.script.texts();
    for step in &mut steps {
        if let Some((Ok(rank), rest)) =
            step.split_once(':').map(|(rank, rest)| (rank.parse(), rest))
        {
            *step = format!("{}:{rest}", ranks.apply(rank, n, way));
        }
    }
    scenario.script = scenario.script.rewritten(scenario.script.version, steps, programs).ok()?;
    scenario.script.validate(n).ok().map(|()| [ranks, nodes])
}
