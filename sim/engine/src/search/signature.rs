//! A failure's root cause, without the numbers, values and places that differ from run to run.

use pmisim_proto::Call;

use crate::{FaultKinds, Outcome, Verdict};

/// Words that only go with numbers, or change with them.
const COUNTING: [&str; 16] = [
    "a", "all", "and", "are", "bytes", "in", "is", "job", "jobs", "more", "node", "nodes", "of",
    "rank", "ranks", "the",
];

/// What follows these only says how far things had come.
const ASIDES: [&str; 2] = [", having last called", ", and likewise"];

pub(super) fn of(outcome: &Outcome) -> String {
    // Faults have many ways to end a rank, and a launcher that misses one misses them all.
    if outcome.is_unheeded && outcome.strain.fatal != FaultKinds::NONE {
        let who = if outcome.cause.starts_with("the proxy") { "proxy" } else { "rank" };
        let when = if outcome.cause.ends_with("before init") { " before init" } else { "" };
        return format!("{}: job not ended after {who} has gone{when}", outcome.verdict);
    }
    // A launcher that misreports a failure does so whatever the failure is.
    let misreport = outcome.summary.strip_suffix(&outcome.cause).filter(|head| {
        !head.is_empty() && matches!(outcome.verdict, Verdict::Wrong | Verdict::Abort)
    });
    let text = misreport.unwrap_or(&outcome.cause);
    let text = ASIDES.iter().fold(text, |text, aside| text.split(aside).next().unwrap_or(text));
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some((before, quote, after)) = split_quote(rest) {
        words.extend(before.split_whitespace());
        words.extend(name_in(quote, words.last().unwrap_or(&"")));
        rest = after;
    }
    words.extend(rest.split_whitespace());

    let mut signature = format!("{}:", outcome.verdict);
    for (at, word) in words.iter().enumerate() {
        let word = word.trim_matches(|c: char| c.is_ascii_punctuation());
        // A fault could have hit any call.
        let is_call = matches!(words.get(at + 1), Some(&("request" | "reply" | "message")));
        let varies = word.contains(|c: char| c.is_ascii_digit() || c == '/')
            || word.starts_with("SIG")
            || COUNTING.contains(&word)
            || is_call;
        if !varies && !word.is_empty() {
            signature.extend([" ", word]);
        }
    }
    signature
}

fn split_quote(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('`')?;
    rest.split_once('`').map(|(quote, after)| (before, quote, after))
}

/// The part of a quote that names a call: the verb of a step, a command that the server lacks, or
/// its word of refusal. Other quotes hold values, or bytes that a fault has garbled.
fn name_in<'q>(quote: &'q str, word_before: &str) -> Option<&'q str> {
    let mut words = quote.split([' ', ';']);
    let first = if quote.starts_with("repeat ") { words.nth(2) } else { words.next() }?;
    match word_before {
        "in" if first == "fence" || Call::ALL.iter().any(|call| call.name() == first) => {
            Some(first)
        }
        "lacks," => first.strip_prefix("cmd="),
        "answered" => Some(first),
        _ => None,
    }
}
