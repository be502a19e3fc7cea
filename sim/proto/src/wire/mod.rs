//! Framing and fields of both wire formats.
//!
//! PMI-1 is a line of `name=value` words, except for spawn, which is a block of one field a line.
//! PMI-2 is a six-byte decimal length, then `name=value;` fields in which `;;` stands for `;`.

mod decoder;
mod fields;
mod writer;

use std::fmt;

pub use decoder::Decoder;
pub(crate) use fields::{Field, Fields};
pub(crate) use writer::Writer;
pub use writer::push_decimal;

/// The longest message that a client or a server accepts, all blocks of a spawn together.
pub const MAX_MESSAGE: usize = 256 * 1024;

/// The width of PMI-2's length header.
pub(crate) const HEADER: usize = 6;

/// A wire format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wire {
    /// PMI-1.
    #[default]
    One,
    /// PMI-2.
    Two,
}

/// One whole message without its header or its final newline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// How it was framed. One connection can mix both: PMI-2 opens with a PMI-1 line.
    pub wire: Wire,
    /// The fields.
    pub body: &'a [u8],
}

/// Why bytes are not PMI.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WireError(Box<(String, String)>);

impl WireError {
    #[cold]
    pub(crate) fn new(problem: impl fmt::Display, bytes: &[u8]) -> Self {
        Self(Box::new((problem.to_string(), Quoted(bytes).to_string())))
    }
}

impl fmt::Display for WireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.0.0, self.0.1)
    }
}

impl std::error::Error for WireError {}

/// Shows a peer's bytes in backquotes: escaped, so that they cannot steer a terminal, and cut
/// short.
#[derive(Clone, Copy, Debug)]
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 80;
        let escaped = |bytes: &[u8]| bytes.escape_ascii().to_string().replace('`', "\\x60");
        match self.0.split_at_checked(SHOWN) {
            Some((head, [_, ..])) => write!(f, "`{}...` ({} bytes)", escaped(head), self.0.len()),
            _ => write!(f, "`{}`", escaped(self.0)),
        }
    }
}

/// The position of `byte`, eight bytes at a time. The standard library does not export its
/// `memchr`.
#[inline(always)]
pub(crate) fn find(byte: u8, bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let (words, tail) = bytes.as_chunks::<8>();
    for (i, word) in words.iter().enumerate() {
        let zeroed = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
        let hits = zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7);
        if hits != 0 {
            return Some(i * 8 + hits.trailing_zeros() as usize / 8);
        }
    }
    tail.iter().position(|&b| b == byte).map(|at| words.len() * 8 + at)
}

/// A decimal integer with an optional minus sign.
#[inline]
pub(crate) fn integer<T: TryFrom<i64>>(text: &[u8]) -> Option<T> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let add = |sum: i64, &b: &u8| b.is_ascii_digit().then(|| sum * 10 + i64::from(b - b'0'));
    T::try_from(sign * digits.iter().try_fold(0, add)?).ok()
}
