//! The requests that a proxy objects to, and what it does about them.

use super::requests::Served;
use super::{Asker, Proxy};
use crate::client::LIBRARY_FIELD;
use crate::request::Opened;
use crate::server::control::{Stage, garbled};
use crate::server::dialect::Detail;
use crate::server::{Alarm, Output, Party, Shared, Violation, consequence};
use crate::settings::{Access, Init, Reaction, UnendedField, WaitFlag};
use crate::wire::{Frame, Quoted, Wire, WireError, integer};
use crate::{Answer, Call, Envelope, ProcessId, Request, Settings, Status, Version};

const BYPASS: &str = "spoke PMI past the model's library, and the wire behind that is not known; link \
    the program with -lpmi or -lpmi2 from `pmisim lib`, or have it load libpmi.so or libpmi2.so, and let \
    no rpath or LD_LIBRARY_PATH lead to another model's";

/// Why a request is not served, and what follows. Boxed, as every request passes through results
/// that could hold one.
#[derive(Debug)]
pub(super) struct Objection(Box<Grounds>);

#[derive(Debug)]
struct Grounds {
    reaction: Reaction,
    why: Violation,
    /// For an error reply.
    message: &'static str,
    detail: Detail<'static>,
}

impl Objection {
    #[cold]
    pub fn new(reaction: Reaction, why: Violation) -> Self {
        Self(Grounds { reaction, why, message: "not_supported", detail: Detail::default() }.into())
    }

    pub fn saying(mut self, message: &'static str) -> Self {
        self.0.message = message;
        self
    }

    pub fn naming(mut self, version: Version) -> Self {
        self.0.detail.version = Some(version);
        self
    }

    fn malformed(reaction: Reaction, why: Violation) -> Self {
        let mut objection = Self::new(reaction, why).saying("malformed_request");
        objection.0.detail.malformed = true;
        objection
    }
}

/// A broken protocol, whatever the model.
impl From<Violation> for Objection {
    fn from(why: Violation) -> Self {
        Self::new(Reaction::Disconnect, why)
    }
}

/// Objects unless `reaction` is to accept.
#[inline]
pub(super) fn unless_accepted(reaction: Reaction, why: impl FnOnce() -> String) -> Served {
    if reaction == Reaction::Accept { Ok(()) } else { Err(Objection::new(reaction, why())) }
}

impl Proxy {
    /// Serves a message, or objects to it.
    #[inline]
    pub(super) fn admit(&mut self, process: ProcessId, frame: Frame<'_>, shared: &mut Shared) {
        if !self.ignored.is_empty() {
            self.ignored.remove(&process);
        }
        let opened = open(frame, shared.settings);
        if let Err(objection) = self.try_admit(process, &opened, shared) {
            let asked = opened.ok().map(|opened| (opened.envelope, opened.call));
            self.object(process, asked, objection, shared);
        }
    }

    #[inline(always)]
    fn try_admit(
        &mut self,
        process: ProcessId,
        opened: &Result<Opened<'_>, WireError>,
        shared: &mut Shared,
    ) -> Served {
        let settings = shared.settings;
        self.check_opening(process, opened.as_ref().ok(), shared)?;
        let mut opened = opened
            .as_ref()
            .map_err(|error| Objection::new(settings.bad_bytes, garbled(error.clone())))?;
        let bad_field = |error| Objection::malformed(settings.bad_field, garbled(error));
        let (body, filled);
        if let Some(empty) = screen(opened, settings)? {
            body = [opened.frame.body, empty.as_bytes()].concat();
            filled = open(Frame { body: &body, ..opened.frame }, settings).map_err(bad_field)?;
            opened = &filled;
        }
        let mut request = opened.read().map_err(bad_field)?;
        if let (Request::GetNodeAttr { wait, .. }, WaitFlag::UpperCase) =
            (&mut request, settings.wait_flag)
        {
            *wait = opened.any(|name, value| name == b"wait" && value == b"TRUE");
        }
        self.serve(process, opened.envelope, request, shared)
    }

    /// The rules on what a connection starts with.
    #[inline]
    fn check_opening(
        &mut self,
        process: ProcessId,
        opened: Option<&Opened<'_>>,
        shared: &mut Shared,
    ) -> Served {
        let (settings, connection) = (shared.settings, &mut shared.connections[process.index()]);
        let (is_first, is_init) = (
            connection.stage == Stage::Started,
            opened.is_some_and(|opened| opened.call == Call::Init),
        );
        let is_own_library = |name: &[u8], value: &[u8]| {
            name == LIBRARY_FIELD.as_bytes() && integer(value) == Some(settings.library_number())
        };
        if is_first
            && settings.wire == Access::Private
            && !opened.is_some_and(|opened| opened.any(is_own_library))
        {
            shared.outbox.alarm(Alarm::Limit, Party::Process(process), BYPASS);
            return Err(Objection::new(Reaction::Teardown, BYPASS.into()));
        }
        if is_first && settings.init != Init::Required {
            connection.stage = Stage::Initialized;
        }
        match settings.init {
            Init::FirstMessage if is_first && !is_init => {
                let detail = Detail { malformed: true, ..Detail::default() };
                Asker::new(process, Envelope::default()).answer(
                    Call::Init,
                    Answer::failed("not_an_init"),
                    detail,
                    shared,
                );
                Err(Objection::new(Reaction::Ignore, "sent something else than init first".into()))
            }
            Init::FirstMessage
                if !is_first && self.jobs[connection.job as usize].version.is_none() =>
            {
                Err(Objection::new(Reaction::ProxyExits, "went on with no version agreed".into()))
            }
            Init::FirstMessage if !is_first && is_init => {
                unless_accepted(settings.unknown_command, || "called init twice".into())
            }
            _ => Ok(()),
        }
    }

    /// Carries out an objection. `asked` is what a reply would answer, if that can be told.
    #[cold]
    pub(super) fn object(
        &mut self,
        process: ProcessId,
        asked: Option<(Envelope<'_>, Call)>,
        objection: Objection,
        shared: &mut Shared,
    ) {
        let Grounds { reaction, why, message, detail } = *objection.0;
        let asked = asked.filter(|asked| !matches!(asked.1, Call::Other | Call::Abort));
        let (alarm, outcome) = match (reaction, asked) {
            (Reaction::Refuse, Some((envelope, call))) => {
                return Asker::new(process, envelope).answer(
                    call,
                    Answer::failed(message),
                    detail,
                    shared,
                );
            }
            (Reaction::Pretend, Some((envelope, call))) => {
                let reads =
                    matches!(call, Call::Get | Call::GetJobAttr | Call::GetNodeAttr | Call::Lookup);
                let answer = if reads { Answer::Absent } else { Answer::Done };
                return Asker::new(process, envelope).answer(call, answer, detail, shared);
            }
            (Reaction::Accept | Reaction::Refuse | Reaction::Pretend | Reaction::Ignore, _) => {
                let why = format!("the proxy does not answer a rank that {why}");
                self.ignored.insert(process, (asked.map_or(Call::Other, |asked| asked.1), why));
                return;
            }
            (Reaction::Disconnect, _) => return self.reject(process, why, shared),
            _ => consequence(reaction),
        };
        shared.outbox.alarm(alarm, Party::Process(process), format!("{why}, and {outcome}"));
        shared.connections[process.index()].open = false;
        match reaction {
            Reaction::RootCrashes => shared.outbox.push(Output::Finished(Status::SEGFAULTED)),
            Reaction::ProxyExits | Reaction::ProxyCrashes => {
                self.orphaned = true;
                shared.outbox.push(Output::Died(self.node));
            }
            _ => self.quit(process, shared),
        }
    }
}

/// Reads the command by the model's grammar.
#[inline(always)]
pub(super) fn open<'a>(mut frame: Frame<'a>, settings: &Settings) -> Result<Opened<'a>, WireError> {
    if frame.wire == Wire::One {
        return Opened::new(frame, settings.spaces);
    }
    let length = match settings.unended_field {
        UnendedField::Kept => frame.body.len(),
        _ if frame.body.ends_with(b";") => frame.body.len(),
        UnendedField::Shortened => frame.body.len().saturating_sub(1),
        UnendedField::Dropped => {
            frame.body.iter().rposition(|&byte| byte == b';').map_or(0, |at| at + 1)
        }
    };
    frame.body = &frame.body[..length];
    Opened::new(frame, settings.semicolons)
}

/// Holds a request against the model's rules. Gives the missing fields that are taken as empty,
/// as they would be written.
#[inline]
fn screen(opened: &Opened<'_>, settings: &Settings) -> Result<Option<Box<str>>, Objection> {
    let (wire, body) = (opened.frame.wire, Quoted(opened.frame.body));
    if let Some(rule) = settings.missing_commands.of(wire, opened.call).next() {
        unless_accepted(rule.reaction, || format!("sent a command that the server lacks, {body}"))?;
    }
    if opened.call == Call::Other {
        return Err(Objection::new(
            settings.unknown_command,
            format!("sent an unknown command in {body}"),
        ));
    }
    if settings.bare_request != Reaction::Accept && wire == Wire::Two && !opened.any(|_, _| true) {
        return Err(Objection::malformed(
            settings.bare_request,
            format!("sent a request with no fields, {body}"),
        ));
    }
    if settings.empty_value != Reaction::Accept && opened.any(|_, value| value.is_empty()) {
        return Err(Objection::malformed(
            settings.empty_value,
            format!("sent an empty value in {body}"),
        ));
    }
    let mut empty = String::new();
    for rule in settings.missing_fields.of(wire, opened.call) {
        let (name, wanted) = rule
            .field
            .split_once('=')
            .map_or((&*rule.field, None), |(name, value)| (name, Some(value)));
        let fits = |value: &[u8]| {
            wanted.is_none_or(|wanted| value.eq_ignore_ascii_case(wanted.as_bytes()))
        };
        if name.is_empty() || opened.any(|field, value| field == name.as_bytes() && fits(value)) {
            continue;
        } else if rule.reaction != Reaction::Accept {
            return Err(Objection::malformed(
                rule.reaction,
                format!("sent no `{}` in {body}", rule.field),
            ));
        }
        empty += &if wire == Wire::One { format!(" {name}=") } else { format!("{name}=;") };
    }
    Ok((!empty.is_empty()).then(|| empty.into()))
}
