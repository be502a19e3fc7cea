//! The `pmisim` command, as scripts and people use it.

#[macro_use]
#[path = "../common/snapshot.rs"]
mod snapshot;

mod app;
mod catalogue;
mod cleanup;
mod export;
mod hydra;
mod launchers;
mod library;
mod matrix;
mod models;
mod mpi;
mod mpiexec;
mod scenarios;
mod search;
mod stepping;
mod vendors;

use std::process::{Command, Stdio};

use serde_json::Value;

/// Defines `pmi REQUEST`, which leaves the answer in `$reply`, so that a shell script can be a
/// rank.
const SHELL_CLIENT: &str = r#"
pmi() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }
init() { pmi init pmi_version=1 pmi_subversion=1; }
"#;

/// What a finished command left.
#[derive(Debug)]
struct Finished {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Finished {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Checks the verdict and part of the summary in the output of `--json`.
    #[track_caller]
    fn is(&self, verdict: &str, summary: &str) -> Value {
        let json = self.json();
        assert!(
            json["verdict"] == verdict && json["summary"].as_str().unwrap().contains(summary),
            "{self:#?}"
        );
        json
    }

    fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

/// `pmisim` with the words of `line`.
fn pmisim(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pmisim"));
    command.args(shlex::split(line).unwrap()).stdin(Stdio::null());
    command
}

/// `pmisim` with the words of `line`, and a shell script as the program.
fn with_script(line: &str, script: &str) -> Command {
    let mut command = pmisim(line);
    command.args(["--", "sh", "-c", &format!("{SHELL_CLIENT}{script}")]);
    command
}

trait Finish {
    fn finish(&mut self) -> Finished;
}

impl Finish for Command {
    fn finish(&mut self) -> Finished {
        let output = self.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Finished {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}
