//! `run` with real processes. The ranks are shell scripts, so these need no MPI.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{Finish, pmisim, with_script};

const EXCHANGE: &str = r#"init; pmi put key=k$PMI_RANK value=v$PMI_RANK; pmi barrier_in
    pmi get key=k$(((PMI_RANK + 1) % PMI_SIZE)); echo "${reply##* }"; pmi finalize"#;

#[test]
fn a_seed_decides_the_order_of_real_processes() {
    let digest = |seed| {
        with_script(&format!("run -n 4 --nodes 2 --json --seed {seed}"), EXCHANGE)
            .finish()
            .is("pass", "")["digest"]
            .to_string()
    };

    assert_eq!([1; 5].map(digest).iter().collect::<BTreeSet<_>>().len(), 1);
    assert_eq!([1, 2, 3, 4, 5].map(digest).iter().collect::<BTreeSet<_>>().len(), 5);
}

#[test]
fn json_sends_the_programs_output_to_standard_error() {
    let finished = with_script("run -n 1 --json --fault 'split after=any'", EXCHANGE).finish();

    finished.is("pass", "");
    assert_eq!(finished.stderr, "value=v0\n");
}

#[test]
fn a_hang_is_proved_while_another_rank_is_still_busy() {
    let script = "init; [ $PMI_RANK = 0 ] && sleep 1000; pmi barrier_in";

    let hang = with_script("run -n 3 --json --fault 'drop rank=2 before=barrier'", script)
        .finish()
        .is("hang", "was dropped");

    assert_eq!((&hang["blocked"], &hang["culprits"]), (&json!([1, 2]), &json!([2])));
}

#[test]
fn ranks_that_sleep_or_wait_for_each_other_outside_pmi_pass() {
    let folder = tempfile::tempdir().unwrap();
    let script = "init; pmi barrier_in; touch $PMI_RANK; until [ -e 0 -a -e 1 ]; do sleep 0.05; done; sleep 0.6; pmi finalize";

    with_script("run -n 2 --json", script).current_dir(&folder).finish().is("pass", "");
}

#[test]
fn processes_that_all_wait_with_no_timer_hang() {
    with_script("run -n 2 --json", "init; read never <&$PMI_FD")
        .finish()
        .is("hang", "blocked outside PMI");
    with_script("run --json", "init; printf cmd=get_ma >&$PMI_FD; read x <&$PMI_FD")
        .finish()
        .is("hang", "only part of a request");
}

#[test]
fn a_rank_that_waits_for_its_user_does_not_hang() {
    let mut command = with_script("run --json", "init; read line; pmi finalize; exit $line");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();

    std::thread::sleep(std::time::Duration::from_millis(700));
    child.stdin.take().unwrap().write_all(b"0\n").unwrap();

    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_rank_that_never_comes_back_is_unknown_not_hung() {
    let finished = with_script(
        "run -n 2 --json --timeout 200ms",
        "init; [ $PMI_RANK = 1 ] && while :; do :; done; pmi barrier_in",
    )
    .finish();

    assert_eq!(finished.is("unknown", "rank 1 is")["culprits"], json!([1]));
    assert_eq!(finished.code, Some(125));
}

#[test]
fn the_way_a_process_ends_gives_the_verdict() {
    for (ending, verdict, summary) in [
        ("exit 3", "error", "rank 1 exited with status 3"),
        ("exit 0", "error", "rank 1 exited with status 0 before finalize"),
        ("kill -SEGV $$", "crash", "rank 1 was killed by SIGSEGV"),
        (
            "echo 'a.c:3: Assertion `x` failed.' >&2; kill -ABRT $$",
            "assertion",
            "rank 1 failed an assertion: a.c:3",
        ),
        ("pmi abort exitcode=5", "abort", "rank 1 called abort: code 5"),
        ("pmi nonsense", "error", "rank 1 sent an unknown command"),
        ("exec cat /dev/zero >&$PMI_FD", "error", "rank 1 sent a message of over"),
    ] {
        let script = format!("init; if [ $PMI_RANK = 1 ]; then {ending}; fi; pmi barrier_in");

        assert_eq!(
            with_script("run -n 3 --json", &script).finish().is(verdict, summary)["culprits"],
            json!([1])
        );
    }
}

#[test]
fn a_value_that_a_fault_changes_is_wrong() {
    let script = "init; pmi put key=k value=44444444; pmi get key=k; pmi finalize";

    with_script("run --json --fault 'corrupt after=get at=29'", script)
        .finish()
        .is("wrong", "not what rank 0 put");
}

#[test]
fn several_programs_make_one_job() {
    let finished =
        pmisim("run -n 1 -- sh -c 'echo a$PMI_RANK/$PMI_SIZE' : -n 2 sh -c 'echo b$PMI_RANK'")
            .finish();

    assert_eq!(
        finished.sorted_lines().iter().filter(|line| line.len() < 5).collect::<Vec<_>>(),
        [&"a0/3", &"b1", &"b2"]
    );
}

#[test]
fn a_missing_program_gives_125() {
    for line in [
        "run -n 2 -- ./absent",
        "mpiexec -n 2 absent",
        "mpiexec -n 1 true : ./absent",
        "mpiexec -wdir absent true",
    ] {
        let finished = pmisim(line).finish();

        assert_eq!(finished.code, Some(125), "{finished:#?}");
        assert!((finished.stdout + &finished.stderr).contains("absent`: No such file"), "{line}");
    }
}

#[test]
fn a_rank_that_waits_for_an_orphan_does_not_hang() {
    with_script("run --json", "late=$( (sleep 0.5; echo yes) & ); [ $late = yes ]")
        .finish()
        .is("pass", "");
}

#[test]
fn a_failed_spawn_is_no_hang() {
    let script = r"init; printf 'mcmd=spawn\nnprocs=2\nexecname=absent\nendcmd\n' >&$PMI_FD
        read -r reply <&$PMI_FD; sleep 0.6; pmi finalize";

    with_script("run --json", script).finish().is("pass", "1 rank finished");
}

#[test]
fn a_rank_with_a_false_environment_is_wrong() {
    let finished = with_script("run -n 2 --env PMI_RANK=0 --json", "init; pmi finalize").finish();

    finished.is("wrong", "rank 1 takes itself for rank 0 of 2");
}

#[test]
fn an_interrupted_run_still_names_its_suspects() {
    let mut command = with_script(
        "run -n 2 --json",
        "init; [ $PMI_RANK = 1 ] && sleep 1 && echo late >&2 && sleep 1000; pmi barrier_in",
    );
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stderr.as_mut().unwrap().read_exact(&mut [0; 4]).unwrap();

    kill_process(Pid::from_child(&child), Signal::INT).unwrap();

    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(Signal::INT.as_raw()));
    assert!(String::from_utf8_lossy(&output.stdout).contains("the run was interrupted: rank 1 is"));
}
