//! The probes that real servers were recorded with are scenarios too.

use pmisim::{Outcome, Scenario};
use toml::{Table, Value};

const PROBES: &str = include_str!("../../../../models/probes/first.toml");

/// A probe's steps stay as they are. Its `wire` stands for an opening and a closing.
fn scenario(probe: &Table) -> Scenario {
    let (opening, closing): (&[&str], &[&str]) = match probe.get("wire").and_then(Value::as_integer)
    {
        Some(1) => (
            &["v1 cmd=init pmi_version=1 pmi_subversion=1", "v1 cmd=get_my_kvsname"],
            &["v1 cmd=finalize"],
        ),
        Some(_) => (
            &[
                "v1 cmd=init pmi_version=2 pmi_subversion=0",
                "v2 cmd=fullinit;{pmijobid}pmirank={rank};threaded=FALSE;",
                "v2 cmd=job-getid;",
            ],
            &["v2 cmd=finalize;"],
        ),
        None => (&[], &[]),
    };
    let program = |name: &str| {
        let steps = probe.get(name)?.as_array()?.iter().flat_map(Value::as_str);
        Some((
            name.to_owned(),
            Vec::from_iter(opening.iter().copied().chain(steps).chain(closing.iter().copied()))
                .into(),
        ))
    };
    let mut file: Table = ["about", "n", "nodes", "ppn"]
        .into_iter()
        .filter_map(|key| Some((key.to_owned(), probe.get(key)?.clone())))
        .collect();
    file.extend(program("steps"));
    file.insert("format".into(), 1.into());
    file.insert("patience".into(), probe.get("timeout").cloned().unwrap_or("1.5".into()));
    file.insert(
        "programs".into(),
        Table::from_iter(["child", "child2"].into_iter().filter_map(program)).into(),
    );
    file.to_string().parse().unwrap_or_else(|error| panic!("{error} in {file}"))
}

fn run(name: &str) -> Outcome {
    scenario(PROBES.parse::<Table>().unwrap()[name].as_table().unwrap()).run().unwrap()
}

#[test]
fn every_probe_runs_against_the_reference_server() {
    let mut table = String::new();
    for (name, probe) in PROBES.parse::<Table>().unwrap() {
        let outcome = scenario(probe.as_table().unwrap()).run().unwrap();
        table += &format!("{name}: {}: {}\n", outcome.verdict, outcome.summary);
    }
    snapshot!(table);
}

#[test]
fn a_late_reply_shows_up_under_the_next_step() {
    let text = "n = 2\npatience = 1\nsteps = ['init', '1: sleep 1.5', 'v1 cmd=barrier_in', '0: read', 'finalize']";

    let notes = crate::passes(text).notes;

    let seen: Vec<_> = notes
        .iter()
        .filter(|note| note.rank.0 == 0)
        .map(|note| (&*note.step, &*note.seen))
        .collect();
    assert_eq!(
        seen,
        [("v1 cmd=barrier_in", &b"<no reply>"[..]), ("read", b"cmd=barrier_out rc=0")]
    );
}

#[test]
fn raw_steps_learn_the_names_of_jobs_from_replies() {
    let notes = run("v2-spawn").notes;

    let parents_key = notes.iter().find(|note| note.step.contains("jobid={parent}")).unwrap();
    assert!(
        parents_key.seen.ends_with(b"found=TRUE;value=a;"),
        "{}",
        parents_key.seen.escape_ascii()
    );
}
