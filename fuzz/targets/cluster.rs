//! Whole clusters: the bytes choose the workload, the faults and the order, and a campaign's rule
//! must hold. Each crash leaves a scenario file beside its input, and so does running that input again.
//!
//! `PMISIM_MODEL` names a model other than `reference`.

#![no_main]

use std::sync::{LazyLock, Mutex};

use pmisim::Scenario;
use pmisim::search::{Campaign, FaultKinds};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/artifacts/cluster");

static CAMPAIGN: LazyLock<Campaign> = LazyLock::new(|| {
    let model = std::env::var("PMISIM_MODEL").unwrap_or_else(|_| "reference".to_owned());
    let scenario = Scenario::new(1).model(&model).unwrap();
    Campaign::generated(&scenario).inject(FaultKinds::ALL).findings_in(FOLDER)
});

static RUNNING: Mutex<Option<Scenario>> = Mutex::new(None);

/// A panic in pmisim itself leaves nothing to shrink, but its workload and faults can be saved.
fn save_on_panic() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if let Ok(Some(scenario)) = RUNNING.try_lock().as_deref() {
            _ = std::fs::write(format!("{FOLDER}/panic.toml"), scenario.to_toml().0);
        }
        abort(panic);
    }));
}

fn run(scenario: &Scenario) -> Result<pmisim::Outcome, pmisim::InputError> {
    *RUNNING.lock().unwrap() = Some(scenario.clone());
    let outcome = scenario.run();
    *RUNNING.lock().unwrap() = None;
    outcome
}

libfuzzer_sys::fuzz_target!(init: save_on_panic(), |bytes: &[u8]| {
    if let Some(finding) = CAMPAIGN.try_bytes(bytes, run).unwrap() {
        panic!("{finding}");
    }
});
