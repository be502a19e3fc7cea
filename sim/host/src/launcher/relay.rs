//! Hands a real launcher one thing at a time, and tells the cluster what came of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use pmisim_engine::{Act, Daemons, Delivery};
use pmisim_proto::server::{Jobs, Lane, Party};
use pmisim_proto::{JobId, NodeId, ProcessId, Spawn, Status};

use super::daemon::Daemon;
use super::names::Names;
use super::proxy::Proxy;
use super::quiet::Lookout;
use super::seats::{Origin, Seat, admit};
use super::stub::address;
use crate::Error;
use crate::drive::Limits;
use crate::keeper::Keeper;
use crate::snapshot::Stand;
use crate::strangers::Strangers;

/// The time between the looks that must agree before a launcher is taken to be blocked. The kernel
/// may leave a packet on loopback to a thread of its own.
const RECHECK: Duration = Duration::from_millis(10);

/// How ssh exits when it cannot reach a host.
const SHELL_FAILED: Status = Status::Exited(255);

/// The stubs come first, as the keeper cannot reap them until they have been dropped.
pub(crate) struct Relay<'a> {
    pub(super) seats: BTreeMap<ProcessId, Seat>,
    /// Ranks whose end the launcher has been shown.
    pub(super) ended: BTreeSet<ProcessId>,
    /// Ranks that the cluster has not been told of.
    pub(super) newcomers: Vec<Seat>,
    /// By link.
    pub(super) proxies: BTreeMap<NodeId, Proxy>,
    /// The links that the cluster has not been told of.
    pub(super) summoned: BTreeSet<NodeId>,
    pub(super) keeper: Keeper,
    pub(super) notices: PipeReader,
    pub(super) listener: UnixListener,
    pub(super) root: Daemon,
    pub(super) names: Names,
    pub(super) lookout: Lookout,
    pub(super) limits: Limits<'a>,
    /// Whether a rank has come from a daemon that pmisim has not started.
    pub is_shared: bool,
    /// Whether a rank has come with no `PMI_FD`.
    pub(super) lacks_pmi: bool,
    /// Whether anything has been taken in since `acts` was filled.
    pub(super) has_news: bool,
    pub(super) broken: Option<io::Error>,
    pub(super) passes_on: bool,
    /// Whether the ranks of a job that has started only in part are waited for no longer.
    is_impatient: bool,
    strangers: Strangers,
    acts: VecDeque<Act>,
}

impl<'a> Relay<'a> {
    pub(super) fn start(
        (mut keeper, notices): (Keeper, PipeReader),
        names: Names,
        argv: Vec<OsString>,
        passes_on: bool,
        limits: Limits<'a>,
    ) -> io::Result<Self> {
        let listener = UnixListener::bind(address(&File::open(&names.folder)?))?;
        let root = Daemon::start(&mut keeper, ProcessId(0), argv, passes_on)?;
        let mut lookout = Lookout::default();
        lookout.watch(keeper.pid(), true);
        let (seats, ended, newcomers, proxies, summoned, strangers, acts) = Default::default();
        Ok(Self {
            seats,
            ended,
            newcomers,
            proxies,
            summoned,
            keeper,
            notices,
            listener,
            root,
            names,
            lookout,
            limits,
            is_shared: false,
            lacks_pmi: false,
            has_news: false,
            broken: None,
            passes_on,
            is_impatient: false,
            strangers,
            acts,
        })
    }

    /// Fails if pmisim's own part has.
    pub fn check(&mut self) -> Result<(), Error> {
        self.broken.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Waits up to `time` for the launcher to do something by itself, and says whether it has.
    pub fn listen(&mut self, time: Duration) -> bool {
        if self.pump(time) || self.has_news {
            self.settle();
        }
        self.has_news || self.broken.is_some()
    }

    /// Whether nothing but a delivery can move any of its processes.
    pub fn is_blocked(&mut self) -> bool {
        let is_blocked = |relay: &mut Self| {
            relay.settle();
            relay.lookout.look() && relay.lookout.are_blocked()
        };
        let is_blocked = !self.is_shared
            && is_blocked(self)
            && (0..2).all(|_| !self.listen(RECHECK) && is_blocked(self));
        if is_blocked && !self.newcomers.is_empty() {
            (self.is_impatient, self.has_news) = (true, true);
        }
        is_blocked && !self.has_news
    }

    /// The job has hung, so whatever a daemon has complained of has not been harmless.
    pub fn hear_complaints(&mut self) {
        self.tell_failures(true);
    }

    fn tell_failures(&mut self, has_harmed: bool) {
        let folder = self.names.folder.to_string_lossy();
        let proxies =
            self.proxies.iter_mut().map(|(&link, proxy)| (Party::Proxy(link), &mut proxy.daemon));
        let daemons = proxies.chain([(Party::Root, &mut self.root)]);
        self.acts
            .extend(daemons.filter_map(|(party, daemon)| daemon.tell(party, &folder, has_harmed)));
    }

    fn deliver(&mut self, delivery: Delivery<'_>) -> Option<()> {
        match delivery {
            Delivery::Bytes(Lane::Request(process), bytes) => {
                self.seats.get_mut(&process)?.wire.write(bytes)
            }
            Delivery::Close(Lane::Request(process)) => self.seats.get_mut(&process)?.wire.close(),
            Delivery::Exit(process, status) => {
                // As in the kernel: its status is fixed, its descriptors close, and it can be reaped.
                let seat = self.seats.get_mut(&process)?;
                if !std::mem::replace(&mut seat.is_buried, true) {
                    seat.stub.end(status);
                    self.settle();
                }
                self.seats.get_mut(&process)?.wire.close();
                self.settle();
                self.seats.get_mut(&process)?.stub.output = None;
                self.settle();
                self.seats.remove(&process);
                self.ended.insert(process);
            }
            Delivery::Bytes(Lane::Up(link), bytes) => {
                self.proxies.get_mut(&link)?.connect().write(bytes)
            }
            Delivery::Close(Lane::Up(link)) => {
                let proxy = self.proxies.get_mut(&link)?;
                proxy.far.get_or_insert_default().close();
                proxy.is_cut = true;
                if !proxy.has_started {
                    self.deliver(Delivery::Death(link, SHELL_FAILED));
                }
            }
            Delivery::Bytes(Lane::Down(link), bytes) => {
                let proxy = self.proxies.get_mut(&link)?;
                self.has_news |= !std::mem::replace(&mut proxy.has_started, true);
                if proxy.far.is_some() {
                    proxy.near.write(bytes);
                }
            }
            Delivery::Close(Lane::Down(link)) => {
                // The other direction ends with it, and the root's shell waits for that.
                self.proxies.get_mut(&link)?.near.close_and_tell();
                self.has_news = true;
            }
            Delivery::Stranger(greeting) => {
                self.root.exit.is_none().then(|| self.strangers.knock(self.root.pid, greeting))?;
            }
            Delivery::Death(link, status) => {
                let proxy = self.proxies.get_mut(&link)?;
                self.keeper.kill(proxy.daemon.number);
                proxy.daemon.exit.get_or_insert(status);
                // One that has not started leaves the root only its shell's end.
                proxy.is_cut |= !proxy.has_started;
            }
            Delivery::Bytes(Lane::Reply(_), _) | Delivery::Close(Lane::Reply(_)) => {
                unreachable!("replies go to ranks")
            }
        }
        Some(())
    }

    /// Queues all that has been taken in, in an order that does not depend on timing. Failures come
    /// first, as the rest may follow from them.
    fn collect(&mut self, jobs: &Jobs) {
        let is_killed = |seat: &Seat| seat.stub.has_ended && !seat.is_buried;
        self.tell_failures(self.seats.values().any(is_killed));
        self.acts.extend(std::mem::take(&mut self.summoned).into_iter().map(Act::Summoned));
        self.seat_newcomers(jobs);
        for (&process, seat) in &mut self.seats {
            self.acts.extend(seat.wire.tell(Lane::Reply(process)));
            if is_killed(seat) {
                seat.is_buried = true;
                self.acts.push_back(Act::Killed(process, seat.stub.status()));
            }
        }
        for (&link, proxy) in self.proxies.iter_mut().filter(|(_, proxy)| proxy.has_started) {
            self.acts.extend(proxy.near.tell(Lane::Up(link)));
            self.acts.extend(proxy.far.iter_mut().flat_map(|far| far.tell(Lane::Down(link))));
        }
        self.acts.extend(self.root.exit.map(Act::Finished));
    }

    /// A proxy starts its ranks at one go. Those of any other launcher come in no fixed order, and
    /// so wait for the rest of their job.
    fn seat_newcomers(&mut self, jobs: &Jobs) {
        let mut by_job = BTreeMap::<JobId, Vec<Seat>>::new();
        for seat in self.newcomers.drain(..).filter(|seat| seat.job.0 < jobs.count()) {
            by_job.entry(seat.job).or_default().push(seat);
        }
        let is_impatient = std::mem::take(&mut self.is_impatient);
        for (job, newcomers) in by_job {
            let is_whole = newcomers.len() >= jobs[job].size() as usize;
            if is_whole || is_impatient || matches!(newcomers[0].origin, Origin::Node(_)) {
                let births = admit(newcomers, &mut self.seats, &self.ended, jobs, &self.names);
                self.acts.extend((!births.is_empty()).then_some(Act::Started(births)));
            } else {
                self.newcomers.extend(newcomers);
            }
        }
    }
}

impl Daemons for Relay<'_> {
    fn handle(&mut self, delivery: Delivery<'_>) {
        self.deliver(delivery);
        self.settle();
        while self.proxies.values_mut().any(Proxy::end_shell) {
            self.settle();
        }
    }

    fn note_end(&mut self, process: ProcessId, status: Status) {
        let is_new = |seat: &&mut Seat| !seat.is_buried && seat.stub.is_traced;
        if let Some(seat) = self.seats.get_mut(&process).filter(is_new) {
            seat.is_buried = true;
            seat.stub.end(status);
            self.settle();
        }
    }

    fn poll(&mut self, jobs: &Jobs) -> Option<Act> {
        if self.acts.is_empty() && std::mem::take(&mut self.has_news) {
            self.collect(jobs);
        }
        self.acts.pop_front()
    }

    fn disguise(&mut self, job: JobId, spawn: &mut Spawn) {
        if let Err(error) = self.names.disguise(job, spawn) {
            self.broken = Some(error);
            spawn.apps.clear();
        }
    }

    fn named_nodes(&self) -> u32 {
        self.names.nodes
    }

    fn is_stalled(&self) -> bool {
        let mut threads = self.lookout.threads().filter(|thread| thread.pid == self.root.pid);
        threads.any(|thread| {
            matches!(thread.stand(), Some(Stand::Reading { fd }) if self.strangers.is_behind(thread.pid, fd))
        })
    }
}
