//! The steps that call the client: how they are written, and the request that each makes.

use pmisim_proto::client::Hello;
use pmisim_proto::server::MAX_PROCESSES;
use pmisim_proto::{App, Group, ProcessId, Rank, Request, Spawn, Version};

use super::Scope;
use super::template::{Facts, Template};
use crate::Verdict;
use crate::caller::Operation;
use crate::input::{InputError, Words, choose, number};
use crate::ranges::Ranges;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct CallStep {
    call: Form,
    /// Whether it must succeed or must fail; `None` allows both.
    pub succeeds: Option<bool>,
    /// The value that it must return, and the verdict if it returns another.
    pub value: Option<(Template, Verdict)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Init { version: Version, threaded: bool, port: bool, no_jobid: bool },
    Put { key: Template, value: Template, binary: bool },
    Get { job: Template, key: Template, binary: bool },
    Barrier(Members, Option<u32>),
    GetJobAttr(Template),
    PutNodeAttr(Template, Template),
    GetNodeAttr(Template, bool),
    UniverseSize,
    Publish(Template, Template),
    Unpublish(Template),
    Lookup(Template),
    Spawn(Vec<AppForm>, Pairs),
    Ring(Template),
    Connect(Template),
    Disconnect(Template),
    Abort(u8, Template),
    Finalize,
}

#[derive(Clone, Debug, PartialEq)]
enum Members {
    World,
    Node,
    Ranks(Ranges),
}

type Pairs = Vec<(Template, Template)>;

#[derive(Clone, Debug, PartialEq)]
struct AppForm {
    program: String,
    size: u32,
    args: Vec<Template>,
    info: Pairs,
}

impl CallStep {
    pub const VERBS: [&str; 18] = [
        "init",
        "put",
        "get",
        "barrier",
        "fence",
        "get-job-attr",
        "put-node-attr",
        "get-node-attr",
        "get-universe-size",
        "publish",
        "unpublish",
        "lookup",
        "spawn",
        "ring",
        "job-connect",
        "job-disconnect",
        "abort",
        "finalize",
    ];

    pub fn parse(verb: &str, words: &[String], scope: &Scope<'_>) -> Result<Self, InputError> {
        // As on a command line, `:` separates the programs of one spawn.
        let mut sections = words.split(|word| word == ":" && verb == "spawn").map(Words::new);
        let mut words = sections.next().transpose()?.unwrap_or_default();
        let mut call = Form::parse(verb, &mut words, scope)?;
        for section in sections {
            let (mut section, Form::Spawn(apps, preput)) = (section?, &mut call) else {
                unreachable!("only spawn has sections")
            };
            apps.push(AppForm::parse(&mut section, scope)?);
            preput.extend(pairs(&mut section, "preput.", scope)?);
            section.finish(verb)?;
        }
        let results = [("ok", Some(true)), ("error", Some(false)), ("any", None)];
        let succeeds =
            words.optional("result", |word| choose("result", word, results))?.unwrap_or(Some(true));
        let mut value = None;
        if matches!(
            verb,
            "get" | "get-job-attr" | "get-node-attr" | "get-universe-size" | "lookup" | "ring"
        ) {
            for (name, verdict) in [("expect", Verdict::Wrong), ("assert", Verdict::Assertion)] {
                value = words
                    .optional(name, |word| Ok((Template::parse(word, scope)?, verdict)))?
                    .or(value);
            }
        }
        words.finish(verb)?;
        Ok(Self { call, succeeds, value })
    }

    /// The exit code of a step that aborts.
    pub fn aborts(&self) -> Option<u8> {
        if let Form::Abort(code, _) = self.call { Some(code) } else { None }
    }

    #[inline]
    pub fn operation<'a>(
        &'a self,
        process: ProcessId,
        facts: &Facts<'_>,
        [a, b]: &'a mut [Vec<u8>; 2],
    ) -> Operation<'a> {
        let request = match &self.call {
            &Form::Init { version, threaded, port, no_jobid } => {
                return Operation::Init(Hello {
                    version,
                    threaded,
                    pmiid: port.then_some(process.0),
                    names_job: !no_jobid,
                });
            }
            Form::Put { key, value, .. } => Request::Put {
                kvsname: Default::default(),
                key: key.expand(facts, a),
                value: value.expand(facts, b),
            },
            Form::Get { job, key, .. } => {
                Request::Get { kvsname: job.expand(facts, a), key: key.expand(facts, b) }
            }
            Form::Barrier(Members::World, tag) => {
                Request::Barrier { group: Group::World, tag: *tag }
            }
            Form::Barrier(Members::Node, tag) => {
                Request::Barrier { group: Group::Node, tag: tag.or(Some(0)) }
            }
            Form::Barrier(Members::Ranks(ranks), tag) => Request::Barrier {
                group: Group::of(ranks.ranks(facts.identity.size).map(Rank)),
                tag: tag.or(Some(0)),
            },
            Form::GetJobAttr(key) => Request::GetJobAttr { key: key.expand(facts, a) },
            Form::PutNodeAttr(key, value) => {
                Request::PutNodeAttr { key: key.expand(facts, a), value: value.expand(facts, b) }
            }
            Form::GetNodeAttr(key, wait) => {
                Request::GetNodeAttr { key: key.expand(facts, a), wait: *wait }
            }
            Form::UniverseSize => Request::UniverseSize,
            Form::Publish(service, port) => {
                Request::Publish { service: service.expand(facts, a), port: port.expand(facts, b) }
            }
            Form::Unpublish(service) => Request::Unpublish { service: service.expand(facts, a) },
            Form::Lookup(service) => Request::Lookup { service: service.expand(facts, a) },
            Form::Spawn(apps, preput) => {
                let apps = apps.iter().map(|app| app.expand(facts)).collect();
                Request::Spawn(Spawn { apps, preput: expand_pairs(preput, facts) }.into())
            }
            Form::Ring(value) => {
                Request::Ring { left: value.expand(facts, a), right: value.expand(facts, b) }
            }
            Form::Connect(job) => Request::Connect { kvsname: job.expand(facts, a) },
            Form::Disconnect(job) => Request::Disconnect { kvsname: job.expand(facts, a) },
            Form::Abort(code, message) => {
                Request::Abort { code: (*code).into(), message: message.expand(facts, a) }
            }
            Form::Finalize => Request::Finalize,
        };
        match self.call {
            Form::Put { binary: true, .. } | Form::Get { binary: true, .. } => {
                Operation::Binary(request)
            }
            _ => Operation::Call(request),
        }
    }
}

impl Form {
    fn parse(verb: &str, words: &mut Words, scope: &Scope<'_>) -> Result<Self, InputError> {
        let template = |word: &str| Template::parse(word, scope);
        let mut text = |name| words.required(name, template);
        Ok(match verb {
            "init" => Self::Init {
                version: words.optional("version", Scope::read_version)?.unwrap_or(scope.version),
                threaded: words.flag("threaded")?,
                port: words.flag("port")?,
                no_jobid: words.flag("no-jobid")?,
            },
            "put" => Self::Put {
                key: text("key")?,
                value: text("value")?,
                binary: words.flag("binary")?,
            },
            "get" => Self::Get {
                key: text("key")?,
                job: words.optional("job", template)?.unwrap_or_default(),
                binary: words.flag("binary")?,
            },
            "barrier" | "fence" => {
                let members = words.optional("group", Members::parse)?.unwrap_or(Members::World);
                Self::Barrier(
                    members,
                    words.optional("tag", |word| number(word, 0..=i32::MAX as u32))?,
                )
            }
            "get-job-attr" => Self::GetJobAttr(text("key")?),
            "put-node-attr" => Self::PutNodeAttr(text("key")?, text("value")?),
            "get-node-attr" => Self::GetNodeAttr(text("key")?, words.flag("wait")?),
            "get-universe-size" => Self::UniverseSize,
            "publish" => Self::Publish(text("service")?, text("port")?),
            "unpublish" => Self::Unpublish(text("service")?),
            "lookup" => Self::Lookup(text("service")?),
            "spawn" => {
                Self::Spawn(vec![AppForm::parse(words, scope)?], pairs(words, "preput.", scope)?)
            }
            "ring" => Self::Ring(text("value")?),
            "job-connect" => Self::Connect(text("job")?),
            "job-disconnect" => Self::Disconnect(text("job")?),
            "abort" => {
                let code = words.optional("code", |word| number(word, 0..=255))?.unwrap_or(1);
                Self::Abort(code as u8, words.optional("message", template)?.unwrap_or_default())
            }
            _ => Self::Finalize,
        })
    }
}

impl Members {
    fn parse(word: &str) -> Result<Self, InputError> {
        if !word.starts_with(|c: char| c.is_ascii_digit()) {
            return choose("group", word, [("world", Self::World), ("node", Self::Node)]);
        }
        let ranks = Ranges::parse(word)?;
        if ranks.highest() >= MAX_PROCESSES {
            return Err(
                InputError::new(format_args!("no job has a rank {}", ranks.highest())).about(word)
            );
        }
        Ok(Self::Ranks(ranks))
    }
}

impl AppForm {
    fn parse(words: &mut Words, scope: &Scope<'_>) -> Result<Self, InputError> {
        Ok(Self {
            program: words
                .required("program", |name| scope.program(name).map(|_| name.to_owned()))?,
            size: words.optional("n", |word| number(word, 1..=MAX_PROCESSES))?.unwrap_or(1),
            args: words
                .all("arg")
                .iter()
                .map(|arg| Template::parse(arg, scope))
                .collect::<Result<_, _>>()?,
            info: pairs(words, "info.", scope)?,
        })
    }

    fn expand(&self, facts: &Facts<'_>) -> App {
        let args = self.args.iter().map(|arg| arg.to_vec(facts)).collect();
        App {
            program: self.program.clone().into(),
            size: self.size,
            args,
            info: expand_pairs(&self.info, facts),
        }
    }
}

fn pairs(words: &mut Words, prefix: &'static str, scope: &Scope<'_>) -> Result<Pairs, InputError> {
    let pair = |(key, value): (String, String)| {
        Ok((Template::parse(&key, scope)?, Template::parse(&value, scope)?))
    };
    words.prefixed(prefix).into_iter().map(pair).collect()
}

fn expand_pairs(pairs: &Pairs, facts: &Facts<'_>) -> Vec<(Vec<u8>, Vec<u8>)> {
    pairs.iter().map(|(key, value)| (key.to_vec(facts), value.to_vec(facts))).collect()
}
