//! Runs one scenario under many seeds.

use std::fmt;

use crate::{Expectation, InputError, Outcome, Scenario};

const VARIABLE: &str = "PMISIM_SEED";

/// Why a [`sweep`] failed. `Debug` reads as `Display` does, since that is what a test prints.
#[non_exhaustive]
pub enum SweepError {
    /// The scenario cannot run.
    Input(InputError),
    /// A run did not end as the scenario expects.
    Unexpected {
        /// Its seed.
        seed: u64,
        /// How it should have ended.
        expected: Expectation,
        /// How it ended.
        outcome: Box<Outcome>,
    },
    /// One seed gave two different runs, so no seed can be trusted to repeat.
    NotDeterministic {
        /// The seed.
        seed: u64,
        /// The two runs.
        outcomes: Box<[Outcome; 2]>,
    },
}

/// Calls `run` with the scenario under `seeds` seeds, counting up from its own, and stops at the
/// first that does not end as the scenario expects. If `PMISIM_SEED` is set, only that seed runs.
///
/// The first seed and a failing one run twice, to catch code that is not deterministic.
///
/// ```
/// pmisim::sweep(&pmisim::built_in("exchange")?, 100, pmisim::Scenario::run)?;
/// # Ok::<(), pmisim::SweepError>(())
/// ```
pub fn sweep(
    scenario: &Scenario,
    seeds: u64,
    mut run: impl FnMut(&Scenario) -> Result<Outcome, InputError>,
) -> Result<(), SweepError> {
    let (first, seeds) = pinned_seed()?.map_or((scenario.seed, seeds), |seed| (seed, 1));
    if seeds == 0 {
        return Err(InputError::new("a sweep needs at least one seed").into());
    }
    let mut scenario = scenario.clone();
    for seed in (0..seeds).map(|offset| first.wrapping_add(offset)) {
        scenario.seed = seed;
        let outcome = run(&scenario)?;
        let is_expected = scenario.expect.is_met_by(&outcome);
        if seed == first || !is_expected {
            let again = run(&scenario)?;
            if again != outcome {
                return Err(SweepError::NotDeterministic {
                    seed,
                    outcomes: [outcome, again].into(),
                });
            }
        }
        if !is_expected {
            let (expected, outcome) = (scenario.expect, outcome.into());
            return Err(SweepError::Unexpected { seed, expected, outcome });
        }
    }
    Ok(())
}

fn pinned_seed() -> Result<Option<u64>, InputError> {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => Ok(None),
        word => word.parse().map(Some).map_err(|_| {
            InputError::new(format_args!("{VARIABLE} is `{word}`, but must be a whole number"))
        }),
    }
}

impl From<InputError> for SweepError {
    fn from(error: InputError) -> Self {
        Self::Input(error)
    }
}

impl fmt::Display for SweepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(error) => error.fmt(f),
            Self::Unexpected { seed, expected, outcome } => write!(
                f,
                "expected {expected}, but seed {seed} gave\n{outcome}    rerun: with {VARIABLE}={seed} set"
            ),
            Self::NotDeterministic { seed, outcomes } => {
                writeln!(
                    f,
                    "seed {seed} gave two different runs, so the code is not deterministic"
                )?;
                for Outcome { verdict, summary, digest, .. } in outcomes.iter() {
                    writeln!(f, "  digest {digest:016x}, {verdict}: {summary}")?;
                }
                f.write_str(
                    "  help: write `biased;` in each `select!`. Then look for iteration over a \
                     `HashMap`, the real clock, random numbers, and state that outlives a run",
                )
            }
        }
    }
}

impl fmt::Debug for SweepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SweepError {}
