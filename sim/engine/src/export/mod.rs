//! A scenario as a bash script that needs only a launcher.
//!
//! The scenario is run on a correct server, and the script replays what that run put on each rank's
//! link. So it has the client's own bytes and the faults' effects, with no second copy of either.

mod ranks;
mod text;

use std::fmt::Write;

use pmisim_proto::server::Lane;
use pmisim_proto::settings::{EarlyLeave, Limit, LostProxy};
use pmisim_proto::{App, Call, JobId, NodeId, ProcessId, Version};

use crate::fault::{Kind, Target, Topic};
use crate::network::What;
use crate::script::{Interpreter, Sight};
use crate::{Cluster, Fault, InputError, Millis, Scenario, Setup, Verdict, host_name, printable};

/// Past this many ranks, nobody would read the script.
const MAX_RANKS: u32 = 256;
const MAX_DEEDS: usize = 1_000_000;

/// How often a script runs the job if it has to leave the order to chance.
const TRIES: u32 = 30;

/// Something that a run's transcript holds.
#[derive(Clone, Debug)]
pub(crate) enum Deed {
    /// A step begins. `checks` is whether its call's success matters, and whether its value does.
    Step {
        process: ProcessId,
        label: String,
        checks: (bool, bool),
    },
    /// The last reply, or what is looked at, must contain this.
    Expects(ProcessId, Option<Sight>, Vec<u8>),
    /// A rank comes to a job's meeting, which its parent may join.
    Meets(ProcessId, JobId, bool),
    Sleeps(ProcessId, Millis),
    /// The next message of this topic on a lane takes this much longer.
    Delayed(Lane, Topic, Millis),
    /// What was held on a lane goes on.
    Released(Lane),
    Arrived(What, Vec<u8>),
}

/// A script, and what it lacks.
#[derive(Clone, Debug)]
pub struct Export {
    /// The script.
    pub text: String,
    /// What it cannot do from outside a launcher. The script says so too.
    pub gaps: Vec<String>,
}

/// Writes a scenario as a script.
pub fn export(scenario: &Scenario) -> Result<Export, InputError> {
    if !scenario.has_steps() || scenario.n > MAX_RANKS {
        return Err(InputError::new(format_args!(
            "only a scenario with steps and up to {MAX_RANKS} ranks can be exported"
        )));
    }
    let mut scenario = scenario.clone();
    let expected = scenario.expect.verdict;
    scenario.drop_server()?;
    let mut gaps: Vec<_> = scenario.faults.iter().filter_map(gap).collect();
    let hosts_where = |test: fn(&Fault) -> bool| {
        let nodes = scenario.faults.iter().filter(|fault| test(fault)).filter_map(starting_proxy);
        text::word(&Vec::from_iter(nodes.map(host_name)).join(" "))
    };
    let (slow, dead) = (hosts_where(is_order), hosts_where(|fault| !is_order(fault)));
    let has_dead_proxy = dead != text::word("");
    let tries = if gaps.is_empty() { 1 } else { TRIES };
    scenario.faults.retain(is_replayed);
    let settings = &mut scenario.model.settings;
    (settings.versions.0, settings.longest_key, settings.longest_value) =
        (Version::ALL.into(), Limit::NONE, Limit::NONE);
    let correct = scenario.run()?;
    let ending = match correct.launcher_status {
        Some(0) if !has_dead_proxy => "success",
        None if !has_dead_proxy => "hang",
        _ => "failure",
    };
    if ending == "hang" || correct.verdict == expected && expected != Verdict::Pass {
        gaps.push(format!("a correct launcher gives {} too: {}", correct.verdict, correct.summary));
    }

    // Ranks that a correct server would kill must know how to go on under one that does not.
    let settings = &mut scenario.model.settings;
    (settings.early_leave, settings.lost_proxy) = (EarlyLeave::Ignored, LostProxy::Never);
    (scenario.steering.records, scenario.steering.transcribes) = (true, true);
    let (apps, hosts) = (vec![App { size: scenario.n, ..App::default() }], scenario.hosts()?);
    let layout = (0..)
        .map(NodeId)
        .zip(hosts.slots())
        .map(|(node, slots)| format!("{}:{slots}", host_name(node)));
    let (layout, nodes) = (Vec::from_iter(layout).join(","), hosts.count());
    let setup =
        Setup { apps, hosts, prefix: text::KVSNAME, chooser: scenario.chooser(), tracer: None };
    let mut cluster = Cluster::new(&scenario, setup);
    cluster.run_to_end(&mut Interpreter::new(&scenario));
    let jobs = ranks::write(&cluster, nodes)?;

    let mut head = "#!/bin/bash\n".to_owned();
    for line in [&scenario.about].into_iter().filter(|about| !about.is_empty()) {
        _ = writeln!(head, "# {}", printable(line));
    }
    let quoted =
        |words: &[String]| Vec::from_iter(words.iter().map(|word| text::word(word))).join(" ");
    let settings = [
        ("ranks", scenario.n.to_string()),
        ("hosts", layout),
        ("slow_hosts", slow),
        ("dead_hosts", dead),
        ("correct_ending", ending.to_owned()),
        ("tries", tries.to_string()),
        ("gaps", format!("({})", quoted(&gaps))),
    ];
    let settings = settings.map(|(name, value)| format!("{name}={value}\n")).concat();
    let [usage, helpers] = [include_str!("usage.txt"), include_str!("helpers.bash")];
    Ok(Export { text: format!("{head}{usage}\n{settings}\n{jobs}\n{helpers}"), gaps })
}

fn is_order(fault: &Fault) -> bool {
    matches!(fault.kind, Kind::Delay(_) | Kind::Hold(_))
}

/// The node whose proxy a fault makes late, or keeps from starting.
fn starting_proxy(fault: &Fault) -> Option<NodeId> {
    let suits = is_order(fault) || matches!(fault.kind, Kind::End(_));
    match (&fault.trigger.target, fault.trigger.topic) {
        (&Target::Node(node), Topic::Call(Call::Launch)) if suits => Some(node),
        _ => None,
    }
}

/// Whether a rank can bring it about.
fn is_replayed(fault: &Fault) -> bool {
    match (&fault.trigger.target, &fault.kind) {
        (_, Kind::Stray(_)) => true,
        (Target::Node(_), Kind::End(_)) => starting_proxy(fault).is_none(),
        (Target::Ranks(..), _) => !is_order(fault) || fault.trigger.topic != Topic::Close,
        _ => false,
    }
}

fn gap(fault: &Fault) -> Option<String> {
    let what = if fault.kind.is_fatal() { "the fault" } else { "the order of" };
    (!is_replayed(fault) && starting_proxy(fault).is_none())
        .then(|| format!("{what} `{}` cannot be forced from outside", fault.brief()))
}

impl Deed {
    /// Whether a transcript has room for another.
    pub fn fits(deeds: &[Self]) -> bool {
        deeds.len() <= MAX_DEEDS
    }
}
