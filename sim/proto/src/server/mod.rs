//! The server: a proxy on each node, and a root that the proxies report to.
//!
//! Proxies and the root share the table of [`Jobs`], whose entries never change. All else passes
//! between them as bytes, which the caller carries and may delay, cut or lose.

mod barriers;
mod control;
mod dialect;
mod footprint;
mod hosts;
mod jobs;
mod outbox;
mod proxy;
mod root;
mod store;
mod waits;
mod words;
mod writes;

pub use control::is_control;
pub use footprint::{Part, Use};
pub use hosts::Hosts;
pub use jobs::{Job, Jobs, MAX_JOBS, MAX_KVSNAME, MAX_PROCESSES, Seat};
pub use outbox::{Alarm, Lane, Output, Party};
pub use waits::{Awaited, Wait};

use crate::settings::ClosedLink;
use crate::{App, JobId, NodeId, ProcessId, Settings, Spawn, Status};
use outbox::Outbox;
use proxy::{Connection, Proxy};
use root::Root;
use words::{consequence, departure, how};

/// A whole launcher.
///
/// After [`new`](Self::new) and after each `handle_*` call, drain
/// [`poll_output`](Self::poll_output).
#[derive(Debug)]
pub struct Server<'s> {
    root: Root,
    proxies: Vec<Proxy>,
    shared: Shared<'s>,
}

#[derive(Debug)]
struct Shared<'s> {
    settings: &'s Settings,
    jobs: Jobs,
    /// By process, so that finding one takes no search. Each is touched by its own proxy alone.
    connections: Vec<Connection>,
    outbox: Outbox,
    /// Holds a defined key's value while it is sent.
    scratch: Vec<u8>,
}

/// What a peer did wrong, as the end of a sentence that starts with its name.
type Violation = String;

impl<'s> Server<'s> {
    /// Launches `apps` as job 0. Jobs are named `PREFIX_0`, `PREFIX_1` and so on, so a
    /// prefix of up to 20 bytes keeps them within [`MAX_KVSNAME`].
    ///
    /// # Panics
    /// If the job is empty or has over [`MAX_PROCESSES`] ranks.
    pub fn new(settings: &'s Settings, hosts: Hosts, prefix: &str, apps: Vec<App>) -> Self {
        let nodes = (0..hosts.count()).map(NodeId);
        let proxies = nodes.map(Proxy::new).collect();
        let mut root = Root::new(hosts.count());
        let (jobs, (connections, outbox, scratch)) = (Jobs::new(hosts, prefix), Default::default());
        let mut shared = Shared { settings, jobs, connections, outbox, scratch };
        root.start(Spawn { apps, preput: Vec::new() }, None, &mut shared)
            .expect("a job of valid size");
        Self { root, proxies, shared }
    }

    /// The jobs so far.
    #[inline]
    pub fn jobs(&self) -> &Jobs {
        &self.shared.jobs
    }

    /// A hint that bytes from the process are about to be handled, for bringing its state into the
    /// cache.
    #[inline]
    pub fn prefetch(&self, process: ProcessId) {
        std::hint::black_box((
            self.shared.jobs.seat(process),
            self.shared.connections[process.index()].unread().len(),
        ));
    }

    /// Takes bytes that have arrived over `lane`, which must not be a [`Lane::Reply`].
    #[inline]
    pub fn handle_bytes(&mut self, lane: Lane, bytes: &[u8]) {
        let shared = &mut self.shared;
        match lane {
            Lane::Request(process) => {
                self.proxies[shared.jobs.seat(process).node.index()]
                    .handle_client(process, bytes, shared);
            }
            Lane::Up(node) => self.root.handle_proxy(node, bytes, shared),
            Lane::Down(node) => self.proxies[node.index()].handle_root(bytes, shared),
            Lane::Reply(_) => unreachable!("replies go to ranks"),
        }
    }

    /// Takes the news that the link of `lane` has closed, as seen at the lane's far end.
    pub fn handle_close(&mut self, lane: Lane) {
        let shared = &mut self.shared;
        if let (Lane::Up(node) | Lane::Down(node), ClosedLink::Assertion) =
            (lane, shared.settings.closed_link)
        {
            let party = if lane.is_inward() { Party::Root } else { Party::Proxy(node) };
            let text = format!("failed an assertion when the link of node {node} closed");
            shared.outbox.alarm(Alarm::Assertion, party, text);
        }
        match lane {
            Lane::Request(process) => {
                self.proxies[shared.jobs.seat(process).node.index()].handle_close(process, shared);
            }
            Lane::Up(node) => self.root.lose(node, "lost its link to the root".into(), shared),
            Lane::Down(node) => {
                self.proxies[node.index()].lose_root("lost its link to the root".into(), shared)
            }
            Lane::Reply(_) => unreachable!("replies go to ranks"),
        }
    }

    /// Takes the news that a process has ended. Its bytes must have been handled first.
    pub fn handle_exit(&mut self, process: ProcessId, status: Status) {
        let node = self.shared.jobs.seat(process).node;
        self.proxies[node.index()].handle_exit(process, status, &mut self.shared);
    }

    /// Answers [`Output::Launch`]: the first `started` of the node's processes are running.
    pub fn handle_launched(&mut self, node: NodeId, job: JobId, started: usize) {
        self.proxies[node.index()].handle_launched(job, started, &mut self.shared);
    }

    /// Takes what a stranger at the root's port has done: sent `bytes`, or with `None`, closed.
    pub fn handle_stranger(&mut self, bytes: Option<&[u8]>) {
        self.root.handle_stranger(bytes, &mut self.shared);
    }

    /// The next thing for the caller to do, and the jobs that it speaks of.
    #[inline]
    pub fn poll_output(&mut self) -> Option<(Output<'_>, &Jobs)> {
        Some((self.shared.outbox.poll()?, &self.shared.jobs))
    }

    /// Every request that has no answer yet, and what it waits for. This assumes that no message
    /// is on its way, so one that has not arrived counts as lost.
    pub fn waits(&self) -> Vec<Wait> {
        waits::collect(&self.root, &self.proxies, &self.shared)
    }

    /// The bytes from a process that make no whole request yet.
    pub fn unread(&self, process: ProcessId) -> &[u8] {
        self.shared.connections[process.index()].unread()
    }

    /// Whether the root does nothing but wait for the rest of a stranger's greeting.
    pub fn is_stalled(&self) -> bool {
        self.root.stalled
    }

    /// The nodes whose processes the root has not seen end.
    pub fn unfinished_nodes(&self) -> Vec<NodeId> {
        self.root.unfinished_nodes()
    }
}
