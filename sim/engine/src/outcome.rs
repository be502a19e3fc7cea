//! How a run ended.

use std::fmt;
use std::str::FromStr;

use pmisim_proto::{JobId, Rank, Status};

use crate::Expectation;
use crate::fault::Strain;
use crate::input::{InputError, choose};
use crate::network::{Site, Walk};

/// The kind of ending. It is that of the first cause, not of its echoes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Every rank finished with status 0, and every check held.
    #[default]
    Pass,
    /// The job can never finish.
    Hang,
    /// A client, the server or a real process failed an assertion.
    Assertion,
    /// A signal or a panic.
    Crash,
    /// A rank called abort.
    Abort,
    /// A PMI call failed, or a rank or the launcher ended with a status other than 0.
    Error,
    /// A silently wrong result.
    Wrong,
    /// A limit was reached, or the run shows nothing.
    Unknown,
}

const VERDICTS: [(&str, Verdict); 8] = [
    ("pass", Verdict::Pass),
    ("hang", Verdict::Hang),
    ("assertion", Verdict::Assertion),
    ("crash", Verdict::Crash),
    ("abort", Verdict::Abort),
    ("error", Verdict::Error),
    ("wrong", Verdict::Wrong),
    ("unknown", Verdict::Unknown),
];

impl Verdict {
    /// For a party that has failed, and ended so.
    pub(crate) fn of_failed(status: Status) -> Self {
        if matches!(status, Status::Exited(_)) { Self::Error } else { Self::Crash }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(VERDICTS[*self as usize].0)
    }
}

impl FromStr for Verdict {
    type Err = InputError;

    fn from_str(word: &str) -> Result<Self, InputError> {
        choose("verdict", word, VERDICTS)
    }
}

/// A run's verdict and its explanation. `Display` gives the report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The kind of ending.
    pub verdict: Verdict,
    /// What happened and why, in one line.
    pub summary: String,
    /// The root cause alone. The summary ends with it.
    pub cause: String,
    /// Who waits in which call for whom, from the symptom down to the cause.
    pub waits: Vec<String>,
    /// The few events that matter, in order.
    pub events: Vec<Event>,
    /// A few of the failing process's last lines on standard error.
    pub output: Vec<String>,
    /// Remarks, such as why a hang is certain.
    pub remarks: Vec<String>,
    /// The ranks of the first job that are blocked.
    pub blocked: Vec<Rank>,
    /// The ranks of the first job where the cause lies.
    pub culprits: Vec<Rank>,
    /// What scripts saw in steps that only look, such as `v1` and `args`.
    pub notes: Vec<Note>,
    /// The launcher's exit code, if it exited.
    pub launcher_status: Option<u8>,
    /// A hash of the order of events.
    pub digest: u64,
    /// The number of events.
    pub steps: u64,
    /// Whether it was stopped because a real launcher may not be given what came next.
    pub is_withheld: bool,
    pub(crate) strain: Strain,
    /// Whether the cause is a rank or a proxy that has gone, and the job has not been ended.
    pub(crate) is_unheeded: bool,
    /// The messages in the order of their arrival, if a search has asked for them.
    pub(crate) sites: Vec<Site>,
    /// What each event has used, if the run has followed a route.
    pub(crate) walk: Option<Box<Walk>>,
}

/// Something that happened in a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Its number, as in the trace.
    pub step: u64,
    /// What happened.
    pub text: String,
    /// The index of the scenario's fault that it came from.
    pub fault: Option<usize>,
}

/// What one rank saw in one step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The rank's job.
    pub job: JobId,
    /// The rank.
    pub rank: Rank,
    /// The step as written, without its ranks.
    pub step: String,
    /// A reply without its framing, `<no reply>` or `<closed>`; or what the step looked at.
    pub seen: Vec<u8>,
}

impl Outcome {
    /// Checks the verdict, and that the summary contains `cause`.
    ///
    /// # Panics
    ///
    /// With the report, if the run ended in another way.
    #[track_caller]
    pub fn assert(&self, verdict: Verdict, cause: &str) {
        let expected = Expectation::new(verdict, cause);
        assert!(expected.is_met_by(self), "expected {expected}, but got\n{self}");
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let symptom =
            self.summary.strip_suffix(&self.cause).and_then(|head| head.strip_suffix(": "));
        writeln!(f, "{}: {}", self.verdict, symptom.unwrap_or(&self.summary))?;
        let events: Vec<_> =
            self.events.iter().map(|e| format!("step {}: {}", e.step, e.text)).collect();
        let cause: Vec<_> = symptom.map(|_| self.cause.clone()).into_iter().collect();
        let sections = [
            ("cause", &cause),
            ("waits", &self.waits),
            ("events", &events),
            ("stderr", &self.output),
            ("note", &self.remarks),
        ];
        for (title, lines) in sections {
            for (i, line) in lines.iter().enumerate() {
                writeln!(
                    f,
                    "  {:>7} {line}",
                    if i == 0 { format!("{title}:") } else { String::new() }
                )?;
            }
        }
        Ok(())
    }
}
