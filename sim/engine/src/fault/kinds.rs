//! Sets of kinds of fault, as `--inject` names them.

use std::fmt;
use std::str::FromStr;

use super::{FAULT_KINDS, Kind};
use crate::InputError;
use crate::input::choose;

/// Some kinds of fault. Parse them from `none`, `legal`, `all`, or names with commas between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultKinds(u32);

impl FaultKinds {
    /// No kind.
    pub const NONE: Self = Self(0);
    /// The kinds under which a correct system passes.
    pub const LEGAL: Self = {
        let mut count = 0;
        while FAULT_KINDS[count].1 {
            count += 1;
        }
        Self((1 << count) - 1)
    };
    /// Every kind.
    pub const ALL: Self = Self((1 << FAULT_KINDS.len()) - 1);

    /// Their names, and whether each is legal.
    pub(crate) fn members(self) -> impl Iterator<Item = (&'static str, bool)> {
        let kinds = FAULT_KINDS.into_iter().zip(0..).filter(move |(_, bit)| self.0 >> bit & 1 == 1);
        kinds.map(|((name, is_legal, _), _)| (name, is_legal))
    }

    pub(crate) fn are_within(self, others: Self) -> bool {
        self.0 & !others.0 == 0
    }
}

impl std::ops::BitOr for FaultKinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitAnd for FaultKinds {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl<'a> FromIterator<&'a Kind> for FaultKinds {
    fn from_iter<I: IntoIterator<Item = &'a Kind>>(kinds: I) -> Self {
        let bit = |kind: &Kind| FAULT_KINDS.iter().position(|known| known.0 == kind.name());
        Self(kinds.into_iter().filter_map(bit).fold(0, |bits, bit| bits | 1 << bit))
    }
}

impl FromStr for FaultKinds {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let sets = [("none", Self::NONE), ("legal", Self::LEGAL), ("all", Self::ALL)];
        let kinds = FAULT_KINDS.into_iter().zip(0..).map(|(kind, bit)| (kind.0, Self(1 << bit)));
        let choices = sets.into_iter().chain(kinds);
        text.split(',').try_fold(Self::NONE, |all, word| {
            Ok(all | choose("fault", word.trim(), choices.clone())?)
        })
    }
}

impl fmt::Display for FaultKinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NONE => f.pad("none"),
            Self::LEGAL => f.pad("legal"),
            Self::ALL => f.pad("all"),
            _ => f.pad(&self.members().map(|kind| kind.0).collect::<Vec<_>>().join(",")),
        }
    }
}
