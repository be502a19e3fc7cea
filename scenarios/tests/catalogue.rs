//! One test for each scenario file: it ends as it expects under any seed, with the saved report.

use libtest_mimic::{Arguments, Trial};

const SEEDS: u64 = 200;

fn main() -> std::process::ExitCode {
    // From the folder, so that a file which is not built in fails.
    let files = std::fs::read_dir(env!("CARGO_MANIFEST_DIR"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let names = files.filter_map(|file| Some(file.to_str()?.strip_suffix(".toml")?.to_owned()));
    let trial = |name: String| {
        Trial::test(name.clone(), move || {
            let mut scenario = pmisim::built_in(&name)?;
            insta::with_settings!({ snapshot_path => "../../snapshots", omit_expression => true }, {
                insta::assert_snapshot!(name.as_str(), scenario.run().unwrap());
            });
            for seed in 0..SEEDS {
                scenario.seed = seed;
                let outcome = scenario.run()?;
                assert!(scenario.expect.is_met_by(&outcome), "seed {seed}: {outcome}");
            }
            Ok(())
        })
    };
    libtest_mimic::run(
        &Arguments::from_args(),
        names.filter(|name| name != "Cargo").map(trial).collect(),
    )
    .exit_code()
}
