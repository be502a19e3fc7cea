//! When to admit what real processes have done, so that one seed gives one order.
//!
//! After a delivery only its receiver is followed. If it comes back with a request or exits, that
//! alone is admitted. If it does not, all ranks settle: they run until none gets any further. Then
//! all that they have done is admitted in rank order.

use std::collections::BTreeSet;
use std::io::{self, PipeReader, Read};
use std::time::Duration;

use pmisim_engine::{Activity, Port};
use pmisim_proto::{Call, ProcessId, Status};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Printing;
use super::rank::Rank;
use super::watch::Doing;
use crate::Error;
use crate::drive::{Limits, Lively};
use crate::keeper::{Notice, read_notice};
use crate::snapshot::{Snapshot, has_mpi};
use crate::starter::Starter;
use crate::tree::{children, family};

/// The time between looks at a rank.
const LOOK: Duration = Duration::from_millis(1);
/// How many rounds in a row must show no progress. Each lets MPI's own traffic travel a hop or
/// more.
const QUIET_ROUNDS: u32 = 4;
/// The time between checks on ranks that run on by themselves.
const CHECK: Duration = Duration::from_millis(50);

pub(crate) struct Processes<'a> {
    pub starter: Starter,
    /// By process; `None` if it has not been started.
    pub(super) ranks: Vec<Option<Rank>>,
    pub printing: Printing,
    notices: PipeReader,
    limits: Limits<'a>,
    broken: Option<io::Error>,
    /// Counts requests and exits as they are seen.
    arrivals: u64,
}

impl<'a> Processes<'a> {
    pub fn new(
        starter: Starter,
        notices: PipeReader,
        printing: Printing,
        limits: Limits<'a>,
    ) -> Self {
        Self { starter, ranks: Vec::new(), printing, notices, limits, broken: None, arrivals: 0 }
    }

    pub(super) fn rank(&mut self, process: ProcessId) -> &mut Rank {
        self.ranks[process.index()].as_mut().expect("it was launched")
    }

    fn live(&mut self) -> impl Iterator<Item = (ProcessId, &mut Rank)> {
        let ranks = (0..).map(ProcessId).zip(&mut self.ranks);
        ranks.filter_map(|(process, rank)| {
            Some((process, rank.as_mut().filter(|rank| rank.is_alive)?))
        })
    }

    /// Once the keeper is lost, or after an interrupt, nothing here waits.
    fn must_stop(&self) -> bool {
        self.broken.is_some() || self.limits.is_interrupted()
    }

    /// Waits up to `timeout` for any process to do something, and takes in what all have done.
    fn gather(&mut self, timeout: Duration) {
        let mut fds = vec![PollFd::new(&self.notices, PollFlags::IN)];
        let mut owners = vec![None];
        for (process, rank) in
            (0..).map(ProcessId).zip(&self.ranks).filter_map(|(p, rank)| Some((p, rank.as_ref()?)))
        {
            let flags = if rank.backlog.is_empty() {
                PollFlags::IN
            } else {
                PollFlags::IN | PollFlags::OUT
            };
            fds.extend(
                rank.socket
                    .iter()
                    .filter(|_| rank.has_room())
                    .map(|socket| PollFd::new(socket, flags)),
            );
            fds.extend(rank.stderr.pipe.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
            owners.resize(fds.len(), Some(process));
        }
        // A signal only ends the wait early.
        _ = poll(&mut fds, Timespec::try_from(timeout).ok().as_ref());
        let ready: Vec<_> = fds
            .iter()
            .zip(owners)
            .filter(|(fd, _)| !fd.revents().is_empty())
            .map(|ready| ready.1)
            .collect();
        for owner in ready {
            match owner {
                Some(process) => self.take_in(process),
                None => self.read_notices(),
            }
        }
    }

    fn take_in(&mut self, process: ProcessId) {
        self.rank(process).stderr.forward();
        if self.rank(process).exchange() {
            self.arrivals += 1;
            self.rank(process).written_at = self.arrivals;
            self.starter.note_request(process);
        }
    }

    fn read_notices(&mut self) {
        let mut notices = [Notice::default(); 64];
        let length = self.notices.read(notices.as_flattened_mut()).unwrap_or(0);
        if length == 0 {
            self.broken = Some(io::Error::other("the keeper process has died"));
        }
        for (process, status) in
            notices[..length / size_of::<Notice>()].iter().copied().map(read_notice)
        {
            // Its last bytes come before its exit.
            self.take_in(process);
            self.arrivals += 1;
            self.rank(process).exit = Some(status);
            self.starter.note_exit(process);
        }
    }

    /// Follows a process that has just been handed something.
    pub fn follow(&mut self, process: ProcessId, port: &mut Port<'_, '_>) {
        let rank = self.rank(process);
        if rank.tap.activity().is_some() && !rank.has_returned() {
            return;
        }
        rank.watch.renew_patience();
        rank.watch.resume();
        for looks in 1_u32.. {
            if !self.rank(process).is_at_large() || self.must_stop() {
                break;
            }
            self.gather(LOOK);
            let rank = self.rank(process);
            if rank.is_at_large() && (rank.watch.look().is_quiet() || rank.watch.is_away()) {
                break;
            } else if !rank.watch.has_spoken && looks.is_power_of_two() {
                rank.watch.find_mpi();
            }
        }
        if !self.rank(process).has_returned()
            || failure_order(process, self.rank(process), port).is_some()
        {
            self.settle();
        }
        let rank = self.rank(process);
        if rank.has_returned() && failure_order(process, rank, port).is_none() {
            rank.admit(process, port);
        } else {
            self.admit_all(false, port);
        }
    }

    /// Runs all ranks until none gets any further.
    pub fn settle(&mut self) {
        let mut quiet_rounds = 0;
        while quiet_rounds < QUIET_ROUNDS && !self.must_stop() {
            let arrivals = self.arrivals;
            self.live().for_each(|(_, rank)| rank.watch.resume());
            self.gather(Duration::ZERO);
            while !self.look_at_all() && !self.must_stop() {
                self.gather(LOOK);
            }
            let (mut moved, mut spinning) = (self.arrivals > arrivals, false);
            for (_, rank) in
                self.live().filter(|(_, rank)| rank.is_at_large() && !rank.watch.is_away())
            {
                moved |= std::mem::take(&mut rank.watch.has_moved);
                spinning |= rank.watch.doing == Doing::Spinning;
            }
            // A rank that sleeps is woken by what it waits for. Only a spinner can have missed it.
            quiet_rounds = if moved {
                0
            } else if spinning {
                quiet_rounds + 1
            } else {
                QUIET_ROUNDS
            };
        }
    }

    /// Says whether all are quiet.
    fn look_at_all(&mut self) -> bool {
        let watched = self.live().filter(|(_, rank)| rank.is_at_large() && !rank.watch.is_away());
        watched.fold(true, |quiet, (_, rank)| rank.watch.look().is_quiet() & quiet)
    }

    /// Admits all news, and says whether there was any. A rank that is away can return at any
    /// moment, so its news counts only `at_rest`, when nothing else is under way.
    pub fn admit_all(&mut self, at_rest: bool, port: &mut Port<'_, '_>) -> bool {
        let due = self.live().filter(|(process, rank)| {
            rank.has_news()
                && (at_rest
                    || !rank.watch.is_away()
                    || failure_order(*process, rank, port).is_some())
        });
        let mut due: Vec<_> = due.collect();
        due.sort_by_cached_key(|(process, rank)| {
            failure_order(*process, rank, port).unwrap_or((u8::MAX, 0))
        });
        due.iter_mut().for_each(|(process, rank)| rank.admit(*process, port));
        !due.is_empty()
    }

    pub fn has_news(&mut self) -> bool {
        self.live().any(|(_, rank)| rank.has_news())
    }

    fn renew_patience(&mut self) {
        self.live().for_each(|(_, rank)| rank.watch.renew_patience());
    }

    /// For each process that outlives the ranks, whether it has loaded MPI.
    pub fn orphans(&mut self) -> Vec<bool> {
        if !children(self.starter.keeper.pid()).is_empty() {
            // One that has only just been started needs a moment to load its libraries.
            std::thread::sleep(CHECK);
        }
        family(self.starter.keeper.pid()).into_iter().skip(1).map(has_mpi).collect()
    }

    /// Ends all processes, and passes on the last that they wrote.
    pub fn sweep(&mut self) {
        self.starter.keeper.sweep();
        self.ranks.iter_mut().flatten().for_each(|rank| rank.stderr.forward());
    }
}

impl Lively for Processes<'_> {
    fn catch_up(&mut self, port: &mut Port<'_, '_>) -> Result<bool, Error> {
        self.settle();
        self.broken.take().map_or_else(|| Ok(self.admit_all(true, port)), |error| Err(error.into()))
    }

    fn run_on(&mut self, limit: Duration) -> bool {
        if !self.has_news() {
            self.live().for_each(|(_, rank)| rank.watch.release());
            self.gather(CHECK.min(limit));
        }
        let is_back = self.has_news() || self.must_stop();
        // Ranks often come back together, so one's return earns the others more time.
        if is_back {
            self.renew_patience();
        }
        is_back
    }

    fn describe(&mut self) {
        self.renew_patience();
        self.settle();
    }

    /// A timer can fire between two looks, so three must agree, with no CPU time used in between.
    fn are_blocked(&mut self) -> bool {
        let mut first = None;
        for _ in 0..3 {
            let awaits_reply = |rank: &Rank| {
                matches!(rank.tap.activity(), Some(Activity::Calling { threaded: false, .. }))
            };
            // The keeper's children are the ranks, and the orphans that they have left.
            let mut pids = BTreeSet::from_iter(children(self.starter.keeper.pid()));
            self.live()
                .filter(|(_, rank)| awaits_reply(rank))
                .for_each(|(_, rank)| _ = pids.remove(&rank.watch.pid));
            let snapshots = pids.into_iter().map(Snapshot::take);
            let cpu: Option<Vec<u64>> = snapshots
                .map(|snapshot| snapshot.is_blocked().then(|| snapshot.cpu_nanos()))
                .collect();
            if cpu.is_none() || cpu != *first.get_or_insert(cpu.clone()) {
                return false;
            }
            std::thread::sleep(10 * LOOK);
            self.gather(Duration::ZERO);
        }
        self.live().for_each(|(_, rank)| rank.watch.doing = Doing::Waiting);
        !self.has_news()
    }

    fn flush(&mut self, port: &mut Port<'_, '_>) -> bool {
        let unfinished = self.live().filter(|(_, rank)| !rank.tap.unfinished().is_empty());
        unfinished.map(|(process, rank)| rank.tap.flush(process, port)).count() > 0
    }
}

/// Sorts failed ranks by how likely each is the first cause. When a rank dies, MPI aborts its
/// peers.
fn failure_order(process: ProcessId, rank: &Rank, port: &Port<'_, '_>) -> Option<(u8, u64)> {
    let aborts = rank.request() == Some(Call::Abort);
    match rank.exit {
        None if !aborts => None,
        Some(Status::SUCCESS) if !aborts && !port.owes_finalize(process) => None,
        _ if rank.stderr.last_words().assertion.is_some() => Some((0, 0)),
        _ if aborts => Some((4, rank.written_at)),
        Some(Status::Signalled(signal)) if i32::from(signal) == libc::SIGPIPE => Some((3, 0)),
        Some(Status::Signalled(_)) => Some((1, 0)),
        _ => Some((2, 0)),
    }
}
