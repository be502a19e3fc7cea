//! A vendor model: a choice of the server's settings, as data.

use std::str::FromStr;

use pmisim_proto::Settings;
use serde::Deserialize;
use toml::{Spanned, Table};

use crate::input::{InputError, choose, read_toml};

/// How a server behaves. The default is `reference`, a correct one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Model {
    /// The built-in model that it is, or that it started from.
    pub base: &'static str,
    /// What it stands for, in a line.
    pub about: String,
    /// The server's settings.
    pub settings: Settings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: i64,
    #[serde(default)]
    about: String,
    extends: Option<Spanned<String>>,
    /// Read here only so that a mistake is found with its place.
    #[serde(rename = "settings")]
    _settings: Option<Settings>,
}

impl Default for Model {
    fn default() -> Self {
        Self::built_in("reference").expect("it is built in")
    }
}

impl Model {
    /// A built-in model.
    pub fn built_in(name: &str) -> Result<Self, InputError> {
        let (base, source) =
            choose("model", name, pmisim_models::ALL.iter().map(|&model| (model.0, model)))?;
        Ok(Self { base, ..source.parse()? })
    }

    /// Takes over what the `[settings]` table of `source` sets.
    pub(super) fn overlay(&mut self, source: &str) -> Result<(), InputError> {
        #[derive(Deserialize)]
        struct Overlay {
            #[serde(default)]
            settings: Table,
        }
        let mut settings = table(self.settings);
        settings.extend(read_toml::<Overlay>(source)?.settings);
        self.settings = settings.try_into().map_err(InputError::new)?;
        Ok(())
    }

    /// The settings in which it differs from its base.
    pub(super) fn changes(&self) -> Table {
        let base = table(Self::built_in(self.base).expect("a base is built in").settings);
        table(self.settings)
            .into_iter()
            .filter(|(name, value)| base.get(name) != Some(value))
            .collect()
    }
}

fn table(settings: Settings) -> Table {
    Table::try_from(settings).expect("settings are a table")
}

impl FromStr for Model {
    type Err = InputError;

    /// Reads a model file.
    fn from_str(source: &str) -> Result<Self, InputError> {
        let file: File = read_toml(source)?;
        let mut model = match file.extends {
            Some(name) => {
                Self::built_in(name.get_ref()).map_err(|error| error.within(source, name.span()))?
            }
            None => Self { base: "reference", about: String::new(), settings: Settings::default() },
        };
        model.overlay(source)?;
        Ok(Self { about: file.about, ..model })
    }
}
