//! A key-value store that keeps its bytes in one allocation.
//!
//! A map of owned strings costs two allocations a key, which is most of a small run's time and of a
//! large run's memory. This crate can take no dependency that would do it for us.

use crate::hash;

/// The most bytes in one store; a client that puts without end is refused here.
const MAX_BYTES: usize = 1 << 30;

/// Keys and values, each with a note of the owner's.
#[derive(Debug, Default)]
pub(super) struct Store<Note> {
    bytes: Vec<u8>,
    entries: Vec<Entry<Note>>,
    /// Open addressing: 32 bits of a key's hash, and its entry's index plus one. Zero is free.
    table: Vec<(u32, u32)>,
}

#[derive(Debug)]
struct Entry<Note> {
    start: u32,
    key: u32,
    value: u32,
    note: Note,
}

/// Names an entry for as long as the store lives.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot(u32);

impl<Note: Default> Store<Note> {
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        if self.table.is_empty() {
            return None;
        }
        self.table[self.probe(key, hash(0, key) as u32)].1.checked_sub(1).map(Slot)
    }

    /// Sets a key's value and keeps its note. `None` if the store is full.
    #[inline]
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Option<Slot> {
        if self.bytes.len()
            + key.len()
            + value.len()
            + size_of::<Entry<Note>>() * self.entries.len()
            > MAX_BYTES
        {
            return None;
        }
        if self.entries.len() * 2 >= self.table.len() {
            self.grow();
        }
        let hashed = hash(0, key) as u32;
        let at = self.probe(key, hashed);
        if self.table[at].1 == 0 {
            self.entries.push(Entry {
                start: 0,
                key: key.len() as u32,
                value: 0,
                note: Note::default(),
            });
            self.table[at] = (hashed, self.entries.len() as u32);
        }
        let slot = Slot(self.table[at].1 - 1);
        let entry = &mut self.entries[slot.0 as usize];
        (entry.start, entry.value) = (self.bytes.len() as u32, value.len() as u32);
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        Some(slot)
    }

    /// An entry's key and value.
    #[inline]
    pub fn pair(&self, slot: Slot) -> (&[u8], &[u8]) {
        let entry = &self.entries[slot.0 as usize];
        self.bytes[entry.start as usize..][..(entry.key + entry.value) as usize]
            .split_at(entry.key as usize)
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.find(key).map(|slot| self.pair(slot).1)
    }

    /// Every entry, in the order of the first puts.
    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<Note> {
        (0..self.entries.len() as u32).map(Slot)
    }

    #[inline]
    pub fn note(&mut self, slot: Slot) -> &mut Note {
        &mut self.entries[slot.0 as usize].note
    }

    /// Where `key` is in the table, or else where it would go.
    #[inline]
    fn probe(&self, key: &[u8], hashed: u32) -> usize {
        let mask = self.table.len() - 1;
        let mut at = hashed as usize & mask;
        loop {
            match self.table[at] {
                (_, 0) => return at,
                (theirs, index) if theirs == hashed && self.pair(Slot(index - 1)).0 == key => {
                    return at;
                }
                _ => at = (at + 1) & mask,
            }
        }
    }

    fn grow(&mut self) {
        if self.table.is_empty() {
            self.bytes.reserve(512);
        }
        let size = (self.table.len() * 2).max(16);
        let old = std::mem::replace(&mut self.table, vec![(0, 0); size]);
        for cell in old.into_iter().filter(|cell| cell.1 != 0) {
            let mut at = cell.0 as usize & (size - 1);
            while self.table[at].1 != 0 {
                at = (at + 1) & (size - 1);
            }
            self.table[at] = cell;
        }
    }
}
