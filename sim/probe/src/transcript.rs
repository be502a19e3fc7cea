//! What came of one run of a probe, in the form of the recordings.

use std::collections::BTreeMap;
use std::fmt;

use pmisim_proto::Status;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::message::{HEADER, framed_length, names_a_job};
use crate::probe::Role;

pub(crate) const CLOSED: &str = "<closed>";
pub(crate) const SILENT: &str = "<no reply>";
pub(crate) const KILLED: &str = "<killed>";
pub(crate) const HOST: &str = "<host>";
pub(crate) const FOLDER: &str = "<dir>";
/// The last step of a rank that was not killed within another.
pub(crate) const END: &str = "end";

/// The shortest run of one character that is written as `{x*20}`.
const LONG_RUN: usize = 20;

/// How the launcher ended, and each rank's steps with what came of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transcript {
    /// The launcher's end.
    pub exit: Exit,
    /// By label, such as `rank.0` or `child.1`.
    pub ranks: BTreeMap<String, Vec<(String, String)>>,
    /// Each rank's variables. They can hold secrets, so they are neither shown nor compared.
    #[serde(skip)]
    pub variables: BTreeMap<String, BTreeMap<String, String>>,
}

impl PartialEq for Transcript {
    fn eq(&self, other: &Self) -> bool {
        (self.exit, &self.ranks) == (other.exit, &other.ranks)
    }
}

/// The launcher's status, or none if it hung.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub struct Exit(pub Option<Status>);

impl From<Value> for Exit {
    fn from(value: Value) -> Self {
        Self(value.as_i64().map(|number| match number {
            0.. => Status::Exited(number as u8),
            _ => Status::Signalled(number.unsigned_abs() as u8),
        }))
    }
}

impl From<Exit> for Value {
    fn from(exit: Exit) -> Self {
        match exit.0 {
            Some(Status::Exited(code)) => code.into(),
            Some(Status::Signalled(signal)) => (-i32::from(signal)).into(),
            None => "hang".into(),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(status) => status.fmt(f),
            None => f.write_str("did not exit"),
        }
    }
}

/// What one process has noted.
#[derive(Clone, Debug)]
pub struct Log {
    /// Its role.
    pub role: Role,
    /// Its rank.
    pub rank: u32,
    /// Its variables.
    pub variables: BTreeMap<String, String>,
    /// Steps and what came of them, in turn.
    pub entries: Vec<String>,
}

/// The names that belong to the place where a probe ran.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    /// The run's folder.
    pub folder: &'a str,
    /// The machines, with a name before any that is a part of it.
    pub hosts: &'a [String],
}

/// The first thing in which two transcripts differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// A rank's label, or `launcher`.
    pub who: String,
    /// The step, if both were at the same one.
    pub step: Option<String>,
    /// What came of it under the real launcher.
    pub real: String,
    /// And under the model.
    pub model: String,
}

impl Transcript {
    /// Puts logs together, and replaces what differs from run to run.
    pub fn new(exit: Option<Status>, mut logs: Vec<Log>, site: Site<'_>) -> Self {
        logs.sort_by_key(|log| (log.role, log.rank));
        let (mut entries, mut variables) = (Vec::<(String, Vec<String>)>::new(), BTreeMap::new());
        for log in logs {
            // A launcher can give two processes one rank.
            let label = format!("{}.{}", log.role.name(), log.rank);
            match entries.last_mut().filter(|last| last.0 == label) {
                Some(last) => last.1.extend(log.entries),
                None => entries.push((label.clone(), log.entries)),
            }
            variables.insert(label, log.variables);
        }
        let mut jobs = Vec::new();
        let pair_up = |(label, mut entries): (String, Vec<String>)| {
            if entries.len() % 2 == 1 {
                entries.push(KILLED.into());
            } else if entries.iter().nth_back(1).is_none_or(|step| step != END) {
                entries.extend([END.into(), KILLED.into()]);
            }
            let pair = |pair: &[String]| (pair[0].clone(), normalise(&pair[1], site, &mut jobs));
            (label, entries.chunks(2).map(pair).collect())
        };
        Self { exit: Exit(exit), ranks: entries.into_iter().map(pair_up).collect(), variables }
    }

    /// Whether a rank has waited for a reply in vain.
    pub fn has_silence(&self) -> bool {
        self.ranks.values().flatten().any(|(_, reply)| reply.ends_with(SILENT))
    }

    /// Where a model's transcript first departs from this one, byte for byte.
    pub fn difference(&self, model: &Self) -> Option<Difference> {
        let differs = |pair: &Pair<'_>| pair.real != pair.model;
        let first = self.beside(model).find(differs).map(|pair| pair.difference());
        first.or_else(|| (self.exit != model.exit).then(|| self.exit_difference(model)))
    }

    pub(crate) fn exit_difference(&self, model: &Self) -> Difference {
        let (real, model) = (self.exit.to_string(), model.exit.to_string());
        Difference { who: "launcher".into(), step: None, real, model }
    }

    /// The steps of both side by side, the first job's before its children's.
    pub(crate) fn beside<'a>(&'a self, model: &'a Self) -> impl Iterator<Item = Pair<'a>> {
        let extra = model.ranks.keys().filter(|label| !self.ranks.contains_key(*label));
        let mut labels = Vec::from_iter(self.ranks.keys().chain(extra));
        labels.sort_by_key(|label| !label.starts_with(Role::Rank.name()));
        labels.into_iter().flat_map(move |who| {
            let [real, model] =
                [self, model].map(|side| side.ranks.get(who).map_or(&[][..], |steps| steps));
            (0..real.len().max(model.len())).map(move |at| Pair {
                who,
                at,
                real: real.get(at),
                model: model.get(at),
            })
        })
    }
}

/// One place in two transcripts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pair<'a> {
    pub who: &'a str,
    pub at: usize,
    pub real: Option<&'a (String, String)>,
    pub model: Option<&'a (String, String)>,
}

impl<'a> Pair<'a> {
    /// The step, the real reply and the model's, if both were at the same step.
    pub fn replies(&self) -> Option<(&'a str, &'a str, &'a str)> {
        let (real, model) = self.real.zip(self.model)?;
        (real.0 == model.0).then_some((&real.0, &real.1, &model.1))
    }

    pub fn difference(&self) -> Difference {
        let whole = |side: Option<&(String, String)>| match side {
            Some((step, reply)) => format!("{step} -> {reply}"),
            None => "never ran".into(),
        };
        let (step, real, model) = match self.replies() {
            Some((step, real, model)) => (Some(step.into()), real.into(), model.into()),
            None => (None, whole(self.real), whole(self.model)),
        };
        Difference { who: self.who.into(), step, real, model }
    }
}

/// A PMI-2 header keeps its padding and stays true.
fn normalise(reply: &str, site: Site<'_>, jobs: &mut Vec<String>) -> String {
    let header = framed_length(reply.as_bytes());
    let body = &reply[header.map_or(0, |_| HEADER)..];
    let mut text = replace_word(number_jobs(body, jobs), site.folder, FOLDER);
    // A server can repeat the name within a message.
    for (number, name) in jobs.iter().enumerate() {
        if text.contains(name) {
            text = text.replace(&format!("_{name}_"), &format!("_<job{number}>_"));
        }
    }
    text = site.hosts.iter().fold(text, |text, host| replace_word(text, host, HOST));
    let header = match header.map(|whole| (whole - HEADER + text.len()).saturating_sub(body.len()))
    {
        Some(length) if reply.starts_with(' ') => format!("{length:>HEADER$}"),
        Some(length) => format!("{length:<HEADER$}"),
        None => String::new(),
    };
    header + &shorten(text)
}

fn shorten(text: String) -> String {
    if text.is_ascii() && text.as_bytes().chunk_by(u8::eq).all(|run| run.len() < LONG_RUN) {
        return text;
    }
    let shorten = |run: &[char]| match run {
        [first, ..] if run.len() >= LONG_RUN && *first != ' ' => {
            format!("{{{first}*{}}}", run.len())
        }
        _ => String::from_iter(run),
    };
    Vec::from_iter(text.chars()).chunk_by(char::eq).map(shorten).collect()
}

/// Writes each job's name as `<job0>`, numbered in the order of their first mention.
fn number_jobs(text: &str, jobs: &mut Vec<String>) -> String {
    if !names_a_job(text) {
        return text.into();
    }
    let mut numbered = String::new();
    for field in text.split_inclusive([' ', ';', '\n']) {
        let bare = field.trim_end_matches([' ', ';', '\n']);
        match bare.split_once("kvsname=").or_else(|| bare.split_once("jobid=")) {
            Some((_, name)) if !name.is_empty() => {
                let number = jobs.iter().position(|known| known == name).unwrap_or(jobs.len());
                jobs.extend((number == jobs.len()).then(|| name.to_owned()));
                let (before, after) = (&bare[..bare.len() - name.len()], &field[bare.len()..]);
                numbered += &format!("{before}<job{number}>{after}");
            }
            _ => numbered += field,
        }
    }
    numbered
}

fn replace_word(text: String, word: &str, by: &str) -> String {
    if word.is_empty() || !text.contains(word) {
        return text;
    }
    let is_wordy = |letter: char| letter.is_alphanumeric() || "_<>".contains(letter);
    let (mut replaced, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(is_wordy) && !text[end..].starts_with(is_wordy) {
            replaced.extend([&text[done..start], by]);
            done = end;
        }
    }
    replaced + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_of_the_site_or_the_run_is_left() {
        let site = Site { folder: "/home/me/run", hosts: &["n1.example".into(), "n1".into()] };
        let body = "cmd=r;jobid=7.0;msg=no_7.0_;on=(n1.example),n1,n12;in=/home/me/run/sub;";
        let reply = format!("{:>6}{body}", body.len());

        let wanted = "cmd=r;jobid=<job0>;msg=no_<job0>_;on=(<host>),<host>,n12;in=<dir>/sub;";
        assert_eq!(normalise(&reply, site, &mut vec![]), format!("{:>6}{wanted}", wanted.len()));
    }
}
