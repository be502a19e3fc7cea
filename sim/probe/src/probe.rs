//! The files of probes. `models/probes/README.md` has their format.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pmisim_engine::{InputError, Millis, printable};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::form::is_well_formed;
use crate::step::{Action, Step, millis};

/// Probes ask what a server does, not how it scales.
const MAX_RANKS: u32 = 64;

/// A question for a server: a small job, and the steps of its ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Probe {
    /// The name of its table.
    #[serde(skip)]
    pub name: String,
    /// Its topic.
    #[serde(skip_serializing)]
    pub kind: String,
    /// What it asks.
    #[serde(skip_serializing)]
    pub about: String,
    /// What the protocol has to say about it.
    pub class: Class,
    disruptive: bool,
    /// The number of ranks.
    pub n: u32,
    /// The number of nodes.
    pub nodes: u32,
    ppn: Option<u32>,
    /// The major version whose opening and finalize are added, or 0.
    pub wire: u8,
    pub(crate) children: u32,
    timeout: f64,
    steps: Vec<Step>,
    child: Vec<Step>,
    child2: Vec<Step>,
}

/// How far the protocol settles what a probe asks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// A correct client could send it, and relies on the answer.
    #[default]
    Defined,
    /// It is well formed, but servers may differ, or need not offer it.
    Open,
    /// No correct client sends it.
    IllFormed,
}

/// Which of a probe's lists of steps a process takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A rank of the first job.
    Rank,
    /// A spawned `{child}`.
    Child,
    /// A spawned `{child2}`.
    Child2,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 3] = [Self::Rank, Self::Child, Self::Child2];

    /// Its name in a transcript, which is also that of its program.
    pub fn name(self) -> &'static str {
        ["rank", "child", "child2"][self as usize]
    }

    /// The role of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }
}

impl Default for Probe {
    fn default() -> Self {
        let (name, kind, about, class, steps, child, child2) = Default::default();
        let (disruptive, n, nodes, ppn, wire, children, timeout) = (false, 1, 1, None, 0, 0, 1.5);
        Self {
            name,
            kind,
            about,
            class,
            disruptive,
            n,
            nodes,
            ppn,
            wire,
            children,
            timeout,
            steps,
            child,
            child2,
        }
    }
}

impl Probe {
    /// Reads a file of probes.
    pub fn read_all(source: &str) -> Result<Vec<Self>, InputError> {
        let error = |message: &str, span| {
            let mut error = InputError::new(message);
            error.span = span;
            error
        };
        let tables: BTreeMap<Spanned<String>, Self> =
            toml::from_str(source).map_err(|bad| error(bad.message(), bad.span()))?;
        let finish = |(name, mut probe): (Spanned<String>, Self)| {
            probe.check().map_err(|why| error(&why, Some(name.span())))?;
            probe.name = printable(name.get_ref());
            // What keeps a shared server from harm must not hang on a file's author.
            if !is_well_formed(&probe) {
                probe.class = Class::IllFormed;
            }
            Ok(probe)
        };
        tables.into_iter().map(finish).collect()
    }

    /// The probes that the built-in models are tested with.
    pub fn built_in() -> Vec<Self> {
        let read = |set: &(_, _)| Self::read_all(set.1).expect("it is built in");
        pmisim_models::PROBES.iter().flat_map(read).collect()
    }

    /// A job that only opens and finalizes, as every MPI program does.
    pub fn greeting(wire: u8, n: u32, nodes: u32) -> Self {
        Self { wire, n, nodes, timeout: 5.0, ..Self::default() }
    }

    /// Says what is wrong with its numbers, if anything is.
    pub fn check(&self) -> Result<(), String> {
        let ranges = [
            ("n", self.n, 1, MAX_RANKS),
            ("nodes", self.nodes, 1, self.n),
            ("ppn", self.ppn.unwrap_or(1), 1, MAX_RANKS),
            ("wire", self.wire.into(), 0, 2),
            ("children", self.children, 0, MAX_RANKS),
        ];
        match ranges.into_iter().find(|range| !(range.2..=range.3).contains(&range.1)) {
            Some((name, is, least, most)) => {
                Err(format!("`{name}` is {is}, not from {least} to {most}"))
            }
            None => millis(self.timeout).map(drop).map_err(|why| format!("`timeout`: {why}")),
        }
    }

    /// How many ranks a node gets at a time.
    pub fn ppn(&self) -> u32 {
        self.ppn.unwrap_or(self.n.div_ceil(self.nodes))
    }

    /// Whether it could harm a daemon that others use.
    pub fn is_disruptive(&self) -> bool {
        self.disruptive || self.class == Class::IllFormed
    }

    /// Whether it starts further processes, or names the run's folder.
    pub fn needs_folder(&self) -> bool {
        self.all_steps().any(|step| step.text.contains("{child") || step.text.contains("{dir}"))
    }

    /// Whether it sends PMI-2 messages.
    pub fn speaks_pmi2(&self) -> bool {
        self.wire == 2 || self.all_steps().any(|step| step.text.starts_with("v2"))
    }

    /// How long a rank waits for a reply.
    pub fn patience(&self) -> Millis {
        (self.timeout * 1000.0) as Millis
    }

    /// How long a rank waits for the others.
    pub fn meeting_time(&self) -> Millis {
        2 * self.patience() + 1000
    }

    /// A launcher that still runs this long after its ranks have started hangs.
    pub fn time_limit(&self) -> Millis {
        6000 + 4 * self.patience()
    }

    /// The most meetings that a rank has after the opening.
    pub fn meetings(&self) -> u64 {
        1 + self.all_steps().filter(|step| matches!(step.action, Action::Sync)).count() as u64
    }

    /// About how many requests a run of it has.
    pub(crate) fn effort(&self) -> u32 {
        let rounds =
            |step: &Step| if let Action::Repeat(count, ..) = step.action { count } else { 1 };
        let steps = self.all_steps().map(rounds).fold(u32::from(self.wire), u32::saturating_add);
        steps.saturating_mul(self.n + self.children)
    }

    pub(crate) fn steps(&self, role: Role) -> &[Step] {
        [&self.steps, &self.child, &self.child2][role as usize]
    }

    pub(crate) fn all_steps(&self) -> impl Iterator<Item = &Step> {
        Role::ALL.into_iter().flat_map(|role| self.steps(role))
    }

    /// The steps that `wire` puts first.
    pub(crate) fn opening(&self) -> &'static [Step] {
        static OPENINGS: LazyLock<[Vec<Step>; 3]> = LazyLock::new(|| {
            let one = ["v1 cmd=init pmi_version=1 pmi_subversion=1", "v1 cmd=get_my_kvsname"];
            let two = [
                "v1 cmd=init pmi_version=2 pmi_subversion=0",
                "v2 cmd=fullinit;{pmijobid}pmirank={rank};threaded=FALSE;",
                "v2 cmd=job-getid;",
            ];
            [Vec::new(), one.map(fixed).into(), two.map(fixed).into()]
        });
        &OPENINGS[usize::from(self.wire)]
    }

    /// The step that `wire` puts last. A server that has refused PMI-2 gets PMI-1's.
    pub(crate) fn closing(&self, is_accepted: bool) -> Option<Step> {
        let line =
            if self.wire == 2 && is_accepted { "v2 cmd=finalize;" } else { "v1 cmd=finalize" };
        (self.wire != 0).then(|| fixed(line))
    }
}

fn fixed(line: &str) -> Step {
    line.parse().expect("it is well formed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_shown_at_its_place() {
        for (source, place, message) in [
            ("[a]\nsteps = ['jump']", "'jump'", "unknown step `jump`"),
            ("[a]\nstep = []", "step", "unknown field `step`"),
            ("[wide]\nnodes = 2", "wide", "`nodes` is 2, not from 1 to 1"),
            ("[a]\ntimeout = -1", "a", "`timeout`: -1 is not a number of seconds"),
        ] {
            let error = Probe::read_all(source).unwrap_err();

            assert!(error.message.starts_with(message), "{error}");
            assert!(source[error.span.unwrap()].contains(place), "{source}");
        }
    }
}
