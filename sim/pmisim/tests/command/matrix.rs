//! `pmisim matrix`.

use serde_json::json;

use crate::{Finish, pmisim, with_script};

#[test]
fn the_table_marks_and_explains_what_was_not_expected() {
    let line = "matrix wireup spawn --models reference,slurm-2011 --vary rewrite=last-wins,refused";

    let finished = pmisim(line).finish();

    assert_eq!(finished.code, Some(1));
    snapshot!(finished.stdout);
}

#[test]
fn scenarios_that_fail_as_they_expect_give_status_0() {
    let finished = pmisim("matrix pmi2-spawn-hang pmi2-spawn-hang-fixed --seeds 20").finish();

    assert!(finished.stdout.ends_with("2 of 2 cells ended as expected\n"), "{finished:#?}");
    assert_eq!(finished.code, Some(0));
}

#[test]
fn a_cell_stops_at_its_first_bad_seed_and_says_how_to_rerun_it() {
    let folder = tempfile::tempdir().unwrap();
    let race = "format = 1\nn = 2\nsteps = ['init', 'put key=k{rank} value=v', '0: get key=k1', 'finalize']";
    std::fs::write(folder.path().join("race.toml"), race).unwrap();
    let run = |line: &str| pmisim(line).current_dir(&folder).finish().json();

    let matrix = run("matrix race.toml --seeds 100 --vary rewrite=refused --json");

    let cell = &matrix["cells"][0];
    let rerun = cell["rerun"].as_str().unwrap().replace("pmisim run", "run --json");
    assert!(rerun.contains("rewrite=refused"), "{rerun}");
    assert_eq!((&cell["verdict"], &cell["digest"]), (&json!("error"), &run(&rerun)["digest"]));
}

#[test]
fn a_variable_reaches_a_real_program() {
    let script = "init; pmi finalize; [ $MODE = good ]";

    let cells =
        &with_script("matrix -n 2 --vary MODE=good,bad --json", script).finish().json()["cells"];

    assert_eq!(
        (&cells[0]["vary"], &cells[0]["verdict"]),
        (&json!({ "MODE": "good" }), &json!("pass"))
    );
    assert_eq!(cells[1]["verdict"], "error");
}

#[test]
fn a_program_that_never_calls_pmi_does_not_pass_in_silence() {
    assert!(pmisim("matrix -n 2 -- true").finish().stdout.contains("no rank called PMI"));
}

#[test]
fn a_broken_cell_stops_no_other_and_markup_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    write("broken.toml", "format = 1\nsteps = ['inti']");
    write("markup.toml", "format = 1\nsteps = ['init', 'abort message=</failure>&{0x01}']");

    let line = "matrix broken.toml markup.toml exchange --junit out.xml";
    let finished = pmisim(line).current_dir(&folder).finish();

    let xml = std::fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert_eq!(finished.code, Some(1));
    assert!(xml.contains(r#"tests="3""#) && xml.contains(r#"failures="1" errors="1""#), "{xml}");
    assert!(xml.contains("broken.toml:2: unknown step `inti`"), "{xml}");
    assert!(xml.contains(r"&lt;/failure&gt;&amp;\x01"), "{xml}");
}

#[test]
fn mistakes_in_the_flags_are_refused_before_anything_runs() {
    for (line, message) in [
        ("matrix exchnage", "did you mean `exchange`?"),
        ("matrix --models reference,flx", "did you mean `flux`?"),
        ("matrix --vary rewirte=refused", "did you mean `rewrite`?"),
        ("matrix --vary rewrite=refused,frist-wins", "did you mean `first-wins`?"),
        ("matrix --vary A=1,2 --vary A=3", "names `A` twice"),
        ("matrix --junit /dev/null/first.toml exchange", "named as a scenario"),
        ("matrix --fault dorp", "did you mean `drop`?"),
        ("matrix --junit /dev/null/out.xml", "cannot write"),
    ] {
        let finished = pmisim(line).finish();

        assert!(finished.code == Some(2) && finished.stderr.contains(message), "{finished:#?}");
        assert_eq!(finished.stdout, "");
    }
}
