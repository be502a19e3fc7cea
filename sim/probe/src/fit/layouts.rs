//! Reads the layout of a reply off a real one.
//!
//! Only the server knows what a placeholder stands for in a given reply, so each guess is set as a
//! layout and played.

use std::cmp::Reverse;

use pmisim_proto::settings::{Replies, placeholders};
use pmisim_proto::{Answer, Settings};
use rayon::prelude::*;

use super::edit::{Change, USUAL, is_plain, with};
use crate::agreement::Answered;
use crate::meaning::{decode, meaning};
use crate::message::Message;
use crate::transcript::{HOST, Pair};

/// A field that marks the replies which a trial layout has shaped.
const TRIAL: &str = "trial";
/// The kind of layout for a call that has succeeded.
const SUCCESS: &str = "reply";
/// The server writes this field itself.
const THREAD: &str = "thrid";
/// The placeholders for what a reply is about, as opposed to who asks.
const CONTENT: [&str; 7] =
    ["value", "version", "subversion", "kvsname-max", "key-max", "value-max", "subject"];
/// Those that can stand for a job's name.
const JOBS: [&str; 3] = ["value", "job", "spawner"];
/// Values that requests and replies both have, with no link between them.
const COMMON: [&str; 4] = ["TRUE", "FALSE", "unknown", ""];

/// Which differences a layout is to mend.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Those between replies that mean the same.
    Wording,
    /// The others.
    Meaning,
}

/// A real reply that the model words differently.
struct Sample<'a> {
    answered: &'a Answered,
    who: &'a str,
    at: usize,
    request: Option<Message>,
    reply: Message,
    is_failure: bool,
}

/// Layouts for the first reply of each command that differs.
pub(super) fn propose(
    all: &[Answered],
    answered: &Answered,
    settings: &Settings,
    scope: Scope,
) -> Vec<Change> {
    let model = answered.probe.simulate(settings);
    let mut samples = Vec::<Sample<'_>>::new();
    for pair in answered.real.beside(&model) {
        let Some((step, real, model)) = pair.replies().filter(|replies| replies.1 != replies.2)
        else {
            continue;
        };
        let Some((reply, _)) = messages(&pair) else { continue };
        let is_wanted = (meaning(real) == meaning(model)) == (scope == Scope::Wording);
        if is_wanted && samples.iter().all(|sample| sample.reply.command != reply.command) {
            let request = step.parse().ok().as_ref().and_then(Message::request);
            let is_failure = decode(real)
                .is_some_and(|reply| matches!(reply.answer, Answer::Failed(_) | Answer::Absent));
            samples.push(Sample {
                answered,
                who: pair.who,
                at: pair.at,
                request,
                reply,
                is_failure,
            });
        }
    }
    let kinds = samples.iter().flat_map(|sample| Replies::kinds().map(move |kind| (sample, kind)));
    kinds.filter_map(|(sample, kind)| sample.layouts(all, settings, kind)).flatten().collect()
}

/// The real reply and the model's, if they have one command.
fn messages(pair: &Pair<'_>) -> Option<(Message, Message)> {
    let (_, real, model) = pair.replies()?;
    Message::reply(real).zip(Message::reply(model)).filter(|both| both.0.command == both.1.command)
}

impl Sample<'_> {
    /// The changes that word it as a reply of this kind, if the model takes it for one.
    fn layouts(&self, all: &[Answered], settings: &Settings, kind: &str) -> Option<Vec<Change>> {
        // A refusal that is worded as a success would hide a wrong mechanism.
        if self.is_failure == (kind == SUCCESS) {
            return None;
        }
        let (name, other) = (format!("{kind}.{}", self.reply.command), format!("{kind}.other"));
        self.play(settings, &name, &format!("{TRIAL}=1"))?.field(TRIAL)?;
        let fields = Vec::from_iter(self.reply.fields.iter().filter(|field| field.0 != THREAD));
        let fitting = |(field, value): &&(String, String)| {
            let fits = |guess: &String| {
                let played = self.play(settings, &name, &format!("{field}={guess}"));
                played.is_some_and(|reply| reply.field(field) == Some(value))
            };
            let guesses: Vec<_> = self.guesses(field, value).into_par_iter().filter(fits).collect();
            (!guesses.is_empty()).then(|| (field.clone(), guesses))
        };
        let mut changes = vec![(name.clone(), USUAL.into()), (other.clone(), USUAL.into())];
        if let Some(fields) = fields.iter().map(fitting).collect::<Option<Vec<_>>>() {
            let layout = self.best(all, settings, &name, &fields);
            // A server can answer a spawn with a name that is not the new job's own.
            let renamed = layout.replace("jobid={value}", "jobid={value}-1");
            changes.extend([(name.clone(), layout.clone()), (name, renamed)]);
            // Last, so that it holds for all commands only where more than one has shown it.
            changes.extend(self.is_failure.then_some((other, layout)));
            changes.dedup();
        }
        Some(changes)
    }

    /// The model's reply in its place, under a layout.
    fn play(&self, settings: &Settings, name: &str, layout: &str) -> Option<Message> {
        let mut settings = settings.clone();
        settings.set(name, layout).ok()?;
        Message::reply(
            &self.answered.probe.simulate(&settings).ranks.get(self.who)?.get(self.at)?.1,
        )
    }

    /// What a field's value might stand for, the likeliest first.
    fn guesses(&self, field: &str, value: &str) -> Vec<String> {
        let mut texts = self.messages_about(value);
        // Text that the probe has sent would be the answer to one request, and no layout.
        let sent = self.answered.probe.all_steps().filter_map(Message::request);
        let mut sent = sent.flat_map(|request| request.fields).map(|field| field.1);
        let is_common = COMMON.contains(&value) || value.parse::<i64>().is_ok();
        if is_common || sent.all(|text| text != value) {
            texts.push(value.replace(HOST, "{host}"));
        }
        texts.retain(|text| is_plain(text));
        let own = placeholders().filter(|hole| hole == field);
        let likely = CONTENT.map(String::from).into_iter().chain(own);
        let unlikely = placeholders().filter(|hole| hole != field && !CONTENT.contains(&&**hole));
        // A code equals a rank or a size only by chance, and any text reads as some job's name.
        let is_possible = |hole: &String| {
            field != "rc" && (!value.starts_with("<job") || JOBS.contains(&&**hole))
        };
        let braced = |hole| format!("{{{hole}}}");
        let unlikely = unlikely.filter(is_possible).map(braced);
        likely.filter(is_possible).map(braced).chain(texts).chain(unlikely).collect()
    }

    /// A message such as `key_k_not_found`, with a placeholder for a name that stands in it.
    fn messages_about(&self, message: &str) -> Vec<String> {
        let asked = self.request.iter().flat_map(|request| &request.fields).map(|field| &*field.1);
        let names = asked.chain(message.split('_').filter(|word| word.starts_with("<job")));
        let padded = format!("_{message}_");
        let splits = names.filter_map(|name| padded.rsplit_once(&format!("_{name}_")));
        let fill =
            |(before, after)| ["{subject}", "{job}"].map(|hole| format!("{before}_{hole}_{after}"));
        splits.flat_map(fill).map(|padded| padded[1..padded.len() - 1].into()).collect()
    }

    /// The layout that has for each field the guess which holds in most replies of all probes.
    fn best(
        &self,
        all: &[Answered],
        settings: &Settings,
        name: &str,
        fields: &[(String, Vec<String>)],
    ) -> String {
        let layout = |picks: &[usize]| {
            let field = |((field, guesses), &pick): (&(String, Vec<String>), &usize)| {
                format!("{field}={}", guesses[pick.min(guesses.len() - 1)])
            };
            Vec::from_iter(fields.iter().zip(picks).map(field)).join(" ")
        };
        let command = format!("cmd={}", self.reply.command);
        let has_one = |answered: &&Answered| {
            answered
                .real
                .ranks
                .values()
                .flatten()
                .any(|(step, reply)| !step.starts_with("repeat") && reply.contains(&command))
        };
        // One round tries a guess for every field at once.
        let rounds = fields.iter().map(|field| field.1.len()).max().filter(|&most| most > 1);
        let round = |pick| {
            let trial =
                with(settings, name, &format!("{TRIAL}=1 {}", layout(&vec![pick; fields.len()])));
            let replies = |answered: &Answered| {
                let model = answered.probe.simulate(trial.as_ref()?);
                Some(Vec::from_iter(
                    answered.real.beside(&model).filter_map(|pair| messages(&pair)),
                ))
            };
            let mut replies: Vec<_> =
                all.par_iter().filter(has_one).filter_map(replies).flatten().collect();
            replies.retain(|(_, model)| model.field(TRIAL).is_some());
            let hits = |field| {
                replies
                    .iter()
                    .filter(|(real, model)| real.field(field) == model.field(field))
                    .count()
            };
            Vec::from_iter(fields.iter().map(|field| hits(&field.0)))
        };
        let hits = Vec::from_iter((0..rounds.unwrap_or(0)).map(round));
        let pick =
            |at: usize| (0..hits.len()).min_by_key(|&pick| Reverse(hits[pick][at])).unwrap_or(0);
        layout(&Vec::from_iter((0..fields.len()).map(pick)))
    }
}
