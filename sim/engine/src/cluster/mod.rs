//! The loop that delivers one event at a time to the server or to a rank.

mod foreign;
mod lives;
mod service;
mod touches;
mod trace;

use std::collections::BTreeSet;
use std::hint::black_box;

use pmisim_proto::server::{Hosts, Jobs, Lane, Output, Party, Server};
use pmisim_proto::{App, Call, Settings, Status, hash};
pub(crate) use service::Service;

use crate::export::Deed;
use crate::fault::Kind;
use crate::ledger::{Ledger, Life};
use crate::network::{Network, What};
use crate::oracle::Oracle;
use crate::{
    Chooser, Delivery, Input, InputError, Millis, Outcome, Port, Ranks, Scenario, TraceEntry,
    Verdict, explain,
};

/// Virtual time after which a run is given up. Only ranks that never stop get this far.
pub const MAX_TIME: Millis = 7 * 24 * 3600 * 1000;

/// What a run needs beyond its scenario.
pub struct Setup<'a> {
    /// The first job's programs.
    pub apps: Vec<App>,
    /// The nodes.
    pub hosts: Hosts,
    /// The start of every job's name.
    pub prefix: &'a str,
    /// The source of choices.
    pub chooser: Box<dyn Chooser + 'a>,
    /// Gets each line of the trace. Without one, no trace is made.
    pub tracer: Option<&'a mut dyn FnMut(TraceEntry)>,
}

/// Why the caller stops running a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The launcher has exited, or else the job never will finish, which is certain for this
    /// reason.
    Final(&'static str),
    /// The job might still finish, but this limit was reached.
    Limit(String),
}

impl Ending {
    /// Nothing can move.
    pub const IDLE: Self = Self::Final("no message or timer is pending");

    /// The run has reached [`MAX_TIME`].
    pub fn overtime() -> Self {
        Self::Limit("the job still runs after a week of virtual time".into())
    }
}

/// A server, its ranks' links, and virtual time.
///
/// [`run`](Self::run) does it all for ranks that act only on input. Ranks with a life of their own
/// need a driver: [`advance`](Self::advance); admit what they did through [`port`](Self::port);
/// if they did nothing, [`release`](Self::release); and in the end [`conclude`](Self::conclude).
pub struct Cluster<'a> {
    pub(crate) server: Service<'a>,
    pub(crate) settings: &'a Settings,
    pub(crate) network: Network<'a>,
    pub(crate) finished: Option<Status>,
    /// The proxies that have died.
    pub(crate) dead: BTreeSet<Party>,
    pub(crate) oracle: Oracle,
    env: Vec<(String, Option<String>)>,
}

impl<'a> Cluster<'a> {
    /// A cluster whose root is about to launch the first job.
    pub fn new(scenario: &'a Scenario, setup: Setup<'a>) -> Self {
        Self::with(scenario, setup, |hosts, prefix, apps| {
            Service::Model(Server::new(&scenario.model.settings, hosts, prefix, apps))
        })
    }

    #[inline]
    fn with(
        scenario: &'a Scenario,
        setup: Setup<'a>,
        service: impl FnOnce(Hosts, &str, Vec<App>) -> Service<'a>,
    ) -> Self {
        let mut ledger = Ledger::default();
        ledger.tracer = setup.tracer;
        Self {
            network: Network::new(setup.hosts.count(), scenario, setup.chooser, ledger),
            server: service(setup.hosts, setup.prefix, setup.apps),
            settings: &scenario.model.settings,
            finished: None,
            dead: BTreeSet::new(),
            oracle: Oracle::default(),
            env: scenario
                .env
                .iter()
                .map(|(name, value)| (name.clone(), Some(value.clone())))
                .collect(),
        }
    }

    /// The same for simulated ranks, with the scenario's own nodes and seed.
    pub fn simulated(scenario: &'a Scenario) -> Result<Self, InputError> {
        scenario.cluster(None)
    }

    /// Runs until the launcher exits or nothing can move.
    pub fn run(mut self, ranks: &mut impl Ranks) -> Outcome {
        let ending = self.run_to_end(ranks);
        self.conclude(ranks, ending)
    }

    pub(crate) fn run_to_end(&mut self, ranks: &mut impl Ranks) -> Ending {
        loop {
            self.deliver_until(MAX_TIME, ranks);
            if self.is_over() || (self.next_time().is_none() && !self.release()) {
                return Ending::IDLE;
            } else if self.next_time() > Some(MAX_TIME) {
                return Ending::overtime();
            }
        }
    }

    /// Delivers every event that is due up to `time`; with `None`, all of them.
    pub fn advance(&mut self, time: Option<Millis>, ranks: &mut impl Ranks) {
        self.deliver_until(time.unwrap_or(Millis::MAX), ranks);
        if let Some(time) = time {
            self.network.agenda.idle_until(time);
            self.network.ledger.time = self.network.agenda.now();
        }
    }

    /// When the next event is due.
    pub fn next_time(&self) -> Option<Millis> {
        let agenda = &self.network.agenda;
        if self.network.has_backlog() { Some(agenda.now()) } else { agenda.next_time() }
    }

    /// Ends the oldest `hold`, `stall` or `merge`, as is due when nothing else can move.
    /// False if there is none.
    pub fn release(&mut self) -> bool {
        self.network.release_oldest()
    }

    /// Where ranks act.
    #[inline]
    pub fn port(&mut self) -> Port<'_, 'a> {
        Port {
            network: &mut self.network,
            oracle: &mut self.oracle,
            jobs: self.server.jobs(),
            settings: self.settings,
        }
    }

    /// The jobs so far.
    pub fn jobs(&self) -> &Jobs {
        self.server.jobs()
    }

    /// How the launcher ended, once it has.
    pub fn launcher_status(&self) -> Option<Status> {
        self.finished
    }

    /// Whether the launcher has exited, or a limit has stopped the run. Nothing is delivered after
    /// that.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.finished.is_some() || self.network.ledger.halt.is_some()
    }

    /// Whether the verdict stands, whatever ranks that are still running do. Ask only when no
    /// event is due and none is held.
    pub fn is_decided(&self, ranks: &impl Ranks) -> bool {
        let failure = self.network.ledger.failure.as_ref();
        self.is_over()
            || failure.is_some_and(|failure| failure.verdict != Verdict::Error)
            || self.is_stuck(ranks)
    }

    /// Whether a rank has failed a check, which no way of ending the job makes up for.
    pub fn has_failed_check(&self) -> bool {
        self.network.ledger.failure.as_ref().is_some_and(|failure| {
            matches!(
                (failure.party, failure.verdict),
                (Party::Process(_), Verdict::Wrong | Verdict::Assertion)
            )
        })
    }

    /// Whether PMI's state proves that the job can never finish. Ask as for
    /// [`is_decided`](Self::is_decided).
    pub fn is_stuck(&self, ranks: &impl Ranks) -> bool {
        !self.is_over() && explain::is_stuck(self, ranks)
    }

    /// The verdict and its explanation.
    pub fn conclude(&self, ranks: &impl Ranks, ending: Ending) -> Outcome {
        let halt = self.network.ledger.halt.map(|limit| Ending::Limit(limit.to_owned()));
        explain::conclude(self, ranks, halt.unwrap_or(ending))
    }

    fn deliver_until(&mut self, limit: Millis, ranks: &mut impl Ranks) {
        self.drain_server(ranks);
        self.deliver_urgent(ranks);
        let mut bytes = Vec::new();
        while !self.is_over() {
            let limit = if self.network.has_backlog() { self.network.agenda.now() } else { limit };
            if let Some(page) = self.network.agenda.pop(limit) {
                self.network.ledger.time = self.network.agenda.now();
                page.events().for_each(|(what, _)| self.prefetch(what, ranks));
                for (what, bytes) in page.events() {
                    self.arrive(what, bytes, ranks);
                }
                self.network.agenda.recycle(page);
            } else if let Some(what) = self.network.pick(&mut bytes) {
                self.arrive(what, &bytes, ranks);
            } else {
                break;
            }
        }
        if self.network.walk.is_some() && self.finished.is_some() {
            self.touch_leftovers();
        }
    }

    #[inline(always)]
    fn arrive<R: Ranks>(&mut self, what: What, bytes: &[u8], ranks: &mut R) {
        self.network.in_flight -= bytes.len();
        if self.is_over() {
            return;
        }
        if let Some(journal) = &mut self.network.journal {
            journal.delivered(what, bytes);
            self.network.transcribe(|| Deed::Arrived(what, bytes.into()));
        }
        if self.network.walk.is_some() {
            self.touch_before(what, bytes, R::HAS_SERVER);
        }
        if !self.is_for_the_dead(what) {
            self.deliver(what, bytes, ranks);
        } else if let What::Exit(orphan) = what {
            self.notice_death(self.jobs().seat(orphan).node);
        }
        if self.network.walk.is_some() {
            self.touch_after();
        }
        if !self.network.urgent.is_empty() {
            self.deliver_urgent(ranks);
        }
    }

    #[cold]
    fn deliver_urgent(&mut self, ranks: &mut impl Ranks) {
        let urgent = std::mem::take(&mut self.network.urgent);
        urgent.events().for_each(|(what, bytes)| self.arrive(what, bytes, ranks));
    }

    /// A large job's state does not fit the cache. Touched for a whole page of events at once, its
    /// misses overlap; met one event at a time, they add up.
    #[inline]
    fn prefetch(&self, what: What, ranks: &impl Ranks) {
        match what {
            What::Bytes(Lane::Request(process), _) | What::Exit(process) => {
                if let Service::Model(server) = &self.server {
                    server.prefetch(process);
                }
                self.network.prefetch(process);
            }
            What::Bytes(Lane::Reply(process), _) | What::Start(process) => {
                ranks.prefetch(process);
                self.network.prefetch(process);
                black_box((
                    self.network.ledger.records[process.index()].step,
                    self.jobs().seat(process),
                ));
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn is_for_the_dead(&self, what: What) -> bool {
        let is_dead = |party| self.dead.contains(&party);
        match what.process() {
            Some(process) => self.network.ledger.records[process.index()].life != Life::Alive,
            None => !self.dead.is_empty() && what.receiver(self.jobs()).is_some_and(is_dead),
        }
    }

    #[inline(always)]
    fn deliver<R: Ranks>(&mut self, what: What, bytes: &[u8], ranks: &mut R) {
        let ledger = &mut self.network.ledger;
        ledger.step += 1;
        ledger.digest = hash(ledger.digest, &what.pack().to_le_bytes());
        ledger.trace(|| trace::describe(what, bytes, self.server.jobs()));
        let word = || u64::from_le_bytes(bytes.try_into().expect("eight bytes were scheduled"));
        match what {
            What::Bytes(Lane::Reply(process), _) => {
                return ranks.handle(process, Input::Bytes(bytes), &mut self.port());
            }
            What::Close(Lane::Reply(process)) => {
                return ranks.handle(process, Input::Closed, &mut self.port());
            }
            What::Start(process) => return ranks.handle(process, Input::Start, &mut self.port()),
            What::Wake(process) => {
                return ranks.handle(process, Input::Wake(word()), &mut self.port());
            }
            What::Bytes(Lane::Request(process), _) if R::HAS_SERVER => {
                ranks.serve(process, Some(bytes), &mut self.port());
            }
            What::Close(Lane::Request(process)) if R::HAS_SERVER => {
                ranks.serve(process, None, &mut self.port());
            }
            What::Bytes(lane, call) => self.serve(call, Delivery::Bytes(lane, bytes)),
            What::Close(lane) => self.serve(Call::Exit, Delivery::Close(lane)),
            What::Exit(process) => match ledger.records[process.index()].life {
                Life::Ended(status) => {
                    ranks.serve(process, None, &mut self.port());
                    self.serve(Call::Exit, Delivery::Exit(process, status));
                }
                _ => unreachable!("the news follows the end"),
            },
            What::Stranger(stray, process) => {
                if let Some(process) = process.filter(|&process| self.port().is_alive(process)) {
                    ranks.knock(process, stray.greeting());
                }
                self.serve(Call::Exit, Delivery::Stranger(stray.greeting()));
            }
            What::Release(fault) => self.network.release_fault(fault),
            What::Die(party) => match self.network.injector.faults[word() as usize].kind {
                Kind::End(status) => self.end(party, status, ranks),
                _ => unreachable!("only `exit` and `kill` end a party"),
            },
        }
        self.drain_server(ranks);
    }

    #[inline(always)]
    fn serve(&mut self, call: Call, delivery: Delivery<'_>) {
        let Service::Model(server) = &mut self.server else {
            return self.hand_over(call, delivery);
        };
        match delivery {
            Delivery::Bytes(lane, bytes) => server.handle_bytes(lane, bytes),
            Delivery::Close(lane) => server.handle_close(lane),
            Delivery::Exit(process, status) => server.handle_exit(process, status),
            Delivery::Stranger(Some([])) | Delivery::Death(..) => {}
            Delivery::Stranger(greeting) => server.handle_stranger(greeting),
        }
    }

    #[inline]
    fn drain_server(&mut self, ranks: &mut impl Ranks) {
        loop {
            let Service::Model(server) = &mut self.server else { return self.drain_daemons(ranks) };
            let Some((output, jobs)) = server.poll_output() else { return };
            if let Some(walk) = &mut self.network.walk
                && !matches!(output, Output::Send(..) | Output::Close(_) | Output::Finished(_))
            {
                walk.widen();
            }
            match output {
                Output::Send(lane, call, bytes) => self.network.send(lane, call, bytes, jobs),
                Output::Close(lane) => self.network.close(lane, jobs),
                Output::Launch(node, job) => {
                    let started = self.launch(node, job, ranks);
                    if let Service::Model(server) = &mut self.server {
                        server.handle_launched(node, job, started);
                    }
                }
                Output::Kill(process) => self.kill(process, ranks),
                Output::Alarm(alarm, party, text) => self.raise(alarm, party, text),
                Output::Died(node) => self.bury_proxy(node),
                Output::Finished(status) => self.finish(status),
            }
        }
    }
}
