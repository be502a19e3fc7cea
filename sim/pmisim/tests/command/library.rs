//! `pmisim lib`, and C programs on what it writes.

use std::fmt::Write;
use std::process::Command;

use pmisim::Model;
use pmisim::settings::Symbol;

use crate::Finish;
use crate::app::{App, cc, libraries, rpath};

/// Prints each of its further arguments that the library in its first one exports.
const LOOK_UP: &str = r#"
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    for (int i = 2; library && i < argc; i++)
        if (dlsym(library, argv[i])) puts(argv[i]);
    return !library;
}"#;

/// Whether `source` builds against a model's libraries, or else what the compiler says.
fn builds(model: &str, source: &str) -> Result<tempfile::TempDir, String> {
    let folder = libraries(model);
    let [file, include, lib] = ["app.c", "include", "lib"].map(|name| folder.path().join(name));
    std::fs::write(&file, source).unwrap();
    let built = cc(&file, &include, &lib, &["-Werror", "-lpmi", "-lpmi2", "-ldl"], folder.path());
    if built.code == Some(0) { Ok(folder) } else { Err(built.stderr) }
}

#[test]
fn each_model_exports_and_declares_just_the_calls_that_it_has() {
    let look_up = builds("reference", LOOK_UP).unwrap();
    let calls = || Symbol::ALL.iter().filter(|symbol| symbol.is_call());
    for model in Model::built_in_names() {
        let (folder, settings) = (libraries(model), Model::built_in(model).unwrap().settings);
        let (mut exported, mut headers) = (String::new(), String::new());
        for name in ["pmi", "pmi2"] {
            let mut command = Command::new(look_up.path().join("app"));
            command.env("LD_LIBRARY_PATH", look_up.path().join("lib"));
            let found = command
                .arg(folder.path().join(format!("lib/lib{name}.so")))
                .args(calls().map(|call| call.name()))
                .finish();
            assert_eq!(found.code, Some(0), "{model}");
            exported += &found.stdout;
            headers +=
                &std::fs::read_to_string(folder.path().join(format!("include/{name}.h"))).unwrap();
        }
        for &call in calls() {
            let is_exported = exported.lines().any(|line| line == call.name());
            let is_declared = headers.contains(&format!(" {}(", call.name()));
            assert_eq!([is_exported, is_declared], [settings.has(call); 2], "{model}: {call:?}");
        }
        builds(
            model,
            "#include <pmi2.h>\n#include <pmi.h>\nint main(void) { return PMI_Barrier(); }",
        )
        .unwrap();
    }
}

#[test]
fn what_a_vendor_lacks_fails_to_compile_or_link() {
    let code = "#include <pmi2.h>\nint main(void) { return PMI2_KVS_Fence() != PMI2_SUCCESS; }";
    let call = "int PMI2_Job_GetRank(int *);\nint main(int n) { return PMI2_Job_GetRank(&n); }";

    assert!(builds("reference", code).is_ok() && builds("reference", call).is_ok());
    assert!(builds("cray-2011", code).unwrap_err().contains("PMI2_SUCCESS"));
    assert!(builds("cray-2011", call).unwrap_err().contains("undefined"));
}

#[test]
fn a_program_finds_the_libraries_of_whichever_model_it_runs_under() {
    let app = App::linked("library.c", "reference", &["-lpmi"]);
    for model in [
        "reference",
        "hydra-3.2.1",
        "hydra-5.0.2",
        "intel-2021.17",
        "slurm-22.05.8",
        "flux",
        "slurm-2011",
        "cray-2011",
        "cray-pals",
    ] {
        for command in ["run", "mpiexec"] {
            let finished =
                app.plainly(&format!("{command} --model {model} -n 4 --nodes 2 -- ./app exchange"));

            assert!(
                finished.code == Some(0)
                    && finished.stdout.contains("rank 3 shares a node with 2 to 3"),
                "{model}: {finished:#?}"
            );
        }
    }
}

#[test]
fn mistakes_get_the_vendors_codes() {
    let (app, mut codes) = (App::linked("library.c", "reference", &["-lpmi"]), String::new());
    for model in ["reference", "flux", "slurm-2011"] {
        let finished = app.plainly(&format!("mpiexec --model {model} ./app mistakes"));

        assert_eq!(finished.code, Some(0), "{finished:#?}");
        writeln!(codes, "{model}\n{}", finished.stdout).unwrap();
    }
    snapshot!(codes);
}

#[test]
fn spawn_and_abort_reach_the_server() {
    let app = App::linked("library.c", "reference", &["-lpmi"]);

    app.plainly("run --model hydra-4.0.3 --json -- ./app spawn").is("pass", "3 ranks in 2 jobs");
    app.plainly("run --model flux --json -- ./app spawn").is("assertion", "PMI_Spawn_multiple");
    app.plainly("run --json -- ./app abort").is("abort", "code 7, `no_more`");
    assert_eq!(app.plainly("mpiexec --model slurm-22.05.8 ./app abort").code, Some(137));
}

#[test]
fn pmi2_calls_work_over_either_wire_until_one_is_missing() {
    let app = App::linked("pmi2.c", "reference", &["-lpmi2"]);
    let run = |model: &str, mode: &str| {
        app.plainly(&format!("run --model {model} -n 4 --nodes 2 --json -- ./app {mode}"))
    };

    run("reference", "").is("pass", "4 ranks");
    for model in ["hydra-4.0.3", "slurm-22.05.8", "flux", "cray-2017"] {
        run(model, "plain").is("pass", "4 ranks");
    }
    run("cray-2011", "plain")
        .is("error", "needs PMI2_Info_GetJobAttr, which the model's library lacks");
}

#[test]
fn crays_library_mixes_the_interfaces_and_gathers_out_of_rank_order() {
    for order in [["-lpmi", "-lpmi2"], ["-lpmi2", "-lpmi"]] {
        let app = App::linked("library.c", "cray-2011", &["-DCRAY", order[0], order[1]]);

        let finished = app.plainly("mpiexec --model cray-2011 -n 4 --nodes 2 ./app cray");

        assert_eq!(finished.sorted_lines(), ["gathered 3 2 1 0"; 4], "{finished:#?}");
    }
}

#[test]
fn with_no_launcher_a_process_is_a_job_of_one() {
    let (app, folder) = (App::linked("library.c", "reference", &["-lpmi"]), libraries("flux"));
    let mut command = Command::new(app.folder.path().join("app"));
    command.arg("exchange").env("LD_LIBRARY_PATH", folder.path().join("lib"));

    assert_eq!(command.finish().stdout, "rank 0 shares a node with 0 to 0\n");
    assert!(command.env("PMI_FD", "99").finish().stderr.contains("cannot start"));
}

#[test]
fn a_program_that_speaks_past_a_private_library_is_told_how_to_use_it() {
    let finished = crate::with_script("run --model cray-pals --json", "init").finish();

    finished.is("unknown", "link the program with -lpmi");
    assert_eq!(finished.code, Some(125));
    assert_eq!(crate::with_script("mpiexec --model cray-pals", "init").finish().code, Some(125));
}

#[test]
fn another_models_library_cannot_hide_this_ones_gaps() {
    let (reference, cray) = (libraries("reference"), libraries("cray-2011"));
    let runpath = rpath(&reference.path().join("lib"));
    let app = App::linked("library.c", "reference", &["-lpmi", "-Wl,--enable-new-dtags", &runpath]);
    std::fs::write(
        app.folder.path().join("gap.toml"),
        "format = 1\nsettings.stubbed = ['PMI_KVS_Commit']",
    )
    .unwrap();
    let env = format!("--env LD_LIBRARY_PATH={}", cray.path().join("lib").display());

    let stubbed = app.plainly("run --model gap.toml --json -- ./app exchange");
    let foreign = app.plainly(&format!("run --model cray-2017 {env} --json -- ./app exchange"));

    stubbed.is("assertion", "PMI_KVS_Commit");
    assert!(stubbed.stderr.contains("the library's PMI_KVS_Commit always fails"));
    foreign.is("unknown", "another model's");
}

#[test]
fn the_libraries_of_a_run_go_with_it() {
    let finished = crate::with_script("mpiexec", "ls $LD_LIBRARY_PATH/libpmi2.so")
        .env_remove("LD_LIBRARY_PATH")
        .finish();

    assert_eq!(finished.code, Some(0), "{finished:#?}");
    assert!(!std::path::Path::new(finished.stdout.trim()).parent().unwrap().exists());
}

#[test]
fn the_c_library_has_the_clients_flaws_too() {
    let source = r#"
        #include <pmi.h>
        #include <stdio.h>
        int main(void) {
            char name[256], value[64];
            int spawned;
            return PMI_Init(&spawned) || PMI_KVS_Get_my_name(name, 256)
                || PMI_KVS_Put(name, "k", "value") || PMI_Barrier()
                || PMI_KVS_Get(name, "k", value, 64) || printf("[%s]", value) < 0 || PMI_Finalize();
        }"#;
    let folder = builds("reference", source).unwrap();
    let run = |setting: &str| {
        let model = format!("format = 1\nextends = 'hydra-4.2.3'\n[settings]\n{setting}");
        std::fs::write(folder.path().join("model.toml"), model).unwrap();
        crate::pmisim("run --model model.toml -- ./app").current_dir(&folder).finish()
    };

    assert!(run("value-buffer = 6").stdout.contains("[value]"));
    assert!(run("value-end = 'line'").stdout.contains("[value found=TRUE]"));
    let overrun = run("value-buffer = 5");
    let said = format!("{}{}", overrun.stdout, overrun.stderr);
    assert!(said.contains("crash: rank 0") && said.contains("5 bytes overran"), "{overrun:#?}");
}
