//! The steps that go past the client, and note what they see.

use std::collections::{BTreeMap, BTreeSet};

use pmisim_proto::client::Error;
use pmisim_proto::wire::{Frame, Quoted};
use pmisim_proto::{Call, Reply, Request};

use super::{Run, facts};
use crate::caller::Link;
use crate::export::Deed;
use crate::script::process::State;
use crate::script::step::{Action, Framing, Sight, Step};
use crate::script::template::{DIRECTORY, Template};
use crate::{Launch, Verdict, printable};

impl Run<'_, '_, '_, '_> {
    pub(super) fn write(&mut self, thread: usize, framing: Framing, text: &Template) -> Call {
        let text = text.to_vec(&facts(self.state, thread, &self.turn));
        let bytes = match framing {
            Framing::None => text,
            Framing::Line => [&text, &b"\n"[..]].concat(),
            Framing::LengthLeft => [format!("{:<6}", text.len()).into_bytes(), text].concat(),
            Framing::LengthRight => [format!("{:>6}", text.len()).into_bytes(), text].concat(),
        };
        let request = Frame::first(&bytes).and_then(|frame| Request::decode(frame).ok());
        let call = request.as_ref().map_or(Call::Other, |(_, request)| request.call());
        if self.state.caller.link == Link::Open {
            request
                .iter()
                .for_each(|(_, request)| _ = self.turn.port.observe(self.turn.process, request));
            self.turn.port.send(self.turn.process, call, &bytes);
        }
        call
    }

    pub(super) fn start_read(&mut self, thread: usize, call: Call) {
        if self.state.caller.link != Link::Open {
            return self.finish_read(thread, None, None);
        }
        self.state.extra().reads += 1;
        let read = self.state.extra().reads;
        self.state.thread(thread).state = State::Reading(call, read);
        if let Some(patience) = self.shared.script.patience {
            self.turn.port.wake(
                self.turn.process,
                patience,
                (thread as u64) << 32 | u64::from(read),
            );
        }
    }

    pub(super) fn finish_read(
        &mut self,
        thread: usize,
        frame: Option<Frame<'_>>,
        reply: Option<Reply<'_>>,
    ) {
        let label = self.step(thread).map_or("", Step::label);
        self.turn.port.note(
            self.turn.process,
            label,
            frame.map_or(&b"<closed>"[..], |frame| frame.body).to_vec(),
        );
        let Some(frame) = frame else {
            return self.die(
                Verdict::Error,
                format!("failed in `{}`: {}", printable(label), Error::Closed),
            );
        };
        reply.iter().for_each(|reply| self.learn(reply.call, &reply.answer));
        (self.state.extra().raw_reply, self.state.extra().silences) = (frame.body.to_vec(), 0);
        self.finish_step(thread);
    }

    /// After one silence the rank goes on, so a late reply shows up under the next step.
    pub(super) fn give_up_read(&mut self, thread: usize) {
        let label = self.step(thread).map_or("", Step::label);
        self.turn.port.note(self.turn.process, label, b"<no reply>".to_vec());
        self.state.extra().raw_reply.clear();
        self.state.extra().silences += 1;
        if self.state.extra().silences == 2 {
            return self.die(
                Verdict::Error,
                format!("gave up in `{}`, having had no reply twice", printable(label)),
            );
        }
        self.finish_step(thread);
    }

    pub(super) fn look(&mut self, sight: Sight) -> Vec<u8> {
        let (jobs, process) = (self.turn.port.jobs(), self.turn.process);
        let app = &jobs.job_of(process).apps[jobs.identity(process).appnum as usize];
        match sight {
            Sight::Args => app.args.join(&b'\n'),
            Sight::Cwd => app.info("wdir").unwrap_or(DIRECTORY.as_bytes()).to_vec(),
            Sight::Env => {
                let mut names: BTreeSet<_> = self.environment().into_keys().collect();
                names.retain(|name| name.starts_with("PMI_") || name.starts_with("MPI_"));
                Vec::from_iter(names).join(" ").into_bytes()
            }
        }
    }

    /// Tells an export of a step that begins. Threads get their replies in no fixed order.
    #[cold]
    pub(super) fn transcribe(&mut self, thread: usize, step: &Step) {
        let (process, facts) = (self.turn.process, facts(self.state, thread, &self.turn));
        let begins = |checks| Deed::Step { process, label: step.label().to_owned(), checks };
        let deed = || match &step.action {
            Action::Call(call) if thread == 0 => {
                begins((call.succeeds.is_some(), call.value.is_some()))
            }
            Action::Expect(wanted) => Deed::Expects(process, None, wanted.to_vec(&facts)),
            Action::Look(sight, Some(wanted)) => {
                Deed::Expects(process, Some(*sight), wanted.to_vec(&facts))
            }
            Action::Sleep(time) => Deed::Sleeps(process, *time),
            _ => begins((false, false)),
        };
        self.turn.port.network.transcribe(deed);
    }

    /// Quotes both, if `seen` does not contain `wanted`.
    pub(super) fn lack(&self, thread: usize, seen: &[u8], wanted: &Template) -> Option<String> {
        let wanted = wanted.to_vec(&facts(self.state, thread, &self.turn));
        let has_it = wanted.is_empty() || seen.windows(wanted.len()).any(|part| part == wanted);
        (!has_it).then(|| format!("{}, which lacks {}", Quoted(seen), Quoted(&wanted)))
    }

    /// What is wrong with a variable, if anything is.
    pub(super) fn misread_variable(
        &mut self,
        thread: usize,
        name: &str,
        wanted: Option<&Template>,
    ) -> Option<String> {
        let wanted = wanted.map(|value| value.to_vec(&facts(self.state, thread, &self.turn)));
        let found = self.environment().remove(name).map(String::into_bytes);
        let show = |value: Option<Vec<u8>>| {
            value.map_or("unset".to_owned(), |value| format!("set to {}", Quoted(&value)))
        };
        (found != wanted).then(|| {
            format!("has {} {}, but needs it {}", printable(name), show(found), show(wanted))
        })
    }

    fn environment(&mut self) -> BTreeMap<String, String> {
        let (jobs, settings) = (self.turn.port.jobs(), self.turn.port.settings);
        let launch = Launch {
            process: self.turn.process,
            jobs,
            settings,
            env: &self.state.extra().env,
            close_fd: false,
        };
        let mut inherited = self.shared.script.env.clone();
        inherited.retain(|name, _| launch.inherits(name) && !launch.clears(name));
        inherited.insert("PMI_FD".to_owned(), "3".to_owned());
        launch.environment(inherited)
    }
}
