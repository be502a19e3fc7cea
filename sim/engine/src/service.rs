//! A user's own PMI server in place of the model's. The model still starts and ends the ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use pmisim_proto::server::{Jobs, Lane, Party, Wait};
use pmisim_proto::wire::Frame;
use pmisim_proto::{Call, JobId, ProcessId, Rank, Reply, Status};

use crate::ledger::Life;
use crate::network::Network;
use crate::{Activity, Input, Launch, Port, Ranks, Verdict, judge_panic};

/// A PMI server as a state machine. It serves one job, whose ranks start connected.
pub trait Server {
    /// Takes bytes from a rank. They need not be one whole request.
    fn handle_bytes(&mut self, rank: Rank, bytes: &[u8], links: &mut Links<'_, '_, '_>);

    /// Takes the news that a rank's connection has closed, as it does when the rank ends.
    fn handle_close(&mut self, _rank: Rank, _links: &mut Links<'_, '_, '_>) {}
}

/// A [`Server`]'s ends of the ranks' connections.
pub struct Links<'l, 'p, 'a>(&'l mut Port<'p, 'a>);

impl Links<'_, '_, '_> {
    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.0.jobs[JobId(0)].size()
    }

    /// Writes to a rank. Faults know the bytes by the reply that they start with.
    ///
    /// # Panics
    ///
    /// If the job has no such rank.
    pub fn send(&mut self, rank: Rank, bytes: &[u8]) {
        self.write(rank, Some(bytes));
    }

    /// Closes a rank's connection. It panics as [`send`](Self::send) does.
    pub fn close(&mut self, rank: Rank) {
        self.write(rank, None);
    }

    fn write(&mut self, rank: Rank, bytes: Option<&[u8]>) {
        assert!(rank.0 < self.size(), "the job has no rank {rank}");
        self.0.network.answer(ProcessId(rank.0), bytes, self.0.jobs);
    }
}

/// What a user's server has written to ranks that have not started. `None` is a close.
pub(crate) type Early = BTreeMap<ProcessId, Vec<Option<Vec<u8>>>>;

impl Network<'_> {
    fn answer(&mut self, process: ProcessId, bytes: Option<&[u8]>, jobs: &Jobs) {
        let record = self.ledger.records.get(process.index());
        if record.is_none_or(|record| record.life == Life::Unborn) {
            return self.early.entry(process).or_default().push(bytes.map(Vec::from));
        }
        let Some(bytes) = bytes else { return self.close(Lane::Reply(process), jobs) };
        let reply = Frame::first(bytes).and_then(|frame| Reply::decode(frame).ok());
        self.send(
            Lane::Reply(process),
            reply.map_or(Call::Other, |reply| reply.1.call),
            bytes,
            jobs,
        );
    }

    pub(crate) fn send_early(&mut self, process: ProcessId, jobs: &Jobs) {
        for bytes in self.early.remove(&process).unwrap_or_default() {
            self.answer(process, bytes.as_deref(), jobs);
        }
    }
}

impl<'p, 'a> Port<'p, 'a> {
    /// Where a user's server acts.
    pub fn links(&mut self) -> Links<'_, 'p, 'a> {
        Links(self)
    }

    /// Notes that a user's server has died, which closes every connection.
    pub fn fail_server(&mut self, verdict: Verdict, text: String) {
        self.network.ledger.fail(verdict, Party::Root, text);
        let mut links = self.links();
        (0..links.size()).for_each(|rank| links.close(Rank(rank)));
    }
}

/// Ranks whose requests go to `server`.
pub struct Served<R, S> {
    ranks: R,
    /// `None` once it has panicked.
    server: Option<S>,
    closed: BTreeSet<Rank>,
}

impl<R, S> Served<R, S> {
    /// Puts the two together.
    pub fn new(ranks: R, server: S) -> Self {
        Self { ranks, server: Some(server), closed: BTreeSet::new() }
    }
}

impl<R: Ranks, S: Server> Ranks for Served<R, S> {
    const HAS_SERVER: bool = true;

    fn serve(&mut self, process: ProcessId, bytes: Option<&[u8]>, port: &mut Port<'_, '_>) {
        let (rank, Some(server)) = (Rank(process.0), &mut self.server) else { return };
        if bytes.is_none() && !self.closed.insert(rank) {
            return;
        }
        let served = catch_unwind(AssertUnwindSafe(|| match bytes {
            Some(bytes) => server.handle_bytes(rank, bytes, &mut port.links()),
            None => server.handle_close(rank, &mut port.links()),
        }));
        if let Err(panic) = served {
            let (verdict, text) = judge_panic(&*panic);
            port.fail_server(verdict, text);
            self.server = None;
        }
    }

    fn launch(&mut self, launch: &Launch<'_>) -> Result<(), String> {
        self.ranks.launch(launch)
    }

    fn handle(&mut self, process: ProcessId, input: Input<'_>, port: &mut Port<'_, '_>) {
        self.ranks.handle(process, input, port);
    }

    fn kill(&mut self, process: ProcessId) -> Status {
        self.ranks.kill(process)
    }

    fn activity(&self, process: ProcessId) -> Activity {
        self.ranks.activity(process)
    }

    fn waits(&self, jobs: &Jobs) -> Vec<Wait> {
        self.ranks.waits(jobs)
    }
}
