//! Why a model's setting is what it is.

use std::fmt;

/// What a setting rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The real program was run.
    Observed,
    /// Its source, its manual or a report by someone who ran it.
    Source,
    /// Nothing.
    Assumed,
}

impl Basis {
    pub(super) const ALL: [(&str, Self); 3] =
        [("observed", Self::Observed), ("source", Self::Source), ("assumed", Self::Assumed)];
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::ALL[*self as usize].0)
    }
}

/// The evidence for one setting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// Its kind.
    pub basis: Basis,
    /// The probe, file or report, or the reason for an assumption.
    pub note: String,
}

impl Evidence {
    pub(super) fn none() -> Self {
        Self { basis: Basis::Assumed, note: "no evidence is given".into() }
    }
}
