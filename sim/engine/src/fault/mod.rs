//! A fault: a kind, a target, and a trigger in protocol terms. [`text`] reads and writes them.

mod text;

use std::ops::Range;

use pmisim_proto::{Call, JobId, NodeId, Status};
pub use text::FAULT_KINDS;

use crate::Millis;
use crate::input::InputError;
use crate::ranges::Ranges;

/// Something that goes wrong in a run. Parse one from text such as `drop rank=2 before=barrier`.
#[derive(Clone, Debug)]
pub struct Fault {
    pub(crate) kind: Kind,
    pub(crate) trigger: Trigger,
    pub(crate) span: Option<Range<usize>>,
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
    Corrupt(Option<u32>),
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

/// Which messages a fault acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trigger {
    pub target: Target,
    /// Replies rather than requests.
    pub after: bool,
    /// `None` is any call.
    pub call: Option<Call>,
    /// Counted on each link by itself. `None` is every one.
    pub nth: Option<u32>,
    pub key: Option<String>,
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

    pub fn acts_at_launch(&self) -> bool {
        matches!(self, Self::CloseFd | Self::Env(..))
    }
}

impl Fault {
    /// Where the fault stands in its scenario file, in bytes.
    pub fn span(&self) -> Option<Range<usize>> {
        self.span.clone()
    }

    /// The event that a `hold` waits for.
    pub(crate) fn until(&self) -> Option<&Trigger> {
        if let Kind::Hold(until) = &self.kind { until.as_deref() } else { None }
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
