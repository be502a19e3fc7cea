//! How hangs are explained.

use pmisim::{Rank, Verdict};

use crate::{ends, exchange, scenario, trace, with_faults};

#[test]
fn a_lost_request() {
    snapshot!(exchange(&["drop rank=2 before=put"]).run().unwrap());
}

#[test]
fn a_cut_link_between_daemons() {
    snapshot!(exchange(&["partition node=1 before=barrier"]).run().unwrap());
}

#[test]
fn a_chain_through_two_jobs() {
    snapshot!(
        with_faults(pmisim::built_in("spawn").unwrap(), &["truncate job=1 rank=1 before=put at=9"])
            .run()
            .unwrap()
    );
}

#[test]
fn a_rank_that_skips_a_barrier() {
    let hang = ends(
        scenario("n = 4\nsteps = ['init', '0-2: barrier', 'finalize']"),
        Verdict::Hang,
        "rank 3 finalized",
    );

    assert_eq!(hang.culprits, [Rank(3)]);
    snapshot!(hang);
}

#[test]
fn a_cycle_of_waits() {
    let text = r#"n = 4
        pmi = 2
        steps = ["init", "2: get-node-attr key=shm wait=true", "fence", "put-node-attr key=shm value=v", "finalize"]"#;

    let hang = ends(scenario(text), Verdict::Hang, "cycle");

    assert_eq!(hang.culprits, [Rank(2)]);
    snapshot!(hang);
}

#[test]
fn an_attribute_that_nobody_puts() {
    snapshot!(
        scenario("n = 64\nppn = 4\npmi = 2\nsteps = ['init', 'get-node-attr key=shm wait=true']")
            .run()
            .unwrap()
    );
}

#[test]
fn a_hundred_thousand_ranks_fit_one_screen() {
    let scattered: Vec<String> = (0..300).map(|i| (i * 331).to_string()).collect();
    let big = scenario(
        "n = 100000\nppn = 64\nsteps = ['v1 cmd=init pmi_version=1 pmi_subversion=1', 'barrier']",
    );
    let hang = with_faults(big, &[&format!("drop rank={} before=barrier", scattered.join(","))])
        .run()
        .unwrap();

    assert_eq!((hang.blocked.len(), hang.culprits.len()), (100_000, 300));
    assert!(hang.to_string().len() < 24 * 80, "{hang}");
    snapshot!(hang);
}

#[test]
fn the_trace_of_a_small_run() {
    let text = "n = 2\nnodes = 2\nsteps = ['init', 'put key=k{rank} value=v', 'barrier', 'get key=k{next}', 'finalize']";

    snapshot!(trace(&with_faults(scenario(text), &["fail rank=1 after=get"])).join("\n"));
}

#[test]
fn a_peers_bytes_cannot_steer_the_terminal() {
    let scenario = scenario(r#"steps = ["init", "abort message={0x1b}[2J{0x07}\u001b"]"#);

    let shown = scenario.run().unwrap().to_string() + &trace(&scenario).concat();

    assert!(shown.contains(r"\x1b[2J") && !shown.contains(['\x1b', '\x07']), "{shown}");
}

#[test]
fn a_failed_spawn_is_among_the_events() {
    let text = r#"steps = ["init", "v1 mcmd=spawn\nnprocs=1\nexecname=absent\nendcmd", "abort"]"#;

    let outcome = ends(scenario(text), Verdict::Abort, "rank 0");

    assert!(outcome.events[0].text.ends_with("the scenario has no program `absent`"), "{outcome}");
}
