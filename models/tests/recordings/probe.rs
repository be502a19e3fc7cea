//! Probes, and what a run of one is recorded as. `probes/README.md` has both formats.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pmisim_engine::{Cluster, Ending, Immediate, Millis, Model, Scenario, Seeded, Setup};
use pmisim_proto::{App, Status};
use regex_lite::{Captures, Regex};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::prober::Prober;

pub const CLOSED: &str = "<closed>";
pub const SILENT: &str = "<no reply>";
const KILLED: &str = "<killed>";

#[derive(Deserialize)]
#[serde(default)]
pub struct Probe {
    pub n: u32,
    nodes: u32,
    ppn: Option<u32>,
    pub wire: usize,
    pub children: u32,
    timeout: f64,
    steps: Vec<String>,
    child: Vec<String>,
    child2: Vec<String>,
}

impl Default for Probe {
    fn default() -> Self {
        let (steps, child, child2) = Default::default();
        Self { n: 1, nodes: 1, ppn: None, wire: 0, children: 0, timeout: 1.5, steps, child, child2 }
    }
}

/// The launcher's status, and each rank's steps with what came of them.
#[derive(Debug, Deserialize, PartialEq)]
pub struct Outcome {
    pub exit: Value,
    pub ranks: BTreeMap<String, Vec<(String, String)>>,
}

impl Probe {
    pub fn steps(&self, role: &str) -> Option<&[String]> {
        let roles = [("steps", &self.steps), ("child", &self.child), ("child2", &self.child2)];
        roles.into_iter().find(|known| known.0 == role).map(|known| &**known.1)
    }

    pub fn patience(&self) -> Millis {
        (self.timeout * 1000.0) as Millis
    }

    pub fn opening(&self) -> &'static [&'static str] {
        let two = &[
            "v1 cmd=init pmi_version=2 pmi_subversion=0",
            "v2 cmd=fullinit;{pmijobid}pmirank={rank};threaded=FALSE;",
            "v2 cmd=job-getid;",
        ];
        [&[][..], &["v1 cmd=init pmi_version=1 pmi_subversion=1", "v1 cmd=get_my_kvsname"], two]
            [self.wire]
    }

    pub fn closing(&self, is_accepted: bool) -> &'static str {
        ["", "v1 cmd=finalize", "v2 cmd=finalize;"][if is_accepted { self.wire } else { 1 }]
    }

    /// Runs it as `pmisim mpiexec` would, with no latency.
    pub fn run(&self, model: &Model) -> Outcome {
        let mut scenario = Scenario::default();
        (scenario.n, scenario.nodes, scenario.model) = (self.n, Some(self.nodes), model.clone());
        scenario.ppn = Some(self.ppn.unwrap_or(self.n.div_ceil(self.nodes)));
        let apps = vec![App { program: "steps".into(), size: self.n, ..App::default() }];
        let (hosts, chooser) = (scenario.hosts().unwrap(), Box::new(Immediate(Seeded::new(0))));
        let mut cluster =
            Cluster::new(&scenario, Setup { apps, hosts, prefix: "kvs", chooser, tracer: None });
        let mut prober = Prober::new(self);
        cluster.advance(Some(6000 + 4 * self.patience()), &mut prober);
        // A report can be made of whatever state a probe leaves.
        assert!(!cluster.conclude(&prober, Ending::Final("")).summary.is_empty());

        let exit = match cluster.launcher_status() {
            Some(Status::Exited(code)) => json!(code),
            Some(Status::Signalled(signal)) => json!(-i32::from(signal)),
            None => json!("hang"),
        };
        let mut logs = BTreeMap::<_, Vec<String>>::new();
        for rank in prober.ranks.into_values() {
            logs.entry((!rank.label.starts_with('r'), rank.label)).or_default().extend(rank.log);
        }
        let mut jobs = Vec::new();
        Outcome {
            exit,
            ranks: logs
                .into_iter()
                .map(|((_, label), log)| (label, transcript(log, &mut jobs)))
                .collect(),
        }
    }
}

/// The length in a PMI-2 header at the start of `text`.
pub fn framed_length(text: &str) -> Option<usize> {
    text.get(..6)?.trim_matches(' ').parse().ok()
}

fn transcript(mut log: Vec<String>, jobs: &mut Vec<String>) -> Vec<(String, String)> {
    if log.len() % 2 == 1 {
        log.push(KILLED.into());
    } else if log.iter().nth_back(1).is_none_or(|step| step != "end") {
        log.extend(["end".into(), KILLED.into()]);
    }
    log.chunks(2).map(|pair| (pair[0].clone(), normalise(&pair[1], jobs))).collect()
}

/// Replaces what differs from run to run. A PMI-2 header keeps its padding and stays true.
fn normalise(reply: &str, jobs: &mut Vec<String>) -> String {
    static JOB: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(kvsname|jobid)=([^ ;\n]+)").unwrap());
    let number = |found: &Captures<'_>| {
        let at = jobs.iter().position(|known| *known == found[2]).unwrap_or(jobs.len());
        jobs.extend((at == jobs.len()).then(|| found[2].to_owned()));
        format!("{}=<job{at}>", &found[1])
    };
    let mut text = JOB.replace_all(reply, number).replace("localhost", "<host>");
    for (at, name) in jobs.iter().enumerate() {
        text = text.replace(&format!("_{name}_"), &format!("_<job{at}>_"));
    }
    if let Some(length) = framed_length(reply).map(|length| length + text.len() - reply.len()) {
        let header =
            if reply.starts_with(' ') { format!("{length:>6}") } else { format!("{length:<6}") };
        text.replace_range(..6, &header);
    }
    let shorten = |run: &[char]| match run {
        [first, ..] if run.len() >= 20 && *first != ' ' => format!("{{{first}*{}}}", run.len()),
        _ => run.iter().collect(),
    };
    text.chars().collect::<Vec<_>>().chunk_by(char::eq).map(shorten).collect()
}
