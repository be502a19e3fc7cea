//! `pmisim mpiexec` as a stand-in for the real one.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::{Finish, pmisim, with_script};

#[test]
fn mpiexecs_own_flags_are_understood() {
    let show = "sh -c 'echo $A$B $MPI_LOCALRANKID/$MPI_LOCALNRANKS $(pwd) $0' -n";

    let finished = pmisim(&format!(
        "mpiexec -l -hosts x:2,y -genv A a -np 2 -env B b -wdir / {show} : -n 2 -wdir /dev {show}"
    ))
    .finish();

    assert_eq!(
        finished.sorted_lines(),
        ["[0] ab 0/3 / -n", "[1] ab 1/3 / -n", "[2] a 0/1 /dev -n", "[3] a 2/3 /dev -n"]
    );
}

#[test]
fn ranks_fill_the_slots_unless_told_otherwise() {
    for (flags, size) in
        [("", "1"), ("-hosts a,b -ppn 3", "6"), ("--nodes 2 --ppn 2", "4"), ("-n 3 -ppn 2", "3")]
    {
        assert_eq!(
            with_script(&format!("mpiexec {flags}"), "echo $PMI_SIZE").finish().sorted_lines()[0],
            size
        );
    }
}

#[test]
fn rank_0_alone_reads_standard_input() {
    let mut child =
        pmisim("mpiexec -l -n 2 cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

    child.stdin.take().unwrap().write_all(b"hello\n").unwrap();

    assert_eq!(child.wait_with_output().unwrap().stdout, b"[0] hello\n");
}

#[test]
fn the_status_is_that_of_the_first_failure() {
    for (ending, code) in
        [("exit 3", 3), ("exit 0", 1), ("kill -TERM $$", 143), ("pmi abort exitcode=7", 7)]
    {
        let script = format!("init; if [ $PMI_RANK = 2 ]; then {ending}; fi; pmi barrier_in");

        let finished = with_script("mpiexec -n 4 -ppn 2", &script).finish();

        assert!(finished.code == Some(code) && finished.stderr.contains("rank 2"), "{finished:#?}");
    }
}

#[test]
fn signals_reach_the_ranks() {
    let script = "trap 'echo usr1' USR1; trap 'echo term; exit' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null";
    let mut child = with_script("mpiexec", script).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");

    for (signal, answer) in [(Signal::USR1, "usr1"), (Signal::TERM, "term")] {
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(lines.next().unwrap(), answer);
    }
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn a_proved_hang_is_explained_and_then_waited_out() {
    let mut command = with_script(
        "mpiexec -n 2 --fault 'drop rank=1 after=barrier'",
        "init; pmi barrier_in; pmi finalize",
    );

    let finished = command.env("MPIEXEC_TIMEOUT", "2").finish();

    assert_eq!(finished.code, Some(124));
    assert!(finished.stderr.contains("hang: rank 1 waits in barrier"), "{finished:#?}");
}

#[test]
fn legal_faults_end_by_themselves() {
    let faults =
        "--fault 'hold rank=0 before=barrier' --fault 'delay node=0 after=barrier by=50ms'";

    let finished =
        with_script(&format!("mpiexec -n 2 {faults}"), "init; pmi barrier_in; pmi finalize")
            .finish();

    assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
}

#[test]
fn a_spawn_starts_a_real_program_or_fails_the_call() {
    let script = r#"init
        for program in absent printenv; do
            printf 'mcmd=spawn\nnprocs=1\nexecname=%s\nargcnt=1\narg1=PMI_JOBID\nendcmd\n' $program >&$PMI_FD
            read -r reply <&$PMI_FD; echo "$reply"
        done; sleep 1000"#;

    let finished = with_script("mpiexec -genv PMI_JOBID child", script).finish();

    assert!(
        finished.stdout.starts_with("cmd=spawn_result rc=-1")
            && finished.stdout.contains("child\n"),
        "{finished:#?}"
    );
}
