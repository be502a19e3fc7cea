//! The simulator through the library: scripted and async ranks against the one server.

#[macro_use]
#[path = "../common/snapshot.rs"]
mod snapshot;

mod calls;
mod campaigns;
mod explanations;
mod explorations;
mod faults;
mod files;
mod models;
mod own_code;
mod probes;
mod properties;
mod reduction;
mod sweeps;
mod tasks;
mod workloads;

use pmisim::{Outcome, Scenario, Verdict};

/// A scenario from the text of its file, less the first line.
fn scenario(text: &str) -> Scenario {
    format!("format = 1\n{text}").parse().unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

fn with_faults(mut scenario: Scenario, faults: &[&str]) -> Scenario {
    scenario.faults.extend(faults.iter().map(|fault| fault.parse().unwrap()));
    scenario
}

/// Four ranks on two nodes that put, meet and get, under these faults.
fn exchange(faults: &[&str]) -> Scenario {
    with_faults(pmisim::built_in("exchange").unwrap(), faults)
}

/// Checks verdict and summary under many seeds, and returns the first seed's outcome.
#[track_caller]
fn ends(mut scenario: Scenario, verdict: Verdict, summary: &str) -> Outcome {
    let mut outcome = None;
    for seed in (0..30).rev() {
        scenario.seed = seed;
        let outcome = outcome.insert(scenario.run().unwrap());
        assert!(
            outcome.verdict == verdict && outcome.summary.contains(summary),
            "seed {seed}: {outcome}"
        );
    }
    outcome.unwrap()
}

#[track_caller]
fn passes(text: &str) -> Outcome {
    ends(scenario(text), Verdict::Pass, "finished")
}

fn trace(scenario: &Scenario) -> Vec<String> {
    let mut lines = Vec::new();
    scenario.trace(|entry| lines.push(entry.to_string())).unwrap();
    lines
}
