//! What a client asks, in either wire format.

use std::fmt;

use crate::settings::Separator;
use crate::wire::{Field, Fields, Frame, Wire, WireError, Writer, find, integer, push_decimal};
use crate::{Call, Rank, Spawn, Text};

/// A protocol version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8, pub u8);

impl Version {
    /// PMI-1.1, which MPICH asks for by default.
    pub const V1_1: Self = Self(1, 1);
    /// PMI-1.2, which adds group barriers.
    pub const V1_2: Self = Self(1, 2);
    /// PMI-2.
    pub const V2: Self = Self(2, 0);
    /// The versions that exist.
    pub const ALL: [Self; 4] = [Self(1, 0), Self::V1_1, Self::V1_2, Self::V2];

    /// The format of the messages that follow `init`.
    #[inline]
    pub fn wire(self) -> Wire {
        if self.0 == 2 { Wire::Two } else { Wire::One }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Who takes part in a barrier.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    /// The whole job.
    #[default]
    World,
    /// The job's ranks on the caller's node.
    Node,
    /// These ranks, ascending and distinct.
    Ranks(Box<[Rank]>),
}

impl Group {
    /// The group of `ranks`, in whatever order they are named.
    pub fn of(ranks: impl IntoIterator<Item = Rank>) -> Self {
        let mut ranks: Vec<Rank> = ranks.into_iter().collect();
        ranks.sort_unstable();
        ranks.dedup();
        Self::Ranks(ranks.into())
    }

    /// Reads `group=MEMBERS:TAG`, if the message has it.
    pub(crate) fn read<'a>(
        fields: &Fields<'a>,
        field: Field<'a>,
    ) -> Result<(Self, Option<u32>), WireError> {
        let Some(raw) = field.raw else { return Ok((Self::World, None)) };
        let mut parts = raw.splitn(2, |&b| b == b':');
        let group = match parts.next().unwrap_or_default() {
            b"WORLD" => Some(Self::World),
            b"NODE" => Some(Self::Node),
            list => {
                let ranks = list.split(|&b| b == b',').map(|rank| integer(rank).map(Rank));
                ranks.collect::<Option<Vec<_>>>().map(Self::of)
            }
        };
        let tag = parts.next().map_or(Some(0), integer);
        let valid = group.zip(tag).map(|(group, tag)| (group, Some(tag)));
        valid.ok_or_else(|| fields.error("no valid ranks and tag for", field))
    }

    pub(crate) fn write(&self, tag: Option<u32>, writer: &mut Writer<'_>) {
        let mut text = match (self, tag) {
            (Self::World, None) => return,
            (Self::World, _) => b"WORLD,".to_vec(),
            (Self::Node, _) => b"NODE,".to_vec(),
            (Self::Ranks(ranks), _) => {
                ranks.iter().flat_map(|r| format!("{r},").into_bytes()).collect()
            }
        };
        text.pop();
        text.push(b':');
        push_decimal(&mut text, tag.unwrap_or(0).into());
        writer.text("group", &text);
    }
}

/// What a reply takes over from its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// The wire format.
    pub wire: Wire,
    /// PMI-2's name for the asking thread.
    pub thrid: Option<&'a [u8]>,
}

impl<'a> Envelope<'a> {
    #[inline(always)]
    pub(crate) fn read(wire: Wire, fields: &Fields<'a>) -> Self {
        let thrid = if wire == Wire::Two { fields.pick(["thrid"])[0].raw } else { None };
        Self { wire, thrid }
    }

    /// Starts a message. A call that only one format has is written in that one.
    #[inline(always)]
    pub(crate) fn open<'o>(self, call: Call, reply: bool, out: &'o mut Vec<u8>) -> Writer<'o> {
        let (wire, commands) = match (self.wire, call.commands1(), call.commands2()) {
            (Wire::One, Some(one), _) | (_, Some(one), None) => (Wire::One, one),
            (_, _, Some(two)) => (Wire::Two, two),
            (wire, None, None) => (wire, (call.name().as_bytes(), call.name().as_bytes())),
        };
        let mut writer = Writer::new(out, wire, if reply { commands.1 } else { commands.0 });
        if let (Wire::Two, Some(thrid)) = (wire, self.thrid) {
            writer.text("thrid", thrid);
        }
        writer
    }
}

/// A request of which only the command has been read.
#[derive(Debug)]
pub(crate) struct Opened<'a> {
    pub frame: Frame<'a>,
    /// [`Call::Other`] if PMI has no such command.
    pub call: Call,
    pub envelope: Envelope<'a>,
    /// `None` for PMI-1's spawn, which has one field a line.
    pub fields: Option<Fields<'a>>,
}

impl<'a> Opened<'a> {
    #[inline(always)]
    pub fn new(frame: Frame<'a>, within_value: Separator) -> Result<Self, WireError> {
        if frame.wire == Wire::One && frame.body.starts_with(b"mcmd=") {
            return Ok(Self {
                frame,
                call: Call::Spawn,
                envelope: Envelope::default(),
                fields: None,
            });
        }
        let (command, fields) = Fields::open_as(frame, within_value)?;
        let call2 = if frame.wire == Wire::Two { Call::of_request2(command) } else { None };
        // MPICH 4.2 can frame `barrier_in` as PMI-2, and expects a PMI-1 line back.
        let wire = if call2.is_some() { Wire::Two } else { Wire::One };
        let call = call2.or_else(|| Call::of_request1(command)).unwrap_or(Call::Other);
        Ok(Self { frame, call, envelope: Envelope::read(wire, &fields), fields: Some(fields) })
    }

    #[inline(always)]
    pub fn read(&self) -> Result<Request<'a>, WireError> {
        let Some(fields) = &self.fields else {
            return Ok(Request::Spawn(Spawn::read_blocks(self.frame.body)?.into()));
        };
        Request::read(self.call, fields)?
            .ok_or_else(|| WireError::new("an unknown command", self.frame.body))
    }

    /// Whether `test` holds of some field's name and value.
    #[inline]
    pub fn any(&self, test: impl Fn(&[u8], &[u8]) -> bool) -> bool {
        match &self.fields {
            Some(fields) => {
                fields.clone().any(|field| test(field.name, field.raw.unwrap_or_default()))
            }
            None => (self.frame.body.split(|&b| b == b'\n'))
                .any(|line| find(b'=', line).is_some_and(|at| test(&line[..at], &line[at + 1..]))),
        }
    }
}

/// A request. See [`Call`] for what each one is for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Call` describes the variants, and fields have PMI's names")]
pub enum Request<'a> {
    Init(Version),
    InitAck {
        pmiid: u32,
    },
    FullInit {
        rank: Option<Rank>,
        threaded: bool,
    },
    Maxes,
    Appnum,
    Kvsname,
    UniverseSize,
    /// An empty `kvsname` means the caller's own job, here and in a get.
    Put {
        kvsname: Text<'a>,
        key: Text<'a>,
        value: Text<'a>,
    },
    Get {
        kvsname: Text<'a>,
        key: Text<'a>,
    },
    /// Only PMI-1.2 has a tag, which tells concurrent barriers apart.
    Barrier {
        group: Group,
        tag: Option<u32>,
    },
    GetJobAttr {
        key: Text<'a>,
    },
    PutNodeAttr {
        key: Text<'a>,
        value: Text<'a>,
    },
    GetNodeAttr {
        key: Text<'a>,
        wait: bool,
    },
    Publish {
        service: Text<'a>,
        port: Text<'a>,
    },
    Unpublish {
        service: Text<'a>,
    },
    Lookup {
        service: Text<'a>,
    },
    Spawn(Box<Spawn>),
    Ring {
        left: Text<'a>,
        right: Text<'a>,
    },
    Connect {
        kvsname: Text<'a>,
    },
    Disconnect {
        kvsname: Text<'a>,
    },
    Abort {
        code: i32,
        message: Text<'a>,
    },
    Finalize,
}

impl<'a> Request<'a> {
    /// The call that this request makes.
    #[inline]
    pub fn call(&self) -> Call {
        match self {
            Self::Init(_) => Call::Init,
            Self::InitAck { .. } => Call::InitAck,
            Self::FullInit { .. } => Call::FullInit,
            Self::Maxes => Call::Maxes,
            Self::Appnum => Call::Appnum,
            Self::Kvsname => Call::Kvsname,
            Self::UniverseSize => Call::UniverseSize,
            Self::Put { .. } => Call::Put,
            Self::Get { .. } => Call::Get,
            Self::Barrier { .. } => Call::Barrier,
            Self::GetJobAttr { .. } => Call::GetJobAttr,
            Self::PutNodeAttr { .. } => Call::PutNodeAttr,
            Self::GetNodeAttr { .. } => Call::GetNodeAttr,
            Self::Publish { .. } => Call::Publish,
            Self::Unpublish { .. } => Call::Unpublish,
            Self::Lookup { .. } => Call::Lookup,
            Self::Spawn(_) => Call::Spawn,
            Self::Ring { .. } => Call::Ring,
            Self::Connect { .. } => Call::Connect,
            Self::Disconnect { .. } => Call::Disconnect,
            Self::Abort { .. } => Call::Abort,
            Self::Finalize => Call::Finalize,
        }
    }

    /// The key, attribute or service that it names.
    pub fn key(&self) -> Option<&[u8]> {
        match self {
            Self::Put { key, .. }
            | Self::Get { key, .. }
            | Self::GetJobAttr { key }
            | Self::PutNodeAttr { key, .. }
            | Self::GetNodeAttr { key, .. }
            | Self::Publish { service: key, .. }
            | Self::Unpublish { service: key }
            | Self::Lookup { service: key } => Some(key),
            _ => None,
        }
    }

    /// Reads a request. Fields may come in any order, and unknown ones are skipped.
    #[inline(always)]
    pub fn decode(frame: Frame<'a>) -> Result<(Envelope<'a>, Self), WireError> {
        let opened = Opened::new(frame, Separator::Kept)?;
        Ok((opened.envelope, opened.read()?))
    }

    #[inline(always)]
    fn read(call: Call, f: &Fields<'a>) -> Result<Option<Self>, WireError> {
        let service = || {
            let [service, name] = f.pick(["service", "name"]);
            f.text(service.or(name))
        };
        let jobid = || f.text(f.pick(["jobid"])[0]);
        Ok(Some(match call {
            Call::Init => {
                let [major, minor] = f.pick(["pmi_version", "pmi_subversion"]);
                Self::Init(Version(f.number(major)?, f.number(minor)?))
            }
            Call::InitAck => Self::InitAck { pmiid: f.number(f.pick(["pmiid"])[0])? },
            Call::FullInit => {
                let [rank, threaded] = f.pick(["pmirank", "threaded"]);
                let rank = u32::try_from(f.number_or(rank, -1_i64)?).ok().map(Rank);
                Self::FullInit { rank, threaded: threaded.is_true() }
            }
            Call::Maxes => Self::Maxes,
            Call::Appnum => Self::Appnum,
            Call::Kvsname => Self::Kvsname,
            Call::UniverseSize => Self::UniverseSize,
            Call::Put => {
                let [kvsname, key, value] = f.pick(["kvsname", "key", "value"]);
                let kvsname = f.optional(kvsname).unwrap_or_default();
                Self::Put { kvsname, key: f.text(key)?, value: f.text(value)? }
            }
            Call::Get => {
                let [kvsname, key, jobid] = f.pick(["kvsname", "key", "jobid"]);
                let kvsname = f.optional(kvsname.or(jobid)).unwrap_or_default();
                Self::Get { kvsname, key: f.text(key)? }
            }
            Call::Barrier => {
                let (group, tag) = Group::read(f, f.pick(["group"])[0])?;
                Self::Barrier { group, tag }
            }
            Call::GetJobAttr => Self::GetJobAttr { key: f.text(f.pick(["key"])[0])? },
            Call::PutNodeAttr => {
                let [key, value] = f.pick(["key", "value"]);
                Self::PutNodeAttr { key: f.text(key)?, value: f.text(value)? }
            }
            Call::GetNodeAttr => {
                let [key, wait] = f.pick(["key", "wait"]);
                Self::GetNodeAttr { key: f.text(key)?, wait: wait.is_true() }
            }
            Call::Publish => {
                Self::Publish { service: service()?, port: f.text(f.pick(["port"])[0])? }
            }
            Call::Unpublish => Self::Unpublish { service: service()? },
            Call::Lookup => Self::Lookup { service: service()? },
            Call::Spawn => Self::Spawn(Spawn::read_fields(f)?.into()),
            Call::Ring => {
                let [left, right] = f.pick(["ring-left", "ring-right"]);
                Self::Ring { left: f.text(left)?, right: f.text(right)? }
            }
            Call::Connect => Self::Connect { kvsname: jobid()? },
            Call::Disconnect => Self::Disconnect { kvsname: jobid()? },
            Call::Abort => {
                let [code, message, msg] = f.pick(["exitcode", "message", "msg"]);
                let message = f.optional(message.or(msg)).unwrap_or_default();
                Self::Abort { code: f.number_or(code, 1)?, message }
            }
            Call::Finalize => Self::Finalize,
            Call::Launch | Call::Exit | Call::Other => return Ok(None),
        }))
    }

    /// Appends the request to `out`. PMI-1 cannot escape, so a value with a newline breaks its
    /// line.
    #[inline]
    pub fn encode(&self, envelope: Envelope<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Spawn(spawn) if envelope.wire == Wire::One => spawn.write_blocks(out),
            _ => self.write(envelope, out).end(),
        }
    }

    /// Writes the fields and leaves the message open for more.
    #[inline]
    pub(crate) fn write<'o>(&self, envelope: Envelope<'_>, out: &'o mut Vec<u8>) -> Writer<'o> {
        let mut writer = envelope.open(self.call(), false, out);
        let (one, w) = (writer.wire() == Wire::One, &mut writer);
        let name = if one { "service" } else { "name" };
        match self {
            Self::Maxes | Self::Appnum | Self::Kvsname | Self::UniverseSize | Self::Finalize => w,
            Self::Init(version) => {
                w.number("pmi_version", version.0).number("pmi_subversion", version.1)
            }
            Self::InitAck { pmiid } => w.number("pmiid", *pmiid),
            Self::FullInit { rank, threaded } => {
                w.number("pmirank", rank.map_or(-1, |r| i64::from(r.0))).flag("threaded", *threaded)
            }
            Self::Put { kvsname, key, value } if one => {
                w.text("kvsname", kvsname).text("key", key).text("value", value)
            }
            Self::Put { key, value, .. } | Self::PutNodeAttr { key, value } => {
                w.text("key", key).text("value", value)
            }
            Self::Get { kvsname, key } if one => w.text("kvsname", kvsname).text("key", key),
            Self::Get { kvsname, key } => {
                w.text("jobid", kvsname).number("srcid", -1).text("key", key)
            }
            Self::Barrier { group, tag } => {
                group.write(*tag, w);
                w
            }
            Self::GetJobAttr { key } => w.text("key", key),
            Self::GetNodeAttr { key, wait } => w.text("key", key).flag("wait", *wait),
            Self::Publish { service, port } => w.text(name, service).text("port", port),
            Self::Unpublish { service } | Self::Lookup { service } => w.text(name, service),
            Self::Spawn(spawn) => spawn.write_fields(w),
            Self::Ring { left, right } => {
                w.number("ring-count", 1).text("ring-left", left).text("ring-right", right)
            }
            Self::Connect { kvsname } | Self::Disconnect { kvsname } => w.text("jobid", kvsname),
            Self::Abort { code, message } => {
                // Slurm ends a job only for `isworld`.
                let w = if one { w } else { w.flag("isworld", true) };
                w.number("exitcode", *code);
                if message.is_empty() {
                    w
                } else {
                    w.text(if one { "message" } else { "msg" }, message)
                }
            }
        };
        if !one && matches!(self.call(), Call::Publish | Call::Unpublish | Call::Lookup) {
            writer.number("infokeycount", 0);
        }
        writer
    }
}
