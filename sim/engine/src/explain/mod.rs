//! Turns the state in which a run stopped into a verdict and a report.

mod causes;
mod chain;
mod graph;
mod hang;
mod words;

use graph::Graph;
use pmisim_proto::server::Party;
use pmisim_proto::settings::Symbol;
use pmisim_proto::{JobId, ProcessId, Rank, Settings, Status};

use crate::cluster::Service;
use crate::ledger::{Failure, Life, Record};
use crate::network::Journal;
use crate::ranges::name;
use crate::{Cluster, Ending, Event, Outcome, Ranks, Verdict};

/// How many faults a report lists.
const FAULTS_SHOWN: usize = 4;

const UNHEEDED: &str = "the launcher does not end the job";

pub(crate) fn is_stuck(cluster: &Cluster<'_>, ranks: &impl Ranks) -> bool {
    Graph::new(cluster, ranks).is_stuck()
}

pub(crate) fn conclude(cluster: &Cluster<'_>, ranks: &impl Ranks, ending: Ending) -> Outcome {
    let ledger = &cluster.network.ledger;
    let mut outcome = Outcome {
        digest: ledger.digest,
        steps: ledger.step,
        launcher_status: cluster.finished.map(Status::code),
        notes: ledger.notes.clone(),
        walk: cluster.network.walk.clone(),
        strain: cluster.network.injector.strain(),
        sites: cluster.network.journal.as_ref().map(Journal::sites).unwrap_or_default(),
        ..Outcome::default()
    };
    if let (true, Ending::Limit(why)) = (ledger.is_withheld, &ending) {
        let (verdict, summary, cause) = (Verdict::Unknown, why.clone(), why.clone());
        return Outcome { verdict, summary, cause, is_withheld: true, ..outcome };
    } else if let Service::Foreign(foreign) = &cluster.server {
        outcome.output.clone_from(&foreign.output);
    }
    let failure = ledger
        .failure
        .clone()
        .map(|failure| with_last_words(failure, cluster, ranks, &mut outcome));
    match (failure, cluster.finished, ending) {
        // An error that the launcher never acts on leaves the others waiting, and that is worse.
        (failure, None, Ending::Final(proof))
            if failure.as_ref().is_none_or(|f| f.verdict == Verdict::Error) =>
        {
            outcome.verdict = Verdict::Hang;
            hang::explain(&Graph::new(cluster, ranks), failure.as_ref(), &mut outcome);
            outcome.remarks.push(format!("{proof}, so a longer timeout would not help"));
        }
        (Some(failure), Some(status), _) if is_past_harm(cluster, &failure, status) => {
            explain_exit(cluster, status, &mut outcome);
            let who = name(failure.party, cluster.jobs());
            outcome.remarks.push(format!("too late to matter, {who} {}", failure.text));
        }
        (Some(failure), finished, ending) => {
            explain_failure(cluster, &failure, &mut outcome);
            outcome.is_unheeded = finished.is_none()
                && matches!(ending, Ending::Final(_))
                && !matches!(failure.verdict, Verdict::Wrong | Verdict::Unknown);
            outcome.remarks.extend(outcome.is_unheeded.then(|| UNHEEDED.to_owned()));
        }
        (None, None, ending) => {
            outcome.verdict = Verdict::Unknown;
            hang::explain(&Graph::new(cluster, ranks), None, &mut outcome);
            if let Ending::Limit(limit) = ending {
                outcome.summary = format!("{limit}: {}", outcome.cause);
            }
        }
        (None, Some(status), _) => explain_exit(cluster, status, &mut outcome),
    }
    if outcome.verdict != Verdict::Pass {
        list_faults(cluster, &mut outcome.events);
        outcome.events.extend(ledger.not_started.clone());
        outcome.events.sort_by_key(|event| event.step);
    }
    outcome
}

/// A failed assertion shows as an abort, a signal or an exit, and only its text tells.
fn with_last_words(
    mut failure: Failure,
    cluster: &Cluster<'_>,
    ranks: &impl Ranks,
    outcome: &mut Outcome,
) -> Failure {
    if let Party::Process(process) = failure.party {
        let words = ranks.last_words(process);
        outcome.output = words.tail;
        if let (Some(line), Verdict::Abort | Verdict::Crash | Verdict::Error) =
            (words.assertion, failure.verdict)
        {
            (failure.verdict, failure.text) =
                (Verdict::Assertion, format!("failed an assertion: {line}"));
            outcome.output.clear();
        }
        let has_spoken = cluster.network.ledger.records[process.index()].last_call.is_some();
        name_missing_calls(&mut failure, has_spoken, cluster.settings, outcome);
    }
    failure
}

/// A loader or an MPI library may say which call it has not found, or may just give up.
fn name_missing_calls(
    failure: &mut Failure,
    has_spoken: bool,
    settings: &Settings,
    outcome: &mut Outcome,
) {
    let missing = Symbol::ALL.iter().filter(|&&symbol| symbol.is_call() && !settings.has(symbol));
    let words = || {
        outcome
            .output
            .iter()
            .flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
    };
    let absent: Vec<_> = missing
        .clone()
        .filter(|&&symbol| settings.absent.contains(symbol))
        .map(|symbol| symbol.name())
        .collect();
    if let Some(call) =
        missing.map(|symbol| symbol.name()).find(|&call| words().any(|word| word == call))
    {
        failure.text =
            format!("needs {call}, which the model's library lacks, and {}", failure.text);
    } else if !has_spoken
        && !absent.is_empty()
        && words().any(|word| word.to_ascii_uppercase().contains("PMI"))
    {
        outcome.remarks.push(format!("the model's library lacks {}", absent.join(", ")));
    }
}

/// A proxy that fails once its work is done leaves a job that has succeeded.
fn is_past_harm(cluster: &Cluster<'_>, failure: &Failure, status: Status) -> bool {
    let records = &cluster.network.ledger.records;
    let has_succeeded = |record: &Record| record.life == Life::Ended(Status::SUCCESS);
    matches!(failure.party, Party::Proxy(_))
        && matches!(failure.verdict, Verdict::Error | Verdict::Crash)
        && status == Status::SUCCESS
        && records.len() == cluster.jobs().process_count() as usize
        && records.iter().all(has_succeeded)
}

fn explain_failure(cluster: &Cluster<'_>, failure: &Failure, outcome: &mut Outcome) {
    outcome.verdict = failure.verdict;
    outcome.cause = format!("{} {}", name(failure.party, cluster.jobs()), failure.text);
    outcome.summary.clone_from(&outcome.cause);
    if let Party::Process(process) = failure.party {
        outcome.culprits = first_job_ranks(cluster, [process]);
    }
    if cluster.finished == Some(Status::SUCCESS)
        && matches!(failure.verdict, Verdict::Error | Verdict::Crash)
    {
        outcome.verdict = Verdict::Wrong;
        outcome.summary =
            format!("the launcher exited with status 0 after a failure: {}", outcome.cause);
    } else if let (Verdict::Abort, Some(status)) = (failure.verdict, outcome.launcher_status)
        && cluster.network.ledger.abort_code != Some(status)
    {
        outcome.summary =
            format!("the launcher exited with status {status}, not the abort's: {}", outcome.cause);
        outcome.events.extend(cluster.network.ledger.after_abort.clone());
    }
}

fn explain_exit(cluster: &Cluster<'_>, status: Status, outcome: &mut Outcome) {
    let injector = &cluster.network.injector;
    let unfired = injector
        .faults
        .iter()
        .zip(&injector.firings)
        .filter(|(fault, firing)| firing.is_none() && !fault.is_injected);
    let (fatal, legal): (Vec<_>, Vec<_>) =
        unfired.map(|(fault, _)| fault).partition(|fault| fault.kind.is_fatal());
    (outcome.verdict, outcome.cause) = match fatal.first() {
        _ if status != Status::SUCCESS => (Verdict::Error, format!("the launcher {status}")),
        Some(fault) => (
            Verdict::Unknown,
            format!("fault `{fault}` never fired, so the passing job shows nothing"),
        ),
        None => (Verdict::Pass, tally(cluster)),
    };
    outcome.summary.clone_from(&outcome.cause);
    outcome.remarks.extend(
        legal.iter().take(FAULTS_SHOWN).map(|fault| format!("fault `{fault}` never fired")),
    );
}

/// Leaves out the ranks of a spawn that failed.
fn tally(cluster: &Cluster<'_>) -> String {
    let (records, jobs) = (&cluster.network.ledger.records, cluster.jobs());
    let finished = |job| {
        jobs[JobId(job)]
            .processes()
            .filter_map(|process| records.get(process.index()))
            .filter(|record| record.life == Life::Ended(Status::SUCCESS))
            .count()
    };
    let sizes = (0..jobs.count()).map(finished).filter(|&ranks| ranks > 0);
    match sizes.fold((0, 0), |(ranks, jobs), more| (ranks + more, jobs + 1)) {
        (1, _) => "1 rank finished".to_owned(),
        (ranks, 1) => format!("{ranks} ranks finished"),
        (ranks, jobs) => format!("{ranks} ranks in {jobs} jobs finished"),
    }
}

fn list_faults(cluster: &Cluster<'_>, events: &mut Vec<Event>) {
    let injector = &cluster.network.injector;
    let mut fired: Vec<_> = injector.fired().collect();
    fired.sort_by_key(|(_, fault, firing)| (!fault.kind.is_fatal(), firing.step));
    let listed = fired.into_iter().take(FAULTS_SHOWN).map(|(index, fault, firing)| {
        let mut text = firing.describe(fault, cluster.jobs());
        text.extend((firing.more > 0).then(|| format!(", and {} more after that", firing.more)));
        Event { step: firing.step, text, fault: Some(index) }
    });
    events.splice(0..0, listed);
}

fn first_job_ranks(
    cluster: &Cluster<'_>,
    processes: impl IntoIterator<Item = ProcessId>,
) -> Vec<Rank> {
    let size = cluster.jobs()[JobId(0)].size();
    let mut ranks: Vec<Rank> =
        processes.into_iter().filter(|p| p.0 < size).map(|p| Rank(p.0)).collect();
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}
