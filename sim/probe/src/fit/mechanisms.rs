//! The changes of mechanism that might mend a probe. The general come before the particular, so
//! that among equals a setting wins over a rule for one command.

use std::collections::BTreeSet;

use pmisim_proto::settings::{Takes, placeholders};
use pmisim_proto::wire::Wire;
use pmisim_proto::{Answer, Call, Settings, Status};

use super::edit::{Change, is_plain, led_by, shortened, text, with};
use crate::agreement::Answered;
use crate::meaning::decode;
use crate::message::Message;
use crate::step::run;
use crate::transcript::{HOST, Transcript};

/// Other reactions often look just like these, which say best what was seen.
const PLAINEST: [&str; 2] = ["ignore", "teardown"];
const COMMAND_RULES: &str = "missing-commands";
const FIELD_RULES: &str = "missing-fields";
/// The lists of what a server defines, and the call that reads each.
const DEFINITIONS: [(&str, Call); 2] =
    [("defined-keys", Call::Get), ("job-attrs", Call::GetJobAttr)];

pub(super) fn propose(all: &[Answered], answered: &Answered, settings: &Settings) -> Vec<Change> {
    let model = answered.probe.simulate(settings);
    let requests = suspects(answered, &model);
    let (sizes, mut changes) = (sizes(&answered.real, settings), Vec::new());
    for (name, mut choices, takes) in Settings::choices() {
        choices.sort_by_key(|choice| !PLAINEST.contains(&&**choice));
        let seen = match takes {
            Takes::Size => sizes.iter().rev().map(usize::to_string).collect(),
            Takes::Status => answered.real.exit.0.map(status).into_iter().collect(),
            Takes::Text => prefixes(&requests),
            _ => Vec::new(),
        };
        changes.extend(choices.into_iter().chain(seen).map(|value| (name.clone(), value)));
    }
    for name in [COMMAND_RULES, FIELD_RULES, DEFINITIONS[0].0, DEFINITIONS[1].0] {
        changes.extend(shortened(&text(settings, name)).map(|list| (name.into(), list)));
    }
    changes.extend(definitions(answered, &model, settings));
    changes.extend(rules(all, &requests, settings));
    changes
}

/// The probe's own requests, and any of its opening at which a rank first departs from the model.
fn suspects(answered: &Answered, model: &Transcript) -> Vec<Message> {
    let first = answered.real.beside(model).find(|pair| pair.real != pair.model);
    let first = first.and_then(|pair| pair.real?.0.parse().ok());
    first.iter().chain(answered.probe.all_steps()).filter_map(Message::request).collect()
}

/// The lengths of long values in the replies, and the advertised limits with and without a NUL.
fn sizes(real: &Transcript, settings: &Settings) -> BTreeSet<usize> {
    let replies = || real.ranks.values().flatten().map(|(_, reply)| reply);
    let told = replies().filter_map(|reply| match decode(reply)?.answer {
        Answer::Maxes(maxes) => Some(maxes),
        _ => None,
    });
    let limits = told.chain([settings.maxes()]).flat_map(|max| [max.kvsname, max.key, max.value]);
    let runs = replies().flat_map(|reply| reply.split(['{', '}'])).filter_map(run).map(|run| run.1);
    limits.flat_map(|max| [max as usize, max.saturating_sub(1) as usize]).chain(runs).collect()
}

fn status(status: Status) -> String {
    let signal = Status::signals().find(|signal| status == Status::Signalled(signal.0));
    signal.map_or(status.code().to_string(), |signal| signal.1.into())
}

/// No text, and the start of each key that has one, such as `PMI_`.
fn prefixes(requests: &[Message]) -> Vec<String> {
    let keys = requests.iter().filter_map(|request| request.field("key"));
    let starts = keys.filter_map(|key| Some(key[..=key.find(['_', ':'])?].to_owned()));
    starts.chain([String::new()]).collect::<BTreeSet<_>>().into_iter().collect()
}

/// A definition for each key that has a value, though no rank has put it.
fn definitions(answered: &Answered, model: &Transcript, settings: &Settings) -> Vec<Change> {
    let sent = Vec::from_iter(answered.probe.all_steps().filter_map(Message::request));
    let writes = sent.iter().filter(|request| !request.command.contains("get"));
    let written =
        writes.flat_map(|request| &request.fields).filter(|field| field.0.contains("key"));
    // A rank's own number reads `unknown` here.
    let stems = Vec::from_iter(written.filter_map(|field| field.1.split("unknown").next()));
    let mut changes = Vec::new();
    for (step, real, model) in answered.real.beside(model).filter_map(|pair| pair.replies()) {
        let request = step.parse().ok().as_ref().and_then(Message::request);
        let key = request.as_ref().and_then(|request| request.field("key"));
        let is_unwritten =
            |key: &&str| !stems.iter().any(|stem| key.starts_with(stem) || stem.starts_with(key));
        let Some((key, reply)) = key.filter(is_unwritten).zip(decode(real)) else { continue };
        let list = DEFINITIONS.iter().find(|list| list.1 == reply.call && real != model);
        let (Some((name, _)), Answer::Value(value)) = (list, reply.answer) else { continue };
        let literal = String::from_utf8_lossy(&value).replace(HOST, "{host}");
        let values = placeholders().map(|name| format!("{{{name}}}"));
        let (list, head) = (text(settings, name), format!("{key}="));
        for value in values.chain(Some(literal).filter(|literal| is_plain(literal))) {
            changes.push((name.to_string(), led_by(&list, &head, &format!("{head}{value}"))));
            // A server may answer for every name from some name on.
            let range = format!("{key}..={value}");
            changes
                .push((name.to_string(), Vec::from_iter(list.lines().chain([&*range])).join("\n")));
        }
    }
    changes
}

/// Each reaction to each of these commands, and to each field that a request has left out.
fn rules(all: &[Answered], requests: &[Message], settings: &Settings) -> Vec<Change> {
    let mut heads = BTreeSet::new();
    for request in requests {
        let wire = if request.wire == Wire::One { "v1" } else { "v2" };
        let command = format!("{wire} {}", request.command);
        heads.extend(
            omissions(all, request)
                .into_iter()
                .map(|field| (0, FIELD_RULES, format!("{command} {field}:"))),
        );
        heads.insert((1, COMMAND_RULES, format!("{command}:")));
        heads.insert((2, COMMAND_RULES, format!("{wire} *:")));
    }
    let reactions = reactions();
    let mut changes = Vec::new();
    for (_, name, head) in heads {
        let list = text(settings, name);
        let rule = |reaction| (name.into(), led_by(&list, &head, &format!("{head} {reaction}")));
        changes.extend(reactions.iter().map(rule));
    }
    changes
}

fn reactions() -> Vec<String> {
    let setting = Settings::choices().into_iter().find(|setting| setting.0 == "bad-field");
    let mut reactions = setting.map(|setting| setting.1).unwrap_or_default();
    reactions.sort_by_key(|reaction| !PLAINEST.contains(&&**reaction));
    reactions
}

/// The settings with one way to end a job in place of another, wherever it stands. A server has
/// one such path, so changing its uses one at a time can gain nothing.
pub(super) fn substitutions(settings: &Settings) -> Vec<Settings> {
    let mut endings = reactions();
    endings.retain(|reaction| !["accept", "pretend", "refuse", "ignore"].contains(&&**reaction));
    let entries = settings.entries();
    let substitute = |old: &String, new: &String| {
        let uses =
            entries.iter().filter(|entry| entry.text.contains(old) && !entry.name.contains('.'));
        let changed = uses.fold(settings.clone(), |settings, entry| {
            with(&settings, &entry.name, &entry.text.replace(old, new)).unwrap_or(settings)
        });
        (changed != *settings).then_some(changed)
    };
    endings.iter().flat_map(|old| endings.iter().filter_map(|new| substitute(old, new))).collect()
}

/// The fields that other requests of this command have and this one lacks, and the flags that they
/// set and this one does not.
fn omissions(all: &[Answered], request: &Message) -> BTreeSet<String> {
    let steps = all.iter().flat_map(|answered| answered.probe.all_steps());
    let alike =
        steps.filter(|step| step.text.contains(&request.command)).filter_map(Message::request);
    let alike =
        alike.filter(|other| (other.wire, &other.command) == (request.wire, &request.command));
    let omission = |(name, value): (String, String)| match request.field(&name) {
        None => Some(name),
        Some(own) => (value == "TRUE" && own == "FALSE").then(|| format!("{name}={value}")),
    };
    alike.flat_map(|other| other.fields).filter_map(omission).collect()
}
