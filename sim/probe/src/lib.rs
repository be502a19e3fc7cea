//! Questions for a PMI server, and what follows from its answers. No I/O.
//!
//! A [`Probe`] is a small job whose ranks send raw requests. A [`Rank`] takes its steps, against a
//! model in [`Probe::simulate`] or in a real process that sends a [`Report`], and the result is a
//! [`Transcript`]. A launcher's transcripts can be [judged](judge), held against the
//! [`nearest`] model, or [fitted](fit()) with a new one.

mod agreement;
mod conformance;
mod fit;
mod form;
mod meaning;
mod message;
mod probe;
mod rank;
mod report;
mod simulate;
mod step;
mod transcript;

pub use agreement::{Answered, differences, nearest};
pub use conformance::{Conformance, judge};
pub use fit::{fit, to_toml};
pub use probe::{Class, Probe, Role};
pub use rank::{Birth, Event, Meeting, Rank, Surroundings, is_noted};
pub use report::{Hello, Report, Reporter};
pub use transcript::{Difference, Exit, Log, Site, Transcript};
