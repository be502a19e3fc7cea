//! Text with `{placeholders}`, which each rank fills in for itself.

use pmisim_proto::wire::{MAX_MESSAGE, push_decimal};
use pmisim_proto::{Identity, Text, binary};

use super::Scope;
use super::layout::Place;
use crate::input::{InputError, number};

/// Room for any message that a server refuses as too long.
const MAX_LENGTH: u32 = 8 * MAX_MESSAGE as u32;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Bytes(Vec<u8>),
    Repeated(u8, u32),
    Rank(Who),
    Address(Who),
    Size,
    Node,
    Leader,
    /// Of the node that the counter names.
    NthLeader,
    NthNeighbour,
    Appnum,
    Counter,
    Thread,
    Job,
    Parent,
    Spawned,
    Value,
    PmiJobId,
}

/// Whose rank or address.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Who {
    Own,
    Next,
    Previous,
    Counter,
}

const NAMED: [(&str, Part); 20] = [
    ("rank", Part::Rank(Who::Own)),
    ("next", Part::Rank(Who::Next)),
    ("prev", Part::Rank(Who::Previous)),
    ("address", Part::Address(Who::Own)),
    ("address:next", Part::Address(Who::Next)),
    ("address:prev", Part::Address(Who::Previous)),
    ("address:i", Part::Address(Who::Counter)),
    ("size", Part::Size),
    ("node", Part::Node),
    ("leader", Part::Leader),
    ("leader:i", Part::NthLeader),
    ("neighbour:i", Part::NthNeighbour),
    ("appnum", Part::Appnum),
    ("i", Part::Counter),
    ("thread", Part::Thread),
    ("job", Part::Job),
    ("parent", Part::Parent),
    ("spawned", Part::Spawned),
    ("value", Part::Value),
    ("pmijobid", Part::PmiJobId),
];

/// The directory that scripted ranks pretend to run in.
pub(crate) const DIRECTORY: &str = "<dir>";

/// What placeholders stand for in one step of one thread.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts<'a> {
    pub identity: Identity,
    pub place: Place<'a>,
    pub counter: u32,
    pub thread: u32,
    pub job: &'a [u8],
    pub parent: &'a [u8],
    pub spawned: &'a [u8],
    pub value: &'a [u8],
    pub pmi_jobid: Option<&'a [u8]>,
}

impl Template {
    pub fn parse(text: &str, scope: &Scope<'_>) -> Result<Self, InputError> {
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            parts.push(Part::Bytes(before.into()));
            let (part, after) = match (after.strip_prefix('{'), after.split_once('}')) {
                (Some(after), _) => (Part::Bytes(b"{".into()), after),
                (None, Some((name, after))) => (Part::parse(name, scope)?, after),
                (None, None) => {
                    return Err(InputError::new("a `{` is not closed")
                        .about("{")
                        .help("write `{{` for the character"));
                }
            };
            parts.push(part);
            rest = after;
        }
        parts.push(Part::Bytes(rest.into()));
        parts.retain(|part| !matches!(part, Part::Bytes(bytes) if bytes.is_empty()));
        let repeated = parts
            .iter()
            .map(|part| if let Part::Repeated(_, count) = part { u64::from(*count) } else { 0 });
        if repeated.sum::<u64>() > MAX_LENGTH.into() {
            return Err(InputError::new(format_args!(
                "the text expands to over {MAX_LENGTH} bytes"
            )));
        }
        Ok(Self(parts))
    }

    /// Fills the placeholders in, using `buffer` for the result.
    #[inline]
    pub(super) fn expand<'a>(&'a self, facts: &Facts<'_>, buffer: &'a mut Vec<u8>) -> Text<'a> {
        if let [Part::Bytes(bytes)] = self.0.as_slice() {
            return bytes.into();
        }
        buffer.clear();
        self.0.iter().for_each(|part| part.write(facts, buffer));
        // A value that is built from the last one could double at each step.
        buffer.truncate(2 * MAX_LENGTH as usize);
        buffer.as_slice().into()
    }

    pub(super) fn to_vec(&self, facts: &Facts<'_>) -> Vec<u8> {
        self.expand(facts, &mut Vec::new()).into_owned()
    }
}

impl Part {
    fn parse(name: &str, scope: &Scope<'_>) -> Result<Self, InputError> {
        if let Some((_, part)) = NAMED.iter().find(|named| named.0 == name) {
            return Ok(part.clone());
        }
        match name.as_bytes() {
            b"dir" => Ok(Self::Bytes(DIRECTORY.into())),
            [byte, b'*', ..] => Ok(Self::Repeated(*byte, number(&name[2..], 0..=MAX_LENGTH)?)),
            [b'0', b'x', hex @ ..] => {
                let mut bytes = Vec::new();
                let invalid = || {
                    InputError::new(format_args!("`{name}` is not whole bytes in hex")).about(name)
                };
                binary::decode(hex, &mut bytes)
                    .filter(|()| !hex.contains(&b'['))
                    .ok_or_else(invalid)?;
                Ok(Self::Bytes(bytes))
            }
            _ if scope.program(name).is_ok() => Ok(Self::Bytes(name.into())),
            _ => {
                let known = NAMED.iter().map(|named| named.0).chain(["dir"]).chain(scope.names());
                Err(InputError::unknown("placeholder", name, known))
            }
        }
    }

    #[inline]
    fn write(&self, facts: &Facts<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
            Self::Repeated(byte, count) => out.resize(out.len() + *count as usize, *byte),
            Self::Rank(who) => push_decimal(out, who.rank(facts) as i64),
            Self::Address(who) => out.extend_from_slice(&address(who.rank(facts))),
            Self::Size => push_decimal(out, facts.identity.size.into()),
            Self::Node => push_decimal(out, facts.place.node().0.into()),
            Self::Leader => push_decimal(out, facts.place.leader().0.into()),
            Self::NthNeighbour => push_decimal(out, facts.place.neighbour(facts.counter).0.into()),
            Self::NthLeader => push_decimal(out, facts.place.leader_of(facts.counter).0.into()),
            Self::Appnum => push_decimal(out, facts.identity.appnum.cast_signed().into()),
            Self::Counter => push_decimal(out, facts.counter.into()),
            Self::Thread => push_decimal(out, facts.thread.into()),
            Self::Job => out.extend_from_slice(facts.job),
            Self::Parent => out.extend_from_slice(facts.parent),
            Self::Spawned => out.extend_from_slice(facts.spawned),
            Self::Value => out.extend_from_slice(facts.value),
            Self::PmiJobId => {
                out.extend(facts.pmi_jobid.iter().flat_map(|id| [b"pmijobid=", *id, b";"].concat()))
            }
        }
    }
}

impl Who {
    fn rank(self, facts: &Facts<'_>) -> u64 {
        let (rank, size) =
            (u64::from(facts.identity.rank.0), u64::from(facts.identity.size.max(1)));
        match self {
            Self::Own => rank,
            Self::Next => (rank + 1) % size,
            Self::Previous => (rank + size - 1) % size,
            Self::Counter => facts.counter.into(),
        }
    }
}

/// Stands in for a rank's network address: SplitMix64 of `4 * rank + i` for `i` in `0..4`, in hex.
fn address(rank: u64) -> [u8; 64] {
    let mut hex = [0; 64];
    for (digits, i) in hex.chunks_exact_mut(16).zip(0..) {
        let word = (4 * rank + i).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        for (pair, byte) in digits.chunks_exact_mut(2).zip((word ^ word >> 31).to_be_bytes()) {
            pair.copy_from_slice(
                &[byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]),
            );
        }
    }
    hex
}
