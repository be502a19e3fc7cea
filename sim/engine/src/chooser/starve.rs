//! Random latencies, but for a while a few lanes are very slow, as on a node that swaps.

use pmisim_proto::hash;
use pmisim_proto::server::Lane;

use super::{Chooser, Seeded};
use crate::{Channel, Millis};

/// Long enough for the others to finish a start-up, and short of the timeouts that programs set.
const STARVED: u32 = 300;

pub(super) struct Starve {
    dice: Seeded,
    salt: u64,
    /// One lane in so many starves.
    odds: u64,
    /// The numbers of the messages that can be hit.
    window: std::ops::Range<u32>,
    sent: u32,
}

impl Starve {
    pub fn new(mut dice: Seeded, ranks: u32) -> Self {
        let span = dice.span(ranks);
        let start = dice.below(span).saturating_sub(span / 2);
        let window = start..start + 1 + dice.below(span);
        let (salt, odds) = (dice.below(u32::MAX).into(), 2 + u64::from(dice.below(2 * ranks)));
        Self { dice, salt, odds, window, sent: 0 }
    }
}

impl Chooser for Starve {
    fn below(&mut self, bound: u32) -> u32 {
        self.dice.below(bound)
    }

    #[inline]
    fn latency(&mut self, lane: Lane) -> Millis {
        self.sent = self.sent.saturating_add(1);
        let name = (Channel::from(lane).index() as u64).to_le_bytes();
        if self.window.contains(&self.sent) && hash(self.salt, &name).is_multiple_of(self.odds) {
            return (STARVED + self.dice.below(STARVED)).into();
        }
        self.dice.latency(lane)
    }
}
