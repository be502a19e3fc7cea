//! `pmisim fuzz`, `explore` and `merge`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::app::{App, workspace};
use crate::{Finish, Finished, pmisim, with_script};

fn in_folder(folder: &TempDir, line: &str) -> Finished {
    pmisim(line).current_dir(folder).finish()
}

/// The findings without their files' names.
fn findings(finished: &Finished) -> Vec<Value> {
    let mut findings = finished.json()["findings"].as_array().unwrap().clone();
    findings.iter_mut().for_each(|finding| assert!(finding["file"].take().is_string()));
    findings
}

#[test]
fn a_clean_campaign_leaves_nothing() {
    let folder = tempdir().unwrap();

    let finished = in_folder(&folder, "fuzz wireup --seeds 50 --inject all");

    assert!(finished.stdout.starts_with("no finding in 50 runs; "), "{finished:#?}");
    assert_eq!((finished.code, folder.path().read_dir().unwrap().count()), (Some(0), 0));
}

#[test]
fn a_finding_is_a_file_that_run_repeats() {
    let folder = tempdir().unwrap();

    let finished = in_folder(&folder, "fuzz exchange --model hydra-4.0.3 --seeds 100");

    snapshot!("campaign_report", finished.stdout);
    let next = finished.stdout.split("next: pmisim ").nth(1).unwrap();
    assert_eq!((finished.code, in_folder(&folder, next).code), (Some(1), Some(0)));
}

#[test]
fn the_expected_failure_is_listed_but_does_not_fail_the_command() {
    let folder = tempdir().unwrap();
    let fuzz =
        |flags| in_folder(&folder, &format!("fuzz pmi2-spawn-hang --seeds 5 --json {flags}"));

    let [expected, unexpected] = ["", "--expect pass"].map(fuzz);

    assert_eq!((expected.code, unexpected.code), (Some(0), Some(1)));
    assert_eq!(findings(&expected)[0]["verdict"], "hang");
}

#[test]
fn a_stopped_or_killed_campaign_keeps_its_findings_and_goes_on() {
    let line = "fuzz exchange --model hydra-3.4.3 --json --out out";
    let whole = in_folder(&tempdir().unwrap(), &format!("{line} --seeds 5000"));
    for signal in [Signal::INT, Signal::KILL] {
        let folder = tempdir().unwrap();
        let mut command = pmisim(&format!("{line} --seeds 5000"));
        let command = command.current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::piped());
        let (mut child, mut found) = (command.spawn().unwrap(), String::new());
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        stderr.read_line(&mut found).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap();

        let file = found.split(": ").nth(1).unwrap();
        assert_eq!(in_folder(&folder, &format!("run {file}")).code, Some(0), "{found}");
        let resumed = in_folder(&folder, &format!("{line} --seeds 5000"));
        assert_eq!(resumed.json(), whole.json());
    }
}

#[test]
fn merge_names_missing_shards_and_refuses_other_campaigns() {
    let folder = tempdir().unwrap();
    for line in ["--shard 1/3 --out a", "--shard 3/3 --out b", "--shard 2/3 --out c --inject none"]
    {
        assert_eq!(in_folder(&folder, &format!("fuzz exchange --seeds 30 {line}")).code, Some(0));
    }

    let lines = ["merge a b", "merge a b c", "merge a a", "merge a .", "fuzz wireup --out a"];
    let refusals = lines.map(|line| in_folder(&folder, line));

    assert!(refusals.iter().all(|refusal| refusal.code == Some(2)), "{refusals:#?}");
    snapshot!("merge_refusals", refusals.map(|refusal| refusal.stdout + &refusal.stderr).concat());
}

#[test]
fn a_shard_that_ran_out_of_time_is_no_clean_result() {
    let folder = tempdir().unwrap();
    in_folder(&folder, "fuzz exchange --seeds 100000000 --time 1ms --out a");

    let merged = in_folder(&folder, "merge a");

    assert!(merged.code == Some(125) && merged.stderr.contains("unfinished"), "{merged:#?}");
}

#[test]
fn two_campaigns_keep_their_files_apart_in_one_folder() {
    let folder = tempdir().unwrap();

    for scenario in ["exchange", "wireup"] {
        in_folder(&folder, &format!("fuzz {scenario} --model hydra-4.0.3 --seeds 100"));
    }

    assert_eq!(folder.path().join("pmisim-findings").read_dir().unwrap().count(), 2);
}

#[test]
fn a_campaign_whose_every_run_is_exempt_shows_nothing() {
    let finished = in_folder(&tempdir().unwrap(), "fuzz exchange --seeds 9 --fault 'drop rank=0'");

    assert!(
        finished.code == Some(125) && finished.stdout.contains("shows nothing"),
        "{finished:#?}"
    );
}

#[test]
fn a_real_programs_finished_campaign_is_run_again() {
    let folder = tempdir().unwrap();
    let fuzz = |library| {
        std::fs::write(folder.path().join("library"), library).unwrap();
        let mut command =
            with_script("fuzz --seeds 2 --out out", "init; . ./library; pmi finalize");
        command.current_dir(&folder).finish().code
    };

    assert_eq!(["true", "exit 3"].map(fuzz), [Some(0), Some(1)]);
}

#[test]
fn explore_tells_a_proof_from_a_search_that_ran_out_of_time() {
    let folder = tempdir().unwrap();

    let [whole, cut] = ["-n 9 --nodes 3", "--max-faults 2 --time 1ms"]
        .map(|flags| in_folder(&folder, &format!("explore exchange --json {flags}")));

    assert_eq!((whole.code, &whole.json()["complete"]), (Some(0), &true.into()));
    assert_eq!((cut.code, &cut.json()["complete"]), (Some(125), &false.into()));
}

#[test]
fn a_real_programs_race_shrinks_to_a_file_that_names_no_program() {
    let folder = tempdir().unwrap();
    let script = "init
        if [ $PMI_RANK = 0 ]; then pmi put key=k value=v; else
            pmi get_maxes; pmi get key=k; case $reply in *value=v*) ;; *) exit 7;; esac
        fi
        pmi finalize";
    let run = |line: &str| with_script(line, script).current_dir(&folder).finish();

    let finished = run("fuzz -n 3 --seeds 12 --inject none --json");

    let finding = &finished.json()["findings"][0];
    let (file, text) = (finding["file"].as_str().unwrap(), finding["scenario"].as_str().unwrap());
    assert!(text.contains("n = 2") && text.contains("hold") && !text.contains("steps"), "{text}");
    for seed in 100..105 {
        assert_eq!(run(&format!("run {file} --seed {seed}")).code, Some(0), "{text}");
    }
}

#[test]
fn a_program_that_cannot_start_is_no_finding() {
    let folder = tempdir().unwrap();

    let finished = in_folder(&folder, "fuzz -n 2 -- ./absent");

    assert!(finished.stderr.contains("could not be started"), "{finished:#?}");
    assert_eq!((finished.code, folder.path().read_dir().unwrap().count()), (Some(125), 0));
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn mpich_is_clean_under_legal_faults_but_hangs_on_its_own_hydra() {
    let app = App::mpich(("4.2.3", 2));
    let fuzz = |flags| app.pmisim(&format!("fuzz -n 4 --nodes 2 --json {flags} -- ./app"));

    let (clean, hung) = (fuzz("--seeds 10"), fuzz("--seeds 2 --inject none --model hydra-4.2.3"));

    assert_eq!((clean.code, &clean.json()["runs"]), (Some(0), &10.into()), "{clean:#?}");
    let text = findings(&hung)[0]["scenario"].as_str().unwrap().to_owned();
    assert!(text.contains("n = 2") && text.contains("tells ranks apart"), "{hung:#?}");
}

#[test]
#[ignore = "needs Slurm's daemons, and root: see .ci/run"]
fn a_slurm_array_finds_what_one_process_does() {
    let (folder, job) = (tempdir().unwrap(), "--model flux --inject all --seeds 2000");
    let binary = Path::new(env!("CARGO_BIN_EXE_pmisim"));
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut sbatch = Command::new(workspace().join(".ci/with-slurm"));
    sbatch.args(["sbatch", "--wait", "--array=1-4", "--cpus-per-task=2"]);
    sbatch.arg(workspace().join("docs/campaign.sbatch")).arg("results").args(job.split(' '));
    let submitted = sbatch.env("PATH", path).current_dir(&folder).finish();

    let shards = [1, 2, 3, 4].map(|index| format!("results/shard-{index}")).join(" ");
    let merged = in_folder(&folder, &format!("merge --json {shards}"));

    let whole = in_folder(&folder, &format!("fuzz --json --jobs 1 {job}"));
    assert_eq!((merged.code, &merged.json()["runs"]), (Some(1), &2000.into()), "{submitted:#?}");
    assert_eq!(findings(&merged), findings(&whole));
}
