//! What a run remembers in order to explain itself, at a small fixed cost for each process.

use std::fmt;

use pmisim_proto::server::{Party, Use};
use pmisim_proto::{Call, ProcessId, Status};

use crate::{Event, Millis, Note, Verdict};

const MAX_NOTE_BYTES: usize = 256 << 20;

/// One line of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceEntry {
    /// The number of the event that it belongs to.
    pub step: u64,
    /// Virtual time.
    pub time: Millis,
    /// What happened.
    pub text: String,
}

impl fmt::Display for TraceEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>6} {:>6} ms  {}", self.step, self.time, self.text)
    }
}

#[derive(Default)]
pub(crate) struct Ledger<'a> {
    pub step: u64,
    pub time: Millis,
    pub digest: u64,
    /// By process.
    pub records: Vec<Record>,
    /// By job: the step at which its first process started.
    pub launches: Vec<u64>,
    /// The first failure. Later ones are echoes.
    pub failure: Option<Failure>,
    /// The first process to exit with 0 between init and finalize. Whether that is a failure is up
    /// to the server and to its peers.
    deserter: Option<ProcessId>,
    /// The exit code that the first abort asked for.
    pub abort_code: Option<u8>,
    /// The first thing that the server has objected to after an abort.
    pub after_abort: Option<Event>,
    /// The first spawned process that could not be started.
    pub not_started: Option<Event>,
    /// The limit that has stopped the run.
    pub halt: Option<&'static str>,
    /// Whether that is something which a real launcher may not be given.
    pub is_withheld: bool,
    pub notes: Vec<Note>,
    pub note_bytes: usize,
    /// How the present event has used `failure` and `deserter`, for an exhaustive search.
    pub used: Option<Use>,
    pub tracer: Option<&'a mut dyn FnMut(TraceEntry)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Record {
    pub life: Life,
    /// A fault has ended it in place of a request. What it did after that does not count.
    pub is_dying: bool,
    /// It has called init, and not finalize since.
    pub owes_finalize: bool,
    pub last_call: Option<Call>,
    /// When it made its last call, or else ended.
    pub step: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Life {
    #[default]
    Unborn,
    Alive,
    Ended(Status),
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub verdict: Verdict,
    pub party: Party,
    /// Continues a sentence that starts with the party's name.
    pub text: String,
}

impl Ledger<'_> {
    /// Builds the line only if someone is listening.
    #[inline]
    pub fn trace(&mut self, text: impl FnOnce() -> String) {
        if let Some(tracer) = &mut self.tracer {
            tracer(TraceEntry { step: self.step, time: self.time, text: text() });
        }
    }

    pub fn note(&mut self, note: Note) {
        self.note_bytes += size_of::<Note>() + note.step.len() + note.seen.len();
        self.notes.push(note);
        if self.note_bytes > MAX_NOTE_BYTES {
            (self.halt, self.notes) = (Some("raw steps have noted over 256 MiB"), Vec::new());
        }
    }

    pub fn withhold(&mut self, why: &'static str) {
        (self.halt, self.is_withheld) = (Some(why), true);
    }

    pub fn desert(&mut self, process: ProcessId) {
        self.note_use(self.deserter.is_none());
        self.deserter.get_or_insert(process);
    }

    fn note_use(&mut self, is_first: bool) {
        self.used = Some(if is_first { Use::Write } else { self.used.unwrap_or(Use::Read) });
    }

    pub fn fail(&mut self, verdict: Verdict, party: Party, text: String) {
        self.note_use(self.failure.is_none());
        let deserter = self.deserter.map(Party::Process).filter(|&deserter| deserter != party);
        self.failure.get_or_insert(match (deserter, verdict) {
            // Its peers may notice before the server does.
            (Some(party), Verdict::Abort | Verdict::Error) => Failure {
                verdict: Verdict::Error,
                party,
                text: format!("{} before finalize", Status::SUCCESS),
            },
            _ => Failure { verdict, party, text },
        });
    }
}
