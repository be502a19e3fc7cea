//! The reduced search misses no ending, and nothing that a rank could see.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use pmisim::search::Exploration;
use pmisim::{InputError, Outcome, Scenario, Schedule};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use crate::properties::{config, with_quirks};
use crate::{scenario, with_faults};

/// Steps that race with each other. They are raw, so every reply is noted.
const FAMILIES: [&[&str]; 4] = [
    &[
        "v1 cmd=put kvsname=kvs_0 key=k value=v{rank}",
        "v1 cmd=put kvsname=kvs_0 key=k value=w{rank}",
        "v1 cmd=get kvsname=kvs_0 key=k",
        "v1 cmd=get kvsname=kvs_0 key=k",
    ],
    &["v2 cmd=kvs-put;key=k;value=v{rank};", "v2 cmd=kvs-get;jobid=kvs_0;srcid=-1;key=k;"],
    &[
        "v2 cmd=info-putnodeattr;key=k;value=v{rank};",
        "v2 cmd=info-getnodeattr;key=k;wait=FALSE;",
        "v2 cmd=info-getnodeattr;key=k;wait=TRUE;",
    ],
    &[
        "v1 cmd=publish_name service=s port=p{rank}",
        "v1 cmd=unpublish_name service=s",
        "v1 cmd=lookup_name service=s",
    ],
];

const OTHERS: [&str; 14] = [
    "put key=k value=c{rank}",
    "get key=k result=any",
    "get key=k{next}",
    "threads meet read",
    "threads meet write",
    "spawn program=child",
    "ring value={rank} result=any",
    "barrier group=node result=any",
    "repeat 3 get-universe-size result=any",
    "sleep 5ms",
    "close",
    "exit 0",
    "exit 3",
    "abort code=2",
];

const PROGRAMS: &str = r#"
[programs]
meet = ["barrier"]
read = ["v1 cmd=get kvsname=kvs_0 key=k"]
write = ["put key=k value=t{rank}"]
child = ["init", "v1 cmd=get kvsname=kvs_0 key=k", "finalize"]
"#;

const KINDS: [&str; 14] = [
    "disconnect",
    "exit",
    "exit code=0",
    "kill",
    "fail",
    "drop",
    "duplicate",
    "partition",
    "truncate at=9",
    "split at=9",
    "merge",
    "hold",
    "hold until='rank=1 after=put'",
    "stray does=stammers",
];

fn faults() -> impl Strategy<Value = Vec<String>> {
    let target = select(vec!["rank=0", "rank=1", "node=0", "root=true"]);
    let parts = (select(&KINDS[..]), target, select(vec!["before", "after"]));
    let call = select(vec!["put", "get", "barrier", "finalize", "any nth=2"]);
    let fault =
        (parts, call).prop_map(|((kind, on, side), call)| format!("{kind} {on} {side}={call}"));
    prop_oneof![2 => vec(fault.clone(), 0..=0), 2 => vec(fault.clone(), 1..=1), 1 => vec(fault, 2..=2)]
}

fn build(text: &str, faults: &[String]) -> Scenario {
    with_faults(scenario(text), &faults.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Two ranks with three round trips between them, which is all that an unreduced search can take.
fn tiny() -> impl Strategy<Value = Scenario> {
    let steps = select(&FAMILIES[..]).prop_flat_map(|family| vec(select(family), 3));
    (steps, select(vec![[0, 0, 1], [0, 1, 1]]), faults()).prop_map(|(steps, ranks, faults)| {
        let steps = ranks.iter().zip(steps).map(|(rank, step)| format!("'{rank}: {step}',"));
        let settings = "[settings]\ninit = 'optional'\nearly-leave = 'ignored'";
        build(&format!("n = 2\nsteps = [{}]\n{settings}", String::from_iter(steps)), &faults)
    })
}

fn small() -> impl Strategy<Value = Scenario> {
    let steps = select(&FAMILIES[..]).prop_flat_map(|family| {
        let call = prop_oneof![5 => select(family), 1 => select(&OTHERS[..])];
        let call = (select(vec!["", "0: ", "0: ", "1: ", "1-: "]), call);
        let step = prop_oneof![
            12 => call.prop_map(|(ranks, call)| format!("'{ranks}{call}',")),
            3 => Just("'barrier',".to_owned()),
            1 => Just("'sync',".to_owned()),
        ];
        vec(step, 2..7)
    });
    let job = (select(vec![(2, 1), (2, 2), (3, 1), (3, 2)]), select(vec!["1.2", "2"]));
    (job, steps, faults()).prop_map(|(((n, nodes), pmi), steps, faults)| {
        let steps = format!("['init threaded=true', {} 'finalize']", steps.concat());
        build(
            &format!("n = {n}\nnodes = {nodes}\npmi = '{pmi}'\nsteps = {steps}{PROGRAMS}"),
            &faults,
        )
    })
}

/// How a run has ended, and what each rank has seen.
fn sight(outcome: &Outcome) -> String {
    let mut notes: Vec<_> = outcome.notes.iter().collect();
    notes.sort_by_key(|note| (note.job, note.rank));
    let seen = notes.iter().map(|note| format!(" | {} {}", note.rank, note.seen.escape_ascii()));
    format!("{}: {}{}", outcome.verdict, outcome.summary, String::from_iter(seen))
}

/// The endings and the sights of a whole search, unless it needs more than so many runs. The sights
/// include those of runs that it has given up half way.
fn within(runs: u32, exploration: Exploration) -> Option<[BTreeSet<String>; 2]> {
    let (made, sights) = (Cell::new(0), RefCell::new(BTreeSet::new()));
    let explored = exploration.unshrunk().run(|scenario| {
        made.update(|made| made + 1);
        let outcome =
            if made.get() > runs { Err(InputError::new("enough")) } else { scenario.run() };
        outcome.inspect(|outcome| _ = sights.borrow_mut().insert(sight(outcome)))
    });
    let explored = explored.ok().filter(|explored| explored.is_complete())?;
    Some([explored.endings, sights.into_inner()])
}

#[track_caller]
fn assert_among(some: &BTreeSet<String>, all: &BTreeSet<String>) {
    let missed: Vec<_> = some.difference(all).take(3).collect();
    assert!(missed.is_empty(), "the reduced search has missed {missed:#?}");
}

/// Gives `check` random scenarios. It says whether it could compare, and most must have been.
fn for_most(cases: u32, scenarios: impl Strategy<Value = Scenario>, check: fn(&Scenario) -> bool) {
    let (config, compared) = (config(cases), Cell::new(0));
    let cases = config.cases;
    let mut runner = TestRunner::new(ProptestConfig { max_shrink_iters: 64, ..config });
    let result = runner.run(&scenarios.prop_map(|scenario| scenario.to_toml().0), |text| {
        compared.update(|count| count + u32::from(check(&text.parse().unwrap())));
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{}", error.to_string().replace("\\n", "\n")));
    assert!(2 * compared.get() > cases, "only {} of {cases} could be compared", compared.get());
}

#[test]
fn reduced_and_unreduced_search_reach_the_same_endings() {
    for_most(12, tiny(), |scenario| {
        let Some(all) = within(40_000, Exploration::new(scenario).unreduced()) else {
            return false;
        };
        let reduced = within(40_000, Exploration::new(scenario)).unwrap();

        assert_eq!(reduced[0], all[0]);
        assert_among(&all[1], &reduced[1]);
        true
    });
}

/// Every run of a reduced search is a real one, so it can only err by leaving something out.
#[test]
fn no_seed_shows_what_the_reduced_search_misses() {
    for_most(120, prop_oneof![small(), with_quirks(small())], |scenario| {
        let Some([_, reduced]) = within(1000, Exploration::new(scenario)) else { return false };

        let schedules = [Schedule::Random, Schedule::Pct, Schedule::Starve].into_iter().cycle();
        let (mut scenario, mut sampled) = (scenario.clone(), BTreeSet::new());
        for order in (0..240).zip(schedules) {
            (scenario.seed, scenario.schedule) = order;
            sampled.insert(sight(&scenario.run().unwrap()));
        }
        assert_among(&sampled, &reduced);
        true
    });
}
