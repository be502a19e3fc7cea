//! What each call of the protocol does, client and server together.

use pmisim::{Outcome, Verdict};

use crate::{ends, passes, scenario, trace};

/// What the steps that only look have seen, by job and rank.
fn seen(mut outcome: Outcome) -> Vec<String> {
    outcome.notes.sort_by_key(|note| (note.job, note.rank));
    outcome
        .notes
        .iter()
        .map(|note| format!("{}.{} {}", note.job, note.rank, note.seen.escape_ascii()))
        .collect()
}

#[test]
fn every_version_exchanges_keys_across_nodes() {
    for init in [
        "version=1.0",
        "version=1.1",
        "version=1.2",
        "version=2",
        "version=2 threaded=true",
        "port=true",
    ] {
        passes(&format!(
            r#"n = 5
            nodes = 3
            steps = ["init {init}", "put key=k{{rank}} value='a b;{{rank}}'", "barrier",
                     "repeat size get key=k{{i}} expect='a b;{{i}}'", "finalize"]"#
        ));
    }
}

#[test]
fn a_key_from_another_node_needs_a_barrier() {
    let steps = r#"["init", "put key=k{rank} value=v", "sync", "get key=k{next}", "finalize"]"#;

    ends(
        scenario(&format!("n = 2\nnodes = 2\nsteps = {steps}")),
        Verdict::Error,
        "failed in `get key=k{next}`",
    );
}

#[test]
fn a_key_put_again_from_another_node_is_new_everywhere() {
    passes(
        r#"n = 2
        nodes = 2
        steps = ["init", "0: put key=k value=old", "barrier", "get key=k expect=old", "barrier",
                 "1: put key=k value=new", "barrier", "get key=k expect=new", "finalize"]"#,
    );
}

#[test]
fn keys_and_values_are_refused_exactly_at_their_limits() {
    passes(
        r#"steps = ["init", "put key={k*63} value={v*1023}", "get key={k*63} expect={v*1023}",
        "put key={k*64} value=v result=error", "put key={k*63} value={w*1024} result=error",
        "barrier", "get key={k*63} expect={v*1023}", "finalize"]"#,
    );
}

#[test]
fn a_long_binary_value_goes_in_mpichs_segments() {
    let text = r#"n = 2
        nodes = 2
        steps = ["init", "0: put key=k binary=true value={0x000000203d3b0a}{x*1100}", "barrier",
                 "get key=k binary=true expect={0x000000203d3b0a}{x*1100}", "finalize"]"#;

    passes(text);

    let trace = trace(&scenario(text)).concat();
    assert!(
        trace.contains("key=k value=segments=3")
            && trace.contains("key=k-seg-1/3 value=[3]203D3B0A7878")
    );
}

#[test]
fn mappings_describe_block_uneven_and_cyclic_layouts() {
    for (layout, mapping) in [
        ("n = 8\nnodes = 2", "(vector,(0,2,4))"),
        ("n = 5\nnodes = 4", "(vector,(0,1,2),(1,3,1))"),
        ("n = 4\nnodes = 2\nppn = 1", "(vector,(0,2,1),(0,2,1))"),
        ("n = 400\nnodes = 2\nppn = 1", "(vector,(0,2,1))"),
    ] {
        passes(&format!(
            "{layout}\nsteps = ['init', 'get-job-attr key=PMI_process_mapping expect={mapping}', 'finalize']"
        ));
    }
}

#[test]
fn group_barriers_wait_for_their_members_alone() {
    passes(
        r#"n = 4
        nodes = 2
        steps = ["init", "0: put key=k value=v", "0,2: barrier group=2,0 tag=5", "2: get key=k expect=v",
                 "0-1: barrier group=node", "3: barrier group=3", "1: barrier group=0,2 result=error", "finalize"]"#,
    );
}

#[test]
fn threads_meet_in_barriers_by_tag_whatever_their_order() {
    passes(
        r#"n = 4
        nodes = 2
        steps = ["init", "0-1: threads a b a", "2-: threads b a a", "finalize"]
        programs.a = ["repeat 2 barrier tag=1"]
        programs.b = ["barrier tag=2", "get key=absent result=error"]"#,
    );
}

#[test]
fn threads_get_their_own_replies_on_both_wires() {
    for init in ["version=1", "version=2 threaded=true"] {
        passes(&format!(
            r#"n = 2
            nodes = 2
            steps = ["init {init}", "put key=k{{rank}} value=v{{rank}}", "barrier", "threads far near", "finalize"]
            programs.far = ["repeat 3 get key=k{{next}} expect=v{{next}}"]
            programs.near = ["repeat 3 get key=k{{rank}} expect=v{{rank}}"]"#
        ));
    }
}

#[test]
fn node_attributes_stay_on_their_node_and_can_be_awaited() {
    passes(
        r#"n = 4
        nodes = 2
        pmi = 2
        steps = ["init", "0,2: get-node-attr key=shm result=error", "0,2: sleep 1s", "0,2: put-node-attr key=shm value=on-{node}",
                 "get-node-attr key=shm wait=true expect=on-{node}", "finalize"]"#,
    );
}

#[test]
fn pmi1_has_no_node_attributes() {
    ends(
        scenario("steps = ['init', 'put-node-attr key=k value=v']"),
        Verdict::Error,
        "PMI-1.2 has no such call",
    );
}

#[test]
fn the_ring_wraps_round() {
    passes(
        "n = 3\nnodes = 2\npmi = 2\nsteps = ['init', 'repeat 2 ring value=r{rank} expect=r{prev},r{next}', 'finalize']",
    );
}

#[test]
fn names_are_published_once_and_seen_by_other_jobs() {
    for pmi in [1, 2] {
        passes(&format!(
            r#"pmi = {pmi}
            steps = ["init", "publish service=s port=p", "publish service=s port=q result=error", "spawn program=client",
                     "sync spawned", "unpublish service=s", "lookup service=s result=error", "finalize"]
            programs.client = ["init", "lookup service=s expect=p", "sync parent", "finalize"]"#
        ));
    }
}

#[test]
fn a_spawn_of_two_programs_delivers_arguments_preput_and_placement() {
    for pmi in [1, 2] {
        let outcome = passes(&format!(
            r#"nodes = 3
            pmi = {pmi}
            steps = ["init", """spawn program=a n=2 arg='two words' arg=k=v;x preput.port=p
                               : program=b info.wdir=/w info.host=node1""", "finalize"]
            programs.a = ["init", "args", "get key=port expect=p", "put key=on-{{rank}} value={{node}}", "barrier", "finalize"]
            programs.b = ["init", "cwd", "barrier", "get key=on-0 expect={{node}}", "get key=on-1 expect=2",
                          "get key=PMI_process_mapping expect=(vector,(0,2,1),(0,1,1))", "finalize"]"#
        ));

        assert_eq!(seen(outcome), [r"1.0 two words\nk=v;x", r"1.1 two words\nk=v;x", "1.2 /w"]);
    }
}

#[test]
fn a_child_reads_its_parents_keys_under_pmi2() {
    passes(
        r#"pmi = 2
        nodes = 2
        steps = ["init", "put key=k value=v", "fence", "spawn program=child", "job-connect job={spawned}", "finalize"]
        programs.child = ["init", "get job={parent} key=k", "put key=copy value={value}", "get key=copy expect=v", "finalize"]"#,
    );
}

#[test]
fn a_raw_spawn_starts_only_the_scenarios_own_programs() {
    let outcome = passes(
        r#"steps = ["init", "v1 mcmd=spawn\nnprocs=1\nexecname=/bin/sh\ntotspawns=1\nspawnssofar=1\nendcmd", "finalize"]"#,
    );

    assert_eq!(seen(outcome), ["0.0 cmd=spawn_result rc=-1 msg=program_not_started"]);
}

#[test]
fn an_abort_ends_the_job_with_its_code() {
    let text = "n = 4\nnodes = 2\nsteps = ['init', '3: abort code=7 message=enough', 'barrier', 'finalize']";

    let outcome = ends(scenario(text), Verdict::Abort, "rank 3 called abort: code 7, `enough`");

    assert_eq!(outcome.launcher_status, Some(7));
}

#[test]
fn expectations_give_their_verdicts() {
    let reading =
        |check| scenario(&format!("steps = ['init', 'put key=k value=a', '{check}', 'finalize']"));

    ends(
        reading("get key=k expect=b"),
        Verdict::Wrong,
        "read `a` in `get key=k expect=b`, not `b`",
    );
    ends(reading("get key=k assert=b"), Verdict::Assertion, "failed an assertion");
    ends(reading("get key=k result=error"), Verdict::Wrong, "succeeded in");
    ends(
        scenario("steps = ['v1 cmd=get_maxes', 'expect rc=0']"),
        Verdict::Wrong,
        "which lacks `rc=0`",
    );
}

#[test]
fn a_stale_value_is_found_with_no_expectation_written() {
    let text = r#"n = 2
        nodes = 2
        pmi = 2
        settings.fence = "returns-at-once"
        steps = ["init", "0: put key=k value=old", "fence", "sleep 1s", "0: put key=k value=new", "sync",
                 "0: sleep 1s", "fence", "1: get key=k", "finalize"]"#;

    ends(scenario(text), Verdict::Wrong, "rank 1 read `old`, which is stale");
}

#[test]
fn bytes_that_are_not_pmi_are_a_finding() {
    for (bytes, cause) in [
        ("hello\\n", "no `cmd=` at the start"),
        ("cmd=nonsense\\n", "an unknown command"),
        ("cmd=get kvsname=k\\n", "no field `key`"),
        ("cmd=barrier_in\\ncmd=barrier_in\\n", "a barrier that it was already in"),
        ("12x456", "length that is not a number"),
        ("999999", "a message of over"),
        ("cmd=put {x*300000}", "a message of over"),
        ("cmd=get_ma", "in the middle of a request"),
        ("mcmd=spawn\\nargcnt=4000000000\\nendcmd\\n", "no field `arg1`"),
    ] {
        ends(
            scenario(&format!("n = 2\nsteps = ['init', \"1: raw {bytes}\", '0: sleep 1s']")),
            Verdict::Error,
            cause,
        );
    }
}

#[test]
fn a_spawn_past_the_limit_is_unknown() {
    let text = "steps = ['init', 'spawn program=a n=4194304', 'finalize']\nprograms.a = []";

    ends(scenario(text), Verdict::Unknown, "was asked for over 4194304 processes");
}

#[test]
fn a_script_that_writes_or_notes_without_end_is_stopped() {
    for step in ["raw {x*2000000}", "args"] {
        let text = format!(
            "steps = ['init', 'spawn program=a arg={{x*200000}}', 'finalize']\nprograms.a = ['repeat 9999999 {step}']"
        );

        let outcome = scenario(&text).run().unwrap();

        assert!(outcome.verdict == Verdict::Unknown && outcome.summary.contains("iB"), "{outcome}");
    }
}
