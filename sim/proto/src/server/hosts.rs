//! The nodes of a cluster, and how ranks are dealt to them.

use crate::{App, NodeId};

/// Nodes with some slots each. Ranks fill a node's slots, then the next node's, and wrap round.
/// A spawned job goes on where the last one stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    /// Empty when nodes go by `node0`, `node1` and so on.
    names: Vec<String>,
    count: u32,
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
        Self { names: Vec::new(), count: nodes, turns, turn: 0, dealt: 0 }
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
        let (mut names, mut nodes) = (Vec::new(), std::collections::BTreeMap::new());
        let mut node = |name: &String| {
            *nodes.entry(name.clone()).or_insert_with(|| {
                names.push(name.clone());
                NodeId(names.len() as u32 - 1)
            })
        };
        let turns = hosts.iter().map(|(name, slots)| (node(name), *slots)).collect();
        Self { count: names.len() as u32, names, turns, turn: 0, dealt: 0 }
    }

    /// The number of nodes.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Appends a node for each rank of `app`. The info keys `host` and `hosts` are hints, so names
    /// that the cluster lacks are passed over.
    pub(super) fn place(&mut self, app: &App, nodes: &mut Vec<NodeId>) {
        let hint =
            String::from_utf8_lossy(app.info("host").or(app.info("hosts")).unwrap_or_default());
        let wanted: Vec<NodeId> = hint.split(',').filter_map(|name| self.find(name)).collect();
        if wanted.is_empty() {
            nodes.extend((0..app.size).map(|_| self.deal()));
        } else {
            nodes.extend(wanted.iter().cycle().take(app.size as usize));
        }
    }

    fn find(&self, name: &str) -> Option<NodeId> {
        let index = if self.names.is_empty() {
            name.strip_prefix("node")?.parse().ok().filter(|&node| node < self.count)?
        } else {
            self.names.iter().position(|known| known == name)? as u32
        };
        Some(NodeId(index))
    }

    fn deal(&mut self) -> NodeId {
        let (node, slots) = self.turns[self.turn];
        self.dealt += 1;
        if self.dealt == slots {
            (self.turn, self.dealt) = ((self.turn + 1) % self.turns.len(), 0);
        }
        node
    }
}
