//! Each model against the recordings of the server that it stands for.

mod probing;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use pmisim_engine::{Basis, Model};
use pmisim_probe::{Probe, Transcript};
use serde::Deserialize;

#[derive(Deserialize)]
struct Recording {
    probe: String,
    outcomes: Vec<Outcome>,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(flatten)]
    transcript: Transcript,
    errors: Vec<String>,
}

/// The entries of one of this crate's folders, by their names without extension.
fn entries(folder: impl AsRef<Path>, extension: &str) -> BTreeMap<String, PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let named = |path: PathBuf| {
        Some((path.file_name()?.to_str()?.strip_suffix(extension)?.to_owned(), path))
    };
    paths.filter_map(named).collect()
}

fn probe_sets() -> BTreeMap<String, BTreeMap<String, Probe>> {
    let named = |probe: Probe| (probe.name.clone(), probe);
    let read = |text| Probe::read_all(text).unwrap().into_iter().map(named).collect();
    pmisim_models::PROBES.iter().map(|&(set, text)| (set.into(), read(text))).collect()
}

fn first_difference(real: &Transcript, modelled: &Transcript) -> String {
    let facts = |outcome: &Transcript| {
        let steps = outcome.ranks.iter().flat_map(|(rank, steps)| {
            steps.iter().map(move |(step, reply)| format!("{rank} {step:.40?} -> {reply:?}"))
        });
        steps.chain([format!("exit {}", serde_json::Value::from(outcome.exit))]).collect::<Vec<_>>()
    };
    let (real, modelled) =
        facts(real).into_iter().zip(facts(modelled)).find(|pair| pair.0 != pair.1).unwrap();
    format!("    real:  {real}\n    model: {modelled}")
}

/// The snapshot holds every difference, so one more or one less shows.
#[test]
fn models_answer_as_the_real_servers_did() {
    let mut report = String::new();
    for (set, probes) in probe_sets() {
        for (server, path) in entries(format!("recordings/{set}"), ".jsonl") {
            let (model, text) =
                (Model::built_in(&server).unwrap(), std::fs::read_to_string(path).unwrap());
            let differences = text.lines().filter_map(|line| {
                let real: Recording = serde_json::from_str(line).unwrap();
                let (modelled, outcome) = probes[&real.probe].simulate_and_explain(&model.settings);
                // A report can be made of whatever state a probe leaves.
                assert!(!outcome.summary.is_empty());
                let differs = real.outcomes.iter().all(|real| real.transcript != modelled);
                differs.then(|| {
                    format!(
                        "  {}\n{}\n",
                        real.probe,
                        first_difference(&real.outcomes[0].transcript, &modelled)
                    )
                })
            });
            let (differences, total) = (differences.collect::<Vec<_>>(), text.lines().count());
            let (agreed, differences) = (total - differences.len(), differences.concat());
            write!(report, "{set}, {server}: {agreed} of {total}\n{differences}").unwrap();
        }
    }
    insta::with_settings!({ snapshot_path => "../../../snapshots", omit_expression => true }, {
        insta::assert_snapshot!(report);
    });
}

#[test]
fn evidence_names_only_probes_that_exist() {
    let probes: Vec<String> = probe_sets().into_values().flat_map(BTreeMap::into_keys).collect();
    let mut named = 0;
    for name in Model::built_in_names() {
        for (entry, evidence) in Model::built_in(name).unwrap().evidence() {
            assert_ne!(evidence.note, "no evidence is given", "{name}: {}", entry.name);
            let is_probe = |word: &&str| {
                ["v1-", "v2-", "init-", "exit-"].iter().any(|start| word.starts_with(start))
            };
            for word in evidence.note.split([' ', ',']).filter(is_probe) {
                assert!(probes.iter().any(|probe| probe == word), "{name}: {}: {word}", entry.name);
                assert_eq!(evidence.basis, Basis::Observed, "{name}: {}", entry.name);
                named += 1;
            }
        }
    }
    assert!(named > 100);
}
