//! The text forms of settings.

use std::fmt;

use crate::wire::MAX_MESSAGE;
use crate::{Status, Version};

/// The most items in a list; a server looks through some for each request.
const MAX_ITEMS: usize = 256;

/// Why a text is no value for a setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Invalid {
    /// A word is none of those that can stand there.
    Unknown {
        /// What kind of word it is.
        what: &'static str,
        /// The word.
        word: String,
        /// Those that can.
        known: Vec<String>,
    },
    /// Anything else, in a sentence.
    Other(String),
}

impl Invalid {
    pub(super) fn unknown(
        what: &'static str,
        word: &str,
        known: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self::Unknown {
            what,
            word: word.into(),
            known: known.into_iter().map(Into::into).collect(),
        }
    }

    pub(super) fn not(text: &str, wanted: impl fmt::Display) -> Self {
        Self::Other(format!("`{text}` is not {wanted}"))
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown { what, word, .. } => write!(f, "unknown {what} `{word}`"),
            Self::Other(text) => f.write_str(text),
        }
    }
}

impl std::error::Error for Invalid {}

/// What a setting takes beside its [choices](super::Settings::choices).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Takes {
    /// A count of bytes or keys.
    Size,
    /// An exit code, or a signal's name.
    Status,
    /// Any text.
    Text,
    /// Nothing, or values of a form of its own.
    Other,
}

pub(super) trait Value: Sized {
    const IS_LIST: bool = false;
    const TAKES: Takes = Takes::Other;

    /// The values that can be counted out.
    fn choices() -> Vec<Self> {
        Vec::new()
    }

    fn parse(text: &str) -> Result<Self, Invalid>;
    fn show(&self) -> String;
}

/// The one of `choices` that has this name, in any letter case.
pub(super) fn choose<T: Clone>(
    what: &'static str,
    word: &str,
    choices: &[T],
    name: impl Fn(&T) -> String,
) -> Result<T, Invalid> {
    let found = choices.iter().find(|choice| name(choice).eq_ignore_ascii_case(word.trim()));
    found.cloned().ok_or_else(|| Invalid::unknown(what, word.trim(), choices.iter().map(&name)))
}

/// `LastWins` as `last-wins`.
pub(super) fn kebab(camel: &str) -> String {
    let letters = camel.char_indices().flat_map(|(at, letter)| {
        let dash = (at > 0 && letter.is_ascii_uppercase()).then_some('-');
        dash.into_iter().chain([letter.to_ascii_lowercase()])
    });
    letters.collect()
}

/// Whether `name` is `pattern`, or starts as a pattern that ends in `*` does.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

/// Several values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Value> Value for List<T> {
    const IS_LIST: bool = true;

    fn choices() -> Vec<Self> {
        let subset = |bits: usize| {
            let items = T::choices().into_iter().enumerate();
            Self(items.filter(|item| bits >> item.0 & 1 == 1).map(|item| item.1).collect())
        };
        (1..1 << T::choices().len()).map(subset).collect()
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        if text.lines().count() > MAX_ITEMS {
            return Err(Invalid::Other(format!("a list can have {MAX_ITEMS} items at most")));
        }
        text.lines().map(T::parse).collect::<Result<_, _>>().map(Self)
    }

    fn show(&self) -> String {
        self.0.iter().map(T::show).collect::<Vec<_>>().join("\n")
    }
}

/// A number, or `none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit(pub usize);

impl Limit {
    /// No limit.
    pub const NONE: Self = Self(usize::MAX);
}

impl Value for Limit {
    const TAKES: Takes = Takes::Size;

    fn choices() -> Vec<Self> {
        vec![Self::NONE]
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self::NONE);
        }
        let wanted =
            || Invalid::not(text, format_args!("`none` or a number from 1 to {MAX_MESSAGE}"));
        u32::parse(text).map(|number| Self(number as usize)).map_err(|_| wanted())
    }

    fn show(&self) -> String {
        if *self == Self::NONE { "none".into() } else { self.0.to_string() }
    }
}

/// A fixed status, or the `own` one of whoever caused the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Own(pub Option<Status>);

impl Value for Own {
    const TAKES: Takes = Takes::Status;

    fn choices() -> Vec<Self> {
        vec![Self(None)]
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        Ok(Self(if text.eq_ignore_ascii_case("own") { None } else { Some(Status::parse(text)?) }))
    }

    fn show(&self) -> String {
        self.0.map_or("own".into(), |status| status.show())
    }
}

impl Value for Option<super::Rewrite> {
    fn choices() -> Vec<Self> {
        [None].into_iter().chain(Value::choices().into_iter().map(Some)).collect()
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        if text.eq_ignore_ascii_case("same") { Ok(None) } else { Value::parse(text).map(Some) }
    }

    fn show(&self) -> String {
        self.map_or("same".into(), |rewrite| rewrite.show())
    }
}

impl Value for Status {
    const TAKES: Takes = Takes::Status;

    fn parse(text: &str) -> Result<Self, Invalid> {
        let signal = Self::signals().find(|signal| signal.1.eq_ignore_ascii_case(text));
        let status =
            signal.map(|signal| Self::Signalled(signal.0)).or(text.parse().ok().map(Self::Exited));
        status.ok_or_else(|| {
            Invalid::not(text, "a status from 0 to 255, or a signal such as SIGSEGV")
        })
    }

    fn show(&self) -> String {
        let signal = Self::signals().find(|signal| *self == Self::Signalled(signal.0));
        signal.map_or(self.code().to_string(), |signal| signal.1.into())
    }
}

impl Value for Version {
    fn choices() -> Vec<Self> {
        Self::ALL.into()
    }

    fn parse(text: &str) -> Result<Self, Invalid> {
        choose("version", text, &Self::ALL, Self::show)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for u32 {
    const TAKES: Takes = Takes::Size;

    fn parse(text: &str) -> Result<Self, Invalid> {
        let size = text.parse().ok().filter(|size| (1..=MAX_MESSAGE as u32).contains(size));
        size.ok_or_else(|| Invalid::not(text, format_args!("a number from 1 to {MAX_MESSAGE}")))
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for i32 {
    fn parse(text: &str) -> Result<Self, Invalid> {
        text.parse()
            .ok()
            .filter(|&code| code != 0)
            .ok_or_else(|| Invalid::not(text, "an error code"))
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for String {
    const TAKES: Takes = Takes::Text;

    fn parse(text: &str) -> Result<Self, Invalid> {
        const LONGEST: usize = 256;
        if text.len() > LONGEST || text.contains(char::is_control) {
            let wanted = format!("a text has up to {LONGEST} bytes, and no control character");
            return Err(Invalid::Other(wanted));
        }
        Ok(text.into())
    }

    fn show(&self) -> String {
        self.clone()
    }
}
