//! A hash that is the same in every run, unlike the standard library's.

/// Hashes `bytes`, starting from `seed`. Quick and portable; not cryptographic.
#[inline]
pub fn hash(seed: u64, bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let start = fold(seed, bytes.len() as u64);
    let state = words.iter().fold(start, |state, word| fold(state, u64::from_le_bytes(*word)));
    fold(state, tail.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

#[inline]
fn fold(state: u64, word: u64) -> u64 {
    let product = u128::from(state ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
