//! Real launchers under test. `.ci/install-real` installs them, and `.ci/run` runs these tests.

use std::collections::BTreeSet;
use std::process::Command;

use tempfile::{TempDir, tempdir};

use crate::app::{App, real, workspace};
use crate::export::export;
use crate::{Finish, Finished};

const SRUN: &str =
    "env SLURM_OVERLAP=1 srun --mpi=pmi2 --mincpus=8 -N {nodes} -n {n} -m plane={ppn}";

fn mpiexec(installation: &str) -> String {
    real().join(installation).join("bin/mpiexec").display().to_string()
}

/// A command in a folder, with no network but loopback.
fn confined(folder: &TempDir, program: &str) -> Command {
    let mut command = Command::new(workspace().join(".ci/loopback-only"));
    command.arg(program).current_dir(folder);
    command
}

fn under_in(folder: &TempDir, launcher: &str, line: &str) -> Finished {
    let mut command = confined(folder, env!("CARGO_BIN_EXE_pmisim"));
    command.args(shlex::split(line).unwrap()).args(["--json", "--launcher", launcher]).finish()
}

fn hydra(version: &str, line: &str) -> Finished {
    under_in(&tempdir().unwrap(), &mpiexec(&format!("mpich-{version}")), line)
}

fn script_under(folder: &TempDir, version: &str) -> Finished {
    let mpiexec = mpiexec(&format!("mpich-{version}"));
    confined(folder, "bash").args(["repro.sh", &mpiexec]).env("LIMIT", "3").finish()
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn known_failures_come_and_go_with_the_real_versions() {
    hydra("3.4.3", "run hydra-stray-connection").is("assertion", "assert (!closed) failed");
    hydra("4.0.3", "run hydra-stray-connection-fixed").is("pass", "");
    hydra("3.4.3", "run pmi2-spawn-hang").is("hang", "the launcher answers no get");
    hydra("4.0.3", "run pmi2-spawn-hang").is("pass", "");
    hydra("5.0.2", "run pmi2-fence-two-nodes").is("hang", "ranks 0-3 wait in get");
    for seed in 0..20 {
        let line = format!("run hydra-exit-code-lost --seed {seed}");
        hydra("4.2.1", &line).is("wrong", "the launcher exited with status 0");
        hydra("4.2.3", &line).is("error", "exited with status 3");
    }
}

#[test]
#[ignore = "needs MPICH and Intel MPI: run .ci/install-real"]
fn one_seed_gives_one_order() {
    let (folder, gforker) = (tempdir().unwrap(), mpiexec("mpich-5.0.2") + ".gforker");
    for launcher in
        [mpiexec("mpich-4.0.3"), mpiexec("mpich-5.0.2"), mpiexec("intel-2021.17"), gforker]
    {
        let digest = |seed| {
            let run = under_in(&folder, &launcher, &format!("run spawn --seed {seed}"));
            run.is("pass", "in 2 jobs")["digest"].to_string()
        };

        assert_eq!(BTreeSet::from_iter([7; 5].map(digest)).len(), 1, "{launcher}");
        assert_ne!(digest(1), digest(2), "{launcher}");
    }
}

#[test]
#[ignore = "needs Intel MPI: run .ci/install-real"]
fn intels_hydra_keeps_to_the_layout() {
    let line = "run exchange -n 3 --nodes 3 --fault 'kill node=2 before=barrier'";

    under_in(&tempdir().unwrap(), &mpiexec("intel-2021.17"), line).is("crash", "node 2");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn a_hang_is_proved_although_a_proxy_spins() {
    let hang =
        hydra("5.0.2", "run exchange -n 2 --nodes 1 --fault 'exit rank=1 before=init code=0'");

    hang.is("hang", "rank 1 exited with status 0 before init");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn the_shell_of_a_proxy_that_the_root_has_hung_up_on_ends_too() {
    let crash = hydra("4.0.3", "run exchange --fault 'kill rank=3 before=barrier'");

    assert_eq!(crash.is("crash", "rank 3")["remarks"], serde_json::json!([]));
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn a_campaign_finds_the_spawn_onto_a_drained_node_and_its_script_confirms_it() {
    let folder = tempdir().unwrap();
    let steps = "['init', 'barrier', '1: spawn program=child n=2', '1: sync spawned', 'finalize']";
    let text =
        format!("format = 1\nn = 2\nnodes = 2\nsteps = {steps}\nprograms.child = ['sync parent']");
    std::fs::write(folder.path().join("s.toml"), text).unwrap();

    let found = under_in(
        &folder,
        &mpiexec("mpich-5.0.2"),
        "fuzz s.toml --inject none --schedule starve --seeds 3",
    )
    .json();

    let findings = found["findings"].as_array().unwrap();
    let is_it = |finding: &&serde_json::Value| {
        finding["summary"].as_str().unwrap().contains("Bad file descriptor")
    };
    let finding = findings.iter().find(is_it).unwrap_or_else(|| panic!("{found:#}"));
    assert_eq!(finding["recurs"], "always");
    export(&folder, finding["file"].as_str().unwrap());
    let [broken, sound] = ["5.0.2", "4.0.3"].map(|version| script_under(&folder, version));
    assert!(broken.code == Some(1) && broken.stderr.contains("Bad file descriptor"), "{broken:#?}");
    assert_eq!(sound.code, Some(0), "{sound:#?}");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn an_exported_script_makes_its_own_stray_connection() {
    let folder = tempdir().unwrap();
    export(&folder, "hydra-stray-connection");

    let [broken, fixed] = ["3.4.3", "4.0.3"].map(|version| script_under(&folder, version));

    assert!(broken.code == Some(1) && broken.stderr.contains("assert (!closed)"), "{broken:#?}");
    assert_eq!(fixed.code, Some(0), "{fixed:#?}");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn real_mpi_runs_and_spawns_under_its_own_hydra() {
    let (app, launcher) = (App::mpich(("4.2.3", 1)), mpiexec("mpich-4.2.3"));
    let run = |rest| app.pmisim(&format!("run -n 3 --nodes 2 --json --launcher {launcher} {rest}"));

    run("-- ./app spawn").is("pass", "5 ranks in 2 jobs");
    run("-- ./app assert").is("assertion", "rank 1");
    run("--fault 'drop node=1 before=barrier nth=1' -- ./app")
        .is("hang", "node 1 to the root was dropped");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn a_stranger_at_a_ranks_own_port_ends_ch3() {
    let app = App::mpich(("3.2.1", 1));
    let line = "run -n 2 --nodes 2 --json --fault 'stray rank=0 before=barrier nth=2 does=babbles'";

    let finished = app.pmisim(&format!("{line} -- ./app"));

    assert_eq!(finished.is("crash", "rank 0")["culprits"][0], 0);
}

#[test]
#[ignore = "needs MPICH and git: run .ci/install-real"]
fn git_bisect_finds_the_version_that_broke_the_fence() {
    let folder = tempdir().unwrap();
    let script = r#"
        git init -q && git config user.name test && git config user.email test@localhost
        for version in 3.4.3 4.0.3 4.1.2 4.2.1 does-not-build 4.2.3 5.0.2; do
            ln -sfn "$1/mpich-$version" install && git add install && git commit -qm "$version"
        done
        git bisect start HEAD HEAD~6
        git bisect run "$0" run pmi2-fence-two-nodes --expect pass --launcher install/bin/mpiexec
        git log -1 --format=first=%s refs/bisect/bad
    "#;

    let mut shell = confined(&folder, "sh");
    let finished = shell.args(["-ec", script, env!("CARGO_BIN_EXE_pmisim")]).arg(real()).finish();

    assert!(finished.stdout.ends_with("first=4.1.2\n"), "{finished:#?}");
}

#[test]
#[ignore = "needs Slurm's daemons, and root: see .ci/run"]
fn a_shared_slurm_is_spared_and_its_silence_proves_nothing() {
    let script = r#"
        run() { "$0" run "$@" --launcher "$SRUN" 2>&1; echo "status $?"; }
        run spawn
        run exchange --fault 'split rank=1 before=put'
        run binary-value-mangled
        run exchange --fault 'drop rank=1 before=barrier' --timeout 3s
        run exchange --nodes 4 --timeout 1s
        for _ in 1 2 3; do "$0" run exchange --launcher 'srun --mpi=none -n {n}'; done
        sleep 2; echo "left: $(squeue -h)."
    "#;
    let mut slurm = Command::new(workspace().join(".ci/with-slurm"));

    let finished =
        slurm.args(["sh", "-c", script, env!("CARGO_BIN_EXE_pmisim")]).env("SRUN", SRUN).finish();

    let statuses = finished.stdout.lines().filter_map(|line| line.strip_prefix("status "));
    assert_eq!(Vec::from_iter(statuses), ["0", "2", "2", "125", "125"], "{}", finished.stdout);
    assert_eq!(finished.stdout.matches("needs --disruptive").count(), 2);
    assert!(
        finished.stdout.contains("silence proves nothing")
            && finished.stdout.ends_with("left: .\n")
    );
}
