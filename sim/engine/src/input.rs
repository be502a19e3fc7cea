//! Reading what users write, and telling them where it is wrong.

use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use pmisim_proto::settings::Invalid;
use serde::de::DeserializeOwned;

use crate::Millis;

/// The longest scenario or model file.
pub const MAX_FILE: usize = 16 << 20;
/// The longest delay or sleep: a day.
const MAX_MILLIS: Millis = 24 * 3600 * 1000;

/// The most choices that an error lists.
const MOST_LISTED: usize = 40;

/// A mistake in a scenario, a model or a fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}{}", help.as_ref().map(|help| format!("; {help}")).unwrap_or_default())]
pub struct InputError {
    /// What is wrong.
    pub message: String,
    /// What would be right.
    pub help: Option<String>,
    /// Where in the text it is, in bytes.
    pub span: Option<Range<usize>>,
    /// The offending word, which narrows the span once there is one.
    word: Option<Box<str>>,
}

impl InputError {
    /// An error with no place yet.
    pub fn new(message: impl Display) -> Self {
        Self { message: printable(&message.to_string()), help: None, span: None, word: None }
    }

    /// `word` is not one of the `known` words for `what`.
    pub fn unknown<'a>(what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let help = match nearest(word, known.iter().copied()) {
            Some(near) if strsim::damerau_levenshtein(near, &word.to_lowercase()) <= 2 => {
                format!("did you mean `{near}`?")
            }
            Some(near) if known.len() > MOST_LISTED => format!("the nearest is `{near}`"),
            Some(near) => format!("the nearest is `{near}`; the choices are {}", known.join(", ")),
            None => format!("no {what} is possible here"),
        };
        Self::new(format_args!("unknown {what} `{word}`")).about(word).help(help)
    }

    pub(crate) fn help(self, help: impl Display) -> Self {
        Self { help: Some(printable(&help.to_string())), ..self }
    }

    pub(crate) fn about(self, word: &str) -> Self {
        Self { word: Some(word.into()), ..self }
    }

    /// Places the error within `span` of `source`: at its word, if that can be found there.
    pub(crate) fn within(mut self, source: &str, span: Range<usize>) -> Self {
        let text = source.get(span.clone()).unwrap_or_default();
        let found = self.word.take().filter(|word| !word.is_empty()).and_then(|word| {
            let stands_alone = |&(at, _): &(usize, &str)| {
                !text[..at].ends_with(char::is_alphanumeric)
                    && !text[at + word.len()..].starts_with(char::is_alphanumeric)
            };
            let (at, _) = text.match_indices(&*word).find(stands_alone)?;
            Some(span.start + at..span.start + at + word.len())
        });
        self.span.get_or_insert(found.unwrap_or(span));
        self
    }
}

impl From<Invalid> for InputError {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::Unknown { what, word, known } => {
                Self::unknown(what, &word, known.iter().map(|word| &**word))
            }
            Invalid::Other(message) => Self::new(message),
        }
    }
}

/// The word among `known` that is most like `word`.
fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    known.into_iter().min_by_key(|known| {
        let known = known.to_lowercase();
        (
            strsim::damerau_levenshtein(&known, &word).min(3),
            !known.contains(&word),
            strsim::damerau_levenshtein(&known, &word),
        )
    })
}

/// `text` with its control characters escaped, so that it cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// Reads `250ms`, `2s` or `1m 30s`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, InputError> {
    let bare = text.ends_with(|c: char| c.is_ascii_digit());
    humantime::parse_duration(&format!("{text}{}", if bare { "s" } else { "" })).map_err(|_| {
        InputError::new(format_args!("`{text}` is not a duration"))
            .about(text)
            .help("write it as in `250ms` or `2s`")
    })
}

pub(crate) fn millis(text: &str) -> Result<Millis, InputError> {
    let millis = Millis::try_from(parse_duration(text)?.as_nanos().div_ceil(1_000_000));
    let too_long = || InputError::new(format_args!("`{text}` is longer than a day")).about(text);
    millis.ok().filter(|&millis| millis <= MAX_MILLIS).ok_or_else(too_long)
}

pub(crate) fn number(text: &str, range: RangeInclusive<u32>) -> Result<u32, InputError> {
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (low, high) = range.into_inner();
        InputError::new(format_args!("`{text}` is not a whole number from {low} to {high}"))
            .about(text)
    })
}

/// What `word` stands for among `choices`, in any letter case.
pub(crate) fn choose<T>(
    what: &str,
    word: &str,
    choices: impl IntoIterator<Item = (&'static str, T), IntoIter: Clone>,
) -> Result<T, InputError> {
    let choices = choices.into_iter();
    let found = choices.clone().find(|choice| choice.0.eq_ignore_ascii_case(word));
    found
        .map(|choice| choice.1)
        .ok_or_else(|| InputError::unknown(what, word, choices.map(|choice| choice.0)))
}

/// Reads a scenario or model file, whose `format` this version must know.
pub(crate) fn read_toml<T: DeserializeOwned>(source: &str) -> Result<T, InputError> {
    #[derive(serde::Deserialize)]
    struct Header {
        format: Option<toml::Spanned<i64>>,
    }
    if source.len() > MAX_FILE {
        return Err(InputError::new(format_args!("the file is over {} MiB", MAX_FILE >> 20)));
    }
    // The format comes first, since a later one may have keys that this version lacks.
    match toml::from_str::<Header>(source).map_err(toml_error)?.format {
        Some(format) if *format.get_ref() == 1 => toml::from_str(source).map_err(toml_error),
        Some(format) => {
            Err(InputError::new(format_args!("format {} is unknown", format.get_ref()))
                .help("this version of pmisim reads format 1")
                .within(source, format.span()))
        }
        None => Err(InputError::new("the file has no `format`")
            .help("start it with `format = 1`")
            .within(source, 0..0)),
    }
}

/// serde lists the valid words in backquotes after the unknown one.
pub(crate) fn toml_error(error: toml::de::Error) -> InputError {
    let mut quoted = error.message().split('`').skip(1).step_by(2);
    let what = [("unknown field", "key"), ("unknown variant", "value")]
        .into_iter()
        .find(|kind| error.message().starts_with(kind.0));
    let described = match (what, quoted.next()) {
        (Some((_, what)), Some(word)) => InputError::unknown(what, word, quoted),
        _ => InputError::new(error.message()),
    };
    InputError { span: error.span(), ..described }
}

/// The `name=value` words of a fault or a step. Names that nobody asks for are mistakes.
#[derive(Debug, Default)]
pub(crate) struct Words {
    pairs: Vec<(String, String)>,
    asked: Vec<&'static str>,
    missing: Option<&'static str>,
}

impl Words {
    /// Splits as a shell does, so that quotes keep spaces in a value.
    pub fn split(text: &str) -> Result<Vec<String>, InputError> {
        shlex::split(text).ok_or_else(|| InputError::new("a quote is not closed"))
    }

    pub fn new(words: &[String]) -> Result<Self, InputError> {
        let pair = |word: &String| match word.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => Err(InputError::new(format_args!("`{word}` has no value"))
                .about(word)
                .help("write `name=value`")),
        };
        Ok(Self::from_pairs(words.iter().map(pair).collect::<Result<_, _>>()?))
    }

    pub fn from_pairs(pairs: Vec<(String, String)>) -> Self {
        Self { pairs, ..Self::default() }
    }

    /// Every value of `name`, in order.
    pub fn all(&mut self, name: &'static str) -> Vec<String> {
        self.asked.push(name);
        self.pairs
            .extract_if(.., |pair| pair.0.eq_ignore_ascii_case(name))
            .map(|pair| pair.1)
            .collect()
    }

    /// Every pair whose name starts with `prefix`, in order and without it.
    pub fn prefixed(&mut self, prefix: &'static str) -> Vec<(String, String)> {
        self.asked.push(prefix);
        let pairs = self.pairs.extract_if(.., |pair| pair.0.starts_with(prefix));
        pairs.map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect()
    }

    pub fn optional<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&str) -> Result<T, InputError>,
    ) -> Result<Option<T>, InputError> {
        match self.all(name).as_slice() {
            [] => Ok(None),
            [value] => read(value).map(Some),
            _ => Err(InputError::new(format_args!("`{name}` is given twice")).about(name)),
        }
    }

    /// A missing name is reported by [`finish`](Self::finish), after any misspelt one.
    pub fn required<T: Default>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&str) -> Result<T, InputError>,
    ) -> Result<T, InputError> {
        let value = self.optional(name, read)?;
        self.missing = self.missing.or(value.is_none().then_some(name));
        Ok(value.unwrap_or_default())
    }

    pub fn flag(&mut self, name: &'static str) -> Result<bool, InputError> {
        let read = |word: &str| choose("value", word, [("true", true), ("false", false)]);
        Ok(self.optional(name, read)?.unwrap_or(false))
    }

    pub fn finish(self, owner: &str) -> Result<(), InputError> {
        match (self.pairs.first(), self.missing) {
            (Some((name, _)), _) => {
                let error = InputError::unknown("key", name, self.asked);
                Err(InputError {
                    message: printable(&format!("`{owner}` has no key `{name}`")),
                    ..error
                })
            }
            (None, Some(name)) => {
                Err(InputError::new(format_args!("`{owner}` needs `{name}`")).about(owner))
            }
            (None, None) => Ok(()),
        }
    }
}
