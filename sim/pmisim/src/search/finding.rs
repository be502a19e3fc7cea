//! What a search has found.

use std::fmt;
use std::path::PathBuf;

use pmisim_engine::printable;
use pmisim_engine::search::{Catch, Recurs, Shrunk};
use serde::{Deserialize, Serialize};

use crate::Verdict;

/// How many words of its signature a file's name has.
const NAME_WORDS: usize = 7;

/// All the runs that have failed for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// How they end.
    pub verdict: Verdict,
    /// What happens in [`scenario`](Self::scenario), and why.
    pub summary: String,
    /// The cause that they share, without numbers or values.
    pub signature: String,
    /// What a generated key or value must have for them to fail, such as "a space".
    pub needs: Option<String>,
    /// How many there have been.
    pub count: u64,
    /// How many runs had come before the first of them.
    pub first: u64,
    /// Whether the searched scenario expects this failure.
    pub is_expected: bool,
    /// The text of a scenario file that expects it.
    pub scenario: String,
    /// Whether that has been shrunk yet.
    pub is_shrunk: bool,
    /// When it fails.
    pub recurs: Recurs,
    /// If its seed has not always repeated it: in how many reruns it has failed, and of how many.
    #[serde(default)]
    pub rate: Option<(u64, u64)>,
    /// Keeps its file apart from those of other causes, and of other searches in the same folder.
    pub(super) id: u32,
    /// Where it has been written.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

/// The result of a search.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// How many runs have been judged.
    pub runs: u64,
    /// How many of those had a fault that no implementation could see.
    pub exempt: u64,
    /// In the order of their first runs.
    pub findings: Vec<Finding>,
}

impl Finding {
    pub(super) fn new(search: u64, signature: String, first: u64, catch: &Catch) -> Self {
        let id = pmisim_proto::hash(search, signature.as_bytes()) as u32;
        let is_expected = catch.scenario.expect.is_met_by(&catch.outcome);
        let (summary, scenario, recurs) = describe(catch.clone().unshrunk());
        let (verdict, count, is_shrunk, file) = (catch.outcome.verdict, 0, false, None);
        Self {
            verdict,
            summary,
            signature,
            needs: catch.oddity.map(str::to_owned),
            count,
            first,
            is_expected,
            scenario,
            is_shrunk,
            recurs,
            rate: None,
            id,
            file,
        }
    }

    pub(super) fn shrink_to(&mut self, shrunk: Shrunk) {
        self.rate = shrunk.rate;
        (self.summary, self.scenario, self.recurs) = describe(shrunk);
        self.is_shrunk = true;
    }

    pub(super) fn file_name(&self) -> String {
        let words = self.signature.split(|c: char| !c.is_ascii_alphabetic());
        let words: Vec<_> = words.filter(|word| (1..20).contains(&word.len())).collect();
        format!(
            "{}-{:08x}.toml",
            words[..words.len().min(NAME_WORDS)].join("-").to_lowercase(),
            self.id
        )
    }
}

fn describe(Shrunk { mut scenario, outcome, recurs, .. }: Shrunk) -> (String, String, Recurs) {
    // What a real program says can hold paths of this machine.
    scenario.about = if scenario.has_steps() { outcome.summary.clone() } else { String::new() };
    (outcome.summary, scenario.to_toml().0, recurs)
}

impl Report {
    /// Whether every run has been exempt, so that having no finding means nothing.
    pub fn shows_nothing(&self) -> bool {
        self.runs > 0 && self.exempt == self.runs
    }

    /// Checks that nothing has been found but what the scenario expects.
    ///
    /// # Panics
    ///
    /// With the findings, if there are others, or if the search shows nothing.
    #[track_caller]
    pub fn assert_clean(&self) {
        let is_clean = self.findings.iter().all(|finding| finding.is_expected);
        assert!(is_clean && !self.shows_nothing(), "{self}");
    }
}

/// The scenario itself stands in for a file that has not been written.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.verdict, printable(&self.summary))?;
        self.needs.iter().try_for_each(|needs| writeln!(f, "    needs: {}", printable(needs)))?;
        writeln!(f, "     runs: {}, the first after {} others", self.count, self.first)?;
        let notes = [
            (self.is_expected, "this is the expected verdict"),
            (!self.is_shrunk, "it has not been shrunk"),
            (
                self.recurs == Recurs::WithItsSeed,
                "it needs its seed, so only this version repeats it",
            ),
            (self.recurs == Recurs::Never && self.rate.is_none(), "it has not failed again"),
        ];
        for (_, note) in notes.iter().filter(|note| note.0) {
            writeln!(f, "     note: {note}")?;
        }
        if let Some((failed, reruns)) = self.rate {
            writeln!(f, "     note: it has recurred in {failed} of {reruns} reruns")?;
        }
        match &self.file {
            Some(file) => write!(f, "     file: {}", printable(&file.to_string_lossy())),
            None => {
                self.scenario.lines().try_for_each(|line| write!(f, "\n    {}", printable(line)))
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}\n"))?;
        let plural = |count| if count == 1 { "" } else { "s" };
        match self.findings.len() as u64 {
            0 => write!(f, "no finding")?,
            count => write!(f, "{count} finding{}", plural(count))?,
        }
        write!(f, " in {} run{}", self.runs, plural(self.runs))?;
        if self.exempt > 0 {
            write!(f, "; {} had a fault that no implementation could see", self.exempt)?;
        }
        if self.shows_nothing() {
            write!(f, ", so the search shows nothing")?;
        }
        Ok(())
    }
}
