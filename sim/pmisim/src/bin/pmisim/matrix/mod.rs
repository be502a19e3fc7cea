//! `pmisim matrix`: runs each row of scenario and variations under each model or launcher.

mod output;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pmisim::{Model, Outcome, Verdict};
use pmisim_host::Printing;

use crate::interrupt;
use crate::job::{JobFlags, load, variable};
use crate::plan::{Plan, default_scenario};
use crate::problem::{NO_VERDICT, Problem, cannot_write};

const MAX_CELLS: usize = 100_000;

#[derive(clap::Args, Debug)]
#[command(after_help = "Exit status: 0 if every cell has the expected verdict, 1 if one has \
    another, 2 for bad input, 125 if the others could not run or are unknown.")]
pub struct Args {
    /// Files, or names from `pmisim list scenarios` [default without a program: exchange]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<String>,
    /// The columns: names or files, or `all` [default: each scenario's own]
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "model")]
    models: Vec<String>,
    /// A row for each value of a VARIABLE in capitals, or of a model's setting; repeatable
    #[arg(long, value_name = "NAME=A,B", value_parser = variable)]
    vary: Vec<(String, String)>,
    /// How many seeds each cell runs. It stops at the first unexpected verdict
    #[arg(long, value_name = "N", default_value_t = 1,
        value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Write a JUnit XML report, with a test for each cell
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
    /// A real program for the ranks to run; its output goes to standard error
    #[arg(last = true, value_name = "PROGRAM")]
    programs: Vec<OsString>,
    #[command(flatten)]
    job: JobFlags,
}

struct Row<'a> {
    scenario: Option<&'a str>,
    /// The value of each `--vary`.
    choices: Vec<(&'a str, &'a str)>,
}

/// With neither, each scenario's own model.
#[derive(Clone, Copy, Default)]
struct Column<'a> {
    model: Option<&'a str>,
    launcher: Option<&'a str>,
}

impl<'a> Column<'a> {
    fn name(self) -> Option<&'a str> {
        self.model.or(self.launcher)
    }
}

struct Cell<'a> {
    row: &'a Row<'a>,
    column: Column<'a>,
    time: Duration,
    /// The last run, or why there was none.
    result: Result<Run, String>,
}

struct Run {
    verdict: Verdict,
    status: u8,
    summary: String,
    remarks: Vec<String>,
    text: String,
    json: serde_json::Value,
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    let columns = args.columns()?;
    let rows = args.rows(columns.len())?;
    if let Some(path) = args
        .junit
        .as_ref()
        .filter(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")))
    {
        return Err(cannot_write(path, &"it is named as a scenario or model is")
            .help("give the report's own name after `--junit`"));
    }
    // Opened first, so that a wrong path costs no results.
    let create = |path| std::fs::File::create(path).map_err(|error| cannot_write(path, &error));
    let junit = args.junit.as_deref().map(create).transpose()?;

    let places = rows.iter().flat_map(|row| columns.iter().map(move |&column| (row, column)));
    let cells: Vec<_> = places
        .take_while(|_| interrupt::signal().is_none())
        .map(|(row, column)| {
            let start = Instant::now();
            let result = args.run_cell(row, column).map_err(|problem| problem.to_string());
            Cell { row, column, time: start.elapsed(), result }
        })
        .collect();

    let text = if args.json { output::json(&cells) } else { output::table(&cells, &columns) };
    _ = writeln!(std::io::stdout(), "{text}");
    if let Some((mut file, path)) = junit.zip(args.junit.as_ref()) {
        file.write_all(output::junit(&cells).as_bytes())
            .map_err(|error| cannot_write(path, &error))?;
    }
    interrupt::die_of_signal();
    Ok(cells.iter().map(Cell::status).filter(|&status| status != 0).min().unwrap_or(0))
}

impl Args {
    /// Each is checked here, so that a mistake is not repeated in every cell.
    fn columns(&self) -> Result<Vec<Column<'_>>, Problem> {
        let mut models = Vec::new();
        for name in self.models.iter().chain(&self.job.model).map(|name| name.trim()) {
            if name.eq_ignore_ascii_case("all") {
                for name in Model::built_in_names() {
                    models.push(Some(name));
                }
            } else {
                crate::model::load(name)?;
                models.push(Some(name));
            }
        }
        let models = models.into_iter().map(|model| Column { model, launcher: None });
        let launchers = self.job.launcher.iter();
        let launchers = launchers.map(|command| Column { model: None, launcher: Some(command) });
        let columns: Vec<_> = models.chain(launchers).collect();
        Ok(if columns.is_empty() { vec![Column::default()] } else { columns })
    }

    fn rows(&self, columns: usize) -> Result<Vec<Row<'_>>, Problem> {
        let mut rows = Vec::new();
        for name in &self.scenarios {
            // A broken file spoils its own row alone, but a name that is nowhere is a typo.
            if !std::path::Path::new(name).exists() {
                load(name)?;
            }
            rows.push(Row { scenario: Some(name), choices: Vec::new() });
        }
        if rows.is_empty() {
            let scenario = default_scenario(&self.programs);
            rows.push(Row { scenario, choices: Vec::new() });
        }
        JobFlags { model: None, ..self.job.clone() }.apply(&mut pmisim::Scenario::default())?;
        for (name, values) in &self.vary {
            if rows[0]
                .choices
                .iter()
                .any(|choice| choice.0.replace('_', "-") == name.replace('_', "-"))
            {
                return Err(Problem::usage(format_args!("`--vary` names `{name}` twice")));
            }
            let values: Vec<_> = values.split(',').map(str::trim).collect();
            if (rows.len() * columns).saturating_mul(values.len()) > MAX_CELLS {
                return Err(Problem::usage(format_args!("the matrix has over {MAX_CELLS} cells")));
            }
            for value in values.iter().filter(|_| !is_variable(name)) {
                Model::default().set(name, value)?;
            }
            rows = (rows.iter())
                .flat_map(|row| {
                    values.iter().map(|&value| Row {
                        scenario: row.scenario,
                        choices: [&row.choices[..], &[(name, value)]].concat(),
                    })
                })
                .collect();
        }
        Ok(rows)
    }

    fn run_cell(&self, row: &Row<'_>, column: Column<'_>) -> Result<Run, Problem> {
        let mut job = JobFlags { model: column.model.map(str::to_owned), ..self.job.clone() };
        job.launcher = Vec::from_iter(column.launcher.map(str::to_owned));
        if job.launcher.is_empty() {
            (job.against, job.disruptive) = (None, false);
        }
        for &(name, value) in &row.choices {
            let flags = if is_variable(name) { &mut job.env } else { &mut job.set };
            flags.push((name.to_owned(), value.to_owned()));
        }
        let mut plan = Plan::new(row.scenario, &job, &self.programs)?;
        let mut outcome = plan.run(Printing::ToStderr, None)?;
        for _ in 1..self.seeds {
            if !plan.scenario.expect.is_met_by(&outcome) || interrupt::signal().is_some() {
                break;
            }
            plan.scenario.seed = plan.scenario.seed.wrapping_add(1);
            outcome = plan.run(Printing::ToStderr, None)?;
        }
        Ok(Run::new(&plan, outcome))
    }
}

/// No setting has a capital letter.
fn is_variable(name: &str) -> bool {
    name.contains(|c: char| c.is_ascii_uppercase()) && !name.contains('-')
}

impl Run {
    fn new(plan: &Plan, outcome: Outcome) -> Self {
        let report = plan.report(&outcome);
        let (status, text, json) = (report.status(), report.text(), report.json());
        Self {
            verdict: outcome.verdict,
            status,
            summary: outcome.summary,
            remarks: outcome.remarks,
            text,
            json,
        }
    }
}

impl Cell<'_> {
    /// As `pmisim run` would exit.
    fn status(&self) -> u8 {
        self.result.as_ref().map_or(NO_VERDICT, |run| run.status)
    }
}
