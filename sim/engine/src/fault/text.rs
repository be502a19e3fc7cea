//! Faults as `name=value` words, which are the same in a flag and in a file.

use std::fmt;
use std::str::FromStr;

use pmisim_proto::{Call, JobId, NodeId, Status};

use super::{Fault, Kind, Stray, Target, Topic, Trigger};
use crate::input::{InputError, Words, choose, millis, number, printable};
use crate::ranges::Ranges;

/// Each kind's name, whether it is legal (a correct system passes under it), and what it does.
/// The legal ones come first.
pub const FAULT_KINDS: [(&str, bool, &str); 17] = [
    ("delay", true, "The message takes longer, `by` a duration"),
    ("hold", true, "The message waits `until` another event, or until nothing else can move"),
    ("split", true, "The message arrives in two reads, cut `at` a byte"),
    ("merge", true, "The message arrives in one read with the next"),
    (
        "stall",
        true,
        "The message stops `at` a byte, `for` a duration or until nothing else can move",
    ),
    (
        "stray",
        true,
        "A stranger connects to the root's port and closes, babbles, idles or stammers",
    ),
    ("disconnect", false, "The link closes, in place of a request or just after a reply"),
    ("exit", false, "The target exits with a `code`"),
    ("kill", false, "The target dies of a `signal`"),
    ("drop", false, "The message is lost, and the link stays open"),
    ("duplicate", false, "The message arrives twice"),
    ("truncate", false, "The message is lost from the byte `at` on"),
    ("corrupt", false, "One `bit` flips in the byte `at`"),
    ("fail", false, "A rank gets an error reply; a daemon's write fails"),
    ("partition", false, "The link silently carries nothing more, either way"),
    ("close-fd", false, "The rank starts with `PMI_FD` set but closed"),
    ("env", false, "The rank starts with the variable `name` set to a `value`, or removed"),
];

const STRAYS: [(&str, Stray); 4] = [
    ("closes", Stray::Closes),
    ("babbles", Stray::Babbles),
    ("idles", Stray::Idles),
    ("stammers", Stray::Stammers),
];

const ANY: std::ops::RangeInclusive<u32> = 0..=u32::MAX - 1;

impl FromStr for Fault {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let read = || {
            let mut words = Words::split(text)?;
            if let Some(kind) = words.first_mut().filter(|word| !word.contains('=')) {
                kind.insert_str(0, "kind=");
            }
            Self::read(Words::new(&words)?)
        };
        read().map_err(|error| error.within(text, 0..text.len()))
    }
}

impl Fault {
    pub(crate) fn read(mut words: Words) -> Result<Self, InputError> {
        let kinds = FAULT_KINDS.map(|kind| (kind.0, kind.0));
        let Some(name) = words.optional("kind", |word| choose("fault", word, kinds))? else {
            return Err(InputError::new("the fault has no `kind`")
                .help("it starts as in `drop rank=2 before=barrier`"));
        };
        let kind = read_kind(name, &mut words)?;
        let mut trigger = read_target(&mut words, matches!(kind, Kind::Stray(_)))?;
        if !kind.acts_at_launch() {
            read_timing(&mut words, &mut trigger)?;
        }
        words.finish(name)?;
        let refusal = |what| InputError::new(format_args!("`{name}` {what}")).about(name);
        match trigger.topic {
            _ if kind.suits(&trigger) => Ok(Self { kind, trigger, span: None, is_injected: false }),
            _ if kind.acts_at_launch() => Err(refusal("acts on ranks only")),
            Topic::Close => Err(refusal("cannot act on a close").help("`delay` and `hold` can")),
            _ => Err(refusal("cannot act on the news of a rank's exit")
                .help("`delay`, `hold` and `drop` can")),
        }
    }

    /// The fault's words, `kind` first.
    pub(crate) fn pairs(&self) -> Vec<(&'static str, String)> {
        let at = |at: &Option<u32>| at.map(|at| ("at", at.to_string()));
        let (first, second) = match &self.kind {
            Kind::Delay(by) => (Some(("by", format!("{by}ms"))), None),
            Kind::Hold(Some(until)) => (Some(("until", join(&until.pairs(true)))), None),
            Kind::Split(place) | Kind::Truncate(place) => (at(place), None),
            Kind::Stall(place, time) => (at(place), time.map(|time| ("for", format!("{time}ms")))),
            Kind::Stray(does) => (Some(("does", STRAYS[*does as usize].0.to_owned())), None),
            Kind::End(Status::Exited(code)) if *code != 1 => {
                (Some(("code", code.to_string())), None)
            }
            Kind::End(Status::Signalled(signal)) if *signal != 9 => {
                (Some(("signal", signal.to_string())), None)
            }
            Kind::Corrupt(place, bit) => (at(place), bit.map(|bit| ("bit", bit.to_string()))),
            Kind::Env(name, value) => {
                (Some(("name", name.clone())), value.clone().map(|value| ("value", value)))
            }
            _ => (None, None),
        };
        let trigger = self.trigger.pairs(!self.kind.acts_at_launch());
        [("kind", self.kind.name().to_owned())]
            .into_iter()
            .chain(trigger)
            .chain(first)
            .chain(second)
            .collect()
    }
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Delay(_) => "delay",
            Self::Hold(_) => "hold",
            Self::Split(_) => "split",
            Self::Merge => "merge",
            Self::Stall(..) => "stall",
            Self::Stray(_) => "stray",
            Self::Disconnect => "disconnect",
            Self::End(Status::Exited(_)) => "exit",
            Self::End(Status::Signalled(_)) => "kill",
            Self::Drop => "drop",
            Self::Duplicate => "duplicate",
            Self::Truncate(_) => "truncate",
            Self::Corrupt(..) => "corrupt",
            Self::Fail => "fail",
            Self::Partition => "partition",
            Self::CloseFd => "close-fd",
            Self::Env(..) => "env",
        }
    }
}

fn read_kind(name: &str, words: &mut Words) -> Result<Kind, InputError> {
    let at = |words: &mut Words| words.optional("at", |word| number(word, ANY));
    let text = |word: &str| Ok(word.to_owned());
    Ok(match name {
        "delay" => Kind::Delay(words.optional("by", millis)?.unwrap_or(100)),
        "hold" => Kind::Hold(words.optional("until", read_until)?),
        "split" => Kind::Split(at(words)?),
        "merge" => Kind::Merge,
        "stall" => Kind::Stall(at(words)?, words.optional("for", millis)?),
        "stray" => Kind::Stray(
            words
                .optional("does", |word| choose("behaviour", word, STRAYS))?
                .unwrap_or(Stray::Closes),
        ),
        "disconnect" => Kind::Disconnect,
        "exit" => Kind::End(Status::Exited(
            words.optional("code", |word| number(word, 0..=255))?.unwrap_or(1) as u8,
        )),
        "kill" => Kind::End(
            words.optional("signal", read_signal)?.map_or(Status::KILLED, Status::Signalled),
        ),
        "drop" => Kind::Drop,
        "duplicate" => Kind::Duplicate,
        "truncate" => Kind::Truncate(at(words)?),
        "corrupt" => Kind::Corrupt(at(words)?, words.optional("bit", |word| number(word, 0..=7))?),
        "fail" => Kind::Fail,
        "partition" => Kind::Partition,
        "close-fd" => Kind::CloseFd,
        _ => Kind::Env(words.required("name", read_variable)?, words.optional("value", text)?),
    })
}

fn read_variable(word: &str) -> Result<String, InputError> {
    if word.is_empty() || word.contains(['=', '\0']) {
        return Err(InputError::new(format_args!("`{word}` cannot name a variable")).about(word));
    }
    Ok(word.to_owned())
}

fn read_signal(word: &str) -> Result<u8, InputError> {
    if word.starts_with(|c: char| c.is_ascii_digit()) {
        return Ok(number(word, 1..=64)? as u8);
    }
    let skipped = if word.to_ascii_uppercase().starts_with("SIG") { 0 } else { "SIG".len() };
    choose("signal", word, Status::signals().map(|(signal, name)| (&name[skipped..], signal)))
}

fn read_until(text: &str) -> Result<Box<Trigger>, InputError> {
    let mut words = Words::new(&Words::split(text)?)?;
    let mut trigger = read_target(&mut words, false)?;
    read_timing(&mut words, &mut trigger)?;
    words.finish("until")?;
    Ok(trigger.into())
}

fn read_target(words: &mut Words, root_by_default: bool) -> Result<Trigger, InputError> {
    let ranks = words.optional("rank", Ranges::parse)?;
    let job = words.optional("job", |word| number(word, ANY))?;
    let node = words.optional("node", |word| number(word, ANY))?;
    let target = match (ranks.is_some() || job.is_some(), node, words.flag("root")?) {
        (false, None, root) if root || root_by_default => Target::Root,
        (_, None, false) => Target::Ranks(JobId(job.unwrap_or(0)), ranks),
        (false, Some(node), false) => Target::Node(NodeId(node)),
        _ => {
            return Err(InputError::new("the fault has two targets")
                .help("give ranks (`rank`, `job`), a `node`, or `root=true`"));
        }
    };
    Ok(Trigger::on(target))
}

fn read_timing(words: &mut Words, trigger: &mut Trigger) -> Result<(), InputError> {
    let calls = Call::ALL.iter().map(|&call| (call.name(), Topic::Call(call)));
    let others =
        [("fence", Topic::Call(Call::Barrier)), ("close", Topic::Close), ("any", Topic::Any)];
    let read = |word: &str| choose("call", word, calls.clone().chain(others));
    (trigger.after, trigger.topic) =
        match (words.optional("before", read)?, words.optional("after", read)?) {
            (Some(_), Some(_)) => {
                return Err(
                    InputError::new("the fault has both `before` and `after`").about("after")
                );
            }
            (before, after) => (after.is_some(), before.or(after).unwrap_or(Topic::Any)),
        };
    trigger.nth = words.optional("nth", |word| number(word, 1..=u32::MAX))?;
    trigger.key = words.optional("key", |word| Ok(word.to_owned()))?;
    Ok(())
}

impl Trigger {
    fn pairs(&self, timed: bool) -> Vec<(&'static str, String)> {
        let mut pairs = match &self.target {
            Target::Ranks(JobId(0), Some(ranks)) => vec![("rank", ranks.to_string())],
            Target::Ranks(job, Some(ranks)) => {
                vec![("job", job.to_string()), ("rank", ranks.to_string())]
            }
            Target::Ranks(job, None) => vec![("job", job.to_string())],
            Target::Node(node) => vec![("node", node.to_string())],
            Target::Root => vec![("root", true.to_string())],
        };
        let side = if self.after { "after" } else { "before" };
        pairs.extend(timed.then(|| (side, self.topic.to_string())));
        pairs.extend(self.nth.map(|nth| ("nth", nth.to_string())));
        pairs.extend(self.key.clone().map(|key| ("key", key)));
        pairs
    }
}

fn join(pairs: &[(&str, String)]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_,.".contains(c);
    let word = |(name, value): &(&str, String)| match *name {
        "kind" => value.clone(),
        _ if value.chars().all(is_plain) => format!("{name}={value}"),
        _ => format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"")),
    };
    pairs.iter().map(word).collect::<Vec<_>>().join(" ")
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Any => "any",
            Self::Call(call) => call.name(),
            Self::Close => "close",
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&join(&self.pairs())))
    }
}
