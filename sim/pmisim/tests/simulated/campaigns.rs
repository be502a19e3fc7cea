//! Campaigns find failures that nobody has scripted, and shrink them.

use pmisim::search::{Campaign, FaultKinds, Finding, Recurs, Report};
use pmisim::{CallError, Pmi, Scenario, Schedule, Verdict, Version, sweep};

use crate::{exchange, scenario};

/// Followers read an attribute after a fence that Hydra answers at once.
const RACE: &str = r#"
model = "hydra-4.0.3"
pmi = 2
steps = [
  "init",
  "get-job-attr key=PMI_process_mapping",
  "put key=bc-{rank} value={address}",
  "leaders: put-node-attr key=segment value=ready",
  "fence",
  "followers: get-node-attr key=segment expect=ready",
  "get key=bc-{next} expect={address:next}",
  "fence",
  "finalize",
]
"#;

fn kinds(text: &str) -> FaultKinds {
    text.parse().unwrap()
}

fn generated(model: &str) -> Campaign {
    Campaign::generated(&Scenario::new(1).model(model).unwrap())
}

#[track_caller]
fn the_finding<'r>(report: &'r Report, text: &str) -> &'r Finding {
    let found = report.findings.iter().find(|finding| finding.summary.contains(text));
    found.unwrap_or_else(|| panic!("nothing has `{text}` in\n{report}"))
}

/// Its file fails as it expects under any seed.
#[track_caller]
fn steady(finding: &Finding) -> Scenario {
    let scenario: Scenario = finding.scenario.parse().unwrap();
    assert_eq!((finding.recurs, scenario.seed), (Recurs::Always, 0), "{finding}");
    sweep(&scenario.clone().seed(1 << 40), 100, Scenario::run).unwrap();
    scenario
}

#[test]
fn a_race_at_64_ranks_shrinks_to_two_and_one_hold() {
    let large = scenario(&format!("n = 64\nppn = 8{RACE}"));

    let report =
        Campaign::new(&large).inject(FaultKinds::NONE).seeds(3).run(Scenario::run).unwrap();

    let finding = the_finding(&report, "the server has no such value");
    assert_eq!(steady(finding).n, 2);
    snapshot!("shrunk_race", finding.scenario);
}

#[test]
fn a_shrunk_file_passes_under_a_correct_server() {
    let report = generated("hydra-4.2.3").seeds(400).run(Scenario::run).unwrap();

    assert!(report.findings.len() > 3, "{report}");
    for finding in &report.findings {
        let fixed = steady(finding).model("reference").unwrap();
        let fixed = match finding.verdict {
            Verdict::Abort => fixed.expect(Verdict::Abort, "code 7"),
            _ => fixed.expect(Verdict::Pass, ""),
        };
        sweep(&fixed, 100, Scenario::run).unwrap();
    }
}

#[test]
fn each_scripted_fault_or_order_of_the_catalogue_is_found_again() {
    // These two end with a failing status, which the rule allows under a fatal fault.
    let survived = |name| match name {
        "pmi-fd-lost" => kinds("close-fd"),
        "slurm-fence-dup-reply" => kinds("duplicate"),
        _ => FaultKinds::NONE,
    };
    let mut count = 0;
    for name in pmisim::built_in_names().filter(|name| !name.ends_with("-fixed")) {
        let known = pmisim::built_in(name).unwrap().expect(Verdict::Pass, "");
        let text = known.to_toml().0;
        let kept = text.split("[[fault]]").next().unwrap().lines().filter(|l| !l.contains("sleep"));
        let bare: Scenario = kept.collect::<Vec<_>>().join("\n").parse().unwrap();
        if bare == known {
            continue;
        }
        let as_written = Campaign::new(&known).inject(FaultKinds::NONE).schedule(Schedule::Random);
        let wanted = as_written.survive(survived(name)).seeds(1).run(Scenario::run).unwrap();

        let campaign = Campaign::new(&bare).inject(FaultKinds::ALL).survive(survived(name));
        let report = campaign.seeds(1000).run(Scenario::run).unwrap();

        let is_it = |finding: &&Finding| finding.signature == wanted.findings[0].signature;
        steady(report.findings.iter().find(is_it).unwrap_or_else(|| panic!("{name}:\n{report}")));
        count += 1;
    }
    assert!(count >= 11);
}

#[test]
fn made_up_jobs_find_the_stale_attribute_and_the_fence_hang() {
    for (model, cause) in [("hydra-4.0.3", "in `get-node-attr"), ("hydra-5.0.2", "by descriptor")] {
        let campaign = generated(model).inject(FaultKinds::NONE).seeds(1600);

        assert!(steady(the_finding(&campaign.run(Scenario::run).unwrap(), cause)).n <= 2);
    }
}

#[test]
fn two_mangled_characters_are_two_findings() {
    let server = Scenario::new(1).set("spaces", "ends-value").unwrap();
    let server = server.set("backslashes", "dropped").unwrap();

    let report =
        Campaign::generated(&server).inject(FaultKinds::NONE).seeds(12_000).run(Scenario::run);

    let mut needs: Vec<_> =
        report.unwrap().findings.into_iter().map(|f| f.needs.unwrap()).collect();
    needs.sort();
    needs.dedup();
    assert_eq!(needs, ["a backslash", "a space"]);
}

#[test]
fn the_reference_has_no_finding_under_any_fault() {
    let report =
        generated("reference").inject(FaultKinds::ALL).seeds(8000).run(Scenario::run).unwrap();

    report.assert_clean();
    assert!(report.runs == 8000 && (1000..4000).contains(&report.exempt), "{report}");
}

#[test]
fn only_what_no_implementation_could_see_is_exempt() {
    let is_exempt = |fault| {
        let campaign = Campaign::new(&exchange(&[fault])).inject(FaultKinds::NONE).seeds(1);
        campaign.run(Scenario::run).unwrap().exempt == 1
    };

    assert!(is_exempt("drop rank=1 before=put"));
    assert!(is_exempt("corrupt rank=1 before=put at=50 bit=0"), "it hits the value");
    assert!(is_exempt("corrupt node=1 before=barrier at=50 bit=0"), "it hits a value of several");
    assert!(is_exempt("duplicate rank=1 before=put"));
    assert!(!is_exempt("corrupt rank=1 before=put at=5 bit=0"), "it hits the command");
    assert!(!is_exempt("duplicate node=1 before=barrier"), "daemons number their messages");
    assert!(!is_exempt("disconnect rank=1 before=put"));
}

#[test]
fn a_killed_job_is_a_finding_only_if_the_launcher_does_not_end_it() {
    let findings = |scenario| {
        let report =
            Campaign::new(&scenario).inject(kinds("disconnect")).seeds(200).run(Scenario::run);
        report.unwrap().findings.iter().map(|finding| finding.verdict).collect::<Vec<_>>()
    };

    assert_eq!(findings(exchange(&[])), []);
    assert_eq!(findings(exchange(&[]).set("early-leave", "ignored").unwrap()), [Verdict::Hang]);
}

#[test]
fn findings_do_not_depend_on_jobs_or_shards() {
    let (campaign, folder) =
        (generated("flux").inject(FaultKinds::ALL).seeds(333), tempfile::tempdir().unwrap());
    let shards = [1, 2, 3].map(|index| folder.path().join(index.to_string()));

    let whole = campaign.clone().jobs(1).run(Scenario::run).unwrap();
    for (path, index) in shards.iter().zip(1..) {
        campaign.clone().jobs(3).shard(index, 3).folder(path).run(Scenario::run).unwrap();
    }

    let mut merged = pmisim::search::merge(&shards, None).unwrap().report;
    merged.findings.iter_mut().for_each(|finding| assert!(finding.file.take().unwrap().exists()));
    assert!(whole.findings.len() > 2, "{whole}");
    assert_eq!(merged, whole);
}

#[test]
fn a_campaign_goes_on_from_its_folder() {
    let (campaign, folder) = (generated("flux"), tempfile::tempdir().unwrap());
    let kept =
        |seeds| campaign.clone().seeds(seeds).folder(folder.path()).run(Scenario::run).unwrap();
    std::fs::remove_file(kept(100).findings[0].file.as_ref().unwrap()).unwrap();

    let mut resumed = kept(300);

    resumed.findings.iter_mut().for_each(|finding| assert!(finding.file.take().unwrap().exists()));
    assert_eq!(resumed, campaign.seeds(300).run(Scenario::run).unwrap());
}

#[test]
fn a_finding_that_cannot_be_written_is_in_the_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let campaign = Campaign::new(&exchange(&[]).model("hydra-3.4.3").unwrap()).seeds(500);

    let error = campaign.findings_in(file.path().join("below")).run(Scenario::run).unwrap_err();

    let text = error.to_string();
    assert!(text.starts_with("cannot write") && text.contains(r#"kind = "stray""#), "{text}");
}

#[test]
fn ranks_of_ones_own_get_a_file_that_holds_their_race() {
    async fn rank(pmi: Pmi) -> Result<(), CallError> {
        pmi.init(Version::V1_1).await?;
        match pmi.rank().0 {
            0 => pmi.put("k", "v").await?,
            _ => {
                pmi.sleep(std::time::Duration::from_millis(200)).await;
                pmi.get("k").await?;
            }
        }
        pmi.finalize().await
    }
    let run = |scenario: &Scenario| scenario.run_async(rank);
    sweep(&Scenario::new(6), 200, run).unwrap();

    let report = Campaign::new(&Scenario::new(6)).seeds(200).run(run).unwrap();

    let shrunk: Scenario = report.findings[0].scenario.parse().unwrap();
    assert_eq!((report.findings.len(), shrunk.n, shrunk.faults.len()), (1, 2, 1), "{report}");
    sweep(&shrunk, 100, run).unwrap();
}

#[test]
fn a_fuzzers_bytes_give_a_scenario_file() {
    let (campaign, mut state) = (generated("hydra-3.4.3"), 1_u32);
    let mut byte = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    let mut inputs =
        (0..100).map(|_| std::iter::repeat_with(&mut byte).take(400).collect::<Vec<_>>());

    let finding = inputs.find_map(|bytes| campaign.try_bytes(&bytes, Scenario::run).unwrap());

    steady(&finding.unwrap());
    assert_eq!(campaign.try_bytes(&[], Scenario::run), Ok(None));
}

#[test]
fn the_expected_failure_hides_none_that_is_like_it() {
    let two = scenario(
        "n = 3\nexpect = 'error'\ncause = 'rank 1 failed'\nsteps = ['init', \
         '0: put key=k value=v', '1-: get key=k', 'barrier', 'finalize']",
    );

    let report = Campaign::new(&two).seeds(100).run(Scenario::run).unwrap();

    assert!(the_finding(&report, "rank 1 failed").is_expected);
    assert!(report.findings.iter().any(|finding| !finding.is_expected), "{report}");
}

#[test]
fn made_up_jobs_meet_defects_in_threads_keys_empty_values_and_aborts() {
    for (name, value) in [
        ("thread-ids", "dropped"),
        ("key-equals", "ends-key"),
        ("empty-value", "root-crashes"),
        ("abort-status", "0"),
    ] {
        let server = Scenario::new(1).set(name, value).unwrap();
        let campaign = Campaign::generated(&server).inject(FaultKinds::NONE).seeds(6000);

        assert!(!campaign.run(Scenario::run).unwrap().findings.is_empty(), "{name}");
    }
}
