//! `--launcher`, with `pmisim mpiexec` and shell scripts as the launchers.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{TempDir, tempdir};

use crate::{Finish, Finished, pmisim, with_script};

/// A real process that answers as a model does.
fn stand_in(model: &str) -> String {
    let pmisim = env!("CARGO_BIN_EXE_pmisim");
    format!("{pmisim} mpiexec --model {model} -n {{n}} --nodes {{nodes}} --ppn {{ppn}} --")
}

fn under(launcher: &str, line: &str) -> Command {
    let mut command = pmisim(line);
    command.args(["--launcher", launcher]);
    command
}

/// Runs a scenario of one rank with these steps, and a program `child`.
fn take_steps(launcher: &str, steps: &str) -> (Finished, TempDir) {
    let folder = tempdir().unwrap();
    let text = format!(
        "format = 1\nsteps = ['init', {steps}]\nprograms.child = ['init', 'cwd expect=/w', 'finalize']"
    );
    std::fs::write(folder.path().join("s.toml"), text).unwrap();
    (under(launcher, "run s.toml --json").current_dir(&folder).finish(), folder)
}

#[test]
fn scripted_ranks_get_the_same_verdicts_as_under_a_model() {
    let run = |line: &str| under(&stand_in("reference"), &format!("run --json {line}")).finish();

    run("exchange").is("pass", "4 ranks finished");
    run("spawn").is("pass", "in 2 jobs");
    run("exchange --fault 'kill rank=1 before=barrier'").is("crash", "rank 1 was killed");
    run("exchange --fault 'corrupt rank=1 after=get at=50 bit=0'").is("wrong", "rank 1 read");
    let hang = run("exchange --fault 'drop rank=2 before=barrier'");
    assert_eq!(hang.is("hang", "wait in barrier 1 for rank 2")["culprits"][0], 2);
}

#[test]
fn a_launchers_defect_comes_from_the_launcher_and_not_from_the_scenarios_model() {
    let [broken, sound] = ["hydra-3.4.3", "hydra-4.0.3"]
        .map(|model| under(&stand_in(model), "run pmi2-spawn-hang --json").finish());

    broken.is("hang", "the launcher answers no get");
    sound.is("pass", "");
    assert_eq!((broken.code, sound.code), (Some(0), Some(1)));
}

#[test]
fn a_real_program_gets_the_launchers_variables_and_its_answers() {
    let script = "init; echo $PMI_RANK $PMI_HOSTNAME $reply; pmi finalize";
    let line = format!("run -n 2 --nodes 2 --launcher '{}'", stand_in("hydra-5.0.2"));

    let finished = with_script(&line, script).finish();

    let reply = "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=2";
    assert!(finished.stdout.contains(&format!("1 node1 {reply}")), "{finished:#?}");
    assert_eq!(finished.code, Some(0));
}

#[test]
fn a_matrix_has_a_column_for_each_launcher() {
    let mut matrix = under(&stand_in("hydra-4.0.3"), "matrix pmi2-fence-two-nodes --json");
    let json =
        matrix.args(["--launcher", "/no/such/file", "--models", "hydra-5.0.2"]).finish().json();

    let verdicts: Vec<_> = (0..3).map(|cell| &json["cells"][cell]["verdict"]).collect();
    assert_eq!(verdicts, ["hang", "pass", "unknown"]);
}

#[test]
fn a_disagreement_with_a_model_is_a_finding() {
    let compare = |model: &str| {
        let line = format!("run pmi2-fence-two-nodes --expect pass --json --against {model}");
        under(&stand_in("hydra-4.0.3"), &line).finish()
    };

    compare("hydra-4.0.3").is("pass", "launcher and model agree");
    compare("hydra-5.0.2").is("wrong", "the launcher gives a pass, but the model hang");
}

#[test]
fn a_launcher_that_cannot_be_judged_gives_125_and_its_last_words() {
    for (launcher, said) in [
        ("/no/such/mpiexec", "is missing"),
        ("sh -c 'echo no licence >&2; exit 3' {n}", "exited with status 3; it said: no licence"),
        ("sh -c 'echo queued; sleep 100' {n}", "started no rank in 500ms; it said: queued"),
        ("sh -c '\"$1\"' {n}", "speaks no PMI"),
        // Another machine has the executable, but not the run's folder.
        ("sh -c 'rm \"${1%/*}/socket\"; \"$1\"' {n}", "pmisim is not on the machine"),
    ] {
        let finished = under(launcher, "run exchange --timeout 500ms").finish();

        assert!(finished.code == Some(125) && finished.stderr.contains(said), "{finished:#?}");
    }
}

#[test]
fn a_failure_that_does_not_recur_is_marked_with_its_rate() {
    let folder = tempdir().unwrap();
    let once = format!("sh -c '{} \"$1\"; ! mkdir once' {{n}}", stand_in("reference"));

    let finished = under(&once, "run exchange --json").current_dir(&folder).finish();

    let json = finished.is("error", "exited with status 1");
    assert_eq!(json["remarks"][0], "it has recurred in only 0 of 10 reruns");
}

#[test]
fn a_scenario_cannot_make_a_launcher_run_a_program_of_its_choice() {
    let spawn = "mcmd=spawn{0x0a}nprocs=1{0x0a}execname=touch{0x0a}totspawns=1{0x0a}\
        spawnssofar=1{0x0a}argcnt=1{0x0a}arg1=touched{0x0a}endcmd";
    let (head, tail) = spawn.split_at(spawn.find("name=").unwrap());
    for steps in [
        format!("'v1 {spawn}', 'sleep 1s', 'finalize'"),
        format!("'raw {head}', 'v1 {tail}', 'finalize'"),
        "'spawn program=child arg=x{0x0a}execname=touch', 'finalize'".to_owned(),
    ] {
        let (finished, folder) = take_steps(&stand_in("reference"), &steps);

        assert!(
            finished.code != Some(0) && !folder.path().join("touched").exists(),
            "{finished:#?}"
        );
    }
    let (finished, _) =
        take_steps(&stand_in("reference"), "'spawn program=child info.wdir=/w', 'finalize'");
    finished.is("pass", "2 ranks in 2 jobs");
}

#[test]
fn a_launcher_that_ignores_sigterm_is_cleaned_up_however_the_run_ends() {
    let stubborn = format!(
        "sh -c 'trap \"\" TERM; echo /proc/$$ \"${{1%/*}}\"; {} \"$1\"; sleep 1000' {{n}}",
        stand_in("reference")
    );
    for signal in [None, Some(Signal::INT), Some(Signal::KILL)] {
        let mut command = under(&stubborn, "run exchange --timeout 1s");
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, mut litter) =
            (BufReader::new(child.stderr.take().unwrap()), String::new());
        stderr.read_line(&mut litter).unwrap();
        assert!(litter.split_whitespace().all(|path| Path::new(path).exists()), "{litter}");

        signal
            .into_iter()
            .for_each(|signal| kill_process(Pid::from_child(&child), signal).unwrap());
        child.wait().unwrap();
        // The keeper holds standard error until it is done.
        stderr.read_to_end(&mut Vec::new()).unwrap();

        assert!(!litter.split_whitespace().any(|path| Path::new(path).exists()), "{signal:?}");
    }
}
