//! `pmisim list`.

use std::io::Write;

use pmisim::{Evidence, InputError, Model, settings};
use pmisim_engine::FAULT_KINDS;
use serde_json::{Map, Value, json};

use crate::problem::Problem;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// What to list [default: all three]
    what: Option<Topic>,
    /// Show one entry in full: a scenario's file, or each setting of a model with its evidence
    name: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Topic {
    Scenarios,
    Models,
    Faults,
}

struct Entry {
    name: &'static str,
    about: String,
    /// A column of its own, and the JSON field for it.
    tag: Option<(&'static str, String)>,
    file: Option<&'static str>,
}

impl Topic {
    /// What one entry is called, and the entries.
    fn entries(self) -> Result<(&'static str, Vec<Entry>), InputError> {
        let scenario = |&(name, file): &(&'static str, &'static str)| {
            let scenario = pmisim::built_in(name)?;
            Ok(Entry {
                name,
                about: scenario.about,
                tag: Some(("expect", scenario.expect.verdict.to_string())),
                file: Some(file),
            })
        };
        let model =
            |name| Ok(Entry { name, about: Model::built_in(name)?.about, tag: None, file: None });
        let fault = |(name, legal, about): (&'static str, bool, &str)| Entry {
            name,
            about: about.to_owned(),
            tag: Some(("class", if legal { "legal" } else { "fatal" }.to_owned())),
            file: None,
        };
        Ok(match self {
            Self::Scenarios => (
                "scenario",
                pmisim_scenarios::ALL.iter().map(scenario).collect::<Result<_, InputError>>()?,
            ),
            Self::Models => {
                ("model", Model::built_in_names().map(model).collect::<Result<_, InputError>>()?)
            }
            Self::Faults => ("fault", FAULT_KINDS.map(fault).into()),
        })
    }
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    if let (Some(Topic::Models), Some(name)) = (args.what, &args.name) {
        _ = write!(std::io::stdout(), "{}", show_model(name, args.json)?);
        return Ok(0);
    }
    let (mut object, mut text) = (Map::new(), Vec::new());
    for topic in [Topic::Scenarios, Topic::Models, Topic::Faults]
        .into_iter()
        .filter(|&topic| args.what.is_none_or(|what| what == topic))
    {
        let (noun, mut entries) = topic.entries()?;
        if let Some(name) = &args.name {
            let found = entries.iter().position(|entry| entry.name.eq_ignore_ascii_case(name));
            let found = found.ok_or_else(|| {
                InputError::unknown(noun, name, entries.iter().map(|entry| entry.name))
            })?;
            entries = vec![entries.swap_remove(found)];
        }
        object.insert(format!("{noun}s"), entries.iter().map(to_json).collect());
        text.push(match entries[0].file.filter(|_| args.name.is_some()) {
            Some(file) => file.to_owned(),
            None => format!("{noun}s:\n{}", table(&entries)),
        });
    }
    _ = write!(
        std::io::stdout(),
        "{}",
        if args.json { format!("{}\n", Value::from(object)) } else { text.join("\n") }
    );
    Ok(0)
}

fn show_model(name: &str, json: bool) -> Result<String, Problem> {
    let model = crate::model::load(name)?;
    if !json {
        return Ok(model.to_toml());
    }
    let setting = |(entry, evidence): (settings::Entry, Evidence)| {
        let value = if entry.is_list { entry.text.lines().collect() } else { json!(entry.text) };
        json!({ "name": entry.name, "value": value, "evidence": evidence.basis.to_string(), "note": evidence.note })
    };
    let settings: Vec<_> = model.evidence().into_iter().map(setting).collect();
    let name =
        Model::built_in_names().find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name);
    Ok(format!(
        "{}\n",
        json!({ "models": [{ "name": name, "about": model.about, "settings": settings }] })
    ))
}

fn to_json(entry: &Entry) -> Value {
    let mut value = json!({ "name": entry.name, "about": entry.about });
    entry.tag.iter().for_each(|(field, tag)| value[field] = json!(tag));
    value
}

fn table(entries: &[Entry]) -> String {
    let width = entries.iter().map(|entry| entry.name.len()).max().unwrap_or(0);
    let row = |entry: &Entry| {
        let tag = entry.tag.as_ref().map(|tag| format!("{:5}  ", tag.1)).unwrap_or_default();
        format!("  {:width$}  {tag}{}\n", entry.name, entry.about)
    };
    entries.iter().map(row).collect()
}
