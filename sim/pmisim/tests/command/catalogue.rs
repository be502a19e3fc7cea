//! The catalogue's failures with real programs, and other projects' suites as a matrix.

use std::process::{Command, Stdio};

use crate::Finish;
use crate::app::{App, real, workspace};

fn reads_the_first_segment_twice(app: &App, model: &str) {
    let run = |keys| app.plainly(&format!("run -n 4 --model {model} --json -- ./app {keys}"));

    run("").is("assertion", "attached");
    run("numbered").is("pass", "4 ranks");
}

#[test]
fn the_node_attribute_is_stale_on_our_libpmi2() {
    reads_the_first_segment_twice(
        &App::linked("segments.c", "cray-2017", &["-lpmi2"]),
        "cray-2017",
    );
}

#[test]
#[ignore = "needs Slurm's libpmi2: run .ci/install-real"]
fn the_node_attribute_is_stale_on_slurms_libpmi2() {
    reads_the_first_segment_twice(&App::slurm("segments.c"), "hydra-4.0.3");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn a_pipelined_ireduce_fails_only_where_the_fence_does() {
    let variables = [
        "CH4_NETMOD=ofi",
        "IREDUCE_DEVICE_COLLECTIVE=0",
        "IREDUCE_INTRA_ALGORITHM=tsp_tree",
        "IREDUCE_TREE_TYPE=kary",
        "IREDUCE_TREE_KVAL=3",
        "IREDUCE_TREE_PIPELINE_CHUNK_SIZE=4096",
    ];
    let env = variables.map(|variable| format!("--env MPIR_CVAR_{variable}")).join(" ");
    let job = format!("-n 5 --nodes 2 --models hydra-4.0.3,hydra-4.2.3 --seeds 3 {env}");

    let matrix = App::mpich(("4.2.3", 2)).pmisim(&format!("matrix {job} --json -- ./app ireduce"));

    let cells = &matrix.json()["cells"];
    assert_eq!([&cells[0]["verdict"], &cells[1]["verdict"]], ["pass", "hang"], "{matrix:#?}");
}

#[test]
#[ignore = "needs mpi4py: run .ci/install-real"]
fn mpi4pys_tests_pass_as_a_matrix() {
    let report = tempfile::NamedTempFile::new().unwrap();
    let script = r#"exec ../mpi4py/bin/python -B test/main.py --no-builddir $SUITE"#;
    // The other three quarters of the spawn tests vary these, and take two minutes.
    let suites = "SUITE=test_info,-k World. test_spawn,test_dynproc";
    let mut command = Command::new(workspace().join(".ci/loopback-only"));
    command
        .args([env!("CARGO_BIN_EXE_pmisim"), "matrix", "-n", "2", "--junit"])
        .arg(report.path())
        .args(["--vary", suites, "--", "sh", "-c", script]);

    let finished = command.current_dir(real().join("mpi4py-4.1.2")).stdin(Stdio::null()).finish();

    let xml = std::fs::read_to_string(report.path()).unwrap();
    assert!(xml.contains(r#"tests="3""#) && finished.code == Some(0), "{finished:#?}");
    for count in [17, 11, 4] {
        assert!(finished.stderr.contains(&format!("Ran {count} tests")), "{finished:#?}");
    }
}
