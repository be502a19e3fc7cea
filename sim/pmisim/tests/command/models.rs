//! Models on the command line: files, listings, and what a modelled launcher does.

use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;

use pmisim::Model;

use crate::{Finish, pmisim, with_script};

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), format!("format = 1\n{text}\n")).unwrap();
    }
    folder
}

#[test]
fn bad_models_are_refused_with_the_place() {
    let folder = folder(&[
        ("a.toml", "extends = 'b'"),
        ("b.toml", "about = 'b'\nextends = 'a.toml'"),
        ("lost.toml", "extends = 'gone.toml'"),
        ("parent.toml", "extends = 'hydra-4.0.4'"),
        ("child.toml", "extends = 'setting.toml'"),
        ("setting.toml", "[settings]\nrewrit = 'first-wins'"),
        ("limits.toml", "extends = 'slurm-22.05.8'\n[settings]\nkey-max = 2048"),
        ("evidence.toml", "[settings]\nrewrite = { value = 'refused', seen = 'once' }"),
        ("reply.toml", "[settings]\nreply.get_result = 'rc=0 value={valu}'"),
        ("rule.toml", "[settings]\nmissing-commands = ['v2 kvs-fense: ignore']"),
        ("symbol.toml", "[settings]\nabsent = ['PMI2_Job_Spwan']"),
    ]);
    let mut errors = String::new();
    for model in [
        "cray-2012",
        "a.toml",
        "lost.toml",
        "parent.toml",
        "child.toml",
        "limits.toml",
        "evidence.toml",
        "reply.toml",
        "rule.toml",
        "symbol.toml",
    ] {
        let finished = pmisim(&format!("run --model {model}")).current_dir(&folder).finish();

        assert_eq!(finished.code, Some(2), "{finished:#?}");
        writeln!(errors, "$ pmisim run --model {model}\n{}", finished.stderr).unwrap();
    }
    snapshot!(errors);
}

#[test]
fn a_listing_gives_each_setting_its_evidence_and_is_itself_the_model() {
    for name in Model::built_in_names() {
        let listed = pmisim(&format!("list models {name}")).finish().stdout;

        assert_eq!(
            listed.parse::<Model>().unwrap().settings,
            Model::built_in(name).unwrap().settings
        );
    }
    let folder = folder(&[
        (
            "site.toml",
            "extends = 'hydra-3.2.1'\nsettings.fence = { value = 'waits', source = 'our patch' }",
        ),
        ("mine.toml", "extends = 'site'"),
    ]);
    let json = pmisim("list models mine.toml --json").current_dir(&folder).finish().json();
    let setting = |name: &str| {
        let settings = json["models"][0]["settings"].as_array().unwrap();
        let setting = settings.iter().find(|setting| setting["name"] == name).unwrap();
        ["value", "evidence", "note"].map(|field| setting[field].as_str().unwrap())
    };

    assert_eq!(setting("fence"), ["waits", "source", "our patch"]);
    assert_eq!(setting("rewrite"), ["first-wins", "observed", "v1-put-twice"]);
    assert_eq!(setting("null-code"), ["3", "assumed", "as in reference"]);
}

#[test]
fn mpiexec_ends_as_the_modelled_launcher_does() {
    let status = |model: &str, script: &str| {
        with_script(&format!("mpiexec -n 2 --model {model}"), script).output().unwrap().status
    };

    assert_eq!(status("hydra-4.0.3", "exit $((3 + PMI_RANK))").code(), Some(7));
    assert_eq!(status("slurm-22.05.8", "exit $((3 + PMI_RANK))").code(), Some(4));
    assert_eq!(status("hydra-4.2.3", "init; pmi get").signal(), Some(11));
    assert_eq!(status("intel-2021.17", "pmi nonsense").signal(), Some(13));
}

#[test]
fn a_server_that_takes_a_read_for_a_request_sees_how_a_real_program_writes() {
    let script = r#"init; printf 'cmd=get_maxes\ncmd=get_appnum\n' >&$PMI_FD; read -r a <&$PMI_FD; read -r b <&$PMI_FD; pmi finalize"#;
    let run = |model: &str| with_script(&format!("run --json --model {model}"), script).finish();

    run("hydra-4.0.3").is("pass", "");
    run("slurm-22.05.8").is("hang", "came in one read with another");
}

#[test]
fn only_forwarded_variables_reach_other_nodes() {
    let folder = folder(&[("narrow.toml", "settings.forwarded = ['OMPI_MCA_*']")]);
    let mut command = with_script(
        "mpiexec -n 2 --nodes 2 --model narrow.toml",
        "echo $PMI_RANK $OMPI_MCA_x $OMPI_Y",
    );

    let finished = command.env("OMPI_MCA_x", "x").env("OMPI_Y", "y").current_dir(&folder).finish();

    assert_eq!(finished.sorted_lines(), ["0 x y", "1 x"]);
}

#[test]
fn a_scenario_file_cannot_keep_variables_from_a_real_program() {
    let folder = folder(&[("strip.toml", "steps = ['env']\nsettings.cleared = ['HOME']")]);
    let run = |line: &str| pmisim(line).current_dir(&folder).finish();

    assert_eq!(run("run strip.toml").code, Some(0));
    assert!(run("run strip.toml -- true").stderr.contains("may not keep variables"));
}
