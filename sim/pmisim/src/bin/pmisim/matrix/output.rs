//! A matrix as a table, as JSON and as JUnit XML.

use std::collections::BTreeSet;
use std::io::Write;

use pmisim::Verdict;
use pmisim_engine::printable;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde_json::{Map, Value, json};
use tabwriter::TabWriter;

use super::{Cell, Column, Row};
use crate::problem::NO_VERDICT;

/// The table, then the report of each cell that did not end as expected.
pub fn table(cells: &[Cell<'_>], columns: &[Column<'_>]) -> String {
    let header = columns.iter().map(|column| printable(column.name().unwrap_or("verdict")));
    let mut lines = vec![[String::new()].into_iter().chain(header).collect::<Vec<_>>()];
    for row in cells.chunks(columns.len()) {
        lines.push([row[0].row.name()].into_iter().chain(row.iter().map(Cell::word)).collect());
    }
    // The longer side runs down the screen.
    if columns.len() > lines.len() {
        let column = |at| lines.iter().filter_map(|line| line.get(at).cloned()).collect();
        lines = (0..=columns.len()).map(column).collect();
    }
    let mut table = TabWriter::new(Vec::new());
    lines.iter().for_each(|line| _ = writeln!(table, "{}", line.join("\t")));
    let bytes = table.into_inner().expect("a vector takes any write");
    let mut text = String::from_utf8_lossy(&bytes).into_owned();

    // Such as that no rank called PMI, which makes a pass worth little.
    let runs = cells.iter().filter_map(|cell| cell.result.as_ref().ok());
    let passes = runs.filter(|run| run.verdict == Verdict::Pass);
    for remark in passes.flat_map(|run| &run.remarks).collect::<BTreeSet<_>>() {
        text += &format!("note on a pass: {remark}\n");
    }
    let unexpected: Vec<_> = cells.iter().filter(|cell| cell.status() != 0).collect();
    for cell in &unexpected {
        let details = cell.result.as_ref().map_or_else(|problem| problem, |run| &run.text);
        text += &format!("\n! {}\n{details}\n", cell.name());
    }
    let expected = cells.len() - unexpected.len();
    text + &format!("\n{expected} of {} cells ended as expected", cells.len())
}

pub fn json(cells: &[Cell<'_>]) -> String {
    let object = |cell: &Cell<'_>| {
        let mut object = match &cell.result {
            Ok(run) => run.json.clone(),
            Err(problem) => json!({ "verdict": "unknown", "expected": false, "summary": problem }),
        };
        let choices = cell.row.choices.iter().map(|&(name, value)| (name.to_owned(), value.into()));
        object["scenario"] = cell.row.scenario.into();
        object["model"] = cell.column.model.into();
        object["launcher"] = cell.column.launcher.into();
        object["vary"] = choices.collect::<Map<_, Value>>().into();
        object
    };
    json!({ "cells": cells.iter().map(object).collect::<Vec<_>>() }).to_string()
}

/// A suite for each row. A cell without a verdict is an error, and not a failure.
pub fn junit(cells: &[Cell<'_>]) -> String {
    let case = |cell: &Cell<'_>| {
        let mut status = match cell.status() {
            0 => TestCaseStatus::success(),
            NO_VERDICT => TestCaseStatus::non_success(NonSuccessKind::Error),
            _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
        };
        match &cell.result {
            Ok(run) => status
                .set_type(run.verdict.to_string())
                .set_message(&run.summary)
                .set_description(&run.text),
            Err(problem) => status.set_message(problem),
        };
        let mut case = TestCase::new(cell.name(), status);
        case.set_classname(cell.row.name()).set_time(cell.time);
        case
    };
    let mut report = Report::new("pmisim matrix");
    for row in cells.chunk_by(|a, b| std::ptr::eq(a.row, b.row)) {
        let mut suite = TestSuite::new(row[0].row.name());
        suite.add_test_cases(row.iter().map(case));
        report.add_test_suite(suite);
    }
    report.to_string().expect("a string takes any write")
}

impl Row<'_> {
    fn name(&self) -> String {
        let choices = self.choices.iter().map(|(name, value)| format!(" {name}={value}"));
        printable(&format!("{}{}", self.scenario.unwrap_or("program"), choices.collect::<String>()))
    }
}

impl Cell<'_> {
    fn name(&self) -> String {
        let column = self.column.name().map(|name| format!(" under {}", printable(name)));
        self.row.name() + &column.unwrap_or_default()
    }

    fn word(&self) -> String {
        match &self.result {
            Ok(run) if run.status == 0 => run.verdict.to_string(),
            Ok(run) => format!("{}!", run.verdict),
            Err(_) => "broken!".to_owned(),
        }
    }
}
