//! How MPICH stores binary values in a store that takes only short text.
//!
//! Bytes become upper-case hex, and a run of two or more zeros becomes `[COUNT]`. Data that does
//! not fit one value is cut into segments: `KEY` holds `segments=N`, and `KEY-seg-I/N` hold the
//! pieces.

use crate::wire::{find, integer, push_decimal};

/// The most that a value may decode to, since a few bytes can name a long run of zeros.
pub const MAX_BYTES: usize = 16 << 20;

/// Encodes `data` as one value.
pub fn encode(data: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(2 * data.len());
    for run in data.chunk_by(|&a, &b| a == 0 && b == 0) {
        if let [byte] = *run {
            text.extend(
                [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)]),
            );
        } else {
            text.push(b'[');
            push_decimal(&mut text, run.len() as i64);
            text.push(b']');
        }
    }
    text
}

/// Appends the bytes that `text` encodes to `data`. `None` if it is malformed or too much.
pub fn decode(mut text: &[u8], data: &mut Vec<u8>) -> Option<()> {
    let digit = |b: &u8| char::from(*b).to_digit(16);
    while data.len() <= MAX_BYTES {
        text = match text {
            [] => return Some(()),
            [b'[', rest @ ..] => {
                let end = find(b']', rest)?;
                let zeros = integer(&rest[..end]).filter(|&zeros: &usize| zeros <= MAX_BYTES)?;
                data.resize(data.len() + zeros, 0);
                &rest[end + 1..]
            }
            [high, low, rest @ ..] => {
                data.push((digit(high)? << 4 | digit(low)?) as u8);
                rest
            }
            [_] => return None,
        };
    }
    None
}

/// How many bytes go into a segment. Data of this size or more is segmented.
pub(crate) fn segment_size(vallen_max: u32) -> usize {
    (vallen_max.saturating_sub(2) as usize / 2).max(1)
}

/// The key of a segment, counting from 1.
pub(crate) fn segment_key(key: &[u8], index: usize, count: usize) -> Vec<u8> {
    [key, format!("-seg-{index}/{count}").as_bytes()].concat()
}

pub(crate) fn segment_header(count: usize) -> Vec<u8> {
    format!("segments={count}").into_bytes()
}

/// The number of segments, if `value` announces some.
pub(crate) fn segment_count(value: &[u8]) -> Option<usize> {
    integer(value.strip_prefix(b"segments=")?).filter(|&count| count > 0)
}
