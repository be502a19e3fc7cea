//! However a run ends, nothing of it is left.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::with_script;

/// Leaves all that a rank can: a segment, a stopped child and a daemon. It prints their names. A
/// file with content that is not mapped is the user's, and must stay.
const UNTIDY: &str = r#"
    exec 8>/dev/shm/pmisim-test-$$ 9>/dev/shm/pmisim-test-$$-result
    sleep 1000 & stopped=$!; kill -STOP $stopped
    daemon=$(setsid sh -c 'sleep 1000 >/dev/null & echo $!')
    init; pmi put key=k value=v; echo 42 >&9
    echo /dev/shm/pmisim-test-$$-result /dev/shm/pmisim-test-$$ /proc/$$ /proc/$stopped /proc/$daemon
    pmi barrier_in
"#;

fn leaves_nothing(command: &str, ending: &str, signal: Option<Signal>) {
    let script = format!("{UNTIDY}{ending}");
    let mut child = with_script(&format!("{command} -n 2"), &script)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let lines: Vec<String> = stdout.by_ref().lines().take(2).map(Result::unwrap).collect();

    signal.into_iter().for_each(|signal| kill_process(Pid::from_child(&child), signal).unwrap());
    child.wait().unwrap();
    // After SIGKILL the keeper outlives pmisim for a moment. It holds standard error until it is
    // done.
    if signal == Some(Signal::KILL) {
        child.stderr.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    }

    assert_eq!(lines.len(), 2);
    for (result, litter) in lines.iter().map(|line| line.split_once(' ').unwrap()) {
        std::fs::remove_file(result).expect("the user's file should stay");
        assert_eq!(
            litter.split(' ').find(|path| Path::new(path).exists()),
            None,
            "`{command}`, {signal:?}"
        );
    }
}

#[test]
fn after_a_pass_or_a_crash() {
    for command in ["run", "mpiexec"] {
        leaves_nothing(command, "pmi finalize", None);
        leaves_nothing(command, "kill -KILL $$", None);
    }
}

#[test]
fn after_ctrl_c() {
    leaves_nothing("run", "sleep 1000", Some(Signal::INT));
    leaves_nothing("mpiexec", "sleep 1000", Some(Signal::INT));
}

#[test]
fn after_pmisim_is_killed() {
    leaves_nothing("run", "while :; do :; done", Some(Signal::KILL));
    leaves_nothing("mpiexec", "while :; do :; done", Some(Signal::KILL));
}
