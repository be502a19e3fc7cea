//! A named test for each file in a folder of scenarios.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};

use crate::{InputError, Scenario, sweep};

/// The `main` of a test target with `harness = false`, for `cargo test` and nextest.
///
/// Each `.toml` file in the folder is a test of the same name, which [`sweep`]s that scenario.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     pmisim::Harness::new("tests/scenarios").run()
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Harness {
    folder: PathBuf,
    seeds: u64,
    check: fn(&str, &Scenario),
}

impl Harness {
    /// Cargo runs tests in the package's folder, so a relative path starts there.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), seeds: 1000, check: |_, _| () }
    }

    /// How many seeds each test runs. The default is 1,000.
    pub fn seeds(self, seeds: u64) -> Self {
        Self { seeds, ..self }
    }

    /// Gives `check` each test's name and scenario after its sweep, as for a snapshot. It may panic.
    pub fn check(self, check: fn(&str, &Scenario)) -> Self {
        Self { check, ..self }
    }

    /// Runs the tests that the command line selects. A folder without scenarios is a failure.
    pub fn run(self) -> ExitCode {
        let trials = match self.files() {
            Ok(files) => files.into_iter().map(|file| self.trial(file)).collect(),
            Err(error) => {
                let message = format!("cannot read `{}`: {error}", self.folder.display());
                vec![Trial::test("folder", || Err(message.into()))]
            }
        };
        libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
    }

    fn files(&self) -> std::io::Result<Vec<PathBuf>> {
        let paths = self.folder.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut files = paths.collect::<std::io::Result<Vec<_>>>()?;
        files.retain(|file| {
            file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
                && !file.ends_with("Cargo.toml")
        });
        files.sort();
        if files.is_empty() {
            Err(std::io::Error::other("it has no .toml file"))
        } else {
            Ok(files)
        }
    }

    fn trial(&self, file: PathBuf) -> Trial {
        let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let harness = self.clone();
        Trial::test(name.clone(), move || harness.test(&name, &file))
    }

    fn test(&self, name: &str, file: &Path) -> Result<(), Failed> {
        let scenario = read(file)?;
        sweep(&scenario, self.seeds, Scenario::run)?;
        (self.check)(name, &scenario);
        Ok(())
    }
}

fn read(file: &Path) -> Result<Scenario, Failed> {
    let name = file.display();
    let text =
        std::fs::read_to_string(file).map_err(|error| format!("cannot read `{name}`: {error}"))?;
    let scenario: Scenario = text.parse().map_err(|error: InputError| {
        let before = text.bytes().take(error.span.as_ref().map_or(0, |span| span.start));
        format!("{name}:{}: {error}", before.filter(|&byte| byte == b'\n').count() + 1)
    })?;
    // Ranks with nothing to do would pass.
    if scenario.has_steps() { Ok(scenario) } else { Err(format!("`{name}` has no steps").into()) }
}

#[cfg(test)]
mod tests {
    use super::Harness;

    /// Why the test of a file with this text fails.
    fn failure(text: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("case.toml");
        std::fs::write(&file, format!("format = 1\n{text}")).unwrap();
        let failed = Harness::new(folder.path()).seeds(3).test("case", &file).unwrap_err();
        failed.message().unwrap().to_owned()
    }

    #[test]
    fn a_pass_in_place_of_a_failure_shows_both_and_the_seed() {
        let message = failure("expect = 'hang'\nsteps = ['init', 'finalize']");

        assert!(message.starts_with("expected hang, but seed 0 gave\npass: 1 rank"), "{message}");
        assert!(message.ends_with("rerun: with PMISIM_SEED=0 set"), "{message}");
    }

    #[test]
    fn another_verdict_or_another_cause_shows_both() {
        for (verdict, cause) in [("hang", "key=k"), ("error", "the barrier")] {
            let expected = format!("expect = '{verdict}'\ncause = '{cause}'");

            let message = failure(&format!("{expected}\nsteps = ['init', 'get key=k']"));

            let start = format!("expected {verdict} with the cause \"{cause}\", but seed 0 gave");
            assert!(message.starts_with(&start), "{message}");
            assert!(message.contains("error: rank 0 failed in `get key=k`"), "{message}");
        }
    }

    #[test]
    fn a_file_that_cannot_run_is_named() {
        assert!(failure("n = 2\nsteps = ['innit']").contains("case.toml:3: "));
        assert!(failure("n = 2").ends_with("case.toml` has no steps"));
    }
}
