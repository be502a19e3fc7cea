//! How a real rank's log gets from another machine to pmisim: as text among the launcher's output.
//!
//! The log is cut into short pieces, `<pmisim:PROCESS:INDEX:HEX>`. They can stand anywhere in a
//! line and in any order, and can come twice, so rank labels and a second copy do no harm.

use std::collections::BTreeMap;

use pmisim_proto::binary;
use serde::{Deserialize, Serialize};

const OPENER: &str = "<pmisim:";
/// Keeps a line well under what a launcher forwards at a time.
const PIECE: usize = 200;

/// What a rank says before its first step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The name of its [`Role`](crate::Role).
    pub role: String,
    /// Its rank and its job's size, if it has those and a connection.
    pub place: Option<(u32, u32)>,
    /// Its machine.
    pub host: String,
    /// Its `PMI_` and `MPI_` variables.
    pub variables: BTreeMap<String, String>,
    /// Whether it descends from the pmisim that asks.
    pub is_descendant: bool,
    /// Whether it sees the run's folder.
    pub sees_folder: bool,
}

/// Writes one process's pieces.
#[derive(Debug)]
pub struct Reporter {
    process: u64,
    pieces: u32,
}

impl Reporter {
    /// `process` tells it from the run's other processes.
    pub fn new(process: u64) -> Self {
        Self { process, pieces: 0 }
    }

    /// The lines for its [`Hello`], and then for each entry of its log.
    pub fn lines(&mut self, item: &impl Serialize) -> Vec<String> {
        let json = serde_json::to_vec(item).expect("it is plain data");
        let line = |piece| {
            let (index, hex) = (self.pieces, binary::encode(piece));
            self.pieces += 1;
            format!("{OPENER}{:x}:{index}:{}>\n", self.process, hex.escape_ascii())
        };
        json.chunks(PIECE).map(line).collect()
    }
}

/// What one process has reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// Who it is.
    pub hello: Hello,
    /// Its log, up to the first piece that is missing.
    pub entries: Vec<String>,
    /// Whether later pieces have come than that.
    pub has_gap: bool,
}

impl Report {
    /// Whether there is a piece in `output`.
    pub fn is_in(output: &str) -> bool {
        output.contains(OPENER)
    }

    /// The reports that can be put together from `output`.
    pub fn gather(output: &str) -> Vec<Self> {
        let mut processes = BTreeMap::<&str, BTreeMap<usize, Vec<u8>>>::new();
        for (process, index, bytes) in output.split(OPENER).skip(1).filter_map(piece) {
            processes.entry(process).or_default().insert(index, bytes);
        }
        processes.values().filter_map(Self::join).collect()
    }

    fn join(pieces: &BTreeMap<usize, Vec<u8>>) -> Option<Self> {
        let unbroken =
            Vec::from_iter((0..).map_while(|index| pieces.get(&index).map(Vec::as_slice)));
        let json = unbroken.concat();
        let mut reader = serde_json::Deserializer::from_slice(&json);
        let hello = Hello::deserialize(&mut reader).ok()?;
        let entries = reader.into_iter().map_while(Result::ok).collect();
        Some(Self { hello, entries, has_gap: unbroken.len() < pieces.len() })
    }
}

fn piece(text: &str) -> Option<(&str, usize, Vec<u8>)> {
    let (process, rest) = text.split_once('>')?.0.split_once(':')?;
    let (index, hex) = rest.split_once(':').filter(|parts| !parts.1.contains('['))?;
    let mut bytes = Vec::new();
    binary::decode(hex.as_bytes(), &mut bytes)?;
    Some((process, index.parse().ok()?, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(process: u64, entries: &[String]) -> Vec<String> {
        let mut reporter = Reporter::new(process);
        let hello = reporter.lines(&Hello::default());
        hello.into_iter().chain(entries.iter().flat_map(|entry| reporter.lines(entry))).collect()
    }

    #[test]
    fn logs_survive_labels_other_output_and_any_order() {
        let entries = ["x>\n".repeat(300), "\u{ff}<pmisim:".into()];
        let both = lines(1, &entries).into_iter().zip(lines(2, &entries)).rev();
        let output: String =
            both.map(|(a, b)| format!("[0] {a}warning: <pmisim:?\n1: {b}{a}")).collect();

        let whole = Report { hello: Hello::default(), entries: entries.into(), has_gap: false };
        assert_eq!(Report::gather(&output), [whole.clone(), whole]);
    }

    #[test]
    fn a_line_that_is_torn_shows_as_a_gap() {
        let mut lines = lines(1, &["a".into(), "b".into(), "c".into()]);
        lines[2].insert_str(14, "\n[0] ");

        let report = &Report::gather(&lines.concat())[0];
        assert_eq!((&report.entries[..], report.has_gap), (&["a".to_owned()][..], true));
    }
}
