//! The `[settings]` table of a model or scenario file.
//!
//! A setting is `name = VALUE`, or `name = { value = VALUE, observed = "NOTE" }` with its evidence.

use std::collections::BTreeMap;
use std::ops::Range;

use pmisim_proto::settings::Replies;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Basis, Evidence, Model};
use crate::input::{InputError, choose, toml_error};

/// Where a file sets each of its settings.
pub(super) type Places = BTreeMap<String, Range<usize>>;

impl Model {
    /// Takes over what the `[settings]` table of `source` sets.
    pub(super) fn overlay(&mut self, source: &str) -> Result<Places, InputError> {
        let (file, mut places) = (DeTable::parse(source).map_err(toml_error)?, Places::new());
        if let Some(settings) = file.get_ref().get("settings") {
            let error =
                || InputError::new("`settings` is not a table").within(source, settings.span());
            self.read_table(
                "",
                settings.get_ref().as_table().ok_or_else(error)?,
                source,
                &mut places,
            )?;
        }
        match self.settings.contradiction() {
            None => Ok(places),
            Some((names, why)) => {
                let place = names.iter().find_map(|&name| places.get(name)).cloned();
                Err(InputError::new(why).within(source, place.unwrap_or_default()))
            }
        }
    }

    fn read_table(
        &mut self,
        prefix: &str,
        table: &DeTable<'_>,
        source: &str,
        places: &mut Places,
    ) -> Result<(), InputError> {
        for (key, item) in table {
            let name = format!("{prefix}{}", key.get_ref().to_ascii_lowercase());
            let place = key.span().start..item.span().end.max(key.span().end);
            let (value, evidence) = match item.get_ref().as_table() {
                Some(inner) if inner.contains_key("value") => {
                    (&inner["value"], read_evidence(inner, source)?)
                }
                Some(inner) if prefix.is_empty() && Replies::is_kind(&name) => {
                    self.read_table(&format!("{name}."), inner, source, places)?;
                    continue;
                }
                _ => (item, None),
            };
            let set = text(value).and_then(|text| Ok(self.settings.set(&name, &text)?));
            set.map_err(|error| error.within(source, place.clone()))?;
            let name = spell(name);
            if places.insert(name.clone(), place.clone()).is_some() {
                return Err(
                    InputError::new(format_args!("`{name}` is set twice")).within(source, place)
                );
            }
            self.evidence.insert(name, evidence.unwrap_or_else(Evidence::none));
        }
        Ok(())
    }
}

/// A setting's own name has dashes, but a reply's command keeps its underscores.
pub(super) fn spell(name: String) -> String {
    if name.contains('.') { name } else { name.replace('_', "-") }
}

fn read_evidence(table: &DeTable<'_>, source: &str) -> Result<Option<Evidence>, InputError> {
    let mut evidence = None;
    for (key, note) in table.iter().filter(|(key, _)| key.get_ref() != "value") {
        let read =
            || match (choose("kind of evidence", key.get_ref(), Basis::ALL)?, &evidence) {
                (basis, None) => Ok(Evidence { basis, note: crate::printable(&text(note)?) }),
                _ => Err(InputError::new("a setting has one kind of evidence")
                    .help("keep the strongest")),
            };
        evidence = Some(read().map_err(|error| error.within(source, key.span()))?);
    }
    Ok(evidence)
}

/// A value in the text form of settings.
fn text(value: &Spanned<DeValue<'_>>) -> Result<String, InputError> {
    Ok(match value.get_ref() {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Array(items) => items.iter().map(text).collect::<Result<Vec<_>, _>>()?.join("\n"),
        _ => {
            return Err(InputError::new("this is no value for a setting")
                .help("write `{ value = ..., observed = \"...\" }` to give evidence"));
        }
    })
}
