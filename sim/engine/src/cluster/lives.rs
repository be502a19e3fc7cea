//! Starts and ends processes and proxies.

use pmisim_proto::server::{Alarm, Lane, Party, Use};
use pmisim_proto::settings::{LostProxy, SpawnReply};
use pmisim_proto::{Call, JobId, NodeId, ProcessId, Status};

use super::{Cluster, Service};
use crate::ledger::Life;
use crate::network::{Resource, What};
use crate::ranges::name;
use crate::ranks::reaches;
use crate::{Delivery, Event, Launch, Millis, Ranks, Verdict};

/// How long after it has answered a spawn a launcher learns that the program cannot be started.
const FAILED_EXEC: Millis = 200;

impl Cluster<'_> {
    /// For the processes of all jobs so far.
    pub(super) fn make_room(&mut self) {
        let (jobs, ledger) = (self.server.jobs(), &mut self.network.ledger);
        ledger.launches.resize(jobs.count() as usize, ledger.step);
        self.network.make_room(jobs.process_count() as usize);
        self.oracle.make_room(jobs.process_count() as usize);
    }

    /// Starts a job's processes on one node for the model's proxy, and says how many run.
    pub(super) fn launch(&mut self, node: NodeId, job: JobId, ranks: &mut impl Ranks) -> usize {
        self.make_room();
        let mut env = self.env.clone();
        env.retain(|(name, _)| reaches(name, node, self.settings));
        let mut started = 0;
        while let Some(&process) = self.jobs()[job].on_node(node).get(started)
            && self.start(process, &mut env, ranks)
        {
            started += 1;
        }
        let failed = &self.server.jobs()[job].on_node(node)[started..];
        for process in failed {
            self.network.ledger.records[process.index()].life = Life::Ended(Status::NOT_STARTED);
        }
        if !failed.is_empty() && job != JobId(0) && self.settings.spawn_reply == SpawnReply::AtOnce
        {
            self.network.delay(Lane::Up(node), FAILED_EXEC);
        }
        started
    }

    /// Starts one process, and says whether it runs.
    #[inline]
    pub(super) fn start(
        &mut self,
        process: ProcessId,
        env: &mut Vec<(String, Option<String>)>,
        ranks: &mut impl Ranks,
    ) -> bool {
        let (jobs, network, given) = (self.server.jobs(), &mut self.network, env.len());
        let (close_fd, settings) = (network.apply_at_launch(process, env, jobs), self.settings);
        let launched = ranks.launch(&Launch { process, jobs, settings, env, close_fd });
        env.truncate(given);
        if let Err(why) = launched {
            let (ledger, text) = (&mut network.ledger, format!("could not be started: {why}"));
            let sentence = format!("{} {text}", name(Party::Process(process), jobs));
            ledger.trace(|| sentence.clone());
            // A failed spawn is an error reply, and up to its caller.
            if jobs.seat(process).job == JobId(0) {
                ledger.fail(Verdict::Unknown, Party::Process(process), text);
            } else {
                ledger.not_started.get_or_insert(Event {
                    step: ledger.step,
                    text: sentence,
                    fault: None,
                });
            }
            return false;
        }
        network.ledger.records[process.index()].life = Life::Alive;
        network.transmit(Lane::Reply(process), What::Start(process), &[]);
        network.send_early(process, jobs);
        if close_fd {
            network.close(Lane::Request(process), jobs);
        }
        true
    }

    pub(super) fn finish(&mut self, status: Status) {
        self.network.ledger.trace(|| format!("the launcher {status}"));
        self.finished.get_or_insert(status);
    }

    #[cold]
    pub(super) fn kill(&mut self, process: ProcessId, ranks: &mut impl Ranks) {
        self.network.touch(Resource::Party(Party::Process(process)), Use::Write);
        if self.port().is_alive(process) {
            let status = ranks.kill(process);
            self.port().bury(process, status);
        }
    }

    #[cold]
    pub(super) fn raise(&mut self, alarm: Alarm, party: Party, text: String) {
        let verdict = match alarm {
            Alarm::Error => Verdict::Error,
            Alarm::Assertion => Verdict::Assertion,
            Alarm::Crash => Verdict::Crash,
            Alarm::Limit => Verdict::Unknown,
        };
        let ledger = &mut self.network.ledger;
        let sentence = || format!("{} {text}", name(party, self.server.jobs()));
        ledger.trace(|| format!("the server notes: {}", sentence()));
        if ledger.abort_code.is_some() && ledger.after_abort.is_none() {
            ledger.after_abort = Some(Event { step: ledger.step, text: sentence(), fault: None });
        }
        ledger.fail(verdict, party, text);
    }

    #[cold]
    pub(super) fn end(&mut self, party: Party, status: Status, ranks: &mut impl Ranks) {
        if let Party::Process(process) = party {
            ranks.kill(process);
            return self.port().end(process, status);
        }
        self.network.ledger.fail(Verdict::of_failed(status), party, status.to_string());
        match (party, &self.server) {
            (Party::Proxy(node), Service::Model(_)) => self.bury_proxy(node),
            (Party::Proxy(link), _) => self.hand_over(Call::Exit, Delivery::Death(link, status)),
            _ => self.finished = Some(Status::Exited(status.code())),
        }
    }

    pub(super) fn bury_proxy(&mut self, node: NodeId) {
        self.dead.insert(Party::Proxy(node));
        self.notice_death(node);
        let orphans: Vec<_> = self.alive_on(node).collect();
        orphans
            .into_iter()
            .for_each(|orphan| self.network.close(Lane::Reply(orphan), self.server.jobs()));
    }

    /// Lets the root see that a dead proxy's link has closed, if it can by now.
    pub(super) fn notice_death(&mut self, node: NodeId) {
        self.touch_ranks_on(node);
        let is_noticed = match self.settings.lost_proxy {
            LostProxy::AfterOrphans => self.alive_on(node).next_back().is_none(),
            lost_proxy => lost_proxy == LostProxy::AtOnce,
        };
        if is_noticed {
            self.network.close(Lane::Up(node), self.server.jobs());
        }
    }

    fn alive_on(&self, node: NodeId) -> impl DoubleEndedIterator<Item = ProcessId> {
        let (jobs, records) = (self.server.jobs(), &self.network.ledger.records);
        let processes =
            (0..jobs.count()).flat_map(move |job| jobs[JobId(job)].on_node(node)).copied();
        processes.filter(|process| {
            records.get(process.index()).is_some_and(|record| record.life == Life::Alive)
        })
    }
}
