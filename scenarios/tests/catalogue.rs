//! One test for each scenario file: it ends as it expects under any seed, with the saved report.

use pmisim::{Harness, Scenario};

fn main() -> std::process::ExitCode {
    Harness::new(env!("CARGO_MANIFEST_DIR")).check(check).run()
}

fn check(name: &str, scenario: &Scenario) {
    assert_eq!(pmisim::built_in(name).as_ref(), Ok(scenario), "the file is not built in");
    insta::with_settings!({ snapshot_path => "../../snapshots", omit_expression => true }, {
        insta::assert_snapshot!(name, scenario.run().unwrap());
    });
    // A fix must change the ending, which an expectation that is too loose would hide.
    if let Ok(twin) = pmisim::built_in(&format!("{name}-fixed")) {
        assert!(!scenario.expect.is_met_by(&twin.run().unwrap()), "the twin fails in the same way");
    }
}
