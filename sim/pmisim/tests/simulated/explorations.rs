//! Exhaustive search, and what it says of its own reach.

use std::cell::Cell;
use std::time::Duration;

use pmisim::search::{Exploration, FaultKinds, Recurs};
use pmisim::{Pmi, Scenario, Verdict, Version, sweep};

use crate::{exchange, scenario};

#[test]
fn an_exchange_has_one_order_that_matters_at_any_size() {
    let mut large = exchange(&[]).nodes(8);
    large.n = 64;

    let explored = Exploration::new(&large).run(Scenario::run).unwrap();

    assert!(explored.is_complete() && explored.executions == 1, "{explored}");
}

#[test]
fn racing_puts_can_each_win() {
    let racing = scenario(
        "n = 3\nnodes = 2\nsteps = ['init', 'put key=k value=v{rank}', 'barrier', \
         '0: get key=k expect=none', 'barrier', 'finalize']",
    );

    let explored = Exploration::new(&racing).run(Scenario::run).unwrap();

    let winners: Vec<_> =
        explored.endings.iter().map(|end| end.split('`').nth(1).unwrap()).collect();
    assert_eq!(winners, ["v0", "v1", "v2"]);
}

#[test]
fn a_rare_order_is_found_and_written_as_holds() {
    let rare = scenario(
        "n = 2\nsteps = ['init', '0: put key=k value=v', '1: repeat 12 get-universe-size', \
         '1: get key=k', 'finalize']",
    );
    sweep(&rare, 300, Scenario::run).unwrap();

    let explored = Exploration::new(&rare).run(Scenario::run).unwrap();

    let [finding] = &explored.report.findings[..] else { panic!("{explored}") };
    assert_eq!((finding.verdict, finding.recurs), (Verdict::Error, Recurs::Always));
    assert!(explored.is_complete() && finding.scenario.contains("until ="), "{explored}");
}

#[test]
fn one_fault_anywhere_breaks_only_a_launcher_that_ignores_it() {
    let job = scenario("n = 2\nsteps = ['init', 'barrier', 'finalize']");
    let explore = |job: &Scenario| {
        Exploration::new(job).inject("kill".parse().unwrap(), 1).run(Scenario::run).unwrap()
    };

    let (sound, flawed) = (explore(&job), explore(&job.set("lost-proxy", "never").unwrap()));

    assert!(sound.is_complete() && sound.report.findings.is_empty(), "{sound}");
    assert!(flawed.report.findings[0].summary.contains("proxy"), "{flawed}");
}

#[test]
fn a_search_that_is_cut_short_says_what_it_has_covered() {
    let search = Exploration::new(&exchange(&[])).inject(FaultKinds::ALL, 2).time(Duration::ZERO);

    let explored = search.run(Scenario::run).unwrap();

    assert!(!explored.is_complete());
    snapshot!("incomplete_search", explored);
}

#[test]
fn code_that_does_not_repeat_is_no_proof() {
    let runs = Cell::new(0);
    let rank = async |pmi: Pmi| {
        pmi.init(Version::V1_1).await?;
        if runs.get() == 1 {
            pmi.put("k", "v").await?;
        }
        pmi.finalize().await
    };

    let explored = Exploration::new(&Scenario::new(2)).run(|scenario| {
        runs.update(|runs| runs + 1);
        scenario.run_async(rank)
    });

    assert!(explored.unwrap().gap.unwrap().contains("not deterministic"));
}

#[test]
fn tokio_code_is_never_said_to_be_covered() {
    let run =
        |scenario: &Scenario| pmisim::tokio::run_client(scenario, async |_| Ok::<_, String>(()));

    let explored = Exploration::new(&Scenario::new(2)).run(run).unwrap();

    assert!(explored.gap.unwrap().contains("runtime of its own"));
}

/// The get comes behind its own rank's entry on the link, and before or after the other's.
#[test]
fn a_request_behind_an_entry_can_come_before_the_release() {
    for (writer, other) in [(0, 1), (1, 0)] {
        let job = scenario(&format!(
            "n = 2\nnodes = 2\npmi = 2\nsteps = ['init threaded=true', '{writer}: put key=k value=v', \
             '{writer}: threads meet read', '{other}: fence', 'finalize']\n\
             [programs]\nmeet = ['fence']\nread = ['get key=k']\n\
             [settings]\nlocal-visibility = 'as-remote'\nremote-visibility = 'on-release'"
        ));

        let explored = Exploration::new(&job).unshrunk().run(Scenario::run).unwrap();

        let verdicts: Vec<_> =
            explored.endings.iter().map(|end| end.split(':').next().unwrap()).collect();
        assert_eq!(verdicts, ["error", "pass"], "{explored}");
    }
}
