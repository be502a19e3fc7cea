//! What holds for every seed, layout and set of faults.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use pmisim::settings::Entry;
use pmisim::{Model, Scenario, Verdict};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{scenario, trace};

/// Makes nearly every kind of call; those under `2:` only with PMI-2, and under `1:` with PMI-1.
const WORKLOAD: &str = r#"
steps = [
  "init threaded=true",
  "get key=PMI_process_mapping",
  "put key=k{rank} value={address}",
  "put key=b{rank} binary=true value={0x0000}{address}{x*600}",
  "0: put key=again value=old",
  "0: publish service=s port=p",
  "barrier",
  "threads left right",
  "lookup service=s expect=p",
  #1 "barrier group=node",
  #2 "put-node-attr key=a{rank} value=v", "get-node-attr key=a{rank} wait=true",
  #2 "ring value={rank} expect={prev},{next}",
  "0: spawn program=child n=3 preput.port=p",
  "0: sync spawned",
  "barrier",
  "put key=again value=new",
  "barrier",
  "get key=again expect=new",
  "finalize",
]
[programs]
left = ["get key=k{prev} expect={address:prev}"]
right = ["get key=k{next} expect={address:next}", "get key=b{next} binary=true expect={0x0000}{address:next}{x*600}"]
child = ["init", "get key=port expect=p", "barrier", "sync parent", "finalize"]
"#;

const LEGAL: [&str; 8] = [
    "delay by=3ms",
    "delay by=1s",
    "hold",
    "split",
    "merge",
    "stall",
    "stall for=40ms",
    "stray does=babbles",
];
const VISIBLE: [&str; 5] = ["disconnect", "exit", "exit code=0", "kill", "fail"];
const SILENT: [&str; 5] = ["drop", "duplicate", "truncate", "corrupt", "partition"];

fn trigger() -> impl Strategy<Value = String> {
    let target = select(vec![
        "rank=0",
        "rank=1",
        "job=0",
        "job=1",
        "job=1 rank=2",
        "node=0",
        "node=1",
        "root=true",
    ]);
    let call = select(vec![
        "any", "init", "put", "get", "barrier", "spawn", "lookup", "finalize", "launch",
    ]);
    let nth = select(vec!["", "nth=1", "nth=2", "nth=5"]);
    (target, select(vec!["before", "after"]), call, nth)
        .prop_map(|(target, side, call, nth)| format!("{target} {side}={call} {nth}"))
}

fn run_under(kinds: Vec<&'static str>, most: usize) -> impl Strategy<Value = Scenario> {
    let fault = (select(kinds), trigger(), prop::option::of(trigger())).prop_map(
        |(kind, trigger, until)| match until {
            Some(until) if kind == "hold" => format!("hold {trigger} until='{until}'"),
            _ => format!("{kind} {trigger}"),
        },
    );
    (2..10_u32, 2..4_u32, 1..4_u32, 1..=2, any::<u64>(), vec(fault, 0..=most)).prop_map(
        |(n, nodes, ppn, pmi, seed, faults)| {
            let mut scenario = scenario(&format!(
                "n = {n}\nnodes = {nodes}\nppn = {ppn}\npmi = {pmi}{}",
                WORKLOAD.replace(&format!("#{pmi}"), "")
            ));
            (scenario.seed, scenario.faults) =
                (seed, faults.iter().map(|fault| fault.parse().unwrap()).collect());
            scenario
        },
    )
}

/// Each setting of each built-in model or scenario that differs from the reference.
static QUIRKS: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let usual = Model::default().settings.entries();
    let models = Model::built_in_names().map(|name| Model::built_in(name).unwrap());
    let changed = pmisim::built_in_names().map(|name| pmisim::built_in(name).unwrap().model);
    let mut quirks = Vec::new();
    for entry in models.chain(changed).flat_map(|model| model.settings.entries()) {
        if !usual.contains(&entry) && !quirks.contains(&entry) {
            quirks.push(entry);
        }
    }
    quirks
});

/// A launcher that no vendor has built, of quirks that some have.
pub fn with_quirks(scenario: impl Strategy<Value = Scenario>) -> impl Strategy<Value = Scenario> {
    (scenario, vec(select(&QUIRKS[..]), 0..12)).prop_map(|(mut scenario, quirks)| {
        for quirk in quirks.iter().filter(|quirk| quirk.name != "variables") {
            let mut settings = scenario.model.settings.clone();
            settings.set(&quirk.name, &quirk.text).unwrap();
            if settings.contradiction().is_none() {
                scenario.model.settings = settings;
            }
        }
        scenario
    })
}

pub fn config(cases: u32) -> ProptestConfig {
    let scale = std::env::var("PMISIM_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    ProptestConfig {
        cases: cases * scale,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn reference_passes_under_any_legal_faults(scenario in run_under(LEGAL.into(), 8)) {
        let outcome = scenario.run().unwrap();
        prop_assert_eq!(outcome.verdict, Verdict::Pass, "{}\n{}", outcome, scenario.to_toml().0);
    }

    #[test]
    fn reference_never_hangs_on_a_fault_that_it_can_see(scenario in run_under([&LEGAL[..], &VISIBLE].concat(), 4)) {
        let outcome = scenario.run().unwrap();
        prop_assert!(outcome.launcher_status.is_some(), "{}\n{}", outcome, scenario.to_toml().0);
    }

    #[test]
    fn a_seed_gives_one_trace_and_one_outcome(scenario in run_under([&LEGAL[..], &VISIBLE, &SILENT].concat(), 3)) {
        let saved: Scenario = scenario.to_toml().0.parse().unwrap();
        prop_assert_eq!(trace(&scenario), trace(&saved));
        prop_assert_eq!(scenario.run(), saved.trace(drop));
    }

    #[test]
    fn any_mix_of_quirks_gives_an_explained_verdict_and_can_be_saved(
        scenario in with_quirks(run_under([&LEGAL[..], &["disconnect", "exit", "kill", "fail"], &SILENT].concat(), 2))
    ) {
        let (outcome, text) = (scenario.run().unwrap(), scenario.to_toml().0);
        let all_finished = format!("{} ranks in 2 jobs finished", scenario.n + 3);
        prop_assert!(outcome.verdict != Verdict::Pass || outcome.summary == all_finished, "{}\n{}", outcome, text);
        prop_assert!(!outcome.cause.contains("nothing more is known"), "{}\n{}", outcome, text);
        prop_assert_eq!(text.parse::<Scenario>().unwrap().run().unwrap(), outcome);
    }

    #[test]
    fn every_form_of_mapping_has_each_rank_on_its_node(
        form in select(vec!["shortened", "blocks", "repeats", "slots"]),
        numbers in select(vec!["per-job", "cluster"]),
        placement in select(vec!["continued", "every-node"]),
        (n, nodes, ppn, children) in (1..30_u32, 1..6_u32, 1..5_u32, 1..30_u32),
    ) {
        // Slots describe one round of one way of dealing. Past that, the real Hydra's are wrong too.
        let (placement, children) = match form {
            "slots" => ("continued", children.min(nodes * ppn)),
            _ => (placement, children),
        };
        let steps = "'init', 'get key=PMI_process_mapping'";
        let outcome = scenario(&format!(
            "n = {n}\nnodes = {nodes}\nppn = {ppn}\nsteps = [{steps}, '0: spawn program=c n={children}', 'finalize']
            programs.c = [{steps}, 'finalize']
            settings = {{ mapping = '{form}', mapping-nodes = '{numbers}', placement = '{placement}' }}"
        )).run().unwrap();
        prop_assert_eq!(outcome.verdict, Verdict::Pass, "{}", outcome);
    }

    #[test]
    fn every_hang_has_a_cause_that_names_a_fault(scenario in run_under(vec!["drop", "partition", "truncate"], 2)) {
        let outcome = scenario.run().unwrap();
        let is_named = ["dropped", "lost", "cut short"].iter().any(|fate| outcome.cause.contains(fate));
        prop_assert!(outcome.verdict != Verdict::Hang || is_named, "{}\n{}", outcome, scenario.to_toml().0);
    }
}

#[test]
fn different_seeds_give_different_orders() {
    let mut scenario = pmisim::built_in("exchange").unwrap();

    let digests: BTreeSet<u64> = (0..100)
        .map(|seed| {
            scenario.seed = seed;
            scenario.run().unwrap().digest
        })
        .collect();

    assert_eq!(digests.len(), 100);
}

/// A new release of the random number generator, or another machine, must not change a run.
#[test]
fn a_seed_means_the_same_everywhere() {
    assert_eq!(pmisim::built_in("wireup").unwrap().run().unwrap().digest, 0xfa87_0542_ad1a_4e23);
}
