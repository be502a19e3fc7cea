//! A vendor model: a choice of settings, as data.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::str::FromStr;

use pmisim_proto::Settings;
use pmisim_proto::settings::Entry;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::{Spanned, Value};

use super::overlay::spell;
use super::{Basis, Evidence};
use crate::input::{InputError, choose, printable, read_toml};

const REFERENCE: &str = "reference";

/// How a launcher and its library behave. The default is `reference`, a correct pair.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Model {
    /// The built-in model that it is, or that it started from.
    pub base: &'static str,
    /// What it stands for, in a line.
    pub about: String,
    /// The settings.
    pub settings: Settings,
    /// By name, for the settings that its files set.
    pub(super) evidence: BTreeMap<String, Evidence>,
}

/// Evidence changes no run, and a saved scenario does not keep it.
impl PartialEq for Model {
    fn eq(&self, other: &Self) -> bool {
        (self.base, &self.about, &self.settings) == (other.base, &other.about, &other.settings)
    }
}

impl Eq for Model {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: i64,
    #[serde(default)]
    about: String,
    extends: Option<Spanned<String>>,
    /// [`Model::overlay`] reads these.
    #[serde(rename = "settings")]
    _settings: Option<IgnoredAny>,
}

impl Default for Model {
    fn default() -> Self {
        Self::built_in(REFERENCE).expect("it is built in")
    }
}

impl Model {
    /// The names of the built-in models.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        pmisim_models::ALL.iter().map(|model| model.0)
    }

    /// A built-in model.
    pub fn built_in(name: &str) -> Result<Self, InputError> {
        let (base, source) =
            choose("model", name, pmisim_models::ALL.iter().map(|&model| (model.0, model)))?;
        Ok(Self { base, ..source.parse()? })
    }

    /// What a model file extends, and where it says so.
    pub fn parent_of(source: &str) -> Result<Option<(String, Range<usize>)>, InputError> {
        Ok(read_toml::<File>(source)?.extends.map(|name| (name.get_ref().clone(), name.span())))
    }

    /// Reads a model file as one that extends this model, whatever its `extends` names.
    pub fn extended_by(mut self, source: &str) -> Result<Self, InputError> {
        self.about = read_toml::<File>(source)?.about;
        self.overlay(source)?;
        Ok(self)
    }

    /// Changes one setting, named and written as in a file. A list has an item on each line.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), InputError> {
        let name = name.to_ascii_lowercase();
        self.settings.set(&name, value)?;
        self.evidence.insert(spell(name), Evidence::none());
        Ok(())
    }

    /// Each setting, with the evidence that its file gives for it.
    pub fn evidence(&self) -> Vec<(Entry, Evidence)> {
        let describe = |entry: Entry| {
            let unset = || Evidence { basis: Basis::Assumed, note: format!("as in {REFERENCE}") };
            let evidence = self.evidence.get(&entry.name).cloned().unwrap_or_else(unset);
            (entry, evidence)
        };
        self.settings.entries().into_iter().map(describe).collect()
    }

    /// The model as a file that needs no other, with the evidence in comments.
    pub fn to_toml(&self) -> String {
        /// Where evidence starts, unless a setting is longer.
        const COLUMN: usize = 44;
        let mut text =
            format!("format = 1\nabout = {}\n\n[settings]\n", Value::from(printable(&self.about)));
        for (entry, Evidence { basis, note }) in self.evidence() {
            _ = writeln!(
                text,
                "{:COLUMN$} # {basis}: {note}",
                format!("{} = {}", entry.name, value(&entry))
            );
        }
        text
    }

    /// The model as a file that extends its base and names every setting, each with the evidence
    /// that `attest` gives for it.
    pub fn to_attested_toml(&self, mut attest: impl FnMut(&Entry) -> (Basis, String)) -> String {
        let (about, base) = (Value::from(printable(&self.about)), Value::from(self.base));
        let mut text = format!("format = 1\nabout = {about}\nextends = {base}\n\n[settings]\n");
        for entry in self.entries() {
            let (basis, note) = attest(&entry);
            let (name, value, note) = (&entry.name, value(&entry), Value::from(note));
            _ = writeln!(text, "{name} = {{ value = {value}, {basis} = {note} }}");
        }
        text
    }

    /// Every setting, and as unset those layouts that only its base has.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = self.settings.entries();
        let mut gone = self.base_entries();
        gone.retain(|entry| entries.iter().all(|own| own.name != entry.name));
        entries.extend(gone.into_iter().map(Entry::unset));
        entries
    }

    fn base_entries(&self) -> Vec<Entry> {
        Self::built_in(self.base).expect("a base is built in").settings.entries()
    }

    /// Whether it keeps variables from ranks that its built-in base lets through.
    pub fn withholds_more(&self) -> bool {
        self.changes().iter().any(|change| ["cleared", "forwarded"].contains(&&*change.0))
    }

    /// The settings in which it differs from its base.
    pub(super) fn changes(&self) -> Vec<(String, Value)> {
        let base = self.base_entries();
        let changed = self.entries().into_iter().filter(|entry| !base.contains(entry));
        changed.map(|entry| (entry.name.clone(), value(&entry))).collect()
    }
}

fn value(entry: &Entry) -> Value {
    match entry.text.parse::<i64>() {
        _ if entry.is_list => entry.text.lines().collect::<Vec<_>>().into(),
        Ok(number) if number.to_string() == entry.text => number.into(),
        _ => entry.text.as_str().into(),
    }
}

impl FromStr for Model {
    type Err = InputError;

    /// Reads a model file that extends a built-in model, or none.
    fn from_str(source: &str) -> Result<Self, InputError> {
        let parent = match Self::parent_of(source)? {
            Some((name, place)) => {
                Self::built_in(&name).map_err(|error| error.within(source, place))?
            }
            None => {
                let (about, settings, evidence) = Default::default();
                Self { base: REFERENCE, about, settings, evidence }
            }
        };
        parent.extended_by(source)
    }
}
