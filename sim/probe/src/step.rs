//! One line of a probe.

use std::collections::BTreeMap;
use std::str::FromStr;

use pmisim_engine::Millis;
use pmisim_proto::wire::MAX_MESSAGE;
use serde::{Deserialize, Serialize};

/// The counter of a `repeat` has four digits.
const MAX_ROUNDS: u32 = 10_000;
const MAX_SECONDS: f64 = 60.0;

/// The values of placeholders, by name.
pub(crate) type Names = BTreeMap<&'static str, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Step {
    /// The ranks that take it; all, if it is empty.
    ranks: Vec<u32>,
    /// As a transcript has it, without the ranks.
    pub text: String,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// Sends a request, and reads one reply.
    Ask(Framing, String),
    Repeat(u32, Framing, String),
    Write(String),
    Read,
    Sync,
    Sleep(Millis),
    Close,
    Exit(u8),
    Env,
    Args,
    Cwd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    Line,
    LengthLeft,
    LengthRight,
}

impl Framing {
    pub fn frame(self, body: &str) -> String {
        match self {
            Self::Line => format!("{body}\n"),
            Self::LengthLeft => format!("{:<6}{body}", body.len()),
            Self::LengthRight => format!("{:>6}{body}", body.len()),
        }
    }
}

impl Step {
    pub fn is_for(&self, rank: u32) -> bool {
        self.ranks.is_empty() || self.ranks.contains(&rank)
    }

    /// The bytes that it sends, once for a `repeat`.
    pub fn bytes(&self, names: &Names) -> Option<String> {
        match &self.action {
            Action::Ask(framing, text) | Action::Repeat(_, framing, text) => {
                Some(framing.frame(&expand(text, names)))
            }
            Action::Write(text) => Some(expand(text, names)),
            _ => None,
        }
    }
}

pub(crate) fn millis(seconds: f64) -> Result<Millis, String> {
    let is_sound = (0.0..=MAX_SECONDS).contains(&seconds);
    let error = || format!("{seconds} is not a number of seconds up to {MAX_SECONDS}");
    is_sound.then_some((seconds * 1000.0) as Millis).ok_or_else(error)
}

fn number<T: FromStr>(text: &str, what: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("`{text}` is not {what}"))
}

impl FromStr for Action {
    type Err = String;

    fn from_str(step: &str) -> Result<Self, String> {
        let (verb, text) = step.split_once(' ').unwrap_or((step, ""));
        Ok(match (verb, text) {
            ("v1", _) => Self::Ask(Framing::Line, text.into()),
            ("v2", _) => Self::Ask(Framing::LengthLeft, text.into()),
            ("v2right", _) => Self::Ask(Framing::LengthRight, text.into()),
            ("raw", _) => Self::Write(text.into()),
            ("sleep", _) => Self::Sleep(millis(number(text, "a number of seconds")?)?),
            ("exit", _) => Self::Exit(number(text, "a status from 0 to 255")?),
            ("repeat", _) => {
                let (count, step) = text.split_once(' ').unwrap_or((text, ""));
                match (number(count, "a count")?, step.starts_with('v').then(|| step.parse())) {
                    (count @ 1..=MAX_ROUNDS, Some(Ok(Self::Ask(framing, text)))) => {
                        Self::Repeat(count, framing, text)
                    }
                    _ => return Err(format!("`repeat` takes 1 to {MAX_ROUNDS}, then a request")),
                }
            }
            ("read", "") => Self::Read,
            ("sync", "") => Self::Sync,
            ("close", "") => Self::Close,
            ("env", "") => Self::Env,
            ("args", "") => Self::Args,
            ("cwd", "") => Self::Cwd,
            _ => return Err(format!("unknown step `{step}`")),
        })
    }
}

impl FromStr for Step {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let limited = line.split_once(": ").and_then(|(ranks, text)| {
            Some((ranks.split(',').map(|rank| rank.parse().ok()).collect::<Option<_>>()?, text))
        });
        let (ranks, text) = limited.unwrap_or((Vec::new(), line));
        let runs = text.split(['{', '}']).filter_map(run).map(|run| run.1);
        if runs.fold(text.len(), usize::saturating_add) > MAX_MESSAGE {
            return Err(format!("a step sends {MAX_MESSAGE} bytes at most"));
        }
        Ok(Self { ranks, text: text.into(), action: text.parse()? })
    }
}

impl TryFrom<String> for Step {
    type Error = String;

    fn try_from(line: String) -> Result<Self, String> {
        line.parse()
    }
}

impl From<Step> for String {
    fn from(step: Step) -> Self {
        let ranks = Vec::from_iter(step.ranks.iter().map(u32::to_string)).join(",");
        if ranks.is_empty() { step.text } else { format!("{ranks}: {}", step.text) }
    }
}

/// The character and the count in `x*1024`.
pub(crate) fn run(hole: &str) -> Option<(char, usize)> {
    let mut letters = hole.chars();
    Some((letters.next()?, letters.as_str().strip_prefix('*')?.parse().ok()?))
}

/// Fills `{name}` and `{x*1024}`. A name that has no value yet reads `unknown`.
fn expand(text: &str, names: &Names) -> String {
    let is_name =
        |hole: &str| !hole.is_empty() && hole.chars().all(|c| c.is_alphanumeric() || c == '_');
    let mut expanded = String::new();
    for part in text.split_inclusive('}') {
        let found = part.strip_suffix('}').and_then(|part| part.rsplit_once('{'));
        match (found, found.and_then(|found| run(found.1))) {
            (Some((before, _)), Some((letter, count))) => {
                expanded.extend(before.chars().chain(std::iter::repeat_n(letter, count)));
            }
            (Some((before, name)), None) if is_name(name) => {
                expanded.extend([before, names.get(name).map_or("unknown", String::as_str)]);
            }
            _ => expanded += part,
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_filled_in_and_framed() {
        let step: Step = "0,2: v2right key={x*3}{rank};job={job};{ }".parse().unwrap();

        assert!(step.is_for(2) && !step.is_for(1));
        let bytes = step.bytes(&[("rank", "2".into())].into());
        assert_eq!(bytes.unwrap(), "    24key=xxx2;job=unknown;{ }");
    }

    #[test]
    fn steps_that_would_never_end_are_refused() {
        for line in
            ["sleep 1e9", "sleep NaN", "repeat 99999 v1 x", "repeat 2 sync", "v1 {x*9999999}"]
        {
            assert!(line.parse::<Step>().is_err(), "{line}");
        }
    }
}
