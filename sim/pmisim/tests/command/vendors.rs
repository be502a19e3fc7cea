//! Real MPI libraries under vendor models, and pmisim's libraries under a real launcher.

use std::process::Command;

use crate::Finish;
use crate::app::{App, libraries, workspace};

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn pmi2_hangs_under_the_hydras_that_it_really_hangs_under() {
    let app = App::mpich(("4.2.3", 2));
    let run =
        |model: &str, job: &str| app.pmisim(&format!("run --model hydra-{model} --json {job}"));
    let (two_nodes, spawn) = ("-n 4 --nodes 2 -- ./app", "-n 1 -- ./app spawn");

    run("4.2.3", two_nodes).is("hang", "tells ranks apart by descriptor number");
    run("3.4.3", spawn).is("hang", "counts the fences of all jobs together");
    run("3.2.1", spawn).is("assertion", "job-getid");
    run("4.0.3", two_nodes).is("pass", "4 ranks");
    run("4.0.3", spawn).is("pass", "3 ranks in 2 jobs");
    run("4.2.3", spawn).is("pass", "3 ranks in 2 jobs");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn mpich_runs_under_the_model_of_its_own_launcher() {
    for (version, nodes) in [("3.2.1", 1), ("4.2.3", 2), ("5.0.2", 2)] {
        let line =
            format!("run --model hydra-{version} -n 2 --nodes {nodes} --json -- ./app spawn");

        App::mpich((version, 1)).pmisim(&line).is("pass", "4 ranks in 2 jobs");
    }
}

#[test]
#[ignore = "needs Intel MPI: run .ci/install-real"]
fn intel_mpi_runs_on_either_library_unless_a_call_is_missing() {
    let app = App::mpi("mpich-3.2.1", "intel-2021.17");
    let run = |model: &str, api: &str, library: &str| {
        let env = format!("--env I_MPI_PMI={api} --env I_MPI_PMI_LIBRARY={library}");
        app.pmisim(&format!("run --model {model} -n 4 --nodes 2 {env} --json -- ./app"))
    };

    run("reference", "pmi1", "libpmi.so").is("pass", "4 ranks");
    run("reference", "pmi2", "libpmi2.so").is("pass", "4 ranks");
    let failed = run("cray-2011", "pmi2", "libpmi2.so");
    assert!(failed.stderr.contains("PMI2_Abort not found"), "{failed:#?}");
    assert!(failed.is("crash", "before init")["remarks"].to_string().contains("lacks PMI2_Abort"));
}

#[test]
#[ignore = "needs Open MPI: run .ci/install-real"]
fn open_mpi_runs_on_fluxs_library() {
    let app = App::mpi("openmpi-4.1.6", "openmpi-4.1.6");
    for job in ["run -n 4", "run -n 4 --nodes 2", "mpiexec -n 4 --nodes 2"] {
        let finished = app.pmisim(&format!("{job} --model flux -- ./app"));

        assert!(
            finished.code == Some(0) && finished.stdout.contains("the ranks add up to 6"),
            "{finished:#?}"
        );
    }
}

#[test]
#[ignore = "needs Slurm's daemons: run .ci/run"]
fn our_libpmi2_runs_under_real_slurm() {
    let (app, folder) =
        (App::linked("pmi2.c", "slurm-22.05.8", &["-lpmi2"]), libraries("slurm-22.05.8"));
    let mut command = Command::new(workspace().join(".ci/with-slurm"));
    command.args("srun --mpi=pmi2 -N 2 --ntasks-per-node=2 ./app no-semicolons".split(' '));

    let finished =
        command.env("LD_LIBRARY_PATH", folder.path().join("lib")).current_dir(&app.folder).finish();

    assert_eq!(finished.code, Some(0), "{finished:#?}");
}
