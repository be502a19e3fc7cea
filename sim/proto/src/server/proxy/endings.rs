//! What a proxy does when processes leave, and how it ends them.

use super::Proxy;
use super::screening::Objection;
use crate::server::control::{Stage, Up};
use crate::server::{Alarm, Lane, Output, Party, Shared, Violation, departure};
use crate::settings::{Counts, EarlyLeave, NeighbourStatuses};
use crate::wire::Quoted;
use crate::{Call, JobId, ProcessId, Status};

impl Proxy {
    /// Kills a job's processes here, as is no failure of theirs.
    pub(super) fn kill(&self, job: JobId, shared: &mut Shared) {
        for &process in shared.jobs[job].on_node(self.node) {
            let connection = &mut shared.connections[process.index()];
            // What a dying process still says can become a second failure.
            connection.open &= shared.settings.late_teardown == Counts::Counts;
            if !std::mem::replace(&mut connection.killed, true) && connection.running {
                shared.outbox.push(Output::Kill(process));
            }
        }
    }

    /// Begins a teardown, for the sake of `process`.
    pub(super) fn quit(&mut self, process: ProcessId, shared: &mut Shared) {
        self.report(Call::Exit, &Up::Quit(process), shared);
        self.jobs.iter().for_each(|job| self.kill(job.id, shared));
    }

    /// Without the root nothing can finish, so the node's processes are ended.
    pub fn lose_root(&mut self, text: String, shared: &mut Shared) {
        if !std::mem::replace(&mut self.orphaned, true) {
            shared.outbox.alarm(Alarm::Error, Party::Proxy(self.node), text);
            shared.outbox.push(Output::Close(Lane::Up(self.node)));
            self.jobs.iter().for_each(|job| self.kill(job.id, shared));
        }
    }

    /// Drops a client that has broken the protocol.
    pub(super) fn reject(&mut self, process: ProcessId, violation: Violation, shared: &mut Shared) {
        shared.outbox.alarm(Alarm::Error, Party::Process(process), violation);
        shared.outbox.push(Output::Close(Lane::Reply(process)));
        shared.connections[process.index()].open = false;
        // It has spoken, so it counts as a client even if it never got through init.
        self.note_leaving(process, Stage::Initialized, None, shared);
    }

    fn check_half_request(&mut self, process: ProcessId, shared: &mut Shared) {
        self.give_up_turn(process, shared);
        let connection = &shared.connections[process.index()];
        if connection.is_read() && !connection.unread().is_empty() {
            let why = format!("left in the middle of a request, {}", Quoted(connection.unread()));
            self.object(process, None, Objection::new(shared.settings.half_request, why), shared);
        }
    }

    pub fn handle_close(&mut self, process: ProcessId, shared: &mut Shared) {
        self.check_half_request(process, shared);
        let connection = &mut shared.connections[process.index()];
        let has_left =
            connection.stage != Stage::Finalized && shared.settings.closing == Counts::Counts;
        if has_left && connection.running && !std::mem::replace(&mut connection.closed_early, true)
        {
            self.jobs[connection.job as usize].early_closes += 1;
        }
        if std::mem::take(&mut connection.open) && has_left {
            self.note_leaving(process, connection.stage, None, shared);
        }
    }

    pub fn handle_exit(&mut self, process: ProcessId, status: Status, shared: &mut Shared) {
        self.check_half_request(process, shared);
        let connection = &mut shared.connections[process.index()];
        if !std::mem::take(&mut connection.running) {
            return;
        }
        connection.open = false;
        let (at, stage) = (connection.job as usize, connection.stage);
        let is_preset = shared.settings.neighbour_statuses == NeighbourStatuses::Zeroed
            && self.jobs[at].early_closes > u32::from(connection.closed_early);
        let expected = match status {
            _ if is_preset => true,
            Status::SUCCESS => connection.killed || stage == Stage::Finalized,
            Status::KILLED => connection.killed,
            _ => false,
        };
        if !expected {
            self.note_leaving(process, stage, Some(status), shared);
        }
        self.jobs[at].running -= 1;
        if self.jobs[at].running == 0 {
            self.report(Call::Exit, &Up::Done(self.jobs[at].id), shared);
        }
    }

    fn note_leaving(
        &mut self,
        process: ProcessId,
        stage: Stage,
        status: Option<Status>,
        shared: &mut Shared,
    ) {
        self.report(Call::Exit, &Up::Left(process, stage, status), shared);
        let (settings, own) = (shared.settings, shared.connections[process.index()].job as usize);
        let Some(text) = departure(stage, status).filter(|_| !self.jobs[own].is_cleared) else {
            return;
        };
        let jobs = match settings.early_leave {
            EarlyLeave::KillsNode => 0..self.jobs.len(),
            EarlyLeave::KillsNeighbours => own..own + 1,
            EarlyLeave::EndsJob | EarlyLeave::Ignored => return,
        };
        let mut victims = Vec::new();
        for at in jobs {
            self.jobs[at].is_cleared = true;
            for &victim in shared.jobs[self.jobs[at].id].on_node(self.node) {
                let connection = &mut shared.connections[victim.index()];
                if connection.running && !connection.killed {
                    let is_excused =
                        at == own && victim != process && settings.killed_ranks == Counts::Ignored;
                    (connection.open, connection.killed) = (false, is_excused);
                    victims.push(victim);
                }
            }
        }
        if !victims.is_empty() {
            shared.outbox.alarm(Alarm::Error, Party::Process(process), text);
        }
        victims.into_iter().for_each(|victim| shared.outbox.push(Output::Kill(victim)));
    }
}
