//! How ranks act on the cluster.

use pmisim_proto::server::{Jobs, Lane, Party, Use};
use pmisim_proto::wire::{Frame, Quoted};
use pmisim_proto::{Answer, Call, Identity, ProcessId, Request, Settings, Status};

use crate::ledger::Life;
use crate::network::{Network, Resource, What};
use crate::oracle::{Oracle, Ticket};
use crate::ranges::name;
use crate::{Millis, Note, Verdict};

/// The cluster as [`Ranks`](crate::Ranks) see it. A process that has ended can do nothing more.
pub struct Port<'p, 'a> {
    pub(crate) network: &'p mut Network<'a>,
    pub(crate) oracle: &'p mut Oracle,
    pub(crate) jobs: &'p Jobs,
    pub(crate) settings: &'a Settings,
}

impl<'p> Port<'p, '_> {
    /// The jobs so far.
    #[inline]
    pub fn jobs(&self) -> &'p Jobs {
        self.jobs
    }

    /// Whether the process has started and not ended.
    #[inline]
    pub fn is_alive(&self, process: ProcessId) -> bool {
        self.network.ledger.records[process.index()].life == Life::Alive
    }

    /// Whether the process has called init, and not finalize since.
    pub fn owes_finalize(&self, process: ProcessId) -> bool {
        self.network.ledger.records[process.index()].owes_finalize
    }

    /// Whether a failure has been noted, so that any further one is its echo.
    pub fn has_failed(&self) -> bool {
        self.network.ledger.failure.is_some()
    }

    /// Whether a limit has stopped the run.
    #[inline]
    pub(crate) fn is_halted(&self) -> bool {
        self.network.ledger.halt.is_some()
    }

    /// Checks who a process believes it is, now that it has opened its connection.
    pub(crate) fn check_identity(&mut self, process: ProcessId, believed: Identity) {
        let (truth, Identity { rank, size, appnum }) = (self.jobs.identity(process), believed);
        let appnum = if appnum == Identity::NO_APPNUM { truth.appnum } else { appnum };
        if (Identity { rank, size, appnum }) != truth {
            let mut text = format!("takes itself for rank {rank} of {size}, in program {appnum}");
            if rank != truth.rank && rank == self.jobs.told(process).rank {
                text += ", as its proxy counts ranks as if earlier jobs had taken no slots";
            }
            self.fail(process, Verdict::Wrong, text);
        }
    }

    /// Writes bytes to the process's connection. `call` is what faults and reports know them by.
    #[inline]
    pub(crate) fn send(&mut self, process: ProcessId, call: Call, bytes: &[u8]) {
        if !self.is_alive(process) {
            return;
        }
        self.network.send(Lane::Request(process), call, bytes, self.jobs);
        let ledger = &mut self.network.ledger;
        let record = &mut ledger.records[process.index()];
        if record.is_dying {
            return;
        }
        (record.last_call, record.step) = (Some(call), ledger.step);
        record.owes_finalize =
            (record.owes_finalize || call == Call::Init) && call != Call::Finalize;
        // Noted here, not at the root, because the process may exit before the request arrives.
        if call == Call::Abort
            && let Some(Ok((_, Request::Abort { code, message }))) =
                Frame::first(bytes).map(Request::decode)
        {
            let message =
                if message.is_empty() { String::new() } else { format!(", {}", Quoted(&message)) };
            self.network.ledger.abort_code.get_or_insert(code as u8);
            self.fail(process, Verdict::Abort, format!("called abort: code {code}{message}"));
        }
    }

    /// Closes the process's connection while the process lives on.
    pub fn close(&mut self, process: ProcessId) {
        self.network.close(Lane::Request(process), self.jobs);
    }

    /// Ends the process.
    pub fn exit(&mut self, process: ProcessId, status: Status) {
        if !self.network.ledger.records[process.index()].is_dying {
            self.end(process, status);
        }
    }

    /// Ends the process, even if a fault has already stopped it from acting.
    pub(crate) fn end(&mut self, process: ProcessId, status: Status) {
        if !self.is_alive(process) {
            return;
        }
        if status != Status::SUCCESS {
            let when = match self.network.ledger.records[process.index()].last_call {
                None => " before init".to_owned(),
                Some(call) => format!(", having last called {call}"),
            };
            let text = format!("{status}{when}");
            self.network.ledger.fail(Verdict::of_failed(status), Party::Process(process), text);
        } else if self.owes_finalize(process) {
            self.network.ledger.desert(process);
        }
        self.bury(process, status);
    }

    /// Ends the process without taking its status for a failure.
    pub(crate) fn bury(&mut self, process: ProcessId, status: Status) {
        if self.is_alive(process) {
            let ledger = &mut self.network.ledger;
            let record = &mut ledger.records[process.index()];
            (record.life, record.step) = (Life::Ended(status), ledger.step);
            ledger.trace(|| format!("{} {status}", name(Party::Process(process), self.jobs)));
            self.network.send_exit(process, self.jobs);
        }
    }

    /// Notes a failure. `text` continues a sentence that starts with the process's name.
    pub fn fail(&mut self, process: ProcessId, verdict: Verdict, text: String) {
        self.trace(process, || text.clone());
        self.network.ledger.fail(verdict, Party::Process(process), text);
    }

    /// Notes a simulated rank's failure, and ends it with the status that a real one would have.
    pub fn die(&mut self, process: ProcessId, verdict: Verdict, text: String) {
        self.fail(process, verdict, text);
        let aborts = matches!(verdict, Verdict::Assertion | Verdict::Crash);
        self.exit(process, if aborts { Status::ABORTED } else { Status::Exited(1) });
    }

    /// Adds a line to the trace, if there is one. It continues the process's name.
    pub fn trace(&mut self, process: ProcessId, text: impl FnOnce() -> String) {
        self.network
            .ledger
            .trace(|| format!("{} {}", name(Party::Process(process), self.jobs), text()));
    }

    /// Sets a timer, which comes back as [`Input::Wake`](crate::Input::Wake).
    pub fn wake(&mut self, process: ProcessId, after: Millis, token: u64) {
        self.network.schedule(after, What::Wake(process), &token.to_le_bytes());
    }

    /// Sets a timer for as long as a message to the process takes.
    pub(crate) fn nudge(&mut self, process: ProcessId, token: u64) {
        let latency = self.network.latency(Lane::Reply(process));
        self.wake(process, latency, token);
    }

    pub(crate) fn note(&mut self, process: ProcessId, step: &str, seen: Vec<u8>) {
        let (job, rank) = (self.jobs.seat(process).job, self.jobs.identity(process).rank);
        self.network.ledger.note(Note { job, rank, step: step.to_owned(), seen });
    }

    #[inline]
    pub(crate) fn observe(&mut self, process: ProcessId, request: &Request<'_>) -> Ticket {
        let ticket = self.oracle.observe(process, request, self.jobs, self.settings);
        if let Ticket::Put(key) | Ticket::Rewrite(key, _) = ticket {
            self.network.touch(Resource::Truth(key), Use::Write);
        }
        ticket
    }

    /// Checks the answer to an [observed](Self::observe) request that has succeeded.
    #[inline]
    pub(crate) fn check(&mut self, process: ProcessId, ticket: Ticket, answer: &Answer<'_>) {
        match ticket {
            Ticket::Get(key, _) => self.network.touch(Resource::Truth(key), Use::Read),
            Ticket::Rewrite(key, _) => self.network.touch(Resource::Truth(key), Use::Write),
            _ => {}
        }
        if let Some(text) = self.oracle.check(process, ticket, answer, self.jobs) {
            self.fail(process, Verdict::Wrong, text);
        }
    }
}
