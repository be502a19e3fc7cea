//! The one source of everything in a run that could have gone another way.

mod pct;
mod starve;
mod tape;

use std::fmt;
use std::str::FromStr;

use pmisim_proto::server::Lane;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
pub(crate) use tape::Tape;

use crate::input::choose;
use crate::{Channel, InputError, Millis};

/// Makes a run's choices. The same answers give the same run.
///
/// The order of events comes from latencies or, for a chooser that [picks](Self::picks), from
/// turns: messages take no time, and wait on their channels until they are picked.
pub trait Chooser {
    /// A number below `bound`, which is not 0.
    fn below(&mut self, bound: u32) -> u32;

    /// How long the next message on a lane takes. Lanes keep their order whatever the answer.
    fn latency(&mut self, _lane: Lane) -> Millis {
        1 + Millis::from(self.below(10))
    }

    /// Whether it gives turns.
    fn picks(&self) -> bool {
        false
    }

    /// Takes the news that the next message on a channel waits for its turn.
    fn offer(&mut self, _channel: Channel) {}

    /// Takes back one of the offers, for delivery.
    fn pick(&mut self) -> Option<Channel> {
        None
    }
}

/// Draws that every chooser offers.
impl dyn Chooser + '_ {
    pub(crate) fn one_in(&mut self, times: u32) -> bool {
        self.below(times) == times - 1
    }

    pub(crate) fn one_of<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len() as u32) as usize]
    }

    /// Each item stays or goes by a coin, but one stays.
    pub(crate) fn some_of<T: Copy>(&mut self, items: &[T]) -> Vec<T> {
        let mut kept: Vec<T> = items.iter().copied().filter(|_| self.one_in(2)).collect();
        if kept.is_empty() && !items.is_empty() {
            kept.push(*self.one_of(items));
        }
        kept
    }
}

/// How a seed becomes an order of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// Each message takes 1 to 10 ms.
    #[default]
    Random,
    /// Probabilistic concurrency testing: links have priorities, which change at a few steps.
    Pct,
    /// As `Random`, but from some point on, a few links take far longer than the rest.
    Starve,
}

impl Schedule {
    pub(crate) const ALL: [(&str, Self); 3] =
        [("random", Self::Random), ("pct", Self::Pct), ("starve", Self::Starve)];

    pub(crate) fn chooser(self, seed: u64, ranks: u32) -> Box<dyn Chooser> {
        match self {
            Self::Random => Box::new(Seeded::new(seed)),
            Self::Pct => Box::new(pct::Pct::new(Seeded::new(seed), ranks)),
            Self::Starve => Box::new(starve::Starve::new(Seeded::new(seed), ranks)),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::ALL[*self as usize].0)
    }
}

impl FromStr for Schedule {
    type Err = InputError;

    fn from_str(word: &str) -> Result<Self, InputError> {
        choose("schedule", word, Self::ALL)
    }
}

/// Chooses at random from a seed, the same way on every machine.
#[derive(Clone, Debug)]
pub struct Seeded(ChaCha8Rng);

impl Seeded {
    /// The chooser for `seed`.
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// One whose answers have nothing to do with those of the same seed's other streams.
    pub(crate) fn stream(seed: u64, stream: u64) -> Self {
        let mut seeded = Self::new(seed);
        seeded.0.set_stream(stream);
        seeded
    }

    /// A guess at how many messages a job has. A rank sends from a few to a few hundred.
    fn span(&mut self, ranks: u32) -> u32 {
        ranks << (3 + self.below(5))
    }
}

impl Chooser for Seeded {
    #[inline]
    fn below(&mut self, bound: u32) -> u32 {
        ((u64::from(self.0.next_u32()) * u64::from(bound)) >> 32) as u32
    }
}

/// Lets messages take no time, for a cluster that follows the wall clock.
#[derive(Clone, Debug)]
pub struct Immediate(pub Seeded);

impl Chooser for Immediate {
    fn below(&mut self, bound: u32) -> u32 {
        self.0.below(bound)
    }

    fn latency(&mut self, _lane: Lane) -> Millis {
        0
    }
}
