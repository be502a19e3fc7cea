//! Sweeps over seeds, and the builder.

use std::cell::Cell;

use pmisim::{CallError, Pmi, Scenario, SweepError, Verdict, Version, sweep};

/// Reads a neighbour's key with no barrier, which works only if the neighbour is quick.
async fn racy(pmi: Pmi) -> Result<(), CallError> {
    pmi.init(Version::V1_1).await?;
    pmi.put(format!("key-{}", pmi.rank()), "value").await?;
    if pmi.rank().0 == 0 {
        pmi.get("key-1").await?;
    }
    pmi.finalize().await
}

#[test]
fn a_sweep_finds_a_race_and_its_seed_repeats_it() {
    let passes =
        |seed| Scenario::new(2).seed(seed).run_async(racy).unwrap().verdict == Verdict::Pass;
    let lucky = (0..100).find(|&seed| passes(seed)).unwrap();

    let error = sweep(&Scenario::new(2).seed(lucky), 100, |run| run.run_async(racy)).unwrap_err();

    let SweepError::Unexpected { seed, outcome, .. } = &error else { panic!("{error}") };
    assert!((lucky..*seed).all(passes) && *seed > lucky);
    assert_eq!(**outcome, Scenario::new(2).seed(*seed).run_async(racy).unwrap());
    assert!(format!("{error:?}").ends_with(&format!("PMISIM_SEED={seed} set")), "{error:?}");
}

#[test]
fn another_failure_than_the_expected_one_shows_both() {
    let scenario =
        pmisim::built_in("dropped-connection").unwrap().expect(Verdict::Hang, "rank 2 failed");

    let error = sweep(&scenario, 10, Scenario::run).unwrap_err().to_string();

    assert!(error.starts_with("expected hang with the cause \"rank 2 failed\""), "{error}");
    assert!(error.contains("rank 3 failed"), "{error}");
}

#[test]
fn state_that_outlives_a_run_is_caught_although_every_run_passes() {
    let is_cached = &Cell::new(false);
    let rank = |pmi: Pmi| async move {
        pmi.init(Version::V1_1).await?;
        if !is_cached.replace(true) {
            pmi.get("PMI_process_mapping").await?;
        }
        pmi.finalize().await
    };

    let error = sweep(&Scenario::new(1), 10, |run| run.run_async(rank)).unwrap_err();

    assert!(matches!(error, SweepError::NotDeterministic { seed: 0, .. }), "{error}");
}

#[test]
fn a_sweep_of_no_seeds_is_no_pass() {
    assert!(sweep(&pmisim::built_in("exchange").unwrap(), 0, Scenario::run).is_err());
}

#[test]
fn the_builder_says_what_a_file_says() -> Result<(), SweepError> {
    let file = crate::scenario(
        "n = 6\nnodes = 2\nppn = 2\nseed = 5\nmodel = 'flux'\nexpect = 'hang'\ncause = 'x'\n\
         [settings]\nrewrite = 'refused'",
    );

    let built = Scenario::new(6).nodes(2).ppn(2).seed(5).expect(Verdict::Hang, "x");

    assert_eq!(built.model("flux")?.set("rewrite", "refused")?, file);
    Ok(())
}

#[test]
#[should_panic = "expected hang, but got\npass: 4 ranks finished"]
fn a_failed_assertion_shows_the_report() {
    pmisim::built_in("exchange").unwrap().run().unwrap().assert(Verdict::Hang, "");
}

#[test]
fn a_variable_pins_the_seed() {
    let rerun = |seed| {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        let output = test.arg("a_sweep_tries_each_seed").env("PMISIM_SEED", seed).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };

    assert!(rerun("41").contains("the sweep ran [41, 41]"), "{}", rerun("41"));
    assert!(rerun("4x").contains("PMISIM_SEED is `4x`"), "{}", rerun("4x"));
}

#[test]
fn a_sweep_tries_each_seed_from_the_scenarios_own() {
    let mut seeds = Vec::new();
    let run = |scenario: &Scenario| {
        seeds.push(scenario.seed);
        scenario.run()
    };

    sweep(&pmisim::built_in("exchange").unwrap().seed(5), 3, run).unwrap();

    assert!(seeds == [5, 5, 6, 7], "the sweep ran {seeds:?}");
}
