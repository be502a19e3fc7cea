//! Which outcomes are findings.

use super::signature;
use crate::{FaultKinds, Outcome, Scenario, Verdict};

/// Under legal faults a job must pass. Under fatal ones it must get right results, or else end with
/// a failing status.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rule {
    /// Fatal kinds under which it must pass all the same.
    pub survives: FaultKinds,
    /// The job may call abort, and must then end with that status.
    pub(super) may_abort: bool,
}

/// What a [`Rule`] makes of one run.
#[derive(Debug)]
pub enum Judgement {
    /// The rule holds.
    Fine,
    /// A fault has done what no implementation could see, or a real launcher has been spared
    /// something, so nothing is asked of the run.
    Exempt,
    /// The rule is broken. The text is the same for all runs that break it for one reason.
    Broken(String),
}

/// A run that has broken the rule.
#[derive(Clone, Debug)]
pub struct Catch {
    /// What ran.
    pub scenario: Scenario,
    /// How it ended.
    pub outcome: Outcome,
    /// What a generated key or value must have for it to fail, such as "a space".
    pub oddity: Option<&'static str>,
}

impl Rule {
    /// Holds a run against the rule.
    pub fn judge(self, scenario: &Scenario, outcome: &Outcome) -> Judgement {
        let has_ended = !matches!(outcome.verdict, Verdict::Hang | Verdict::Wrong)
            && outcome.launcher_status.is_some_and(|status| status != 0);
        let has_aborted =
            has_ended && outcome.verdict == Verdict::Abort && outcome.summary == outcome.cause;
        if outcome.strain.is_unseen || outcome.is_withheld {
            Judgement::Exempt
        } else if outcome.verdict == Verdict::Pass
            || has_aborted && self.may_abort
            || has_ended && !outcome.strain.fatal.are_within(self.survives)
        {
            Judgement::Fine
        } else {
            // The failure that the scenario expects must not hide one that is only like it.
            let mark = if scenario.expect.is_met_by(outcome) { ", as expected" } else { "" };
            Judgement::Broken(signature::of(outcome) + mark)
        }
    }

    /// The signature of a run that breaks it.
    pub(super) fn breach(self, scenario: &Scenario, outcome: &Outcome) -> Option<String> {
        if let Judgement::Broken(signature) = self.judge(scenario, outcome) {
            Some(signature)
        } else {
            None
        }
    }
}
