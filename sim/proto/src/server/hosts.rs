//! The nodes of a cluster, and how ranks are dealt to them.

use std::collections::BTreeMap;

use crate::settings::Placement;
use crate::{App, NodeId, Rank};

/// Nodes with some slots each. Ranks fill a node's slots, then the next node's, and wrap round.
/// A spawned job goes on where the last one stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    /// Empty when nodes go by `node0`, `node1` and so on.
    names: Vec<String>,
    count: u32,
    /// The machine that they all really are.
    machine: String,
    /// Nodes in the order of dealing, with their slots. A node may come more than once.
    turns: Vec<(NodeId, u32)>,
    turn: usize,
    dealt: u32,
}

impl Hosts {
    /// `nodes` nodes of `slots` slots, at least one of each.
    pub fn uniform(nodes: u32, slots: u32) -> Self {
        assert!(nodes > 0 && slots > 0, "a cluster needs a slot");
        let turns = (0..nodes).map(|node| (NodeId(node), slots)).collect();
        Self::new(Vec::new(), nodes, turns)
    }

    /// `nodes` nodes that share `ranks` slots as evenly as they can, with at least one each.
    pub fn spread(nodes: u32, ranks: u32) -> Self {
        let mut hosts = Self::uniform(nodes, (ranks / nodes).max(1));
        let extra = if ranks > nodes { ranks % nodes } else { 0 };
        hosts.turns[..extra as usize].iter_mut().for_each(|turn| turn.1 += 1);
        hosts
    }

    /// Named nodes with their slots, at least one of each. A repeated name is the same node.
    pub fn named(hosts: &[(String, u32)]) -> Self {
        assert!(!hosts.is_empty() && hosts.iter().all(|host| host.1 > 0), "a node needs a slot");
        let (mut names, mut nodes) = (Vec::new(), BTreeMap::new());
        let mut node = |name: &String| {
            *nodes.entry(name.clone()).or_insert_with(|| {
                names.push(name.clone());
                NodeId(names.len() as u32 - 1)
            })
        };
        let turns = hosts.iter().map(|(name, slots)| (node(name), *slots)).collect();
        let count = names.len() as u32;
        Self::new(names, count, turns)
    }

    fn new(names: Vec<String>, count: u32, turns: Vec<(NodeId, u32)>) -> Self {
        Self { names, count, machine: String::new(), turns, turn: 0, dealt: 0 }
    }

    /// The same nodes, as parts of a real machine of this name.
    pub fn on_machine(self, machine: String) -> Self {
        Self { machine, ..self }
    }

    pub(super) fn machine(&self) -> &str {
        if self.machine.is_empty() { "localhost" } else { &self.machine }
    }

    pub(super) fn name(&self, node: NodeId) -> String {
        self.names.get(node.index()).cloned().unwrap_or_else(|| format!("node{node}"))
    }

    /// The number of nodes.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The slots of each node, in the order of dealing.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.turns.iter().map(|turn| turn.1)
    }

    /// The node of each rank of a job. The info keys `host` and `hosts` are hints, so names that
    /// the cluster lacks are passed over.
    pub(super) fn place(&mut self, apps: &[App], placement: Placement) -> Vec<NodeId> {
        let size = apps.iter().map(|app| app.size as usize).sum();
        let (mut nodes, mut unvisited) = (Vec::with_capacity(size), 0);
        match placement {
            Placement::Continued => {}
            Placement::EveryNode => (self.turn, self.dealt, unvisited) = (0, 0, self.turns.len()),
            Placement::OneNode => return vec![NodeId(0); size],
        }
        for app in apps {
            let hint = app.info("host").or(app.info("hosts")).unwrap_or_default();
            let wanted: Vec<NodeId> = String::from_utf8_lossy(hint)
                .split(',')
                .filter_map(|name| self.find(name))
                .collect();
            if !wanted.is_empty() {
                nodes.extend(wanted.iter().cycle().take(app.size as usize));
                continue;
            }
            for _ in 0..app.size {
                unvisited = unvisited.saturating_sub(usize::from(self.dealt == 0));
                let (node, slots) = self.turns[self.turn];
                nodes.push(node);
                self.dealt += 1;
                if self.dealt == slots || size - nodes.len() <= unvisited && unvisited > 0 {
                    (self.turn, self.dealt) = ((self.turn + 1) % self.turns.len(), 0);
                }
            }
        }
        nodes
    }

    /// Where dealing stands: the turn, and how many of its slots are taken.
    pub(super) fn position(&self) -> (usize, u32) {
        (self.turn, self.dealt)
    }

    /// The ranks that proxies count for `size` processes dealt from `position` on. They take the
    /// job to start at the first slot of the first node that it has.
    pub(super) fn recount(&self, (mut turn, mut dealt): (usize, u32), size: usize) -> Vec<Rank> {
        // By turn: how many processes it has, and then how many slots come before it.
        let mut used = BTreeMap::<usize, u32>::new();
        let mut places = Vec::with_capacity(size);
        for _ in 0..size {
            let count = used.entry(turn).or_default();
            places.push((turn, *count));
            (*count, dealt) = (*count + 1, dealt + 1);
            if dealt == self.turns[turn].1 {
                (turn, dealt) = ((turn + 1) % self.turns.len(), 0);
            }
        }
        let mut round = 0_u32;
        for (&turn, before) in &mut used {
            (*before, round) = (round, round.saturating_add(self.turns[turn].1));
        }
        let rank = |(turn, nth): (usize, u32)| {
            let slots = self.turns[turn].1;
            Rank(
                (nth / slots)
                    .saturating_mul(round)
                    .saturating_add(used[&turn])
                    .saturating_add(nth % slots),
            )
        };
        places.into_iter().map(rank).collect()
    }

    /// The slots of `nodes`, which ascend: those left in the round that had come to `position`, if it
    /// had begun, and then a whole round.
    pub(super) fn slots_from(
        &self,
        (turn, dealt): (usize, u32),
        nodes: &[NodeId],
    ) -> Vec<(NodeId, u32)> {
        // Unnamed nodes can be millions, but each has the one turn of its own number.
        let turns: Vec<usize> = match &*self.names {
            [] => nodes.iter().map(|node| node.index()).collect(),
            _ => (0..self.turns.len())
                .filter(|&at| nodes.binary_search(&self.turns[at].0).is_ok())
                .collect(),
        };
        let left =
            |&at: &usize| (self.turns[at].0, self.turns[at].1 - if at == turn { dealt } else { 0 });
        let rest = turns.iter().filter(|&&at| at >= turn && (turn, dealt) != (0, 0)).map(left);
        rest.chain(turns.iter().map(|&at| self.turns[at])).collect()
    }

    fn find(&self, name: &str) -> Option<NodeId> {
        let index = if self.names.is_empty() {
            name.strip_prefix("node")?.parse().ok().filter(|&node| node < self.count)?
        } else {
            self.names.iter().position(|known| known == name)? as u32
        };
        Some(NodeId(index))
    }
}
