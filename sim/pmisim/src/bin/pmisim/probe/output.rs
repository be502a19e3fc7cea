//! The report of `pmisim probe`, for people and for scripts.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use pmisim::Model;
use pmisim_engine::printable;
use pmisim_probe::{Answered, Class, Conformance, Difference, differences};
use serde::Serialize;
use serde_json::{Value, json};

use crate::problem::NO_VERDICT;

const WIDTH: usize = 100;
/// The most entries that a part of the report spells out, and the most that it then names.
const DETAILED: usize = 8;
const NAMED: usize = 12;

/// Each part's heading, and whether it spells its probes out.
const PARTS: [(Conformance, &str, bool); 5] = [
    (Conformance::Breaks, "Breaks the protocol on well-formed input", true),
    (Conformance::Unknown, "Unknown, as no reply came and the daemons may just be slow", false),
    (Conformance::Fragile, "Loses a daemon or hangs on ill-formed input", false),
    (Conformance::Declines, "Declines a version or a service, as it may", false),
    (Conformance::Differs, "Differs from `reference` where the protocol is open", false),
];

pub struct Findings {
    owns_daemons: bool,
    shares_folder: bool,
    pub ran: Vec<Finding>,
    /// The names of probes, by why they were not run.
    pub skipped: BTreeMap<String, Vec<String>>,
    pub nearest: Option<Comparison>,
    pub written: Option<Comparison>,
}

pub struct Finding {
    pub answered: Answered,
    pub conformance: Conformance,
    /// From `reference`, in meaning.
    pub difference: Option<Difference>,
    pub last_words: Vec<String>,
}

/// A model against the launcher, byte for byte.
#[derive(Serialize)]
pub struct Comparison {
    name: String,
    agreed: usize,
    of: usize,
    differences: Vec<Named>,
}

#[derive(Serialize)]
struct Named {
    probe: String,
    #[serde(flatten)]
    difference: Difference,
}

impl Comparison {
    pub fn new(name: &str, answers: &[Answered], model: &Model) -> Self {
        let found = differences(answers, &model.settings).into_iter();
        let differences = Vec::from_iter(
            found.map(|(probe, difference)| Named { probe: probe.name.clone(), difference }),
        );
        Self {
            name: name.into(),
            agreed: answers.len() - differences.len(),
            of: answers.len(),
            differences,
        }
    }

    fn show(&self, f: &mut Formatter<'_>, title: &str, detailed: usize) -> fmt::Result {
        let Self { name, agreed, of, differences } = self;
        writeln!(
            f,
            "\n{title}: {}, which agrees byte for byte on {agreed} of {of} probes",
            printable(name)
        )?;
        for Named { probe, difference } in differences.iter().take(detailed) {
            writeln!(f, "  {probe}")?;
            show_difference(f, difference, "model")?;
        }
        show_names(f, differences.iter().skip(detailed).map(|named| &*named.probe))
    }
}

impl Findings {
    pub fn new(owns_daemons: bool, shares_folder: bool) -> Self {
        let (ran, skipped, nearest, written) = Default::default();
        Self { owns_daemons, shares_folder, ran, skipped, nearest, written }
    }

    fn those(&self, conformance: Conformance) -> impl Iterator<Item = &Finding> {
        self.ran.iter().filter(move |finding| finding.conformance == conformance)
    }

    /// `breaks`, `unknown` or `conforms`. Only what a correct client relies on counts.
    fn verdict(&self) -> Conformance {
        let is_defined = |finding: &Finding| finding.answered.probe.class == Class::Defined;
        if self.those(Conformance::Breaks).next().is_some() {
            Conformance::Breaks
        } else if self.ran.is_empty() || self.those(Conformance::Unknown).any(is_defined) {
            Conformance::Unknown
        } else {
            Conformance::Conforms
        }
    }

    /// A launcher's flaws are no failure of a command that was to write them down.
    pub fn status(&self) -> u8 {
        match self.verdict() {
            _ if self.written.is_some() => 0,
            Conformance::Breaks => 1,
            Conformance::Unknown => NO_VERDICT,
            _ => 0,
        }
    }

    fn summary(&self) -> String {
        let [conform, breaks] =
            [Conformance::Conforms, Conformance::Breaks].map(|which| self.those(which).count());
        let (ran, skipped) = (self.ran.len(), self.skipped.values().map(Vec::len).sum::<usize>());
        format!(
            "{ran} probes run, {skipped} skipped: {conform} as under `reference`, {breaks} against the protocol"
        )
    }

    pub fn json(&self) -> Value {
        let ran = self.ran.iter().map(|finding| {
            let Answered { probe, real } = &finding.answered;
            json!({
                "name": probe.name, "kind": probe.kind, "about": probe.about, "class": probe.class,
                "verdict": finding.conformance, "difference": finding.difference,
                "outcome": real, "last_words": finding.last_words,
            })
        });
        let skipped = self.skipped.iter().flat_map(|(why, names)| {
            names.iter().map(move |name| json!({ "name": name, "reason": why }))
        });
        json!({
            "verdict": self.verdict(), "summary": self.summary(),
            "own_daemons": self.owns_daemons, "shared_folder": self.shares_folder,
            "probes": Vec::from_iter(ran), "skipped": Vec::from_iter(skipped),
            "nearest": self.nearest, "written": self.written,
        })
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.summary())?;
        if !self.owns_daemons {
            writeln!(f, "note: pmisim did not start the daemons, so silence proves nothing")?;
        }
        if !self.shares_folder {
            writeln!(
                f,
                "note: the nodes do not see the current directory, so ranks met by the clock"
            )?;
        }
        for (conformance, heading, is_detailed) in PARTS {
            let findings = Vec::from_iter(self.those(conformance));
            if findings.is_empty() {
                continue;
            }
            writeln!(f, "\n{heading} ({}):", findings.len())?;
            let detailed = if is_detailed { DETAILED } else { 0 };
            findings.iter().take(detailed).try_for_each(|finding| finding.show(f))?;
            show_names(
                f,
                findings.iter().skip(detailed).map(|finding| &*finding.answered.probe.name),
            )?;
        }
        if !self.skipped.is_empty() {
            writeln!(f, "\nSkipped:")?;
        }
        self.skipped
            .iter()
            .try_for_each(|(why, names)| writeln!(f, "  {:3}  {why}", names.len()))?;
        // Once a model is written, it is that one's differences that matter.
        let detailed = if self.written.is_some() { 0 } else { DETAILED };
        self.nearest.iter().try_for_each(|nearest| nearest.show(f, "Nearest model", detailed))?;
        self.written.iter().try_for_each(|written| written.show(f, "Written model", DETAILED))
    }
}

impl Finding {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let probe = &self.answered.probe;
        writeln!(f, "  {}: {}", probe.name, cut(&probe.about))?;
        self.difference
            .iter()
            .try_for_each(|difference| show_difference(f, difference, "reference"))?;
        self.last_words
            .last()
            .into_iter()
            .try_for_each(|line| writeln!(f, "    {:10} {}", "it said", cut(line)))
    }
}

fn show_difference(f: &mut Formatter<'_>, difference: &Difference, other: &str) -> fmt::Result {
    let Difference { who, step, real, model } = difference;
    let lines =
        [(&**who, step.as_deref().unwrap_or("from here on")), ("real", real), (other, model)];
    lines.iter().try_for_each(|(label, text)| writeln!(f, "    {label:10} {}", cut(text)))
}

/// As many to a line as fit.
fn show_names<'a>(
    f: &mut Formatter<'_>,
    names: impl ExactSizeIterator<Item = &'a str>,
) -> fmt::Result {
    let more = names.len().checked_sub(NAMED).filter(|&more| more > 0);
    let more = more.map(|more| format!("and {more} more, which --json lists"));
    let mut lines = Vec::<String>::new();
    for name in names.take(NAMED).map(String::from).chain(more) {
        match lines.last_mut().filter(|line| line.len() + name.len() + 2 < WIDTH) {
            Some(line) => *line += &format!("  {name}"),
            None => lines.push(format!("  {name}")),
        }
    }
    lines.iter().try_for_each(|line| writeln!(f, "{line}"))
}

fn cut(text: &str) -> String {
    let text = printable(text.trim_end_matches('\n'));
    if text.chars().count() > WIDTH { format!("{text:.WIDTH$}...") } else { text }
}
