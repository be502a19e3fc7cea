//! What each kind of fault does, on the links of ranks and on those of daemons.

use pmisim::{Rank, Verdict};

use crate::{ends, exchange, scenario, trace, with_faults};

fn position(trace: &[String], text: &str) -> usize {
    trace
        .iter()
        .position(|line| line.contains(text))
        .unwrap_or_else(|| panic!("no `{text}` in {trace:#?}"))
}

#[test]
fn every_kind_acts_on_every_link() {
    let mut table = String::new();
    for kind in "delay hold split merge stall stray disconnect exit kill drop duplicate truncate corrupt fail partition".split(' ') {
        for (target, side) in ["rank=2", "node=1", "root=true"].into_iter().flat_map(|t| [(t, "before"), (t, "after")]) {
            let fault = format!("{kind} {target} {side}=barrier");
            let outcome = exchange(&[&fault]).run().unwrap();
            assert!(!format!("{outcome}").contains("never fired"), "{outcome}");
            table += &format!("{fault}\n    {}: {}\n", outcome.verdict, outcome.cause);
        }
    }
    snapshot!(table);
}

#[test]
fn a_dropped_request_strands_its_sender_and_all_who_wait_for_it() {
    let hang = ends(
        exchange(&["drop rank=2 before=barrier"]),
        Verdict::Hang,
        "the barrier request of rank 2 was dropped",
    );

    assert_eq!(hang.blocked, [0, 1, 2, 3].map(Rank));
    assert_eq!(hang.culprits, [Rank(2)]);
}

#[test]
fn a_dropped_reply_strands_its_receiver_alone() {
    let hang = ends(
        exchange(&["drop rank=2 after=barrier"]),
        Verdict::Hang,
        "the barrier reply to rank 2 was dropped",
    );

    assert_eq!(hang.blocked, [Rank(2)]);
}

#[test]
fn a_rank_that_exits_before_init_fails_the_job_or_hangs_a_careless_server() {
    let mut scenario = exchange(&["exit rank=1 before=init code=0"]);
    let error = ends(scenario.clone(), Verdict::Error, "rank 1 exited with status 0 before init");
    scenario.model.settings.early_leave = pmisim::settings::EarlyLeave::Ignored;
    let hang = ends(scenario, Verdict::Hang, "for rank 1: rank 1 exited with status 0 before init");

    assert_eq!((error.launcher_status, error.culprits), (Some(1), vec![Rank(1)]));
    assert_eq!((hang.blocked, hang.culprits), ([0, 2, 3].map(Rank).into(), vec![Rank(1)]));
}

#[test]
fn the_first_cause_gives_the_verdict_not_the_hang_that_follows() {
    let mut scenario = exchange(&["kill rank=3 after=put signal=segv"]);
    scenario.model.settings.early_leave = pmisim::settings::EarlyLeave::Ignored;

    ends(scenario, Verdict::Crash, "rank 3 was killed by SIGSEGV");
}

#[test]
fn a_hold_orders_one_event_after_another() {
    let mut scenario = exchange(&["hold rank=0 before=init until='rank=3 before=barrier'"]);
    for seed in 0..30 {
        scenario.seed = seed;
        let trace = trace(&scenario);

        assert!(
            position(&trace, "rank 3 -> node 1  cmd=barrier_in")
                < position(&trace, "rank 0 -> node 0  cmd=init")
        );
    }
}

#[test]
fn a_hold_whose_event_never_comes_makes_no_hang() {
    ends(exchange(&["hold rank=0 before=put until='rank=1 after=barrier'"]), Verdict::Pass, "");
}

#[test]
fn split_and_merge_change_the_reads() {
    let split = trace(&exchange(&["split rank=0 before=barrier at=3"]));
    let pipelined = scenario(
        r#"steps = ["init", "raw cmd=get_maxes\n", "raw cmd=get_appnum\n", "read", "read", "finalize"]"#,
    );
    let merged = trace(&with_faults(pipelined, &["merge before=get-maxes nth=2"]));

    position(&split, r"rank 0 -> node 0  =barrier_in\n");
    position(&merged, r"cmd=get_maxes\ncmd=get_appnum\n");
}

#[test]
fn delays_and_stalls_take_virtual_time() {
    for fault in ["delay rank=1 before=put by=1h", "stall node=0 after=barrier for=1h"] {
        let mut end = 0;
        exchange(&[fault]).trace(|entry| end = entry.time).unwrap();

        assert!((3_600_000..3_601_000).contains(&end), "`{fault}` ended at {end} ms");
    }
}

#[test]
fn nth_and_key_narrow_a_fault() {
    let wireup = |fault| with_faults(pmisim::built_in("wireup").unwrap(), &[fault]);

    ends(wireup("drop rank=5 before=barrier nth=2"), Verdict::Hang, "wait in barrier 2 for rank 5");
    ends(
        wireup("fail rank=5 after=get key=bc-6"),
        Verdict::Error,
        "rank 5 failed in `get key=bc-{next}",
    );
}

#[test]
fn faults_reach_spawned_ranks() {
    let scenario =
        with_faults(pmisim::built_in("spawn").unwrap(), &["drop job=1 rank=1 after=init"]);

    let hang = ends(scenario, Verdict::Hang, "the init reply to rank 1 of job 1 was dropped");

    assert_eq!((hang.blocked, hang.culprits), (vec![Rank(0), Rank(1)], vec![]));
}

#[test]
fn a_corrupted_value_is_wrong_even_if_the_script_does_not_check_it() {
    let unchecked = scenario("steps = ['init', 'put key=k value={4*99}', 'get key=k', 'finalize']");
    let outcome = with_faults(unchecked, &["corrupt after=get at=60"]).run().unwrap();

    assert_eq!(outcome.verdict, Verdict::Wrong, "{outcome}");
}

#[test]
fn the_root_skips_a_repeated_message_and_notices_a_missing_one() {
    ends(
        exchange(&["duplicate root=true before=any", "duplicate root=true after=any"]),
        Verdict::Pass,
        "",
    );
    ends(exchange(&["drop node=1 before=launch"]), Verdict::Error, "so one was lost");
}

#[test]
fn a_lost_exit_leaves_the_launcher_waiting() {
    let hang = ends(
        exchange(&["drop rank=3 before=exit"]),
        Verdict::Hang,
        "the launcher waits for node 1: the news that rank 3",
    );

    assert_eq!(hang.blocked, []);
}

#[test]
fn a_failed_job_that_exits_with_zero_is_wrong() {
    ends(
        exchange(&["exit root=true before=barrier code=0"]),
        Verdict::Wrong,
        "exited with status 0 after a failure",
    );
}

#[test]
fn a_stray_connection_upsets_only_a_trusting_root() {
    let mut scenario = exchange(&["stray does=babbles"]);
    ends(scenario.clone(), Verdict::Pass, "");
    scenario.model.settings.strangers = pmisim::settings::Strangers::Trusted;

    ends(scenario, Verdict::Assertion, "the root took a stray connection for a proxy");
}

#[test]
fn a_broken_environment_shows_in_the_rank_that_has_it() {
    ends(exchange(&["close-fd rank=1"]), Verdict::Error, "rank 1");
    ends(exchange(&["env name=PMI_FD"]), Verdict::Wrong, "singleton");
    ends(
        exchange(&["env rank=1 name=PMI_RANK value=9"]),
        Verdict::Wrong,
        "rank 1 takes itself for rank 9 of 4",
    );
}

#[test]
fn a_fatal_fault_that_never_fires_is_no_pass() {
    ends(exchange(&["drop rank=0 before=spawn"]), Verdict::Unknown, "never fired");
    ends(exchange(&["delay rank=0 before=spawn"]), Verdict::Pass, "");
}

#[test]
fn a_harmless_fault_is_not_blamed_for_a_hang() {
    ends(
        exchange(&["duplicate node=1 before=init", "drop node=1 after=barrier"]),
        Verdict::Hang,
        "to node 1 was dropped",
    );
    ends(
        exchange(&["drop rank=1 before=put", "duplicate rank=1 before=put"]),
        Verdict::Hang,
        "of rank 1 was dropped",
    );
}

#[test]
fn corrupted_ports_are_wrong() {
    let text = r#"steps = ["init", "publish service=s port=44444444", "lookup service=s",
                           "spawn program=child preput.port=44444444", "finalize"]
        programs.child = ["init", "get key=port", "finalize"]"#;

    for fault in ["corrupt after=lookup at=32", "corrupt job=1 after=get at=30"] {
        ends(with_faults(scenario(text), &[fault]), Verdict::Wrong, "read `");
    }
}

#[test]
fn a_held_message_keeps_its_delay() {
    let mut end = 0;

    exchange(&["hold rank=0 before=put", "delay rank=0 before=put by=1h"])
        .trace(|entry| end = entry.time)
        .unwrap();

    assert!(end > 3_600_000, "it ended at {end} ms");
}

#[test]
fn two_holds_on_one_link_each_wait_for_their_own_event() {
    let holds = [
        "hold node=0 before=launch until='rank=3 after=init'",
        "hold node=0 before=init until='rank=3 after=put'",
    ];

    let lines = trace(&exchange(&holds));

    let at = |who, what| lines.iter().position(|line| line.contains(who) && line.contains(what));
    assert!(at("node 0 -> root", "launched") < at("rank 3 <-", "put_result"));
    assert!(at("node 0 -> root", "joined") > at("rank 3 <-", "put_result"));
}

#[test]
fn a_proxy_that_fails_after_its_ranks_have_succeeded_does_no_harm() {
    let late = ["delay rank=0-1 before=exit by=1s", "kill node=0 before=exit"];
    let scenario = exchange(&late).set("exit-status", "highest").unwrap();

    let outcome = ends(scenario, Verdict::Pass, "4 ranks");

    assert!(outcome.remarks[0].starts_with("too late to matter, the proxy of node 0"), "{outcome}");
}

#[test]
fn a_client_that_goes_on_after_a_wrong_length_does_not_wait_for_ever() {
    let careless = scenario("pmi = 2\nsteps = ['init', 'get key=k result=error', 'finalize']");

    let shortened = with_faults(careless, &["corrupt after=get at=1 bit=3"]);

    ends(shortened, Verdict::Error, "no `cmd=` at the start");
}
