//! Probabilistic concurrency testing, after Burckhardt, Kothari, Musuvathi and Nagarakatte (2010).
//!
//! A link stands for a thread. The one with the highest priority runs as far as it can, and at a
//! few steps the running one drops below all others. So a race that needs one rank to be far ahead
//! is as likely as one between neighbouring messages.

use std::collections::BinaryHeap;

use super::{Chooser, Seeded};
use crate::Channel;

const MAX_CHANGES: u32 = 4;

pub(super) struct Pct {
    dice: Seeded,
    /// By link. Those that have dropped have at most `MAX_CHANGES`.
    priorities: Vec<u32>,
    ready: BinaryHeap<(u32, Channel)>,
    /// The steps at which the running link drops, the next one last.
    changes: Vec<u32>,
    step: u32,
}

impl Pct {
    pub fn new(mut dice: Seeded, ranks: u32) -> Self {
        let span = dice.span(ranks);
        let mut changes: Vec<_> =
            (0..dice.below(MAX_CHANGES + 1)).map(|_| dice.below(span)).collect();
        changes.sort_unstable_by(|a, b| b.cmp(a));
        Self { dice, priorities: Vec::new(), ready: BinaryHeap::new(), changes, step: 0 }
    }
}

impl Chooser for Pct {
    fn below(&mut self, bound: u32) -> u32 {
        self.dice.below(bound)
    }

    fn picks(&self) -> bool {
        true
    }

    #[inline]
    fn offer(&mut self, channel: Channel) {
        while self.priorities.len() <= channel.link() {
            self.priorities.push(MAX_CHANGES + 1 + self.dice.below(1 << 30));
        }
        self.ready.push((self.priorities[channel.link()], channel));
    }

    #[inline]
    fn pick(&mut self) -> Option<Channel> {
        loop {
            let (offered, channel) = self.ready.pop()?;
            let priority = &mut self.priorities[channel.link()];
            if self.changes.pop_if(|&mut step| step <= self.step).is_some() {
                *priority = self.changes.len() as u32;
            }
            if offered == *priority {
                self.step = self.step.saturating_add(1);
                return Some(channel);
            }
            self.ready.push((*priority, channel));
        }
    }
}
