//! `PMI_process_mapping`, which tells ranks who shares their node.
//!
//! `(vector,(FIRST,NODES,RANKS),...)` puts `RANKS` ranks on each of `NODES` nodes from `FIRST` on,
//! block after block. If ranks are left, MPICH starts again at the first block on node 0. Hydra 4.1
//! and later also write a lone node number for one rank, and `[...]xN` for a repeated part.

use std::collections::BTreeMap;

use crate::wire::integer;
use crate::{NodeId, Rank};

/// The key, and the job attribute, that holds the mapping.
pub const KEY: &[u8] = b"PMI_process_mapping";

/// Deeper than any launcher nests `[...]`.
const MAX_DEPTH: u32 = 8;

/// The mapping for ranks on `nodes`, in the form that every client reads, if it fits `limit` bytes.
pub fn encode(nodes: &[NodeId], limit: usize) -> Option<Vec<u8>> {
    let fitting = |nodes| Some(blocks(nodes)).filter(|text| text.len() <= limit);
    // Readers agree on how to repeat a part only if it starts on node 0.
    let part = || Some(&nodes[..period(nodes)]).filter(|part| part.first() == Some(&NodeId(0)));
    fitting(nodes).or_else(|| fitting(part()?))
}

/// `ranks` ranks on each of `nodes` nodes from `first` on.
#[derive(Clone, Copy, Debug)]
struct Block {
    first: u32,
    nodes: u32,
    ranks: u32,
}

impl Block {
    /// Takes in a node with this many ranks, if that continues the block.
    fn extend(&mut self, node: NodeId, ranks: u32) -> bool {
        let continues = self.first + self.nodes == node.0 && self.ranks == ranks;
        self.nodes += u32::from(continues);
        continues
    }

    fn text(&self) -> String {
        format!("({},{},{})", self.first, self.nodes, self.ranks)
    }
}

fn vector(items: impl Iterator<Item = String>) -> Vec<u8> {
    format!("(vector,{})", items.collect::<Vec<_>>().join(",")).into_bytes()
}

/// The mapping as blocks, for every rank.
pub(crate) fn blocks(nodes: &[NodeId]) -> Vec<u8> {
    let mut blocks = Vec::<Block>::new();
    for run in nodes.chunk_by(|a, b| a == b) {
        if !blocks.last_mut().is_some_and(|last| last.extend(run[0], run.len() as u32)) {
            blocks.push(Block { first: run[0].0, nodes: 1, ranks: run.len() as u32 });
        }
    }
    vector(blocks.iter().map(Block::text))
}

/// The mapping that gives each of `size` ranks a node of its own.
pub(crate) fn apart(size: u32) -> Vec<u8> {
    vector([Block { first: 0, nodes: size, ranks: 1 }.text()].into_iter())
}

/// The mapping with lone ranks and repeated parts. A part can repeat where a node that starts a
/// block comes again.
pub(crate) fn repeats(nodes: &[NodeId]) -> Vec<u8> {
    let item = |block: &Block| match block {
        Block { first, nodes: 1, ranks: 1 } => first.to_string(),
        _ => block.text(),
    };
    let (mut items, mut open, mut at) = (Vec::new(), Vec::<Block>::new(), 0);
    // For each node that starts an open block: the block's index, and its first rank.
    let mut starts = BTreeMap::<NodeId, (usize, usize)>::new();
    while let Some(&node) = nodes.get(at) {
        if let Some(&(block, start)) = starts.get(&node) {
            let part = &nodes[start..at];
            let times = nodes[start..].chunks(part.len()).take_while(|&next| next == part).count();
            if times > 1 {
                let repeated: Vec<_> = open.split_off(block).iter().map(item).collect();
                items.extend(open.drain(..).map(|block| item(&block)));
                items.push(format!("[{}]x{times}", repeated.join(",")));
                (at, starts) = (start + times * part.len(), BTreeMap::new());
                continue;
            }
        }
        let ranks = nodes[at..].iter().take_while(|&&next| next == node).count();
        if open.last_mut().is_some_and(|last| last.extend(node, ranks as u32)) {
            starts.remove(&node);
        } else {
            starts.insert(node, (open.len(), at));
            open.push(Block { first: node.0, nodes: 1, ranks: ranks as u32 });
        }
        at += ranks;
    }
    vector(items.into_iter().chain(open.iter().map(item)))
}

/// The mapping for nodes with these numbers of slots, which readers repeat as often as they need.
pub(crate) fn slots(turns: Vec<(NodeId, u32)>) -> Vec<u8> {
    let mut blocks = Vec::<Block>::new();
    for (node, ranks) in turns {
        match blocks.last_mut() {
            Some(last) if (last.first, last.nodes) == (node.0, 1) => last.ranks += ranks,
            last => {
                if !last.is_some_and(|last| last.extend(node, ranks)) {
                    blocks.push(Block { first: node.0, nodes: 1, ranks });
                }
            }
        }
    }
    if blocks.is_sorted_by(|a, b| (a.first, a.ranks) == (b.first, b.ranks)) {
        blocks.truncate(1);
    }
    vector(blocks.iter().map(Block::text))
}

/// The length of the shortest prefix whose repetition gives `nodes`, by Knuth, Morris and Pratt.
fn period(nodes: &[NodeId]) -> usize {
    let mut borders = vec![0; nodes.len()];
    for i in 1..nodes.len() {
        let mut border = borders[i - 1];
        while border > 0 && nodes[i] != nodes[border] {
            border = borders[border - 1];
        }
        borders[i] = border + usize::from(nodes[i] == nodes[border]);
    }
    nodes.len() - borders.last().unwrap_or(&0)
}

/// The node that `mapping` gives `rank`; `None` if it is malformed. Takes no time per rank.
pub fn node_of(mapping: &[u8], rank: Rank) -> Option<NodeId> {
    let list = mapping.strip_prefix(b"(vector,")?.strip_suffix(b")")?;
    let (mut reader, rank) = (Reader(list), u64::from(rank.0));
    let (length, node) = reader.list(rank, 0)?;
    if !reader.0.is_empty() {
        return None;
    }
    node.or_else(|| {
        let start = Reader(list).restart().unwrap_or(0);
        Reader(list).list(start + (rank - start).checked_rem(length - start)?, 0)?.1
    })
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn eat(&mut self, byte: u8) -> Option<()> {
        self.0 = self.0.strip_prefix(&[byte])?;
        Some(())
    }

    fn number(&mut self) -> Option<u64> {
        let digits = self.0.iter().take_while(|b| b.is_ascii_digit()).count();
        integer::<u32>(self.0.split_off(..digits)?).map(u64::from)
    }

    /// How many ranks a list places before its first item that starts on node 0.
    fn restart(&mut self) -> Option<u64> {
        let mut placed = 0;
        loop {
            match self.item(0, 0)? {
                (_, Some(NodeId(0))) => return Some(placed),
                (more, _) => placed += more,
            }
            self.eat(b',')?;
        }
    }

    /// Reads a list: how many ranks it places, and the node of the one at `offset`.
    fn list(&mut self, offset: u64, depth: u32) -> Option<(u64, Option<NodeId>)> {
        let (mut length, mut found) = (0_u64, None);
        loop {
            let (more, node) = self.item(offset.saturating_sub(length), depth)?;
            found = found.or(node);
            length = length.checked_add(more)?;
            if self.eat(b',').is_none() {
                return Some((length, found));
            }
        }
    }

    fn item(&mut self, offset: u64, depth: u32) -> Option<(u64, Option<NodeId>)> {
        if depth < MAX_DEPTH && self.eat(b'[').is_some() {
            let mut again = Self(self.0);
            let (once, _) = self.list(0, depth + 1)?;
            self.eat(b']').and(self.eat(b'x'))?;
            let length = once.checked_mul(self.number()?)?;
            let node = if offset < length { again.list(offset % once, depth + 1)?.1 } else { None };
            return Some((length, node));
        }
        let (first, nodes, ranks) = if self.eat(b'(').is_some() {
            let mut part = |end| self.number().filter(|_| self.eat(end).is_some());
            (part(b',')?, part(b',')?, part(b')')?)
        } else {
            (self.number()?, 1, 1)
        };
        let node = (offset < nodes * ranks).then(|| u32::try_from(first + offset / ranks).ok());
        Some((nodes * ranks, node.flatten().map(NodeId)))
    }
}
