//! `run` and `list` with scripted ranks, and bad input.

use serde_json::json;

use crate::{Finish, pmisim};

#[test]
fn the_exit_status_says_whether_the_verdict_was_expected() {
    for (line, code) in [
        ("run wireup -np 6 -ppn 2 --seed=3", 0),
        ("run pmi2-spawn-hang", 0),
        ("run pmi2-spawn-hang --expect pass", 1),
        ("run wireup --expect hang", 1),
        ("run wireup --fault 'kill rank=1'", 1),
        ("run wireup --fault 'kill rank=1' --expect crash", 0),
        ("run pmi2-spawn-hang --fault 'drop after=init'", 1),
        ("run wireup --fault 'drop before=ring'", 125),
    ] {
        assert_eq!(pmisim(line).finish().code, Some(code), "{line}");
    }
}

#[test]
fn json_has_the_promised_fields() {
    let hang = pmisim("run exchange -n 3 --seed 5 --fault 'drop rank=1 before=put' --json")
        .finish()
        .is("hang", "rank 1");
    let list = pmisim("list --json").finish().json();

    assert_eq!(
        (&hang["seed"], &hang["blocked"], &hang["culprits"]),
        (&json!(5), &json!([0, 1, 2]), &json!([1]))
    );
    assert!(hang["digest"].is_string() && hang["steps"].as_u64() > Some(0));
    assert!(
        list["scenarios"]
            .as_array()
            .unwrap()
            .iter()
            .any(|s| s["name"] == "pmi2-spawn-hang" && s["expect"] == "hang")
    );
    assert_eq!(list["models"][0]["name"], "reference");
}

#[test]
fn the_rerun_command_gives_the_same_report() {
    let first = pmisim("run --ppn 1 --seed 9 --fault \"hold until='rank=1 after=put'\" --fault 'drop rank=3 before=get'").finish();

    let (_, rerun) = first.stdout.split_once("rerun: pmisim ").unwrap();

    assert_eq!(pmisim(rerun).finish().stdout, first.stdout);
}

#[test]
fn a_saved_run_repeats_itself_and_points_at_its_fault() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("careless.toml"),
        "format = 1\nsettings.early-leave = 'ignored'",
    )
    .unwrap();
    let run = |line| pmisim(line).current_dir(&folder).finish();

    let first = run(
        "run wireup -n 6 --seed 3 --model careless.toml --fault 'exit rank=5 after=put' --save s.toml --trace t --json",
    );
    let again = run("run s.toml --json");

    assert_eq!((first.code, again.code), (Some(1), Some(0)));
    assert_eq!(first.is("hang", "rank 5")["digest"], again.json()["digest"]);
    assert!(run("run s.toml").stdout.contains("(s.toml:"));
    assert!(
        std::fs::read_to_string(folder.path().join("t"))
            .unwrap()
            .contains("rank 5 exited with status 1")
    );
}

#[test]
fn bad_input_gives_status_2_the_place_and_the_nearest_word() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("typo.toml"),
        "format = 1\nsteps = [\n  'init',\n  '0: barier',\n]\n",
    )
    .unwrap();
    std::fs::write(
        folder.path().join("far.toml"),
        "format = 1\nsteps = ['init']\n[[fault]]\nkind = 'drop'\nrank = 7\n",
    )
    .unwrap();
    std::fs::write(folder.path().join("escape.toml"), "format = 1\n\x1b[2J = 1").unwrap();
    let mut shown = String::new();
    for line in [
        "run typo.toml",
        "run far.toml",
        "run escape.toml",
        "run absent.toml",
        "run wirup",
        "run --model referance",
        "run --fault 'dorp rank=1'",
        "run --fault 'drop rank=1 befor=put'",
        "run --fault 'drop rank=9'",
        "run --expect hung",
        "run --sead 3",
        "run -n 99999999",
        "run -n 5000 -- true",
        "mpiexec -ppm 2 true",
        "list models hydra",
    ] {
        let finished = pmisim(line).current_dir(&folder).finish();
        assert!(
            finished.code == Some(2)
                && finished.stdout.is_empty()
                && !finished.stderr.contains('\x1b'),
            "{line}: {finished:#?}"
        );
        shown += &format!("$ pmisim {line}\n{}\n", finished.stderr);
    }
    snapshot!(shown);
}
