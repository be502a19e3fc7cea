//! Fewer steps, with fewer words and smaller numbers.

use std::collections::BTreeSet;

use super::{Shrinker, minimise};
use crate::script::Script;

/// A program's name, which is empty for the first job's, and one of its steps.
type Line = (String, String);

/// What stands before a number that counts ranks, turns or bytes.
const COUNTS: [&str; 3] = [" n=", "repeat ", "*"];

/// The starts of arguments that a step can do without.
const OPTIONAL: [&str; 6] = ["arg=", "info.", "preput.", "threaded=", "wait=", "n=1"];

impl Shrinker<'_> {
    pub(super) fn reduce_steps(&mut self) -> bool {
        let before = self.lines();
        minimise(before.clone(), |lines| self.try_lines(lines.to_vec()));
        self.reduce_words();
        self.reduce_counts();
        self.lines() != before
    }

    fn lines(&self) -> Vec<Line> {
        let programs = self.best.scenario.script.programs.iter();
        let lines = programs.flat_map(|program| {
            program.steps.iter().map(|step| (program.name.clone(), step.text.clone()))
        });
        lines.collect()
    }

    fn try_lines(&mut self, lines: Vec<Line>) -> bool {
        self.attempt(|scenario| {
            scenario.script = script(&scenario.script, &lines)?;
            scenario.script.validate(scenario.n).ok().filter(|()| scenario.has_steps())
        })
    }

    fn reduce_words(&mut self) {
        for (at, (_, step)) in self.lines().into_iter().enumerate() {
            let is_optional = |word: &&str| OPTIONAL.iter().any(|start| word.starts_with(start));
            for word in step.split(' ').filter(is_optional) {
                let mut lines = self.lines();
                let Some((_, step)) = lines.get_mut(at) else { return };
                *step =
                    step.split(' ').filter(|&other| other != word).collect::<Vec<_>>().join(" ");
                self.try_lines(lines);
            }
        }
    }

    /// A count changes in all steps at once, as what a put writes and a get expects must agree.
    fn reduce_counts(&mut self) {
        let mut counts = BTreeSet::new();
        for ((_, step), before) in self.lines().iter().flat_map(|line| COUNTS.map(|c| (line, c))) {
            let numbers = step.split(before).skip(1).filter_map(|rest| number(rest).0.parse().ok());
            counts.extend(numbers.map(|count: u32| (before, count)));
        }
        for (before, mut high) in counts {
            let (mut low, mut next) = (1, 1);
            while low < high {
                let mut lines = self.lines();
                lines.iter_mut().for_each(|line| line.1 = recount(&line.1, before, high, next));
                if self.try_lines(lines) {
                    high = next
                } else {
                    low = next + 1
                }
                next = low.midpoint(high);
            }
        }
    }
}

/// The digits that a text starts with, and the rest.
fn number(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn recount(step: &str, before: &str, old: u32, new: u32) -> String {
    let part = |(at, part)| match number(part) {
        (digits, rest) if at > 0 && digits.parse() == Ok(old) => format!("{new}{rest}"),
        _ => part.to_owned(),
    };
    step.split(before).enumerate().map(part).collect::<Vec<_>>().join(before)
}

/// The script with only these lines, and without the programs that none of them names.
fn script(old: &Script, lines: &[Line]) -> Option<Script> {
    let steps = |name: &str| -> Vec<_> {
        lines.iter().filter(|line| line.0 == name).map(|line| line.1.clone()).collect()
    };
    let names = old.programs[1..].iter().map(|program| &program.name);
    let named = names.filter(|&name| lines.iter().any(|line| line.1.contains(name)));
    old.rewritten(old.version, steps(""), named.map(|name| (name.clone(), steps(name))).collect())
        .ok()
}
