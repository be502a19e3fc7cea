//! The commands that search, and how they show what they have found.

pub mod explore;
pub mod fuzz;
pub mod merge;

use std::io::Write;

use pmisim::search::{Finding, Report};
use pmisim::{Scenario, Verdict};
use serde_json::{Value, json};

use crate::problem::NO_VERDICT;

/// Where findings go if no folder is named.
const DEFAULT_FOLDER: &str = "pmisim-findings";

fn findings_json(report: &Report) -> Vec<Value> {
    let json = |finding: &Finding| {
        let mut value = json!(finding);
        value["file"] = json!(finding.file.as_ref().map(|file| file.to_string_lossy()));
        value
    };
    report.findings.iter().map(json).collect()
}

fn report_json(report: &Report) -> Value {
    json!({ "runs": report.runs, "exempt": report.exempt, "findings": findings_json(report) })
}

fn print(text: impl std::fmt::Display) {
    _ = writeln!(std::io::stdout(), "{text}");
}

/// Says so if the scenario expects a failure that has not come up.
fn note_missing(scenario: &Scenario, report: &Report) {
    let is_found = report.findings.iter().any(|finding| finding.is_expected);
    if scenario.expect.verdict != Verdict::Pass && !is_found {
        print(format_args!(
            "note: the scenario expects {}, which is not among them",
            scenario.expect
        ));
    }
}

/// The exit status.
fn status(report: &Report) -> u8 {
    let unexpected = report.findings.iter().filter(|finding| !finding.is_expected);
    let status =
        |finding: &Finding| if finding.verdict == Verdict::Unknown { NO_VERDICT } else { 1 };
    unexpected.map(status).chain(report.shows_nothing().then_some(NO_VERDICT)).min().unwrap_or(0)
}
