//! Carries out what a launcher that is not ours has done.

use std::cell::RefCell;

use pmisim_proto::server::{Jobs, Lane, Party};
use pmisim_proto::{Call, JobId, ProcessId, Status};

use super::{Cluster, Service, Setup};
use crate::foreign::{Foreign, Gate};
use crate::ledger::Life;
use crate::ranges::name;
use crate::{Act, Birth, Caution, Daemons, Delivery, LastWords, Ranks, Scenario, Verdict};

impl<'a> Cluster<'a> {
    /// A cluster whose ranks a real launcher starts and serves. Of the scenario's model, only the
    /// client counts.
    pub fn under(
        daemons: &'a RefCell<dyn Daemons + 'a>,
        caution: Caution,
        scenario: &'a Scenario,
        setup: Setup<'a>,
    ) -> Self {
        let gate = Gate::new(caution, daemons.borrow().named_nodes());
        let mut cluster = Self::with(scenario, setup, |hosts, _, apps| {
            let mut jobs = Jobs::observed(hosts);
            jobs.announce(apps, None);
            Service::Foreign(Foreign::new(daemons, jobs, gate).into())
        });
        cluster.network.injector.has_opaque_links = true;
        if let Some(why) = scenario.faults.iter().find_map(|fault| caution.objection(fault)) {
            cluster.network.ledger.withhold(why);
        }
        cluster
    }

    fn foreign(&mut self) -> &mut Foreign<'a> {
        match &mut self.server {
            Service::Foreign(foreign) => foreign,
            Service::Model(_) => unreachable!("the model's server has no daemons"),
        }
    }

    #[cold]
    pub(super) fn hand_over(&mut self, cause: Call, delivery: Delivery<'_>) {
        let daemons = self.foreign().daemons;
        for (process, record) in (0..).map(ProcessId).zip(&self.network.ledger.records) {
            if let Life::Ended(status) = record.life {
                daemons.borrow_mut().note_end(process, status);
            }
        }
        if let Err(why) = self.foreign().deliver(cause, delivery) {
            self.network.ledger.withhold(why);
        }
    }

    #[cold]
    pub(super) fn drain_daemons(&mut self, ranks: &mut impl Ranks) {
        self.make_room();
        let daemons = self.foreign().daemons;
        while let Some(act) = { daemons.borrow_mut().poll(self.server.jobs()) } {
            match act {
                Act::Summoned(link) => {
                    self.foreign().links.insert(link);
                    self.network.add_link(link);
                    self.network.send(Lane::Down(link), Call::Launch, b"\n", self.server.jobs());
                }
                Act::Started(births) => self.admit(births, ranks),
                Act::Wrote(lane @ Lane::Reply(process), bytes) => {
                    for (call, reply) in self.foreign().replies(process, &bytes) {
                        self.network.send(lane, call, &reply, self.server.jobs());
                    }
                }
                Act::Wrote(lane, bytes) => {
                    let call = self.foreign().cause;
                    self.network.send(lane, call, &bytes, self.server.jobs());
                }
                Act::Closed(lane) => self.network.close(lane, self.server.jobs()),
                Act::Killed(process, status) => self.note_kill(process, status, ranks),
                Act::Failed(party, status, words) => self.note_failure(party, status, words),
                Act::Finished(status) => {
                    self.check_finished();
                    self.finish(status);
                }
            }
        }
    }

    fn admit(&mut self, births: Vec<Birth>, ranks: &mut impl Ranks) {
        let jobs = &mut self.foreign().jobs;
        let job = jobs.seat(births[0].process).job;
        let nodes = births.iter().filter_map(|birth| Some((birth.process, birth.node?)));
        jobs.reseat(job, &nodes.collect());
        for Birth { process, mut env, args, directory, .. } in births {
            // The first job's programs have not been through the launcher's hands.
            if job != JobId(0) {
                let app = self.foreign().jobs.app_mut(process);
                app.info.retain(|pair| pair.0 != b"wdir");
                app.info.extend(directory.map(|directory| (b"wdir".to_vec(), directory)));
                app.args = args;
            }
            env.extend(self.env.iter().cloned());
            if !self.start(process, &mut env, ranks) {
                self.network.ledger.records[process.index()].life = Life::Alive;
                self.port().bury(process, Status::NOT_STARTED);
            }
        }
    }

    fn note_kill(&mut self, process: ProcessId, status: Status, ranks: &mut impl Ranks) {
        if self.port().is_alive(process) {
            let text = format!("killed {}", name(Party::Process(process), self.jobs()));
            let proxy = Party::Proxy(self.jobs().seat(process).node);
            self.network.ledger.fail(Verdict::Error, proxy, text);
            ranks.kill(process);
            self.port().bury(process, status);
        }
    }

    fn note_failure(&mut self, party: Party, status: Option<Status>, words: LastWords) {
        let said = words.tail.first().map(|line| format!(": {line}")).unwrap_or_default();
        let (verdict, text) = match (words.assertion, status) {
            (Some(line), _) => (Verdict::Assertion, format!("failed an assertion: {line}")),
            (None, Some(status)) => (Verdict::of_failed(status), format!("{status}{said}")),
            (None, None) => (Verdict::Error, format!("complained{said}")),
        };
        if self.network.ledger.failure.is_none() {
            self.foreign().output = words.tail;
        }
        self.network.ledger.trace(|| format!("{} {text}", name(party, self.server.jobs())));
        self.network.ledger.fail(verdict, party, text);
    }

    /// A spawn may fail, but a rank that has started must be waited for.
    fn check_finished(&mut self) {
        let (jobs, ledger) = (self.server.jobs(), &mut self.network.ledger);
        let is_left = |&process: &ProcessId| match ledger.records[process.index()].life {
            Life::Unborn => jobs.seat(process).job == JobId(0),
            life => life == Life::Alive,
        };
        if let Some(left) = (0..jobs.process_count()).map(ProcessId).find(is_left) {
            let text = format!("left before {} had ended", name(Party::Process(left), jobs));
            ledger.fail(Verdict::Error, Party::Root, text);
        }
    }
}
