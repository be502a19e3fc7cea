//! Holds a real launcher's run against its model.

use super::shrink::set_order;
use crate::scenario::Steering;
use crate::{InputError, Model, Outcome, Scenario, Verdict};

/// The same seed is another order under the model, so it gets this many to end in the same way.
const ORDERS: u64 = 1000;

/// What a run under a real launcher says of a model: `pass` if the model can give the same verdict
/// and exit status, and else `wrong`.
pub fn compare(
    mut real: Outcome,
    scenario: &Scenario,
    model: &Model,
) -> Result<Outcome, InputError> {
    if real.verdict == Verdict::Unknown {
        return Ok(real);
    }
    let mut scenario =
        Scenario { model: model.clone(), steering: Steering::default(), ..scenario.clone() };
    let ending = |outcome: &Outcome| (outcome.verdict, outcome.launcher_status);
    let mut modelled = scenario.run()?;
    for nth in 0..ORDERS {
        if ending(&modelled) == ending(&real) {
            break;
        }
        set_order(&mut scenario, nth);
        modelled = scenario.run()?;
    }
    (real.verdict, real.cause) = match (real.verdict, modelled.verdict) {
        _ if ending(&modelled) == ending(&real) => {
            (Verdict::Pass, format!("launcher and model agree on {}", describe(&real)))
        }
        (_, Verdict::Unknown) => (Verdict::Unknown, modelled.summary),
        (verdict, same) if verdict == same => {
            let (real, modelled) = (exit(&real), exit(&modelled));
            (
                Verdict::Wrong,
                format!(
                    "after the same {verdict}, the launcher has {real} and the model {modelled}"
                ),
            )
        }
        _ => {
            let (real, modelled) = (describe(&real), describe(&modelled));
            (Verdict::Wrong, format!("the launcher gives {real}, but the model {modelled}"))
        }
    };
    real.summary.clone_from(&real.cause);
    real.is_unheeded = false;
    Ok(real)
}

fn describe(outcome: &Outcome) -> String {
    let cause = outcome.cause.split(", having last called").next().unwrap_or_default();
    match outcome.verdict {
        Verdict::Pass => "a pass".to_owned(),
        verdict => format!("{verdict} ({cause})"),
    }
}

fn exit(outcome: &Outcome) -> String {
    outcome.launcher_status.map_or("no exit".to_owned(), |status| format!("status {status}"))
}
