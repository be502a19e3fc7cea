//! Real MPI and PMI libraries. `.ci/install-real` installs them, and `.ci/run` runs these tests.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::json;

use crate::app::App;

/// Each MPICH, and the PMI version that it is told to speak.
const CLIENTS: [(&str, u8); 4] = [("3.2.1", 1), ("4.2.3", 1), ("4.2.3", 2), ("5.0.2", 1)];

impl App {
    fn digests(&self, seeds: impl Iterator<Item = u64>) -> usize {
        let run = |seed| self.pmisim(&format!("run -n 4 --nodes 2 --json --seed {seed} -- ./app"));
        seeds
            .map(|seed| run(seed).is("pass", "")["digest"].to_string())
            .collect::<BTreeSet<_>>()
            .len()
    }
}

fn segments() -> BTreeSet<PathBuf> {
    let files = std::fs::read_dir("/dev/shm").unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| !file.to_string_lossy().contains("pmisim-test")).collect()
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn allreduce_and_spawn_pass_on_two_nodes() {
    for app in CLIENTS.into_iter().map(App::mpich) {
        for (command, n) in [("run", 4), ("mpiexec", 8)] {
            let [plain, spawn] = ["", "spawn"]
                .map(|mode| app.pmisim(&format!("{command} -n {n} --nodes 2 -- ./app {mode}")));

            assert!(
                plain.code == Some(0) && plain.stdout.contains("the ranks add up to"),
                "{plain:#?}"
            );
            assert!(
                spawn.code == Some(0)
                    && spawn.stdout.contains(&format!("a job of 2 met a job of {n}")),
                "{spawn:#?}"
            );
        }
    }
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn one_seed_gives_one_order_and_other_seeds_others() {
    for app in CLIENTS.into_iter().map(App::mpich) {
        assert_eq!(app.digests(std::iter::repeat_n(7, 4)), 1);
        assert_eq!(app.digests(0..2), 2);
    }
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn each_failure_names_its_rank_and_leaves_no_segment() {
    for app in CLIENTS.into_iter().map(App::mpich) {
        for (job, verdict, summary, culprit) in [
            (
                "--fault 'drop rank=2 before=barrier' -- ./app",
                "hang",
                "the barrier request of rank 2 was dropped",
                2,
            ),
            (
                "--fault 'kill rank=0 after=barrier' -- ./app",
                "crash",
                "rank 0 was killed by SIGKILL",
                0,
            ),
            ("-- ./app early-exit", "error", "rank 1 exited with status 0 before init", 1),
            ("-- ./app desert", "error", "rank 1 exited with status 0 before finalize", 1),
            ("-- ./app assert", "assertion", "Assertion `rank != 1' failed", 1),
            ("-- ./app segv", "crash", "rank 1 was killed by SIGSEGV", 1),
            ("-- ./app abort", "abort", "rank 1 called abort", 1),
        ] {
            let before = segments();

            let json = app.pmisim(&format!("run -n 4 --nodes 2 --json {job}")).is(verdict, summary);

            assert_eq!(json["culprits"], json!([culprit]));
            assert_eq!(segments().difference(&before).next(), None, "{job}");
        }
    }
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn ranks_that_all_fail_by_themselves_leave_no_segment() {
    let app = App::mpich(("5.0.2", 1));
    for command in ["run", "mpiexec"] {
        let before = segments();

        let finished = app.pmisim(&format!(
            "{command} --fault 'fail job=1 after=get key=PARENT_ROOT_PORT_NAME' -- ./app spawn"
        ));

        assert!(finished.stderr.contains("PMI_KVS_Get returned"), "{finished:#?}");
        assert_eq!(app.pmisim(&format!("{command} -n 2 -- ./app usage")).code, Some(1));
        assert_eq!(segments().difference(&before).next(), None, "{command}");
    }
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn busy_ranks_raise_no_alarm() {
    let app = App::mpich(("5.0.2", 1));
    for mode in ["sleep", "compute", "pingpong"] {
        app.pmisim(&format!("run -n 4 --nodes 2 --json -- ./app {mode} 3")).is("pass", "");
    }
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn a_deadlock_inside_mpi_is_suspected_but_not_proved() {
    App::mpich(("5.0.2", 1))
        .pmisim("run -n 2 --timeout 1s --json -- ./app deadlock")
        .is("unknown", "ranks 0-1 are spinning in MPI");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn a_program_left_in_the_background_is_no_pass() {
    App::mpich(("3.2.1", 1))
        .pmisim("run -n 2 --json -- sh -c './app deadlock &'")
        .is("unknown", "still ran");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn singletons_are_wrong() {
    App::mpich(("5.0.2", 1))
        .pmisim("run -n 2 --fault 'env name=PMI_FD' --json -- ./app")
        .is("wrong", "2 singletons");
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn a_real_spawn_hangs_under_the_settings_of_the_built_in_scenario() {
    let app = App::mpich(("4.2.3", 2));

    app.pmisim("run pmi2-spawn-hang --json -- ./app spawn")
        .is("hang", "counts the fences of all jobs together");
    app.pmisim("run pmi2-spawn-hang-fixed --json -- ./app spawn").is("pass", "3 ranks in 2 jobs");
}

#[test]
#[ignore = "needs Slurm's libpmi2: run .ci/install-real"]
fn slurms_client_makes_every_call() {
    let app = App::slurm("pmi2.c");

    app.pmisim("run -n 4 --nodes 2 --json -- ./app").is("pass", "4 ranks");
    assert_eq!(app.pmisim("mpiexec -n 4 -ppn 2 ./app").code, Some(0));
    // Its own library is the one that runs: that needs `pmi-version`, and pmisim's does not.
    app.pmisim("run -n 4 --nodes 2 --model hydra-4.3.2 --json -- ./app")
        .is("assertion", "PMI2_Init");
}
