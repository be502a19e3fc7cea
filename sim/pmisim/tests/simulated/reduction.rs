//! The reduced search misses no ending.

use std::cell::Cell;
use std::collections::BTreeSet;

use pmisim::search::{Exploration, Explored};
use pmisim::{InputError, Scenario, Schedule};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use crate::properties::{config, with_quirks};
use crate::{scenario, with_faults};

/// Each is one round trip. The reads fail in ways that tell what they have seen.
const RAW: [&str; 7] = [
    "'v1 cmd=put kvsname=kvs_0 key=k value=v{rank}'",
    "'v1 cmd=put kvsname=kvs_0 key=k value=w{rank}'",
    "'v1 cmd=get kvsname=kvs_0 key=k', 'expect v0'",
    "'v2 cmd=info-putnodeattr;key=k;value=v{rank};'",
    "'v2 cmd=info-getnodeattr;key=k;wait=TRUE;', 'expect v1'",
    "'v1 cmd=barrier_in'",
    "'exit 3'",
];

const CALLS: [&str; 25] = [
    "put key=k value=v{rank}",
    "put key=k value=w{rank}",
    "put key=k{rank} value=v",
    "get key=k expect=v0",
    "get key=k result=error",
    "get key=k result=any expect=v1",
    "get key=k{next}",
    "get key=k{next} result=error",
    "put-node-attr key=a value=v{rank} result=any",
    "get-node-attr key=a wait=true expect=v0 result=any",
    "get-node-attr key=a result=error",
    "publish service=s port=p{rank} result=any",
    "unpublish service=s result=any",
    "lookup service=s result=error",
    "lookup service=s result=any expect=p0",
    "threads meet read",
    "threads meet write",
    "spawn program=child",
    "ring value={rank} result=any",
    "barrier group=node result=any",
    "sleep 5ms",
    "close",
    "exit 0",
    "exit 3",
    "abort code=2",
];

const PROGRAMS: &str = r#"
[programs]
meet = ["barrier"]
read = ["get key=k result=error"]
write = ["put key=k value=t{rank}"]
child = ["init", "get job=kvs_0 key=k result=error", "finalize"]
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
    let steps = [0, 0, 1].map(|rank| {
        select(&RAW[..]).prop_map(move |steps| {
            steps.replacen('\'', &format!("'{rank}: "), 1).replace(", '", &format!(", '{rank}: "))
        })
    });
    (steps, faults()).prop_map(|(steps, faults)| {
        let settings = "[settings]\ninit = 'optional'\nearly-leave = 'kills-neighbours'";
        build(&format!("n = 2\nsteps = [{}]\n{settings}", steps.join(",")), &faults)
    })
}

fn small() -> impl Strategy<Value = Scenario> {
    let call = (select(vec!["", "0: ", "1: ", "1-: "]), select(&CALLS[..]));
    let step = prop_oneof![
        8 => call.prop_map(|(ranks, call)| format!("'{ranks}{call}',")),
        2 => Just("'barrier',".to_owned()),
        1 => Just("'sync',".to_owned()),
    ];
    let job = (select(vec![(2, 1), (2, 2), (3, 1), (3, 2)]), select(vec!["1.2", "2"]));
    (job, vec(step, 1..6), faults()).prop_map(|(((n, nodes), pmi), steps, faults)| {
        let steps = format!("['init threaded=true', {} 'finalize']", steps.concat());
        build(
            &format!("n = {n}\nnodes = {nodes}\npmi = '{pmi}'\nsteps = {steps}{PROGRAMS}"),
            &faults,
        )
    })
}

/// The whole search, unless it needs more than so many runs.
fn within(runs: u32, exploration: Exploration) -> Option<Explored> {
    let made = Cell::new(0);
    let explored = exploration.unshrunk().run(|scenario| {
        made.set(made.get() + 1);
        if made.get() > runs { Err(InputError::new("too many runs")) } else { scenario.run() }
    });
    explored.ok().filter(Explored::is_complete)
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

        assert_eq!(reduced.endings, all.endings);
        assert!(reduced.executions < all.executions);
        true
    });
}

/// Every run of a reduced search is a real one, so it can only err by leaving an ending out.
#[test]
fn no_seed_reaches_an_ending_that_the_reduced_search_misses() {
    for_most(40, prop_oneof![small(), with_quirks(small())], |scenario| {
        let Some(reduced) = within(3000, Exploration::new(scenario)) else { return false };

        let schedules = [Schedule::Random, Schedule::Pct, Schedule::Starve].into_iter().cycle();
        let (mut scenario, mut missed) = (scenario.clone(), BTreeSet::new());
        for order in (0..450).zip(schedules) {
            (scenario.seed, scenario.schedule) = order;
            let outcome = scenario.run().unwrap();
            missed.insert(format!("{}: {}", outcome.verdict, outcome.summary));
        }
        missed.retain(|ending| !reduced.endings.contains(ending));
        assert!(missed.is_empty(), "{missed:#?} are not among {:#?}", reduced.endings);
        true
    });
}
