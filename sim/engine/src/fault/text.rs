//! Faults as `name=value` words, which are the same in a flag and in a file.

use std::fmt;
use std::str::FromStr;

use pmisim_proto::{Call, JobId, NodeId, Status};

use super::{Fault, Kind, Stray, Target, Trigger};
use crate::input::{InputError, Words, choose, millis, number, printable};
use crate::ranges::Ranges;

/// Each kind's name, whether it is legal (a correct system passes under it), and what it does.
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
    ("corrupt", false, "One bit flips in the byte `at`"),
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
        let on_ranks = matches!(trigger.target, Target::Ranks(..));
        if kind.acts_at_launch() && !on_ranks {
            return Err(InputError::new(format_args!("`{name}` acts on ranks only")).about(name));
        }
        let on_news = matches!(kind, Kind::Delay(_) | Kind::Hold(_) | Kind::Drop | Kind::Stray(_));
        if on_ranks && trigger.call == Some(Call::Exit) && !on_news {
            let error =
                InputError::new(format_args!("`{name}` cannot act on the news of a rank's exit"));
            return Err(error.about(name).help("`delay`, `hold` and `drop` can"));
        }
        Ok(Self { kind, trigger, span: None })
    }

    /// The fault's words, `kind` first.
    pub(crate) fn pairs(&self) -> Vec<(&'static str, String)> {
        let at = |at: &Option<u32>| at.map(|at| ("at", at.to_string()));
        let (name, first, second) = match &self.kind {
            Kind::Delay(by) => ("delay", Some(("by", format!("{by}ms"))), None),
            Kind::Hold(until) => {
                ("hold", until.as_ref().map(|until| ("until", join(&until.pairs(true)))), None)
            }
            Kind::Split(place) => ("split", at(place), None),
            Kind::Merge => ("merge", None, None),
            Kind::Stall(place, time) => {
                ("stall", at(place), time.map(|time| ("for", format!("{time}ms"))))
            }
            Kind::Stray(does) => {
                ("stray", Some(("does", STRAYS[*does as usize].0.to_owned())), None)
            }
            Kind::Disconnect => ("disconnect", None, None),
            Kind::End(Status::Exited(code)) => {
                ("exit", (*code != 1).then(|| ("code", code.to_string())), None)
            }
            Kind::End(Status::Signalled(signal)) => {
                ("kill", (*signal != 9).then(|| ("signal", signal.to_string())), None)
            }
            Kind::Drop => ("drop", None, None),
            Kind::Duplicate => ("duplicate", None, None),
            Kind::Truncate(place) => ("truncate", at(place), None),
            Kind::Corrupt(place) => ("corrupt", at(place), None),
            Kind::Fail => ("fail", None, None),
            Kind::Partition => ("partition", None, None),
            Kind::CloseFd => ("close-fd", None, None),
            Kind::Env(name, value) => {
                ("env", Some(("name", name.clone())), value.clone().map(|value| ("value", value)))
            }
        };
        let trigger = self.trigger.pairs(!self.kind.acts_at_launch());
        [("kind", name.to_owned())].into_iter().chain(trigger).chain(first).chain(second).collect()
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
        "corrupt" => Kind::Corrupt(at(words)?),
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
    Ok(Trigger { target, after: false, call: None, nth: None, key: None })
}

fn read_timing(words: &mut Words, trigger: &mut Trigger) -> Result<(), InputError> {
    let calls = Call::ALL.iter().map(|&call| (call.name(), Some(call)));
    let read = |word: &str| {
        choose("call", word, calls.clone().chain([("fence", Some(Call::Barrier)), ("any", None)]))
    };
    (trigger.after, trigger.call) =
        match (words.optional("before", read)?, words.optional("after", read)?) {
            (Some(_), Some(_)) => {
                return Err(
                    InputError::new("the fault has both `before` and `after`").about("after")
                );
            }
            (before, after) => (after.is_some(), before.or(after).flatten()),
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
        pairs.extend(timed.then(|| (side, self.call.map_or("any", Call::name).to_owned())));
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

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&join(&self.pairs())))
    }
}
