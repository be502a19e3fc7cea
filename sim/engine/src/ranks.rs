//! What a cluster needs from whatever plays its ranks.

use std::collections::BTreeMap;

use pmisim_proto::server::{Jobs, MAX_PROCESSES, Wait};
use pmisim_proto::{Call, Identity, NodeId, ProcessId, Rank, Settings, Status};

use crate::Port;

/// All the processes of a run: scripts, async Rust or real executables.
pub trait Ranks {
    /// Whether they come with a server of their own, to which their requests go.
    const HAS_SERVER: bool = false;

    /// Hands that server what a process has sent, or with `None` the end of its connection.
    fn serve(&mut self, _process: ProcessId, _bytes: Option<&[u8]>, _port: &mut Port<'_, '_>) {}

    /// Creates a process, or says why that cannot be done.
    fn launch(&mut self, launch: &Launch<'_>) -> Result<(), String>;

    /// Hands a live process some input. What it does about that goes to `port`.
    fn handle(&mut self, process: ProcessId, input: Input<'_>, port: &mut Port<'_, '_>);

    /// A stranger comes to each port that a live process listens on. It sends `greeting`, or with
    /// `None`, closes.
    fn knock(&mut self, _process: ProcessId, _greeting: Option<&[u8]>) {}

    /// Ends a live process, and tells how it ended: it may have beaten the signal.
    fn kill(&mut self, process: ProcessId) -> Status;

    /// What a live process is doing.
    fn activity(&self, process: ProcessId) -> Activity;

    /// Waits of processes for each other that the server cannot see.
    fn waits(&self, _jobs: &Jobs) -> Vec<Wait> {
        Vec::new()
    }

    /// A hint that the process is about to be handled, for bringing its state into the cache.
    fn prefetch(&self, _process: ProcessId) {}

    /// What a failed process had to say.
    fn last_words(&self, _process: ProcessId) -> LastWords {
        LastWords::default()
    }
}

/// A process to create.
#[derive(Debug)]
pub struct Launch<'a> {
    /// Which one.
    pub process: ProcessId,
    /// Its job, node and program are in here.
    pub jobs: &'a Jobs,
    /// The model's settings.
    pub settings: &'a Settings,
    /// Variables to set or, with no value, to remove, after all others.
    pub env: &'a [(String, Option<String>)],
    /// Whether the descriptor that `PMI_FD` names is closed.
    pub close_fd: bool,
}

impl<'a> Launch<'a> {
    /// What [`env`](Self::env) makes of a variable, if it touches it.
    pub(crate) fn changed(&self, name: &str) -> Option<Option<&str>> {
        self.env.iter().rfind(|pair| pair.0 == name).map(|pair| pair.1.as_deref())
    }

    /// Who the process is, going by its environment as a PMI-1 client does.
    #[inline]
    pub(crate) fn believed(&self) -> Identity {
        let read = |name, absent| {
            self.changed(name)
                .map(|value| value.and_then(|text| text.parse().ok()).unwrap_or(absent))
        };
        let told = self.jobs.told(self.process);
        let size = read("PMI_SIZE", 1).map_or(told.size, |size| size.min(MAX_PROCESSES));
        Identity { rank: read("PMI_RANK", 0).map_or(told.rank, Rank), size, ..told }
    }

    /// The variables that a launcher gives a rank, `PMI_FD` aside.
    pub fn variables(&self) -> Vec<(&'a str, String)> {
        self.jobs.variables(self.process, self.settings)
    }

    /// A simulated rank's variables: those that it inherits, then the launcher's, then the changes.
    pub fn environment(&self, mut env: BTreeMap<String, String>) -> BTreeMap<String, String> {
        env.extend(self.variables().into_iter().map(|(name, value)| (name.to_owned(), value)));
        for (name, value) in self.env {
            _ = match value {
                Some(value) => env.insert(name.clone(), value.clone()),
                None => env.remove(name),
            };
        }
        env
    }

    /// `PMI_JOBID`.
    #[inline]
    pub(crate) fn jobid(&self) -> Option<Vec<u8>> {
        const NAME: &str = "PMI_JOBID";
        let given = || self.variables().into_iter().find(|variable| variable.0 == NAME);
        match self.changed(NAME) {
            Some(value) => value.map(Vec::from),
            None => {
                self.settings.variables.defines(NAME).then(given)?.map(|variable| variable.1.into())
            }
        }
    }

    /// Whether a variable of the launcher's own reaches the process.
    pub fn inherits(&self, name: &str) -> bool {
        reaches(name, self.jobs.seat(self.process).node, self.settings)
    }

    /// Whether the launcher keeps one of its own variables from every rank.
    pub fn clears(&self, name: &str) -> bool {
        self.settings.cleared.0.iter().any(|cleared| cleared == name)
    }
}

/// The first node is the launcher's own, so nothing has to be forwarded to it.
pub(crate) fn reaches(name: &str, node: NodeId, settings: &Settings) -> bool {
    node == NodeId(0) || settings.forwards(name)
}

/// What can reach a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input<'a> {
    /// Its first turn.
    Start,
    /// Bytes on its connection.
    Bytes(&'a [u8]),
    /// The end of its connection.
    Closed,
    /// A timer from [`Port::wake`], with its token.
    Wake(u64),
}

/// What a live process is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// It awaits the reply to a call.
    Calling {
        /// The call, or the oldest of several.
        call: Call,
        /// Whether another thread of the process might still act.
        threaded: bool,
    },
    /// It waits for something outside PMI. The text follows "is": "spinning in MPI".
    Waiting(&'static str),
    /// It is getting on by itself: "computing".
    Busy(&'static str),
}

/// The end of a process's standard error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LastWords {
    /// The line that reports a failed assertion.
    pub assertion: Option<String>,
    /// The few lines that say most.
    pub tail: Vec<String>,
}
