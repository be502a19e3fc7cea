//! Building a scenario in Rust. Each method stands for the file's key of the same name.

use super::{Expectation, Model, Scenario};
use crate::{InputError, Schedule, Verdict};

impl Scenario {
    /// A job of `n` ranks on one node, under the `reference` model. It has no steps, so run it with
    /// [`run_async`](Self::run_async).
    pub fn new(n: u32) -> Self {
        Self { n, ..Self::default() }
    }

    /// Spreads the ranks over this many nodes.
    #[must_use]
    pub fn nodes(self, nodes: u32) -> Self {
        Self { nodes: Some(nodes), ..self }
    }

    /// Deals ranks to nodes this many at a time.
    #[must_use]
    pub fn ppn(self, ppn: u32) -> Self {
        Self { ppn: Some(ppn), ..self }
    }

    /// Picks the order of events.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Says how the seed becomes an order.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Takes a built-in model, in place of all settings so far.
    pub fn model(self, name: &str) -> Result<Self, InputError> {
        Ok(Self { model: Model::built_in(name)?, ..self })
    }

    /// Changes one of the model's settings, such as `rewrite` to `first-wins`.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self, InputError> {
        self.model.set(name, value).map(|()| self)
    }

    /// Adds a fault, such as `drop rank=2 before=barrier`.
    pub fn fault(mut self, fault: &str) -> Result<Self, InputError> {
        self.faults.push(fault.parse()?);
        Ok(self)
    }

    /// Says how it should end: with this verdict, and a summary that contains `cause`.
    #[must_use]
    pub fn expect(self, verdict: Verdict, cause: &str) -> Self {
        Self { expect: Expectation::new(verdict, cause), ..self }
    }
}
