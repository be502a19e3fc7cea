//! What `pmisim probe` makes of the recorded servers.

use std::fmt::Write;

use pmisim_engine::{Basis, Model};
use pmisim_probe::{Answered, Conformance, Probe, differences, fit, judge, nearest, to_toml};
use pmisim_proto::Status;

use crate::{Recording, entries, probe_sets};

/// The set that no fit is given.
const UNSEEN: &str = "sixth";

/// Every recording, with its set, its server and its probe.
fn recordings() -> Vec<(String, String, Probe, Recording)> {
    let mut all = Vec::new();
    for (set, probes) in probe_sets() {
        for (server, path) in entries(format!("recordings/{set}"), ".jsonl") {
            for line in std::fs::read_to_string(path).unwrap().lines() {
                let recording: Recording = serde_json::from_str(line).unwrap();
                all.push((
                    set.clone(),
                    server.clone(),
                    probes[&recording.probe].clone(),
                    recording,
                ));
            }
        }
    }
    all
}

/// A server's usual outcome for each probe of the wanted sets.
fn answers(server: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<Answered> {
    let settings = Model::built_in(server).unwrap().settings;
    let own = recordings().into_iter().filter(|found| is_wanted(&found.0) && found.1 == server);
    let answered = |(_, _, probe, mut recording): (_, _, Probe, Recording)| {
        let mut real = recording.outcomes.remove(0).transcript;
        // Recordings hold only the names of variables.
        real.variables = probe.simulate(&settings).variables;
        Answered { probe, real }
    };
    own.map(answered).collect()
}

#[test]
fn every_probe_that_has_harmed_a_server_is_disruptive() {
    // A crash, or Slurm's daemon losing its place in a request.
    let signs =
        ["ssert", "egmentation", "not properly terminated", "no value for key", "not begin with"];
    let all = recordings();
    let is_harm = |recording: &Recording| {
        recording.outcomes.iter().any(|outcome| {
            !matches!(outcome.transcript.exit.0, Some(Status::Exited(_)))
                || outcome.errors.iter().any(|line| signs.iter().any(|sign| line.contains(sign)))
        })
    };
    // A server that dies of PMI-2's opening gets no PMI-2 probe, unless disruptive ones may run.
    let frail = all.iter().filter(|found| found.2.name == "v2-exchange" && is_harm(&found.3));
    let frail = Vec::from_iter(frail.map(|found| &found.1));
    assert_eq!(frail, ["hydra-3.2.1", "intel-2021.17"]);

    let harms = all.iter().filter(|(_, server, probe, recording)| {
        is_harm(recording) && !(probe.speaks_pmi2() && frail.contains(&server))
    });
    let (marked, unmarked): (Vec<_>, Vec<_>) = harms.partition(|found| found.2.is_disruptive());
    assert!(marked.len() > 100);
    assert_eq!(Vec::from_iter(unmarked.iter().map(|found| (&found.1, &found.2.name))), []);
}

#[test]
fn known_flaws_and_no_others_break_the_protocol() {
    let mut report = String::new();
    for server in ["hydra-4.0.3", "hydra-5.0.2", "gforker-5.0.2", "slurm-22.05.8"] {
        writeln!(report, "{server}").unwrap();
        for Answered { probe, real } in answers(server, |_| true) {
            if let (Conformance::Breaks, Some(found)) = judge(&probe, &real, true) {
                writeln!(report, "  {}: {}; reference: {}", probe.name, found.real, found.model)
                    .unwrap();
            }
        }
    }
    insta::with_settings!({ snapshot_path => "../../../snapshots", omit_expression => true }, {
        insta::assert_snapshot!(report);
    });
}

#[test]
fn each_server_is_nearest_to_its_own_model() {
    let models = Vec::from_iter(Model::built_in_names().map(|name| Model::built_in(name).unwrap()));
    for server in entries("recordings/first", ".jsonl").keys() {
        let found = nearest(&answers(server, |_| true), models.iter().map(|model| &model.settings));
        assert_eq!(models[found.unwrap()].base, server);
    }
}

/// Fits a model with the server's family withheld, and reads the written file back.
fn fits_unseen_probes(server: &str, withheld: &[&str]) -> Model {
    let allowed = Model::built_in_names()
        .filter(|name| !withheld.iter().any(|family| name.starts_with(family)));
    let models = Vec::from_iter(allowed.map(|name| Model::built_in(name).unwrap()));
    let (seen, unseen) =
        (answers(server, |set| set != UNSEEN), answers(server, |set| set == UNSEEN));
    let start = &models[nearest(&seen, models.iter().map(|model| &model.settings)).unwrap()];

    let text = to_toml(&fit(&seen, start), &seen, true);

    let model: Model = text.parse().unwrap();
    for answers in [seen, unseen] {
        let differences = differences(&answers, &model.settings);
        let shown = Vec::from_iter(differences.iter().map(|found| (&found.0.name, &found.1)));
        assert!(10 * differences.len() <= answers.len(), "{text}\n{shown:#?}");
    }
    model
}

fn setting(model: &Model, name: &str) -> (String, Basis) {
    let (entry, evidence) =
        model.evidence().into_iter().find(|found| found.0.name == name).unwrap();
    (entry.text, evidence.basis)
}

#[test]
fn hydra_is_fitted_without_its_family() {
    let model = fits_unseen_probes("hydra-5.0.2", &["hydra", "intel"]);

    assert_eq!(setting(&model, "fence-identity"), ("descriptor".into(), Basis::Observed));
    assert_eq!(setting(&model, "strangers"), ("ignored".into(), Basis::Assumed));
}

#[test]
fn gforker_is_fitted_without_its_family() {
    let model = fits_unseen_probes("gforker-5.0.2", &["gforker", "hydra", "intel"]);

    assert_eq!(setting(&model, "spaces"), ("ends-value".into(), Basis::Observed));
    assert_eq!(setting(&model, "fence"), ("waits".into(), Basis::Assumed));
}

#[test]
fn slurm_is_fitted_without_its_family() {
    let model = fits_unseen_probes("slurm-22.05.8", &["slurm"]);

    assert_eq!(setting(&model, "read-size").1, Basis::Observed);
    assert!(setting(&model, "variables").0.contains("PMI_JOBID={job}"));
}
