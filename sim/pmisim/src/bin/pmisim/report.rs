//! The result of one run, for people and for scripts.

use pmisim::{Outcome, Rank, Scenario, Verdict};
use pmisim_engine::printable;
use serde_json::{Value, json};

use crate::problem::{NO_VERDICT, Source};

pub struct Report<'a> {
    pub scenario: &'a Scenario,
    pub source: Option<&'a Source>,
    pub outcome: &'a Outcome,
    pub rerun: String,
}

impl Report<'_> {
    /// The command's exit status.
    pub fn status(&self) -> u8 {
        match self.outcome.verdict {
            _ if self.scenario.expect.is_met_by(self.outcome) => 0,
            Verdict::Unknown => NO_VERDICT,
            _ => 1,
        }
    }

    pub fn text(&self) -> String {
        let (mut outcome, expect) = (self.outcome.clone(), &self.scenario.expect);
        for event in &mut outcome.events {
            let span = event.fault.and_then(|fault| self.scenario.faults[fault].span());
            event.text.extend(
                self.source
                    .zip(span)
                    .map(|(source, span)| format!(" ({})", source.locate(span.start))),
            );
        }
        if expect.is_met_by(&outcome) && expect.verdict != Verdict::Pass {
            outcome.remarks.push("this is the expected verdict".to_owned());
        } else if !expect.is_met_by(&outcome) && expect.verdict != Verdict::Pass {
            outcome.remarks.push(format!("the expected verdict was {expect}"));
        }
        let run = format!(
            "{outcome}      run: seed {}, {} steps, digest {:016x}",
            self.scenario.seed, outcome.steps, outcome.digest
        );
        // A script given to `sh -c` must keep its lines.
        let rerun = self.rerun.split('\n').map(printable).collect::<Vec<_>>().join("\n");
        if outcome.verdict == Verdict::Pass { run } else { format!("{run}\n    rerun: {rerun}") }
    }

    pub fn json(&self) -> Value {
        let outcome = self.outcome;
        let numbers = |ranks: &[Rank]| ranks.iter().map(|rank| rank.0).collect::<Vec<_>>();
        let events =
            outcome.events.iter().map(|event| json!({ "step": event.step, "text": event.text }));
        let notes = outcome.notes.iter().map(|note| {
            let seen = String::from_utf8_lossy(&note.seen);
            json!({ "job": note.job.0, "rank": note.rank.0, "step": note.step, "seen": seen })
        });
        json!({
            "verdict": outcome.verdict.to_string(),
            "summary": outcome.summary,
            "cause": outcome.cause,
            "expected": self.scenario.expect.is_met_by(outcome),
            "seed": self.scenario.seed,
            "digest": format!("{:016x}", outcome.digest),
            "steps": outcome.steps,
            "blocked": numbers(&outcome.blocked),
            "culprits": numbers(&outcome.culprits),
            "waits": outcome.waits,
            "events": events.collect::<Vec<_>>(),
            "stderr": outcome.output,
            "remarks": outcome.remarks,
            "notes": notes.collect::<Vec<_>>(),
            "rerun": self.rerun,
        })
    }
}
