//! Scenario files.
//!
//! They travel with bug reports, so running one must be safe. The format has no way to name an
//! executable or a path, and it sets only harmless variables.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::str::FromStr;

use pmisim_proto::Version;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::{Spanned, Table, Value};

use super::{Expectation, Model, Scenario, Steering, check_count};
use crate::fault::Kind;
use crate::input::{InputError, Words, millis, read_toml};
use crate::script::{Program, Scope, Script, Step};
use crate::{Fault, Schedule, Verdict};

/// None of these names a library, a command, a file or a host.
const SAFE_VARIABLES: [&str; 12] = [
    "MPIR_CVAR_NOLOCAL",
    "MPIR_CVAR_PMI_VERSION",
    "MPI_LOCALNRANKS",
    "MPI_LOCALRANKID",
    "PMI_DEBUG",
    "PMI_FD",
    "PMI_ID",
    "PMI_JOBID",
    "PMI_RANK",
    "PMI_SIZE",
    "PMI_SPAWNED",
    "PMI_VERSION",
];

/// The setting that lists what the launcher gives each rank.
const VARIABLES: &str = "variables";

type Steps = Vec<Spanned<String>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: i64,
    #[serde(default)]
    about: String,
    n: Option<Spanned<i64>>,
    nodes: Option<Spanned<i64>>,
    ppn: Option<Spanned<i64>>,
    model: Option<Spanned<String>>,
    seed: Option<Spanned<Value>>,
    schedule: Option<Spanned<String>>,
    expect: Option<Spanned<String>>,
    cause: Option<String>,
    pmi: Option<Spanned<Value>>,
    patience: Option<Spanned<Value>>,
    #[serde(default)]
    steps: Steps,
    #[serde(default)]
    programs: BTreeMap<String, Steps>,
    /// The model reads these.
    #[serde(rename = "settings")]
    _settings: Option<IgnoredAny>,
    #[serde(default)]
    env: BTreeMap<Spanned<String>, Spanned<Value>>,
    #[serde(default, rename = "launcher-env")]
    launcher_env: BTreeMap<String, Spanned<Value>>,
    #[serde(default)]
    fault: Vec<Spanned<BTreeMap<String, Spanned<Value>>>>,
}

impl FromStr for Scenario {
    type Err = InputError;

    /// Reads a scenario file.
    fn from_str(source: &str) -> Result<Self, InputError> {
        let (file, text): (File, _) = (read_toml(source)?, Source(source));
        let count = |name, count: &Option<Spanned<i64>>| {
            text.maybe(count, |&count| check_count(name, count).map(|()| count as u32))
        };
        let seed = |value: &Value| {
            let word = scalar(value)?;
            word.parse().map_err(|_| {
                InputError::new(format_args!(
                    "`{word}` is not a whole number from 0 to {}",
                    u64::MAX
                ))
            })
        };
        let mut model = text.maybe(&file.model, |name| Model::built_in(name))?.unwrap_or_default();
        let places = model.overlay(source)?;
        if let Some(place) = places.get(VARIABLES) {
            check_given(&model).map_err(|error| error.within(source, place.clone()))?;
        }
        let variable = |(name, value): (&Spanned<String>, &Spanned<Value>)| {
            text.read(name, |name| check_variable(name, None))?;
            let value = text.read(value, |value| {
                scalar(value).and_then(|v| check_variable(name.get_ref(), Some(&v)).map(|()| v))
            })?;
            Ok((name.get_ref().clone(), value))
        };
        Ok(Self {
            n: count("n", &file.n)?.unwrap_or(1),
            nodes: count("nodes", &file.nodes)?,
            ppn: count("ppn", &file.ppn)?,
            model,
            faults: file.fault.iter().map(|fault| text.fault(fault)).collect::<Result<_, _>>()?,
            env: file.env.iter().map(variable).collect::<Result<_, InputError>>()?,
            seed: text.maybe(&file.seed, seed)?.unwrap_or(0),
            schedule: text.maybe(&file.schedule, |word| word.parse())?.unwrap_or_default(),
            steering: Steering::default(),
            script: text.script(&file)?,
            expect: Expectation {
                verdict: text.maybe(&file.expect, |word| word.parse())?.unwrap_or_default(),
                cause: file.cause,
            },
            about: file.about,
        })
    }
}

/// A file's text, for giving errors their place.
#[derive(Clone, Copy)]
struct Source<'a>(&'a str);

impl Source<'_> {
    fn read<T, U>(
        self,
        item: &Spanned<T>,
        read: impl FnOnce(&T) -> Result<U, InputError>,
    ) -> Result<U, InputError> {
        read(item.get_ref()).map_err(|error| error.within(self.0, item.span()))
    }

    fn maybe<T, U>(
        self,
        item: &Option<Spanned<T>>,
        read: impl FnOnce(&T) -> Result<U, InputError>,
    ) -> Result<Option<U>, InputError> {
        item.as_ref().map(|item| self.read(item, read)).transpose()
    }

    fn fault(self, table: &Spanned<BTreeMap<String, Spanned<Value>>>) -> Result<Fault, InputError> {
        let pair = |(name, value): (&String, &Spanned<Value>)| {
            Ok((name.clone(), self.read(value, scalar)?))
        };
        let pairs = table.get_ref().iter().map(pair).collect::<Result<_, InputError>>()?;
        let end = table
            .get_ref()
            .values()
            .map(|value| value.span().end)
            .fold(table.span().end, usize::max);
        let span = table.span().start..end;
        let fault = Fault::read(Words::from_pairs(pairs))
            .and_then(|fault| check_fault(&fault).map(|()| fault));
        Ok(Fault { span: Some(span.clone()), ..fault.map_err(|error| error.within(self.0, span))? })
    }

    fn script(self, file: &File) -> Result<Script, InputError> {
        if let Some(first) = file.programs.get("steps").and_then(|steps| steps.first()) {
            let error = InputError::new("`steps` stands under `[programs]`")
                .help("move it above the first table");
            return Err(error.within(self.0, first.span()));
        }
        let version = self
            .maybe(&file.pmi, |value| Scope::read_version(&scalar(value)?))?
            .unwrap_or(Version::V1_1);
        let scope = Scope {
            programs: &file.programs.keys().map(String::as_str).collect::<Vec<_>>(),
            version,
        };
        let written: Vec<_> = [("", &file.steps)]
            .into_iter()
            .chain(file.programs.iter().map(|(name, steps)| (&**name, steps)))
            .collect();
        let program = |&(name, steps): &(&str, &Steps)| {
            let steps = steps.iter().map(|step| self.read(step, |step| Step::parse(step, &scope)));
            Ok(Program { name: name.to_owned(), steps: steps.collect::<Result<_, InputError>>()? })
        };
        let programs: Vec<Program> =
            written.iter().map(program).collect::<Result<_, InputError>>()?;
        let threads: std::collections::BTreeSet<_> =
            programs.iter().flat_map(|p| &p.steps).flat_map(Step::threads).collect();
        for index in threads.into_iter().map(|&index| index as usize) {
            if let Some(at) = programs[index].steps.iter().position(|step| !step.suits_threads()) {
                let error = InputError::new(format_args!(
                    "`{}` runs as a thread, which cannot take `sync`, `threads` or `use`",
                    written[index].0
                ));
                return Err(error.within(self.0, written[index].1[at].span()));
            }
        }
        let variable = |(name, value): (&String, _)| Ok((name.clone(), self.read(value, scalar)?));
        Ok(Script {
            env: file.launcher_env.iter().map(variable).collect::<Result<_, InputError>>()?,
            version,
            patience: self.maybe(&file.patience, |value| millis(&scalar(value)?))?,
            programs,
        })
    }
}

/// A value as it would stand in a flag.
fn scalar(value: &Value) -> Result<String, InputError> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Table(_) => Err(InputError::new("a table cannot stand here")),
        Value::Array(items) => {
            Ok(items.iter().map(scalar).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        other => Ok(other.to_string()),
    }
}

fn check_variable(name: &str, value: Option<&str>) -> Result<(), InputError> {
    if !SAFE_VARIABLES.contains(&name) {
        let help =
            format!("it may set {}; give others on the command line", SAFE_VARIABLES.join(", "));
        return Err(InputError::new(format_args!("a scenario file may not set `{name}`"))
            .about(name)
            .help(help));
    }
    match value {
        // A descriptor's number would aim the rank's writes at whatever it has open there.
        Some(value) if name == "PMI_FD" && value != "-1" => {
            Err(InputError::new("a scenario file may set `PMI_FD` to -1 only"))
        }
        Some(value)
            if value.len() > 64
                || !value.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b)) =>
        {
            Err(InputError::new(format_args!(
                "`{name}` may hold only up to 64 letters, digits, `-` and `_` in a scenario file"
            ))
            .about(value))
        }
        _ => Ok(()),
    }
}

/// A scenario may give ranks the variables of its built-in model, and the safe ones.
fn check_given(model: &Model) -> Result<(), InputError> {
    let listed = |model: &Model| {
        let entry = model.settings.entries().into_iter().find(|entry| entry.name == VARIABLES);
        entry.map(|entry| entry.text).unwrap_or_default()
    };
    let (own, base) = (listed(model), listed(&Model::built_in(model.base)?));
    own.lines().filter(|line| !base.lines().any(|known| known == *line)).try_for_each(|line| {
        let (name, value) = line.split_once('=').unwrap_or_default();
        check_variable(name, Some(&value.replace(['{', '}'], "")))
    })
}

fn check_fault(fault: &Fault) -> Result<(), InputError> {
    if let Kind::Env(name, value) = &fault.kind {
        check_variable(name, value.as_deref())
    } else {
        Ok(())
    }
}

impl Scenario {
    /// The scenario as a file, and a description of each variable or fault that a file may not hold
    /// and that is therefore left out.
    pub fn to_toml(&self) -> (String, Vec<String>) {
        let (mut file, mut left_out) = (Writer("format = 1\n".to_owned()), Vec::new());
        file.key("about", Some(&*self.about).filter(|about| !about.is_empty()));
        file.key("n", Some(self.n));
        file.key("nodes", self.nodes);
        file.key("ppn", self.ppn);
        file.key("model", Some(self.model.base));
        // TOML's integers are signed.
        file.key(
            "seed",
            (self.seed != 0).then(|| {
                i64::try_from(self.seed).map_or_else(|_| self.seed.to_string().into(), Value::from)
            }),
        );
        file.key(
            "schedule",
            (self.schedule != Schedule::Random).then(|| self.schedule.to_string()),
        );
        file.key(
            "expect",
            Some(self.expect.verdict.to_string()).filter(|_| self.expect.verdict != Verdict::Pass),
        );
        file.key("cause", self.expect.cause.as_deref());
        file.key(
            "pmi",
            Some(self.script.version.to_string()).filter(|_| self.script.version != Version::V1_1),
        );
        file.key("patience", self.script.patience.map(|patience| format!("{patience}ms")));
        for (index, program) in self.script.programs.iter().enumerate() {
            match index {
                0 if program.steps.is_empty() => {}
                0 => file.steps("steps", program),
                _ => {
                    file.0 += if index == 1 { "\n[programs]" } else { "" };
                    file.steps(&program.name, program);
                }
            }
        }
        let variables = self.script.env.iter();
        file.table(
            "[launcher-env]",
            variables.map(|(name, value)| (name.clone(), value.as_str().into())),
        );
        let mut changes = self.model.changes();
        if check_given(&self.model).is_err() {
            changes.retain(|change| change.0 != VARIABLES);
            left_out.push(format!("the setting `{VARIABLES}` of its `--model`"));
        }
        file.table("[settings]", changes);
        let (safe, other): (Vec<_>, _) =
            self.env.iter().partition(|(name, value)| check_variable(name, Some(value)).is_ok());
        left_out.extend(
            other.into_iter().map(|(name, _)| format!("the variable `{}`", crate::printable(name))),
        );
        file.table(
            "[env]",
            safe.into_iter().map(|(name, value)| (name.clone(), value.as_str().into())),
        );
        for fault in &self.faults {
            match check_fault(fault) {
                Ok(()) => file.table(
                    "[[fault]]",
                    fault.pairs().into_iter().map(|(name, text)| (name.to_owned(), typed(text))),
                ),
                Err(_) => left_out.push(format!("the fault `{fault}`")),
            }
        }
        (file.0, left_out)
    }
}

/// A fault's word as the TOML value that people would write for it.
fn typed(word: String) -> Value {
    match word.parse::<i64>() {
        Ok(number) if number.to_string() == word => number.into(),
        _ if word == "true" => true.into(),
        _ => word.into(),
    }
}

/// Writes TOML in the order that people read it in.
struct Writer(String);

impl Writer {
    fn key(&mut self, name: &str, value: Option<impl Into<Value>>) {
        self.0.extend(
            value.map(|value| Table::from_iter([(name.to_owned(), value.into())]).to_string()),
        );
    }

    fn steps(&mut self, name: &str, program: &Program) {
        self.0.push('\n');
        self.key(name, Some(Value::Array(Vec::new())));
        self.0.truncate(self.0.len() - "]\n".len());
        program
            .steps
            .iter()
            .for_each(|step| _ = write!(self.0, "\n  {},", Value::from(&*step.text)));
        self.0 += "\n]\n";
    }

    fn table(&mut self, header: &str, entries: impl IntoIterator<Item = (String, Value)>) {
        for (i, (name, value)) in entries.into_iter().enumerate() {
            if i == 0 {
                _ = writeln!(self.0, "\n{header}");
            }
            self.key(&name, Some(value));
        }
    }
}
