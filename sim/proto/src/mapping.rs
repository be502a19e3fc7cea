//! `PMI_process_mapping`, which tells ranks who shares their node.
//!
//! `(vector,(FIRST,NODES,RANKS),...)` puts `RANKS` ranks on each of `NODES` nodes from `FIRST` on,
//! block after block, and starts again if ranks are left. Hydra 5 also writes a lone node number
//! for one rank, and `[...]xN` for a repeated part.

use crate::wire::integer;
use crate::{NodeId, Rank};

/// The key, and the job attribute, that holds the mapping.
pub const KEY: &[u8] = b"PMI_process_mapping";

/// Deeper than any launcher nests `[...]`.
const MAX_DEPTH: u32 = 8;

/// The mapping for ranks on `nodes`, in the form that every client reads, if it fits `limit` bytes.
pub fn encode(nodes: &[NodeId], limit: usize) -> Option<Vec<u8>> {
    let fitting = |nodes| Some(blocks(nodes)).filter(|text| text.len() <= limit);
    fitting(nodes).or_else(|| fitting(&nodes[..period(nodes)]))
}

fn blocks(nodes: &[NodeId]) -> Vec<u8> {
    let runs: Vec<_> = nodes.chunk_by(|a, b| a == b).map(|run| (run[0].0, run.len())).collect();
    let blocks = runs.chunk_by(|a, b| a.0 + 1 == b.0 && a.1 == b.1);
    let text: String = blocks.map(|b| format!(",({},{},{})", b[0].0, b.len(), b[0].1)).collect();
    format!("(vector{text})").into_bytes()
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
    node.or_else(|| Reader(list).list(rank.checked_rem(length)?, 0)?.1)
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
