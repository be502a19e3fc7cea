//! What a server answers, in either wire format and in the dialects of real servers.

use crate::wire::{Field, Fields, Frame, Wire, WireError, Writer};
use crate::{Call, Envelope, Rank, Text, Version};

/// The sizes of the buffers for a job's name, a key and a value, each with its final NUL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are named above")]
pub struct Maxes {
    pub kvsname: u32,
    pub key: u32,
    pub value: u32,
}

impl Default for Maxes {
    /// What Hydra advertises for PMI-1, and what PMI-2's header fixes for keys and values.
    fn default() -> Self {
        Self { kvsname: 256, key: 64, value: 1024 }
    }
}

/// A process's place in its job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// Its rank.
    pub rank: Rank,
    /// The number of ranks in the job.
    pub size: u32,
    /// Which of the job's programs it runs, or [`NO_APPNUM`](Self::NO_APPNUM).
    pub appnum: u32,
}

impl Identity {
    /// What a client believes if the server does not say, which it does with -1.
    pub const NO_APPNUM: u32 = u32::MAX;
}

/// The content of a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    /// Success with nothing to add.
    Done,
    /// The call failed, with the server's message if it gave one.
    Failed(Text<'a>),
    /// PMI-2's successful answer that a key or attribute has no value. PMI-1 just fails.
    Absent,
    /// A value, a port, or a job's name.
    Value(Text<'a>),
    /// The application number, the universe size or a barrier's tag.
    Number(i64),
    /// The version that the server will speak.
    Version(Version),
    /// The server's limits.
    Maxes(Maxes),
    /// Who the caller is, and the name of the job that spawned it.
    Identity(Identity, Option<Text<'a>>),
    /// One of the lines that follow `initack`: `size`, `rank` or `debug`.
    Set(&'static str, u32),
    /// The caller's position in the ring, then its left and right neighbours' values.
    Ring(u32, Text<'a>, Text<'a>),
}

impl Answer<'_> {
    /// A failure. PMI-1 has no quoting, so by custom the message has underscores for spaces.
    pub fn failed(message: &'static str) -> Self {
        Self::Failed(message.as_bytes().into())
    }

    /// The same answer, free of the buffer that it was read from.
    pub fn into_owned(self) -> Answer<'static> {
        let own = |text: Text<'_>| Text::Owned(text.into_owned());
        match self {
            Self::Done => Answer::Done,
            Self::Failed(message) => Answer::Failed(own(message)),
            Self::Absent => Answer::Absent,
            Self::Value(value) => Answer::Value(own(value)),
            Self::Number(number) => Answer::Number(number),
            Self::Version(version) => Answer::Version(version),
            Self::Maxes(maxes) => Answer::Maxes(maxes),
            Self::Identity(identity, spawner) => Answer::Identity(identity, spawner.map(own)),
            Self::Set(name, value) => Answer::Set(name, value),
            Self::Ring(position, left, right) => Answer::Ring(position, own(left), own(right)),
        }
    }
}

/// A reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply<'a> {
    /// The call that it answers.
    pub call: Call,
    /// Its content.
    pub answer: Answer<'a>,
}

impl<'a> Reply<'a> {
    /// The tag of the barrier that it releases, if it says.
    #[inline]
    pub fn tag(&self) -> Option<i64> {
        if let (Call::Barrier, Answer::Number(tag)) = (self.call, &self.answer) {
            Some(*tag)
        } else {
            None
        }
    }

    /// Reads a reply. A missing `rc` means success, as from Hydra before 4.1.
    #[inline(always)]
    pub fn decode(frame: Frame<'a>) -> Result<(Envelope<'a>, Self), WireError> {
        let (command, fields) = Fields::open(frame)?;
        let call = match frame.wire {
            Wire::One => Call::of_reply1(command),
            Wire::Two => Call::of_reply2(command),
        };
        let (call, answer) = match call {
            Some(call) => (call, Self::read(call, &fields)?),
            None if command == b"set" => (Call::InitAck, Self::read_set(&fields)?),
            None => return Err(fields.invalid("an unknown reply")),
        };
        Ok((Envelope::read(frame.wire, &fields), Self { call, answer }))
    }

    #[inline(always)]
    fn read(call: Call, f: &Fields<'a>) -> Result<Answer<'a>, WireError> {
        // Evaluates to the named fields, unless `rc` reports a failure.
        macro_rules! pick {
            ($($name:literal),*) => {{
                let [rc, picked @ ..] = f.pick(["rc", $($name),*]);
                if f.number_or(rc, 0_i64)? != 0 {
                    let [msg, errmsg] = f.pick(["msg", "errmsg"]);
                    return Ok(Answer::Failed(f.optional(msg.or(errmsg)).unwrap_or_default()));
                }
                picked
            }};
        }
        let value = |value: Field<'a>, found: Field<'a>| match found.raw {
            Some(_) if !found.is_true() => Ok(Answer::Absent),
            _ => f.text(value).map(Answer::Value),
        };
        Ok(match call {
            // Slurm's PMI-1 name service sends no `rc`.
            Call::Publish | Call::Unpublish | Call::Lookup
                if f.pick(["info"])[0].raw == Some(b"fail") =>
            {
                Answer::failed("")
            }
            Call::Init => {
                let [major, minor] = pick!("pmi_version", "pmi_subversion");
                Answer::Version(Version(f.number(major)?, f.number(minor)?))
            }
            Call::FullInit => {
                let [rank, size, appnum, spawner] =
                    pick!("rank", "size", "appnum", "spawner-jobid");
                let (rank, size) = (Rank(f.number(rank)?), f.number(size)?);
                let appnum =
                    u32::try_from(f.number_or(appnum, 0_i64)?).unwrap_or(Identity::NO_APPNUM);
                Answer::Identity(Identity { rank, size, appnum }, f.optional(spawner))
            }
            Call::Maxes => {
                let [kvsname, key, value] = pick!("kvsname_max", "keylen_max", "vallen_max");
                let (kvsname, key) = (f.number(kvsname)?, f.number(key)?);
                Answer::Maxes(Maxes { kvsname, key, value: f.number(value)? })
            }
            Call::Appnum => Answer::Number(f.number(pick!("appnum")[0])?),
            Call::UniverseSize => Answer::Number(f.number(pick!("size")[0])?),
            Call::Barrier => match pick!("tag") {
                [Field { raw: None, .. }] => Answer::Done,
                [tag] => Answer::Number(f.number(tag)?),
            },
            Call::Kvsname => {
                let [kvsname, jobid] = pick!("kvsname", "jobid");
                Answer::Value(f.text(kvsname.or(jobid))?)
            }
            Call::Get | Call::GetJobAttr | Call::GetNodeAttr => {
                let [text, found] = pick!("value", "found");
                value(text, found)?
            }
            Call::Lookup => {
                let [port, text, found] = pick!("port", "value", "found");
                value(port.or(text), found)?
            }
            Call::Spawn => f.optional(pick!("jobid")[0]).map_or(Answer::Done, Answer::Value),
            Call::Ring => {
                let [count, left, right] = pick!("ring-count", "ring-left", "ring-right");
                Answer::Ring(f.number(count)?, f.text(left)?, f.text(right)?)
            }
            _ => {
                let [] = pick!();
                Answer::Done
            }
        })
    }

    fn read_set(fields: &Fields<'a>) -> Result<Answer<'a>, WireError> {
        const NAMES: [&str; 3] = ["size", "rank", "debug"];
        match NAMES.into_iter().zip(fields.pick(NAMES)).find(|(_, field)| field.raw.is_some()) {
            Some((name, field)) => Ok(Answer::Set(name, fields.number(field)?)),
            None => Err(fields.invalid("no `size`, `rank` or `debug`")),
        }
    }

    /// Appends the reply to `out`, with every field that any known client insists on.
    #[inline]
    pub fn encode(&self, envelope: Envelope<'_>, out: &mut Vec<u8>) {
        self.write(envelope, out).end();
    }

    /// Writes the fields and leaves the message open for more.
    #[inline(always)]
    pub(crate) fn write<'o>(&self, envelope: Envelope<'_>, out: &'o mut Vec<u8>) -> Writer<'o> {
        if let Answer::Set(name, value) = self.answer {
            let mut writer = Writer::new(out, Wire::One, b"set");
            writer.number(name, value);
            return writer;
        }
        let mut writer = envelope.open(self.call, true, out);
        let (one, w) = (writer.wire() == Wire::One, &mut writer);
        match (&self.answer, self.call) {
            (Answer::Failed(message), _) if message.is_empty() => w.number("rc", -1),
            (Answer::Failed(message), _) => {
                w.number("rc", -1).text(if one { "msg" } else { "errmsg" }, message)
            }
            (Answer::Absent, _) if one => w.number("rc", -1).text("msg", b"not_found"),
            // Hydra sends no `rc` here.
            (Answer::Done, Call::InitAck) => w,
            _ => self.write_success(w.text("rc", b"0")),
        };
        writer
    }

    #[inline(always)]
    fn write_success<'w, 'o>(&self, w: &'w mut Writer<'o>) -> &'w mut Writer<'o> {
        let one = w.wire() == Wire::One;
        match (&self.answer, self.call) {
            (Answer::Done, Call::Connect) => w.flag("kvscopy", false),
            (Answer::Done | Answer::Failed(_) | Answer::Set(..), _) => w,
            (Answer::Absent, _) => w.flag("found", false),
            (Answer::Value(name), Call::Kvsname) if one => w.text("kvsname", name),
            (Answer::Value(_), Call::Spawn) if one => w,
            (Answer::Value(name), Call::Kvsname) => w.text("jobid", name),
            (Answer::Value(name), Call::Spawn) => w.text("jobid", name).number("nerrs", 0),
            (Answer::Value(port), Call::Lookup) if one => w.text("port", port),
            // MPICH's client reads `port` and Slurm's reads `value`.
            (Answer::Value(port), Call::Lookup) => {
                w.flag("found", true).text("port", port).text("value", port)
            }
            (Answer::Value(value), _) if one => w.text("value", value),
            (Answer::Value(value), _) => w.flag("found", true).text("value", value),
            (Answer::Number(appnum), Call::Appnum) => w.number("appnum", *appnum),
            (Answer::Number(tag), Call::Barrier) => w.number("tag", *tag),
            (Answer::Number(size), _) => w.number("size", *size),
            (Answer::Version(version), _) => {
                w.number("pmi_version", version.0).number("pmi_subversion", version.1)
            }
            (Answer::Maxes(maxes), _) => w
                .number("kvsname_max", maxes.kvsname)
                .number("keylen_max", maxes.key)
                .number("vallen_max", maxes.value),
            (Answer::Identity(identity, spawner), _) => {
                w.number("pmi-version", 2).number("pmi-subversion", 0);
                w.number("rank", identity.rank.0).number("size", identity.size);
                w.number("appnum", identity.appnum);
                if let Some(spawner) = spawner {
                    w.text("spawner-jobid", spawner);
                }
                w.flag("debugged", false).flag("pmiverbose", false)
            }
            (Answer::Ring(position, left, right), _) => {
                w.number("ring-count", *position).text("ring-left", left).text("ring-right", right)
            }
        }
    }
}
