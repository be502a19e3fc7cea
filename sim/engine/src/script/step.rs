//! One line of a script: `[RANKS:] [repeat N] VERB ARGUMENTS`.

use pmisim_proto::wire::Wire;
use pmisim_proto::{Status, Version};

use super::calls::CallStep;
use super::template::Template;
use crate::Millis;
use crate::input::{InputError, Words, choose, millis, number};
use crate::ranges::Ranges;

const MAX_REPEAT: u32 = 10_000_000;
const MAX_THREADS: usize = 1024;

/// The verbs that make no call through the client.
const VERBS: [&str; 16] = [
    "v1", "v2", "v2right", "raw", "read", "expect", "sync", "sleep", "threads", "close", "exit",
    "env", "args", "cwd", "use", "getenv",
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Step {
    /// The line as it was written.
    pub text: String,
    pub(super) takers: Takers,
    pub(super) repeat: Repeat,
    pub(super) action: Action,
    /// Whether it has `{value}`, which ranks then have to keep.
    pub(super) uses_value: bool,
}

/// The ranks that take a step.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Takers {
    All,
    Ranks(Ranges),
    /// The lowest rank on each node.
    Leaders,
    Followers,
    /// The ranks that do not share rank 0's node.
    Remote,
}

/// What `{i}` runs through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Repeat {
    Times(u32),
    Size,
    RankShare,
    NodeShare,
    /// Once for each other rank on the node.
    Neighbours,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Call(CallStep),
    /// Writes bytes past the client; unless they are unframed, it then reads a reply.
    Write(Framing, Template),
    Read,
    /// The last raw reply must contain this.
    Expect(Template),
    Sync(Company),
    Sleep(Millis),
    /// Runs these programs side by side, and waits for them all.
    Threads(Vec<u32>),
    /// Picks the interface that the next calls come through.
    Use(Wire),
    Close,
    Exit(Status),
    /// What it sees must contain the text.
    Look(Sight, Option<Template>),
    /// The variable must have this value, or with `None` be unset.
    Getenv(String, Option<Template>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Framing {
    None,
    Line,
    LengthLeft,
    LengthRight,
}

/// Whom `sync` meets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Company {
    Job,
    /// The rank's own job and the rank that spawned it.
    Parent,
    /// The last job that the rank spawned.
    Spawned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sight {
    Env,
    Args,
    Cwd,
}

/// What a step may refer to.
#[derive(Debug)]
pub(crate) struct Scope<'a> {
    /// The names of the programs after the first, sorted.
    pub programs: &'a [&'a str],
    pub version: Version,
}

impl Scope<'_> {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.programs.iter().copied()
    }

    /// The index of a program in the script.
    pub fn program(&self, name: &str) -> Result<u32, InputError> {
        let found = self.programs.binary_search(&name).map(|at| at as u32 + 1);
        found.map_err(|_| match self.programs {
            [] => InputError::new(format_args!("unknown program `{name}`"))
                .about(name)
                .help("define it under `[programs]`"),
            _ => InputError::unknown("program", name, self.names()),
        })
    }

    pub fn read_version(word: &str) -> Result<Version, InputError> {
        let [one_zero, one_one, one_two, two] = Version::ALL;
        choose(
            "PMI version",
            word,
            [
                ("1", one_one),
                ("1.0", one_zero),
                ("1.1", one_one),
                ("1.2", one_two),
                ("2", two),
                ("2.0", two),
            ],
        )
    }
}

impl Step {
    pub fn parse(text: &str, scope: &Scope<'_>) -> Result<Self, InputError> {
        let (ranks, line) = split_ranks(text);
        let takers = ranks.map_or(Ok(Takers::All), Takers::parse)?;
        let (mut verb, mut rest) = split_word(line);
        let mut repeat = Repeat::Times(1);
        if verb.eq_ignore_ascii_case("repeat") {
            let (count, line) = split_word(rest);
            repeat = Repeat::parse(count)?;
            (verb, rest) = split_word(line);
        }
        let verbs = VERBS.into_iter().chain(CallStep::VERBS).chain(["repeat"]);
        let action =
            Action::parse(choose("step", verb, verbs.map(|verb| (verb, verb)))?, rest, scope)?;
        Ok(Self {
            text: text.to_owned(),
            takers,
            repeat,
            action,
            uses_value: text.contains("{value}"),
        })
    }

    /// The line without its ranks.
    pub(super) fn label(&self) -> &str {
        split_ranks(&self.text).1
    }

    /// Whether a thread may take it. The others speak for the whole rank.
    pub fn suits_threads(&self) -> bool {
        !matches!(self.action, Action::Threads(_) | Action::Sync(_) | Action::Use(_))
    }

    /// The programs that it runs as threads.
    pub fn threads(&self) -> &[u32] {
        if let Action::Threads(programs) = &self.action { programs } else { &[] }
    }
}

impl Takers {
    fn parse(word: &str) -> Result<Self, InputError> {
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            return Ranges::parse(word).map(Self::Ranks);
        }
        choose(
            "set of ranks",
            word.trim(),
            [("leaders", Self::Leaders), ("followers", Self::Followers), ("remote", Self::Remote)],
        )
    }
}

impl Repeat {
    fn parse(word: &str) -> Result<Self, InputError> {
        if !word.starts_with(char::is_alphabetic) {
            return number(word, 1..=MAX_REPEAT).map(Self::Times);
        }
        let counts = [
            ("size", Self::Size),
            ("rank-share", Self::RankShare),
            ("node-share", Self::NodeShare),
            ("neighbours", Self::Neighbours),
        ];
        choose("count", word, counts)
    }
}

fn split_ranks(text: &str) -> (Option<&str>, &str) {
    match text.trim_start().split_once(':') {
        Some((ranks, line))
            if ranks.starts_with(|c: char| c.is_ascii_digit())
                || !ranks.trim_end().contains(' ') =>
        {
            (Some(ranks), line.trim_start())
        }
        _ => (None, text.trim_start()),
    }
}

/// Keeps all after the first space as it is, since raw steps send it.
fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(' ').unwrap_or((text, ""))
}

impl Action {
    fn parse(verb: &'static str, rest: &str, scope: &Scope<'_>) -> Result<Self, InputError> {
        let write = |framing| Ok(Self::Write(framing, Template::parse(rest, scope)?));
        let bare = |action| match rest.trim() {
            "" => Ok(action),
            extra => Err(InputError::new(format_args!("`{verb}` takes nothing more")).about(extra)),
        };
        let look = |sight| {
            let mut words = Words::new(&Words::split(rest)?)?;
            let wanted = words.optional("expect", |word| Template::parse(word, scope))?;
            words.finish(verb).map(|()| Self::Look(sight, wanted))
        };
        match verb {
            "v1" => write(Framing::Line),
            "v2" => write(Framing::LengthLeft),
            "v2right" => write(Framing::LengthRight),
            "raw" => write(Framing::None),
            "read" => bare(Self::Read),
            "expect" => Ok(Self::Expect(Template::parse(rest, scope)?)),
            "sync" if rest.trim().is_empty() => Ok(Self::Sync(Company::Job)),
            "sync" => choose(
                "company",
                rest.trim(),
                [("parent", Company::Parent), ("spawned", Company::Spawned)],
            )
            .map(Self::Sync),
            "sleep" => millis(rest.trim()).map(Self::Sleep),
            "threads" => {
                let programs: Vec<_> = rest
                    .split_whitespace()
                    .map(|name| scope.program(name))
                    .collect::<Result<_, _>>()?;
                if !(1..=MAX_THREADS).contains(&programs.len()) {
                    return Err(InputError::new(format_args!(
                        "`threads` needs 1 to {MAX_THREADS} programs"
                    ))
                    .about(verb));
                }
                Ok(Self::Threads(programs))
            }
            "use" => choose("interface", rest.trim(), [("pmi1", Wire::One), ("pmi2", Wire::Two)])
                .map(Self::Use),
            "close" => bare(Self::Close),
            "exit" => Ok(Self::Exit(Status::Exited(number(rest.trim(), 0..=255)? as u8))),
            "env" => look(Sight::Env),
            "getenv" => {
                let mut words = Words::new(&Words::split(rest)?)?;
                let name = words.required("name", |name| Ok(name.to_owned()))?;
                let value = words.optional("expect", |word| Template::parse(word, scope))?;
                if words.flag("unset")? == value.is_some() {
                    return Err(InputError::new("`getenv` needs either `expect` or `unset=true`"));
                }
                words.finish(verb).map(|()| Self::Getenv(name, value))
            }
            "args" => look(Sight::Args),
            "cwd" => look(Sight::Cwd),
            "repeat" => Err(InputError::new("`repeat` cannot be nested")),
            _ => CallStep::parse(verb, &Words::split(rest)?, scope).map(Self::Call),
        }
    }
}
