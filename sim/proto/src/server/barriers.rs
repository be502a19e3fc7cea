//! Open barriers. A proxy gathers its ranks in them, and the root gathers nodes.

use std::collections::{BTreeMap, VecDeque};

use crate::Group;

/// What tells one job's barriers apart. A plain barrier is the world's with tag 0.
pub(super) type BarrierKey = (Group, u32);

/// Threads can enter one key's barrier again before it is released, so each key has a queue of
/// rounds, oldest first.
#[derive(Debug)]
pub(super) struct Barriers<Member> {
    /// Kept apart because nearly every barrier is this one, and it then costs no tree.
    plain: VecDeque<Round<Member>>,
    others: BTreeMap<BarrierKey, VecDeque<Round<Member>>>,
}

#[derive(Debug)]
pub(super) struct Round<Member> {
    pub entered: Vec<Member>,
    expected: usize,
}

const PLAIN: &BarrierKey = &(Group::World, 0);

impl<Member> Round<Member> {
    pub fn is_full(&self) -> bool {
        self.entered.len() == self.expected
    }
}

impl<Member> Default for Barriers<Member> {
    fn default() -> Self {
        Self { plain: VecDeque::new(), others: BTreeMap::new() }
    }
}

impl<Member> Barriers<Member> {
    /// Adds `member` to the oldest round that lacks it, and says whether that is now full.
    /// `is_in` looks for the member among those who entered; `expected` sizes a new round.
    #[inline]
    pub fn enter(
        &mut self,
        key: &BarrierKey,
        member: Member,
        is_in: impl Fn(&[Member]) -> bool,
        expected: impl FnOnce() -> usize,
    ) -> bool {
        let rounds = if key == PLAIN {
            &mut self.plain
        } else {
            self.others.entry(key.clone()).or_default()
        };
        let open = rounds.iter().position(|round| !round.is_full() && !is_in(&round.entered));
        let at = open.unwrap_or_else(|| {
            let expected = expected();
            rounds.push_back(Round { entered: Vec::with_capacity(expected), expected });
            rounds.len() - 1
        });
        rounds[at].entered.push(member);
        rounds[at].is_full()
    }

    /// Takes the members of the oldest round, if it is full.
    pub fn release(&mut self, key: &BarrierKey) -> Option<Vec<Member>> {
        let rounds = if key == PLAIN { &mut self.plain } else { self.others.get_mut(key)? };
        let round = rounds.pop_front_if(|round| round.is_full())?;
        if rounds.is_empty() {
            self.others.remove(key);
        }
        Some(round.entered)
    }

    /// The open rounds of one key, oldest first.
    pub fn rounds(&self, key: &BarrierKey) -> impl Iterator<Item = &Round<Member>> {
        (if key == PLAIN { Some(&self.plain) } else { self.others.get(key) }).into_iter().flatten()
    }

    /// The keys that have an open round.
    pub fn keys(&self) -> impl Iterator<Item = &BarrierKey> {
        Some(PLAIN).filter(|_| !self.plain.is_empty()).into_iter().chain(self.others.keys())
    }
}
