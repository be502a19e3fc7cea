//! A failure's root cause, without the numbers, values and places that differ from run to run.

use crate::{FaultKinds, Outcome, Verdict};

/// Words that only go with numbers, or change with them.
const COUNTING: [&str; 16] = [
    "a", "all", "and", "are", "bytes", "in", "is", "job", "jobs", "more", "node", "nodes", "of",
    "rank", "ranks", "the",
];

/// What follows these only says how far things had come.
const ASIDES: [&str; 2] = [", having last called", ", and likewise"];

pub(super) fn of(outcome: &Outcome) -> String {
    // A launcher that misreports a failure does so whatever the failure is.
    let misreport = outcome.summary.strip_suffix(&outcome.cause).filter(|head| {
        !head.is_empty() && matches!(outcome.verdict, Verdict::Wrong | Verdict::Abort)
    });
    let text = misreport.unwrap_or(&outcome.cause);
    let text = ASIDES.iter().fold(text, |text, aside| text.split(aside).next().unwrap_or(text));
    // A fatal fault could have hit any call.
    let names_calls = outcome.strain.fatal == FaultKinds::NONE;
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some((before, quote, after)) = split_quote(rest) {
        words.extend(before.split_whitespace());
        let is_named =
            matches!(words.last(), Some(&("in" | "answered"))) || quote.starts_with("cmd=");
        words.extend(name_in(quote).filter(|_| names_calls && is_named));
        rest = after;
    }
    words.extend(rest.split_whitespace());

    let mut signature = format!("{}:", outcome.verdict);
    for (at, word) in words.iter().enumerate() {
        let word = word.trim_matches(|c: char| c.is_ascii_punctuation());
        let is_call = matches!(words.get(at + 1), Some(&("request" | "reply" | "message")));
        let varies = word.contains(|c: char| c.is_ascii_digit() || c == '/')
            || word.starts_with("SIG")
            || COUNTING.contains(&word)
            || is_call && !names_calls;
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

/// The verb of a quoted step, the command of a quoted message, or a server's word of refusal.
fn name_in(quote: &str) -> Option<&str> {
    let mut words = quote.strip_prefix("cmd=").unwrap_or(quote).split([' ', ';']);
    let name = if quote.starts_with("repeat ") { words.nth(2) } else { words.next() };
    let is_name = |name: &&str| name.bytes().all(|b| b.is_ascii_lowercase() || b"-_".contains(&b));
    name.filter(is_name).filter(|name| name.len() < 32)
}
