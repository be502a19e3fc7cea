//! How the root hears of processes that end, ends jobs, and comes to the launcher's status.

use super::Root;
use crate::server::control::{Down, Stage};
use crate::server::{Alarm, Lane, Output, Party, Shared, Violation, departure, how};
use crate::settings::{Counts, EarlyLeave, ExitStatus, FailedNode};
use crate::{Call, JobId, NodeId, ProcessId, Settings, Status};

/// The statuses so far.
#[derive(Debug, Default)]
pub(super) struct Tally {
    /// A status that the ranks' own cannot change.
    fixed: Option<Status>,
    highest: u8,
    codes: u8,
    signals: u8,
}

impl Tally {
    pub fn fix(&mut self, status: Option<Status>) {
        self.fixed = self.fixed.or(status);
    }

    pub fn note(&mut self, status: Status, settings: &Settings) {
        match status {
            Status::Exited(code) => self.codes |= code,
            Status::Signalled(signal) => {
                self.signals |= signal;
                self.fix(settings.signal_status.0);
            }
        }
        self.highest = self.highest.max(status.code());
        if settings.exit_status == ExitStatus::First && status != Status::SUCCESS {
            self.fix(Some(Status::Exited(status.code())));
        }
    }

    fn result(&self, ending: bool, settings: &Settings) -> Status {
        self.fixed.unwrap_or(Status::Exited(match settings.exit_status {
            ExitStatus::First => ending.into(),
            ExitStatus::Highest => self.highest,
            ExitStatus::BitwiseOr if self.signals != 0 => self.signals,
            ExitStatus::BitwiseOr => self.codes,
        }))
    }
}

impl Root {
    pub(super) fn left(
        &mut self,
        process: ProcessId,
        stage: Stage,
        status: Option<Status>,
        shared: &mut Shared,
    ) {
        let (seat, settings) = (shared.jobs.seat(process), shared.settings);
        if self.jobs[seat.job.index()].killed && !self.ending {
            return;
        }
        if let Some(status) = status {
            self.note_status(seat.job, seat.node, status, settings);
        }
        match departure(stage, status) {
            Some(text) => self.leave_early(process, text, shared),
            // A job that is no PMI program never calls init, and that is no fault.
            None if stage == Stage::Started && settings.leaving_before_init == Counts::Counts => {
                self.jobs[seat.job.index()].absentee.get_or_insert((process, status));
                self.check_absentee(seat.job, shared);
            }
            None => {}
        }
    }

    pub(super) fn note_status(
        &mut self,
        job: JobId,
        node: NodeId,
        status: Status,
        settings: &Settings,
    ) {
        if job == JobId(0) || settings.spawned_status == Counts::Counts {
            self.tally.note(status, settings);
        }
        let has_failed = match settings.failed_node {
            FailedNode::Ignored => false,
            FailedNode::Signalled => matches!(status, Status::Signalled(_)),
            FailedNode::Failed => status != Status::SUCCESS,
        };
        self.jobs[job.index()].failed.extend(has_failed.then_some(node));
    }

    /// Ranks can wait for each other outside PMI, where no server sees it. So once one rank has
    /// called init, all must.
    pub(super) fn check_absentee(&mut self, job: JobId, shared: &mut Shared) {
        let job = &mut self.jobs[job.index()];
        if let Some((process, status)) = job.absentee.take_if(|_| job.joined && !job.killed) {
            self.leave_early(process, format!("{} before init", how(status)), shared);
        }
    }

    fn leave_early(&mut self, process: ProcessId, text: String, shared: &mut Shared) {
        if shared.settings.early_leave == EarlyLeave::EndsJob && !self.ending {
            shared.outbox.alarm(Alarm::Error, Party::Process(process), text);
            self.end(None, shared);
        }
    }

    pub(super) fn kill(&mut self, id: JobId, shared: &mut Shared) {
        let job = &mut self.jobs[id.index()];
        if !std::mem::replace(&mut job.killed, true) {
            for &node in &job.running {
                self.links[node.index()].order(
                    node,
                    Call::Exit,
                    &Down::Kill(id),
                    &mut shared.outbox,
                );
            }
        }
    }

    /// Kills every job. With no status, a process's own may still come in.
    pub(super) fn end(&mut self, status: Option<Status>, shared: &mut Shared) {
        self.tally.fix(status);
        if !std::mem::replace(&mut self.ending, true) {
            (0..shared.jobs.count()).for_each(|job| self.kill(JobId(job), shared));
        }
    }

    pub(super) fn tear_down(&mut self, shared: &mut Shared) {
        self.end(Some(shared.settings.teardown_status), shared);
    }

    /// Takes a proxy's word that it has begun a teardown.
    pub(super) fn hear_quit(&mut self, shared: &mut Shared) {
        if shared.settings.late_teardown == Counts::Counts {
            self.tally.fixed = None;
        }
        self.tear_down(shared);
    }

    pub(super) fn crash(&self, shared: &mut Shared) {
        shared.outbox.push(Output::Finished(Status::SEGFAULTED));
    }

    pub(super) fn done(&mut self, node: NodeId, job: JobId, shared: &mut Shared) {
        let job = &mut self.jobs[job.index()];
        if !job.running.remove(&node) {
            return;
        }
        self.running -= usize::from(job.running.is_empty());
        if self.running == 0 {
            shared.outbox.push(Output::Finished(self.tally.result(self.ending, shared.settings)));
        } else if job.failed.remove(&node) && !self.ending {
            self.tear_down(shared);
        }
    }

    pub fn lose(&mut self, node: NodeId, violation: Violation, shared: &mut Shared) {
        if !std::mem::replace(&mut self.links[node.index()].lost, true) {
            shared.outbox.alarm(Alarm::Error, Party::Proxy(node), violation);
            shared.outbox.push(Output::Close(Lane::Down(node)));
            self.end(shared.settings.lost_proxy_status.0, shared);
            (0..shared.jobs.count()).for_each(|job| self.done(node, JobId(job), shared));
        }
    }
}
