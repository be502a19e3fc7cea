//! `pmisim export`, and its scripts under `pmisim mpiexec`.

use std::process::Command;

use tempfile::{TempDir, tempdir};

use crate::{Finish, Finished, pmisim};

/// Writes the script as `repro.sh`, for a built-in name or `s.toml`.
pub fn export(folder: &TempDir, job: &str) -> Finished {
    let finished = pmisim(&format!("export {job} --out repro.sh")).current_dir(folder).finish();
    assert_eq!(finished.code, Some(0), "{finished:#?}");
    finished
}

fn run_script(folder: &TempDir, flags: &str) -> Finished {
    let mut bash = Command::new("bash");
    bash.args(["repro.sh", env!("CARGO_BIN_EXE_pmisim"), "mpiexec"]).args(flags.split(' '));
    bash.env("LIMIT", "4").current_dir(folder).finish()
}

#[test]
fn a_script_reads_as_the_requests_that_each_rank_makes() {
    let faults = "--fault 'hold rank=0 before=put' --fault 'split rank=1 before=barrier at=5'";
    let script = pmisim(&format!("export exchange -n 2 {faults}")).finish().stdout;

    snapshot!(script.split("# ----").next().unwrap());
}

#[test]
fn a_script_shows_the_failure_and_passes_where_it_is_fixed() {
    let folder = tempdir().unwrap();
    export(&folder, "pmi2-spawn-hang");

    let [broken, fixed] =
        ["3.4.3", "4.0.3"].map(|v| run_script(&folder, &format!("--model hydra-{v} -n 1")));

    assert!(broken.code == Some(1) && broken.stdout.contains("still ran"), "{broken:#?}");
    assert!(fixed.code == Some(0) && fixed.stderr.contains("job1 rank 1"), "{fixed:#?}");
}

#[test]
fn values_stay_data() {
    let (folder, value) = (tempdir().unwrap(), "a{0x27}$(>x)`>x`;%s{0x5c}c{0x22ff}");
    let steps = format!(
        "'init', 'put key=k value={value}', 'fence', 'get key=k expect={value}', 'finalize'"
    );
    let text = format!("format = 1\npmi = 2\nabout = \"\\n>x\"\nsteps = [{steps}]");
    std::fs::write(folder.path().join("s.toml"), text).unwrap();
    export(&folder, "s.toml");

    let [kept, cut] = ["kept", "ends-value"]
        .map(|how| run_script(&folder, &format!("--set semicolons={how} -n 1")));

    assert_eq!(kept.code, Some(0), "{kept:#?}");
    assert!(cut.code == Some(1) && cut.stderr.contains("FAILED"), "{cut:#?}");
    assert!(!folder.path().join("x").exists());
}

#[test]
fn an_order_that_cannot_be_forced_is_named() {
    let folder = tempdir().unwrap();

    let finished = export(&folder, "exchange --fault 'hold node=1 before=barrier'");

    let note = "`hold node=1 before=barrier` cannot be forced from outside";
    assert!(finished.stderr.contains(note), "{finished:#?}");
    assert!(std::fs::read_to_string(folder.path().join("repro.sh")).unwrap().contains(note));
}

#[test]
#[ignore = "needs shellcheck: see .ci/run"]
fn scripts_pass_shellcheck() {
    let folder = tempdir().unwrap();
    for name in ["spawn-info-keys", "hydra-stray-connection", "binary-value-mangled"] {
        export(&folder, name);

        let checked = Command::new("shellcheck").arg("repro.sh").current_dir(&folder).finish();

        assert_eq!(checked.code, Some(0), "{name}: {}", checked.stdout);
    }
}

#[test]
fn a_job_that_has_not_started_or_that_no_launcher_could_end_is_not_reproduced() {
    let folder = tempdir().unwrap();
    export(&folder, "exchange --fault 'drop rank=1 after=get'");

    let [hung, too_small] = ["-n 4", "-n 1"].map(|flags| run_script(&folder, flags));

    assert!(hung.code == Some(0) && hung.stdout.contains("gives hang too"), "{hung:#?}");
    assert_eq!(too_small.code, Some(2), "{too_small:#?}");
}

#[test]
fn a_stand_in_for_the_jobs_name_cannot_hide_a_spawns_program() {
    let folder = tempdir().unwrap();
    let fields = "mcmd=spawn nprocs=1 exec@kvsname@_name=touch totspawns=1 argcnt=1 arg1=x endcmd";
    let step = format!("raw {}{{0x0a}}", fields.replace(' ', "{0x0a}"));
    let text = format!(
        "format = 1\nsteps = ['v1 cmd=init pmi_version=1 pmi_subversion=1', '{step}', 'sleep 1s']"
    );
    std::fs::write(folder.path().join("s.toml"), text).unwrap();
    export(&folder, "s.toml");

    let finished = run_script(&folder, "-n 1");

    assert!(
        finished.stderr.contains("execunknownname") && !folder.path().join("x").exists(),
        "{finished:#?}"
    );
}
