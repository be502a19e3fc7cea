//! A PMI protocol simulator and fault injector.
//!
//! A [`Scenario`] is a cluster, what its ranks do, and faults. Running it gives an [`Outcome`],
//! the same one every time for the same seed.
//!
//! ```
//! use pmisim::{Rank, Verdict};
//!
//! let outcome = pmisim::built_in("exchange")?.fault("drop rank=2 before=barrier")?.run()?;
//!
//! outcome.assert(Verdict::Hang, "was dropped");
//! assert_eq!(outcome.culprits, [Rank(2)]);
//! # Ok::<(), pmisim::InputError>(())
//! ```
//!
//! Ranks can also be async Rust, and a [`sweep`] tries many orders:
//!
//! ```
//! use pmisim::{CallError, Pmi, Scenario, Version};
//!
//! async fn rank(pmi: Pmi) -> Result<(), CallError> {
//!     pmi.init(Version::V2).await?;
//!     pmi.put(format!("rank-{}", pmi.rank()), "here").await?;
//!     pmi.barrier().await?;
//!     assert_eq!(pmi.get("rank-0").await?, b"here");
//!     pmi.finalize().await
//! }
//!
//! let scenario = Scenario::new(4).nodes(2).model("slurm-22.05.8")?.fault("delay rank=0")?;
//!
//! pmisim::sweep(&scenario, 100, |scenario| scenario.run_async(rank))?;
//! # Ok::<(), pmisim::SweepError>(())
//! ```

#[cfg(feature = "harness")]
mod harness;
#[cfg(feature = "search")]
pub mod search;
mod sweep;
#[cfg(feature = "tokio")]
pub mod tokio;

#[cfg(feature = "harness")]
pub use harness::Harness;
pub use pmisim_engine::{
    Basis, Event, Evidence, Expectation, Fault, InputError, Links, Model, Note, Outcome, Pmi,
    Scenario, Schedule, Server, TraceEntry, Verdict,
};
pub use pmisim_proto::client::Error as CallError;
pub use pmisim_proto::{
    Answer, App, Group, JobId, Rank, Request, Settings, Spawn, Version, settings,
};
pub use sweep::{SweepError, sweep};

/// The names of the built-in scenarios.
pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    pmisim_scenarios::ALL.iter().map(|scenario| scenario.0)
}

/// A built-in scenario, such as `wireup` or `exchange`.
pub fn built_in(name: &str) -> Result<Scenario, InputError> {
    let found = pmisim_scenarios::ALL.iter().find(|scenario| scenario.0.eq_ignore_ascii_case(name));
    found.ok_or_else(|| InputError::unknown("scenario", name, built_in_names()))?.1.parse()
}
