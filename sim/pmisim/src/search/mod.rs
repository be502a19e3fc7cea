//! Finding failures that nobody has scripted, and shrinking them to a few lines.
//!
//! A [`Campaign`] tries many seeds, each with faults and an order of its own. An [`Exploration`]
//! tries every order. Like [`sweep`](crate::sweep), they take a function that runs a scenario, so
//! ranks and server can be your own.
//!
//! ```
//! use pmisim::search::Campaign;
//! use pmisim::{Scenario, Verdict};
//!
//! let scenario = pmisim::built_in("exchange")?.model("hydra-3.4.3")?;
//!
//! let report = Campaign::new(&scenario).seeds(200).run(Scenario::run)?;
//!
//! let assertion = report.findings.iter().find(|finding| finding.verdict == Verdict::Assertion);
//! assert!(assertion.unwrap().scenario.contains(r#"kind = "stray""#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod campaign;
mod exploration;
mod finding;
mod folder;
mod merge;
mod play;

use std::fmt;

pub use campaign::Campaign;
pub use exploration::{Exploration, Explored};
pub use finding::{Finding, Report};
pub use merge::{Merged, merge};
pub use pmisim_engine::FaultKinds;
pub use pmisim_engine::search::Recurs;

use crate::{InputError, Outcome};

/// More causes than this are one cause whose text differs each time.
const MAX_FINDINGS: usize = 500;

const STOPPED: &str = "it was stopped";

/// A number for whatever `Debug` shows.
fn digest(value: impl fmt::Debug) -> u64 {
    pmisim_proto::hash(0, format!("{value:?}").as_bytes())
}

/// A run that a stop has cut into shows nothing.
fn unless_stopped(
    is_stopped: fn() -> bool,
    run: impl FnOnce() -> Result<Outcome, InputError>,
) -> Result<Outcome, InputError> {
    let outcome = (!is_stopped()).then(run).filter(|_| !is_stopped());
    outcome.unwrap_or_else(|| Err(InputError::new(STOPPED)))
}

/// Why a search has stopped early. `Debug` reads as `Display` does, since a test prints that.
#[non_exhaustive]
pub struct Error {
    /// The scenario could not run, or a file could not be read or written.
    pub cause: InputError,
    /// What had been found by then.
    pub report: Box<Report>,
}

impl From<InputError> for Error {
    fn from(cause: InputError) -> Self {
        Self { cause, report: Box::default() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)?;
        self.report.findings.iter().try_for_each(|finding| write!(f, "\n{finding}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
