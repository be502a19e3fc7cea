//! The one source of everything in a run that could have gone another way.

use pmisim_proto::server::Lane;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::Millis;

/// Makes a run's choices. The same answers give the same run.
pub trait Chooser {
    /// A number below `bound`, which is not 0.
    fn below(&mut self, bound: u32) -> u32;

    /// How long the next message on a lane takes. Lanes keep their order whatever the answer.
    fn latency(&mut self, _lane: Lane) -> Millis {
        1 + Millis::from(self.below(10))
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
