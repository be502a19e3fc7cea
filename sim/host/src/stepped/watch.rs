//! Tells whether one rank has done all that it can, from a look each millisecond.

use std::time::{Duration, Instant};

use pmisim_engine::Activity;
use rustix::process::Signal;

use crate::snapshot::{Code, Snapshot, Stand, Thread, code_map, has_mpi};
use crate::tree::signal;

/// CPU time with a still fingerprint after which a rank is stopped to see where it is.
const BUDGET_NANOS: u64 = 2_000_000;
/// A rank that yields gets almost no CPU on a loaded machine, so its timeslices count too.
const BUDGET_TIMESLICES: u64 = 4;
/// How long a rank may sleep or compute before the others go on without it. Order is certain only
/// for ranks that stay well clear of this, on either side.
const PATIENCE: Duration = Duration::from_millis(400);
/// A rank whose fingerprint moves is probably starting up, and gets this many times as long.
const START_UP_FACTOR: u32 = 8;

/// What a rank was doing at the last look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doing {
    Running,
    Computing,
    Sleeping,
    /// Asleep until another process acts.
    Waiting,
    /// Busy waiting. It is kept stopped, so that it neither takes a core nor moves unseen.
    Spinning,
}

impl Doing {
    pub fn is_quiet(self) -> bool {
        matches!(self, Self::Waiting | Self::Spinning)
    }

    pub fn activity(self) -> Activity {
        match self {
            Self::Running => Activity::Busy("running"),
            Self::Computing => Activity::Busy("computing"),
            Self::Sleeping => Activity::Busy("asleep"),
            Self::Waiting => Activity::Waiting("blocked outside PMI"),
            Self::Spinning => Activity::Waiting("spinning in MPI"),
        }
    }
}

#[derive(Debug)]
pub(super) struct Watch {
    pub pid: i32,
    pub doing: Doing,
    /// Whether its fingerprint has moved since this was last cleared.
    pub has_moved: bool,
    /// Whether an MPI library was seen in it before it first spoke.
    pub has_mpi: bool,
    /// Until it has written to PMI it knows no peer, so a spin can only be for a time, as in UCX.
    pub has_spoken: bool,
    /// The processes that this watch has stopped.
    stopped: Vec<i32>,
    last: Snapshot,
    last_look: Option<Instant>,
    /// CPU time and timeslices when the budget began.
    budget_start: (u64, u64),
    /// How much of the patience it has used.
    spent: Duration,
}

impl Watch {
    pub fn new(pid: i32) -> Self {
        Self {
            pid,
            doing: Doing::Running,
            has_moved: false,
            has_mpi: false,
            has_spoken: false,
            stopped: Vec::new(),
            last: Snapshot::default(),
            last_look: None,
            budget_start: (0, 0),
            spent: Duration::ZERO,
        }
    }

    /// Whether it has been about its own business for so long that nobody waits for it.
    pub fn is_away(&self) -> bool {
        self.spent > PATIENCE
    }

    pub fn renew_patience(&mut self) {
        (self.spent, self.last_look) = (Duration::ZERO, None);
    }

    /// Lets it run.
    pub fn release(&mut self) {
        std::mem::take(&mut self.stopped).into_iter().for_each(|pid| signal(pid, Signal::CONT));
    }

    /// Lets it run, and forgets what it was doing.
    pub fn resume(&mut self) {
        self.release();
        self.last_look = None;
        if !self.is_away() {
            self.doing = Doing::Running;
        }
    }

    pub fn find_mpi(&mut self) {
        let mut mains = self.last.threads.iter().filter(|thread| thread.is_main());
        self.has_mpi = self.has_mpi || mains.any(|main| has_mpi(main.pid));
    }

    pub fn look(&mut self) -> Doing {
        if !self.stopped.is_empty() {
            return self.doing;
        }
        let before = std::mem::replace(&mut self.last, Snapshot::take(self.pid));
        let waited = self.last_look.replace(Instant::now()).map(|last| last.elapsed());
        let moved = self.last.fingerprint != before.fingerprint;
        self.has_moved |= moved;
        if moved || waited.is_none() {
            self.budget_start = (self.last.cpu_nanos(), self.last.timeslices());
        }
        let Some(waited) = waited else { return self.doing };
        let worked = Duration::from_nanos(self.last.cpu_nanos().saturating_sub(before.cpu_nanos()));
        let is_runnable = self.last.threads.iter().any(|thread| thread.state == 'R');
        // With no thread left it has ended, and the keeper's notice is on its way.
        self.doing = if moved || self.last.threads.is_empty() {
            Doing::Running
        } else {
            self.classify(&before)
        };
        self.spent += match self.doing {
            Doing::Waiting | Doing::Spinning => Duration::ZERO,
            Doing::Sleeping => waited,
            Doing::Computing => worked,
            // Time in the run queue is the machine's doing, not the rank's.
            Doing::Running if is_runnable => worked / START_UP_FACTOR,
            Doing::Running => waited / START_UP_FACTOR,
        };
        self.doing
    }

    fn classify(&mut self, before: &Snapshot) -> Doing {
        let threads = &self.last.threads;
        let used_cpu = self.last.cpu_nanos().saturating_sub(self.budget_start.0) >= BUDGET_NANOS;
        let used_slices =
            self.last.timeslices().saturating_sub(self.budget_start.1) >= BUDGET_TIMESLICES;
        if threads.iter().any(|thread| matches!(thread.state, 'R' | 'D')) {
            let unsure =
                if self.doing == Doing::Computing { Doing::Computing } else { Doing::Running };
            return if used_cpu || used_slices {
                self.sample(used_cpu).unwrap_or(unsure)
            } else {
                unsure
            };
        }
        // Helper threads often wake on a timer, so only a main thread's timer promises anything.
        let mains = || threads.iter().filter(|thread| thread.is_main());
        let stands: Vec<_> =
            mains().map(|main| main.stand().filter(|_| main.state == 'S')).collect();
        let main_cpu = |snapshot: &Snapshot| {
            snapshot.threads.iter().filter(|t| t.is_main()).map(|t| t.cpu_nanos).sum::<u64>()
        };
        match stands.iter().find(|stand| {
            !matches!(
                stand,
                Some(Stand::Pausing | Stand::Reading { .. } | Stand::Polling { timed: false })
            )
        }) {
            None if main_cpu(before) == main_cpu(&self.last) => Doing::Waiting,
            None => Doing::Running,
            Some(_) => Doing::Sleeping,
        }
    }

    /// Stops the rank and sees where its running threads are. `None` if that tells nothing.
    fn sample(&mut self, used_cpu: bool) -> Option<Doing> {
        let running: Vec<Thread> =
            self.last.threads.iter().copied().filter(|thread| thread.state == 'R').collect();
        self.stopped = running.iter().map(|thread| thread.pid).collect();
        self.stopped.dedup();
        self.stopped.iter().for_each(|&pid| signal(pid, Signal::STOP));
        let judge = |thread: &Thread| match thread.await_stand()? {
            Stand::Yielding | Stand::Polling { .. } => Some(Doing::Spinning),
            Stand::At(address) if used_cpu => {
                match code_map(thread.pid).into_iter().find(|map| map.0.contains(&address))?.1 {
                    Code::Mpi => Some(Doing::Spinning),
                    Code::Program => Some(Doing::Computing),
                    Code::System => None,
                }
            }
            _ => None,
        };
        let verdicts: Vec<_> = running.iter().map(judge).collect();
        if self.has_spoken
            && !verdicts.is_empty()
            && verdicts.iter().all(|&verdict| verdict == Some(Doing::Spinning))
        {
            return Some(Doing::Spinning);
        }
        self.release();
        let computing = verdicts.contains(&Some(Doing::Computing));
        self.budget_start.1 = self.last.timeslices() + 1;
        if computing {
            self.budget_start.0 = self.last.cpu_nanos();
        }
        computing.then_some(Doing::Computing)
    }
}
