//! A fault: a kind, a target, and a trigger in protocol terms. [`text`] reads and writes them.

mod kinds;
mod text;
mod unseen;

use std::ops::Range;

pub use kinds::FaultKinds;
use pmisim_proto::{Call, JobId, NodeId, Status};
pub use text::FAULT_KINDS;
pub(crate) use unseen::Strain;

use crate::Millis;
use crate::input::InputError;
use crate::ranges::Ranges;

/// Something that goes wrong in a run. Parse one from text such as `drop rank=2 before=barrier`.
#[derive(Clone, Debug)]
pub struct Fault {
    pub(crate) kind: Kind,
    pub(crate) trigger: Trigger,
    pub(crate) span: Option<Range<usize>>,
    /// A search has added it, so it is no mistake if it never fires.
    pub(crate) is_injected: bool,
}

/// A place in a message is a byte offset, or `None` for the chooser to pick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Delay(Millis),
    Hold(Option<Box<Trigger>>),
    Split(Option<u32>),
    Merge,
    Stall(Option<u32>, Option<Millis>),
    Stray(Stray),
    Disconnect,
    /// `exit` and `kill`.
    End(Status),
    Drop,
    Duplicate,
    Truncate(Option<u32>),
    /// A place, and a bit of its byte.
    Corrupt(Option<u32>, Option<u32>),
    Fail,
    Partition,
    CloseFd,
    /// A variable and its value; with none it is removed.
    Env(String, Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stray {
    Closes,
    Babbles,
    Idles,
    /// Sends one byte, and then nothing.
    Stammers,
}

impl Stray {
    /// In the order of their discriminants.
    pub const ALL: [Self; 4] = [Self::Closes, Self::Babbles, Self::Idles, Self::Stammers];

    /// What it sends and leaves open; `None` if it closes.
    pub fn greeting(self) -> Option<&'static [u8]> {
        match self {
            Self::Closes => None,
            Self::Babbles => Some(b"GET / HTTP/1.0\r\n\r\n"),
            Self::Idles => Some(b""),
            Self::Stammers => Some(b"G"),
        }
    }
}

/// Which messages a fault acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trigger {
    pub target: Target,
    /// Replies rather than requests.
    pub after: bool,
    pub topic: Topic,
    /// Counted on each link by itself. `None` is every one.
    pub nth: Option<u32>,
    pub key: Option<String>,
}

impl Trigger {
    /// Every request of a target.
    pub fn on(target: Target) -> Self {
        Self { target, after: false, topic: Topic::Any, nth: None, key: None }
    }
}

/// What a message is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    /// In a trigger: any message that has bytes.
    Any,
    Call(Call),
    /// The news that a link has closed.
    Close,
}

impl Topic {
    pub const EXIT: Self = Self::Call(Call::Exit);

    /// One bit for each topic that it stands for.
    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Self::Any => u32::MAX >> 1,
            Self::Call(call) => 1 << call as u32,
            Self::Close => 1 << 31,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// Some or all ranks of a job, and their links to their proxies.
    Ranks(JobId, Option<Ranges>),
    /// A proxy, and its link to the root.
    Node(NodeId),
    /// The root, and its links to all proxies.
    Root,
}

impl Kind {
    /// Whether a correct system may fail under it.
    pub fn is_fatal(&self) -> bool {
        !matches!(
            self,
            Self::Delay(_)
                | Self::Hold(_)
                | Self::Split(_)
                | Self::Merge
                | Self::Stall(..)
                | Self::Stray(_)
        )
    }

    /// Whether it can act on what `trigger` picks. The news of a close or of a rank's exit has no
    /// bytes to damage.
    pub fn suits(&self, trigger: &Trigger) -> bool {
        let on_ranks = matches!(trigger.target, Target::Ranks(..));
        match self {
            Self::Delay(_) | Self::Hold(_) | Self::Stray(_) => true,
            Self::CloseFd | Self::Env(..) => on_ranks,
            Self::Drop => trigger.topic != Topic::Close,
            _ => trigger.topic != Topic::Close && !(on_ranks && trigger.topic == Topic::EXIT),
        }
    }

    pub fn acts_at_launch(&self) -> bool {
        matches!(self, Self::CloseFd | Self::Env(..))
    }
}

impl Fault {
    pub(crate) fn injected(kind: Kind, trigger: Trigger) -> Self {
        Self { kind, trigger, span: None, is_injected: true }
    }

    /// Where the fault stands in its scenario file, in bytes.
    pub fn span(&self) -> Option<Range<usize>> {
        self.span.clone()
    }

    /// Whether the seed picks where in a message it acts.
    pub fn leaves_choice(&self) -> bool {
        use Kind::{Corrupt, Split, Stall, Truncate};
        matches!(
            self.kind,
            Split(None) | Stall(None, _) | Truncate(None) | Corrupt(None, _) | Corrupt(_, None)
        )
    }

    /// The event that a `hold` waits for.
    pub(crate) fn until(&self) -> Option<&Trigger> {
        if let Kind::Hold(until) = &self.kind { until.as_deref() } else { None }
    }

    /// Its trigger, and that of the event that it waits for.
    pub(crate) fn triggers_mut(&mut self) -> impl Iterator<Item = &mut Trigger> {
        let until =
            if let Kind::Hold(until) = &mut self.kind { until.as_deref_mut() } else { None };
        [&mut self.trigger].into_iter().chain(until)
    }

    /// Its words, cut to fit a line of a report.
    pub(crate) fn brief(&self) -> String {
        let text = self.to_string();
        text.char_indices().nth(80).map_or(text.clone(), |(at, _)| format!("{}...", &text[..at]))
    }

    /// Refuses a target that the cluster lacks.
    pub(crate) fn validate(&self, ranks: u32, nodes: u32) -> Result<(), InputError> {
        for trigger in [&self.trigger].into_iter().chain(self.until()) {
            let (noun, named, count) = match &trigger.target {
                Target::Ranks(JobId(0), Some(named)) => ("rank", named.highest(), ranks),
                Target::Node(node) => ("node", node.0, nodes),
                _ => continue,
            };
            if named >= count {
                let mut error = InputError::new(format_args!(
                    "fault `{self}` names {noun} {named}, which does not exist"
                ));
                error.span = self.span();
                return Err(error.help(format_args!("the last {noun} is {}", count - 1)));
            }
        }
        Ok(())
    }
}

/// Two faults are the same wherever they were written.
impl PartialEq for Fault {
    fn eq(&self, other: &Self) -> bool {
        (&self.kind, &self.trigger) == (&other.kind, &other.trigger)
    }
}
