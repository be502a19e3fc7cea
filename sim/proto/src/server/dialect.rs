//! Puts what the server knows into the words that its model has for it.

use super::{Alarm, Jobs, Lane, Outbox, Output, Party};
use crate::settings::{Form, Hole, LengthHeader, Template, ThreadIds, UniverseSize};
use crate::wire::{Wire, push_decimal};
use crate::{Answer, Call, Envelope, ProcessId, Reply, Settings, Version};

/// What the server can tell one process.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub settings: &'a Settings,
    pub jobs: &'a Jobs,
    pub process: ProcessId,
}

/// What a dialect may want to say of a failed call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Detail<'a> {
    /// The key or name that the failure is about.
    pub subject: &'a [u8],
    /// The version to name in refusing an `init`.
    pub version: Option<Version>,
    pub malformed: bool,
}

impl<'a> Detail<'a> {
    pub fn about(subject: &'a [u8]) -> Self {
        Self { subject, ..Self::default() }
    }
}

impl Facts<'_> {
    #[inline(always)]
    pub fn answer(
        self,
        mut envelope: Envelope<'_>,
        reply: &Reply<'_>,
        detail: Detail<'_>,
        outbox: &mut Outbox,
    ) {
        let settings = self.settings;
        envelope.thrid = envelope.thrid.filter(|_| settings.thread_ids == ThreadIds::Echoed);
        let form = match reply.answer {
            Answer::Failed(_) if detail.malformed => Form::Malformed,
            Answer::Failed(_) => Form::Refusal,
            Answer::Absent => Form::Absent,
            _ => Form::Reply,
        };
        let mut length = 0;
        outbox.send(Lane::Reply(self.process), reply.call, |out| {
            let start = out.len();
            let mut writer = match settings.replies.layout(form, envelope.wire, reply.call) {
                None => reply.write(envelope, out),
                Some(fields) => {
                    let mut writer = envelope.open(reply.call, true, out);
                    let fill = |hole, out: &mut _| self.fill_reply(hole, reply, detail, out);
                    fields.iter().for_each(|field| {
                        writer.raw(&field.name, |out| field.value.expand(out, fill))
                    });
                    writer
                }
            };
            match (envelope.wire, settings.length_header) {
                (Wire::Two, LengthHeader::Right) => writer.end_justified_right(),
                _ => writer.end(),
            }
            length = out.len() - start;
            if length > settings.longest_reply.0 {
                out.truncate(start);
            }
        });
        if length > settings.longest_reply.0 {
            self.overflow(reply.call, length, outbox);
        }
    }

    #[cold]
    fn overflow(self, call: Call, length: usize, outbox: &mut Outbox) {
        let (node, room) = (self.jobs.seat(self.process).node, self.settings.longest_reply.0);
        let text = format!(
            "failed an assertion: its {call} reply has {length} bytes, and room for {room}"
        );
        outbox.alarm(Alarm::Assertion, Party::Proxy(node), text);
        outbox.push(Output::Died(node));
    }

    /// The value of a defined key, job attribute or variable, if it has one for this process.
    #[inline]
    pub fn expand<'o>(self, template: &Template, out: &'o mut Vec<u8>) -> Option<&'o [u8]> {
        out.clear();
        template.expand(out, |hole, out| self.fill(hole, out)).map(|()| &**out)
    }

    pub fn universe_size(self) -> i64 {
        match self.settings.universe_size {
            UniverseSize::Unknown => -1,
            UniverseSize::JobSize => self.jobs.job_of(self.process).size().into(),
        }
    }

    fn fill_reply(
        self,
        hole: Hole,
        reply: &Reply<'_>,
        detail: Detail<'_>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let version = if let Answer::Version(version) = reply.answer {
            Some(version)
        } else {
            detail.version
        };
        match (hole, &reply.answer) {
            (Hole::Value, Answer::Value(value)) => out.extend_from_slice(value),
            (Hole::Value, Answer::Number(number)) => push_decimal(out, *number),
            // A plain barrier is the one with tag 0.
            (Hole::Value, Answer::Done) if reply.call == Call::Barrier => out.push(b'0'),
            (Hole::Subject, _) => out.extend_from_slice(detail.subject),
            (Hole::Version, _) => push_decimal(out, version?.0.into()),
            (Hole::Subversion, _) => push_decimal(out, version?.1.into()),
            _ => self.fill(hole, out)?,
        }
        Some(())
    }

    fn fill(self, hole: Hole, out: &mut Vec<u8>) -> Option<()> {
        let (jobs, node) = (self.jobs, self.jobs.seat(self.process).node);
        let job = jobs.job_of(self.process);
        let mut text = |text: &[u8]| {
            out.extend_from_slice(text);
            Some(())
        };
        let number: i64 = match hole {
            Hole::Job => return text(&job.kvsname),
            Hole::Spawner => return text(&jobs.job_of(job.parent?).kvsname),
            Hole::Mapping => return text(job.mapping.as_ref()?),
            Hole::Node => return text(jobs.hosts.name(node).as_bytes()),
            Hole::Host => return text(jobs.hosts.machine().as_bytes()),
            Hole::AppSizes => {
                let sizes: Vec<_> = job.apps.iter().map(|app| app.size.to_string()).collect();
                return text(sizes.join(",").as_bytes());
            }
            Hole::Rank => jobs.told(self.process).rank.0.into(),
            Hole::NodeId => node.0.into(),
            Hole::Size => job.size().into(),
            Hole::Appnum => jobs.identity(self.process).appnum.into(),
            Hole::Spawned => job.parent.map(|_| 1)?,
            Hole::Universe => self.universe_size(),
            Hole::LocalRank => {
                job.on_node(node).partition_point(|&other| other < self.process) as i64
            }
            Hole::LocalSize => job.on_node(node).len() as i64,
            Hole::KvsnameMax => self.settings.kvsname_max.into(),
            Hole::KeyMax => self.settings.key_max.into(),
            Hole::ValueMax => self.settings.value_max.into(),
            Hole::Value | Hole::Subject | Hole::Version | Hole::Subversion => return None,
        };
        push_decimal(out, number);
        Some(())
    }
}

impl Jobs {
    /// The variables that the model's launcher gives a process, `PMI_FD` aside.
    pub fn variables<'s>(
        &self,
        process: ProcessId,
        settings: &'s Settings,
    ) -> Vec<(&'s str, String)> {
        let (facts, mut buffer) = (Facts { settings, jobs: self, process }, Vec::new());
        let variables =
            settings.variables.0.iter().filter(|_| !self.is_observed()).filter_map(|variable| {
                let value = String::from_utf8_lossy(facts.expand(&variable.value, &mut buffer)?);
                Some((variable.name.as_str(), value.into_owned()))
            });
        variables.collect()
    }
}
