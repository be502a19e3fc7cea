//! Who waits for whom, joined from what the server and the ranks each know.

use pmisim_proto::server::{Awaited, Wait};
use pmisim_proto::{ProcessId, Status};

use crate::cluster::Service;
use crate::ledger::{Life, Record};
use crate::{Activity, Cluster, Ranks, foreign};

pub(super) struct Graph<'g, 'a> {
    pub cluster: &'g Cluster<'a>,
    pub waits: Vec<Wait>,
    /// By process.
    pub states: Vec<State>,
    /// Whether the requests go to a user's server, whose waits are not among these.
    pub has_own_server: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Its node has not started it.
    Unborn,
    Ended(Status),
    /// It is in the wait of this index, and perhaps in others too if it has threads.
    Waiting {
        wait: u32,
        threaded: bool,
    },
    /// It is alive and in no wait. If it is calling, no server has its request.
    Loose(Activity),
}

impl State {
    pub fn is_blocked(self) -> bool {
        !matches!(self, Self::Unborn | Self::Ended(_) | Self::Loose(Activity::Busy(_)))
    }
}

/// The processes that a wait is for.
pub(super) fn awaited(wait: &Wait) -> &[ProcessId] {
    match &wait.on {
        Awaited::All(processes) | Awaited::Any(processes) | Awaited::Put(processes, _) => processes,
        Awaited::Links(_) | Awaited::Root(_) | Awaited::Launcher(_) | Awaited::Ignored(_) => &[],
    }
}

impl<'g, 'a> Graph<'g, 'a> {
    pub fn new<R: Ranks>(cluster: &'g Cluster<'a>, ranks: &R) -> Self {
        let records = &cluster.network.ledger.records;
        let state =
            |process: ProcessId| match records.get(process.index()).map(|record| record.life) {
                None | Some(Life::Unborn) => State::Unborn,
                Some(Life::Ended(status)) => State::Ended(status),
                Some(Life::Alive) => State::Loose(ranks.activity(process)),
            };
        let mut states: Vec<State> =
            (0..cluster.jobs().process_count()).map(ProcessId).map(state).collect();
        let own_waits = ranks.waits(cluster.jobs());
        let mut waits = match &cluster.server {
            Service::Model(server) => server.waits(),
            Service::Foreign(_) => {
                foreign::waits(cluster, |process| match states[process.index()] {
                    // Its client knows that it has lost the reply.
                    State::Loose(_)
                        if own_waits.iter().any(|wait| wait.waiting.contains(&process)) =>
                    {
                        None
                    }
                    State::Loose(Activity::Calling { call, .. }) => Some(call),
                    _ => None,
                })
            }
        };
        // The server may hold a request whose sender has died, or has stopped waiting for it.
        for wait in &mut waits {
            wait.waiting.retain(|process| {
                matches!(states[process.index()], State::Loose(Activity::Calling { .. }))
            });
        }
        waits.extend(own_waits);
        waits.retain(|wait| !wait.waiting.is_empty());
        for (wait, index) in waits.iter().zip(0..) {
            for process in &wait.waiting {
                if let State::Loose(activity) = states[process.index()] {
                    let threaded = matches!(activity, Activity::Calling { threaded: true, .. });
                    states[process.index()] = State::Waiting { wait: index, threaded };
                }
            }
        }
        Self { cluster, waits, states, has_own_server: R::HAS_SERVER }
    }

    pub fn state(&self, process: ProcessId) -> State {
        self.states[process.index()]
    }

    /// Of a process that has been started.
    pub fn record(&self, process: ProcessId) -> Record {
        self.cluster.network.ledger.records[process.index()]
    }

    pub fn processes(&self) -> impl Iterator<Item = (ProcessId, State)> {
        (0..).map(ProcessId).zip(self.states.iter().copied())
    }

    /// Whether some request can never be answered, even if every process that is free to act does
    /// all that is wanted of it; or no process is left and the launcher has not noticed.
    pub fn is_stuck(&self) -> bool {
        let is_lost =
            |state: &State| matches!(state, State::Unborn | State::Loose(Activity::Calling { .. }));
        if self.states.iter().any(is_lost)
            || self.states.iter().all(|state| matches!(state, State::Ended(_)))
        {
            return true;
        }
        let is_free = |state: &State| {
            matches!(state, State::Loose(_) | State::Waiting { threaded: true, .. })
        };
        let mut free: Vec<bool> = self.states.iter().map(is_free).collect();
        let mut open: Vec<&Wait> = self.waits.iter().collect();
        while let Some(at) = open.iter().position(|wait| self.can_end(wait, &free)) {
            open.swap_remove(at).waiting.iter().for_each(|process| free[process.index()] = true);
        }
        !open.is_empty()
    }

    fn can_end(&self, wait: &Wait, free: &[bool]) -> bool {
        let is_free = |process: &ProcessId| free[process.index()];
        match &wait.on {
            Awaited::All(processes) => processes.iter().all(is_free),
            Awaited::Any(processes) | Awaited::Put(processes, _) => {
                processes.iter().chain(&wait.waiting).any(is_free)
            }
            Awaited::Links(_) | Awaited::Ignored(_) => false,
            // Only a further call from its job could shake the answer loose.
            Awaited::Root(_) | Awaited::Launcher(_) => {
                let mut job = self.cluster.jobs().job_of(wait.waiting[0]).processes();
                job.any(|process| matches!(self.state(process), State::Loose(Activity::Busy(_))))
            }
        }
    }
}
