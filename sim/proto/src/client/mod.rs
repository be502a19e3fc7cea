//! The client: turns calls into requests, and replies into results.

mod flaws;
mod library;

use std::fmt;

pub use flaws::{decode_reply, next_write, read_replies};
pub(crate) use library::LIBRARY_FIELD;
use library::{POLLS, check_function, local_key};

use crate::settings::Access;
use crate::wire::{Quoted, Wire, WireError, integer};
use crate::{
    Answer, Call, Envelope, Identity, Maxes, Rank, Reply, Request, Settings, Text, Version, binary,
};

/// The job attribute that stands for a PMI-1 call.
const UNIVERSE_SIZE: &[u8] = b"universeSize";

/// One process's side of its PMI connection.
///
/// [`init`](Self::init), [`call`](Self::call), [`put_binary`](Self::put_binary) and
/// [`get_binary`](Self::get_binary) append a request to `out` and return a [`Pending`] call, which
/// the calling thread keeps. Give each reply to [`handle_reply`](Self::handle_reply) with the
/// oldest pending call that [accepts](Pending::accepts) it. That finishes the call or appends its
/// next request.
#[derive(Clone, Debug)]
pub struct Client {
    identity: Identity,
    version: Version,
    /// The interface that calls come through.
    api: Wire,
    is_private: bool,
    threaded: bool,
    /// Whether `kvsname` has come from `PMI_JOBID`, which `fullinit` must then repeat.
    has_jobid: bool,
    puts: u32,
    maxes: Maxes,
    kvsname: Box<[u8]>,
    spawner: Option<Box<[u8]>>,
    /// Counts requests.
    sent: u64,
}

/// How a client opens its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The version to ask for.
    pub version: Version,
    /// Whether PMI-2 requests name their thread.
    pub threaded: bool,
    /// `PMI_ID`, for a process that connected to `PMI_PORT` and must first say who it is.
    pub pmiid: Option<u32>,
    /// Whether PMI-2's `fullinit` passes `PMI_JOBID` on, if that is set.
    pub names_job: bool,
}

/// A call that awaits a reply.
#[derive(Clone, Debug)]
pub struct Pending {
    call: Call,
    /// The number of its request, which is also its `thrid` if it has one.
    serial: u64,
    named: bool,
    tag: u32,
    stage: Stage,
}

#[derive(Clone, Debug)]
enum Stage {
    Last,
    Opening,
    Segments(Box<Segments>),
    /// A key, and how often it has been asked for.
    Polling(Box<(Text<'static>, u32)>),
}

#[derive(Clone, Debug, Default)]
struct Segments {
    kvsname: Vec<u8>,
    key: Vec<u8>,
    data: Vec<u8>,
    asked: usize,
    count: usize,
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The server said no, with this message.
    Refused(Vec<u8>),
    /// There is no such key, attribute or service.
    Absent,
    /// The version in use lacks the call.
    Unsupported(Version),
    /// The library has no function of this name.
    Missing(&'static str),
    /// The library's function of this name always fails.
    Stubbed(&'static str),
    /// The library allows no such byte in a value.
    Forbidden(u8),
    /// The library allows a rank only so many puts.
    TooManyPuts(usize),
    /// A value has overrun the client's buffer, which the process does not survive.
    Overflow {
        /// The value's bytes.
        length: usize,
        /// The buffer's.
        buffer: usize,
    },
    /// The server offers this other major version.
    Version(Version),
    /// The value is not a binary value.
    NotBinary,
    /// The reply is not PMI.
    Wire(WireError),
    /// A reply came to this call, which nobody has made.
    Unexpected(Call),
    /// The connection is closed.
    Closed,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(message) if message.is_empty() => write!(f, "the server refused"),
            Self::Refused(message) => write!(f, "the server answered {}", Quoted(message)),
            Self::Absent => write!(f, "the server has no such value"),
            Self::Unsupported(version) => write!(f, "PMI-{version} has no such call"),
            Self::Missing(function) => write!(f, "the library has no {function}"),
            Self::Stubbed(function) => write!(f, "the library's {function} always fails"),
            Self::Forbidden(byte) => {
                write!(f, "the library allows no {} in a value", Quoted(&[*byte]))
            }
            Self::TooManyPuts(most) => write!(f, "the library allows a rank {most} puts"),
            Self::Overflow { length, buffer } => {
                write!(f, "a value of {length} bytes overran the client's buffer of {buffer}")
            }
            Self::Version(version) => write!(f, "the server offers only PMI-{version}"),
            Self::NotBinary => write!(f, "the value is not in the binary encoding"),
            Self::Wire(error) => write!(f, "the server sent {error}"),
            Self::Unexpected(call) => write!(f, "a reply to {call} came unasked"),
            Self::Closed => write!(f, "the connection is closed"),
        }
    }
}

impl std::error::Error for Error {}

impl Pending {
    /// The call whose reply is awaited now. Opening a connection goes through several.
    #[inline]
    pub fn call(&self) -> Call {
        self.call
    }

    /// The number of the request whose reply is awaited. The oldest has the lowest.
    #[inline]
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// How many milliseconds to let pass before writing its latest request.
    #[inline]
    pub fn pause(&self) -> u64 {
        if matches!(&self.stage, Stage::Polling(poll) if poll.1 > 1) { POLLS.1 } else { 0 }
    }

    /// Whether `reply` can be meant for this call.
    #[inline]
    pub fn accepts(&self, envelope: Envelope<'_>, reply: &Reply<'_>) -> bool {
        let tagged_otherwise = reply.tag().is_some_and(|tag| tag != self.tag.into());
        let named_otherwise =
            envelope.thrid.is_some_and(|thrid| !self.named || integer(thrid) != Some(self.serial));
        reply.call == self.call && !tagged_otherwise && !named_otherwise
    }
}

impl Client {
    /// A client that has found `PMI_RANK`, `PMI_SIZE` and perhaps `PMI_JOBID` in its environment.
    pub fn new(rank: Rank, size: u32, jobid: Option<&[u8]>) -> Self {
        Self {
            identity: Identity { rank, size, appnum: 0 },
            version: Version::V1_1,
            api: Wire::One,
            is_private: false,
            threaded: false,
            has_jobid: jobid.is_some(),
            puts: 0,
            maxes: Maxes::default(),
            kvsname: jobid.unwrap_or_default().into(),
            spawner: None,
            sent: 0,
        }
    }

    /// Who the process believes it is.
    #[inline]
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The job's name; empty until the connection is open.
    #[inline]
    pub fn kvsname(&self) -> &[u8] {
        &self.kvsname
    }

    /// The job's name, if the environment has given one.
    pub fn jobid(&self) -> Option<&[u8]> {
        self.has_jobid.then_some(&self.kvsname)
    }

    /// The limits that the server has advertised, or else those of the model.
    pub fn maxes(&self) -> Maxes {
        self.maxes
    }

    /// The name of the job that spawned this one, which only PMI-2 tells.
    pub fn spawner(&self) -> Option<&[u8]> {
        self.spawner.as_deref()
    }

    /// Opens the connection as MPICH does: agrees on a version, then learns the limits, the
    /// application number and the job's name.
    pub fn init(
        &mut self,
        hello: Hello,
        settings: &Settings,
        out: &mut Vec<u8>,
    ) -> Result<Pending, Error> {
        (self.api, self.threaded) = (hello.version.wire(), hello.threaded);
        check_function(Call::Init, self.api, settings)?;
        self.has_jobid &= hello.names_job;
        self.version = if self.translates(settings) { Version::V1_1 } else { hello.version };
        (self.is_private, self.maxes) = (settings.wire == Access::Private, settings.maxes());
        let first =
            hello.pmiid.map_or(Request::Init(self.version), |pmiid| Request::InitAck { pmiid });
        let pending = self.send(&first, Stage::Opening, out);
        if self.is_private {
            out.pop();
            out.extend(format!(" {LIBRARY_FIELD}={}\n", settings.library_number()).bytes());
        }
        Ok(pending)
    }

    /// Makes one call, in the form that the agreed version has for it.
    #[inline]
    pub fn call(
        &mut self,
        request: Request<'_>,
        settings: &Settings,
        out: &mut Vec<u8>,
    ) -> Result<Pending, Error> {
        let (call, wire) = (request.call(), self.wire());
        let request = match (request, wire) {
            (Request::PutNodeAttr { key, value }, _) if self.translates(settings) => {
                Request::Put { kvsname: Text::default(), key: local_key(&key, settings), value }
            }
            (Request::GetNodeAttr { key, wait }, _) if self.translates(settings) => {
                return Ok(self.poll(local_key(&key, settings), wait.then_some(1), out));
            }
            (Request::GetJobAttr { key }, _)
                if self.translates(settings) && *key == *UNIVERSE_SIZE =>
            {
                Request::UniverseSize
            }
            (Request::GetJobAttr { key }, Wire::One) => {
                Request::Get { kvsname: Text::default(), key }
            }
            (Request::UniverseSize, Wire::Two) => Request::GetJobAttr { key: UNIVERSE_SIZE.into() },
            (Request::Barrier { tag: Some(_), .. }, _) if self.version != Version::V1_2 => {
                return Err(Error::Unsupported(self.version));
            }
            (_, Wire::One) if call.commands1().is_none() => {
                return Err(Error::Unsupported(self.version));
            }
            (request, _) => request,
        };
        Ok(self.send(&request, Stage::Last, out))
    }

    /// Asks for a key; with a count of the tries so far, until it is there.
    fn poll(&mut self, key: Text<'static>, tries: Option<u32>, out: &mut Vec<u8>) -> Pending {
        let request = Request::Get { kvsname: Text::default(), key: key.clone() };
        self.send(
            &request,
            tries.map_or(Stage::Last, |tries| Stage::Polling((key, tries).into())),
            out,
        )
    }

    /// Puts any bytes, of any length; see [`binary`]. The library's rules apply to each put.
    pub fn put_binary(
        &mut self,
        key: &[u8],
        data: &[u8],
        settings: &Settings,
        out: &mut Vec<u8>,
    ) -> Result<Pending, Error> {
        let size = binary::segment_size(self.maxes.value);
        let count = if data.len() < size { 0 } else { data.len().div_ceil(size) };
        let first = if count == 0 { binary::encode(data) } else { binary::segment_header(count) };
        (0..=count).try_for_each(|_| self.admit(&put(key, &first), settings))?;
        let segments =
            Segments { key: key.into(), data: data.into(), count, ..Segments::default() };
        let stage = if count == 0 { Stage::Last } else { Stage::Segments(segments.into()) };
        Ok(self.send(&put(key, &first), stage, out))
    }

    /// Gets what [`put_binary`](Self::put_binary) put. An empty `kvsname` means the own job.
    pub fn get_binary(&mut self, kvsname: &[u8], key: &[u8], out: &mut Vec<u8>) -> Pending {
        let segments = Segments { kvsname: kvsname.into(), key: key.into(), ..Segments::default() };
        let request = Request::Get { kvsname: kvsname.into(), key: key.into() };
        self.send(&request, Stage::Segments(segments.into()), out)
    }

    /// Takes a reply that `pending` accepts. Returns the call's result, or `None` while it goes on.
    #[inline(always)]
    pub fn handle_reply<'a>(
        &mut self,
        pending: &mut Pending,
        answer: Answer<'a>,
        out: &mut Vec<u8>,
    ) -> Option<Result<Answer<'a>, Error>> {
        match (std::mem::replace(&mut pending.stage, Stage::Last), answer) {
            (Stage::Polling(poll), Answer::Failed(_)) if poll.1 < POLLS.0 => {
                *pending = self.poll(poll.0, Some(poll.1 + 1), out);
                None
            }
            (Stage::Polling(_), Answer::Failed(_)) => Some(Err(Error::Absent)),
            (_, Answer::Failed(message)) => Some(Err(Error::Refused(message.into_owned()))),
            (_, Answer::Absent) => Some(Err(Error::Absent)),
            (Stage::Last | Stage::Polling(_), answer) => Some(Ok(answer)),
            (Stage::Opening, answer) => self.open(pending, answer, out),
            (Stage::Segments(segments), Answer::Value(value)) => {
                self.get_segment(pending, segments, &value, out)
            }
            (Stage::Segments(segments), _) => self.put_segment(pending, segments, out),
        }
    }

    #[inline]
    fn open(
        &mut self,
        pending: &mut Pending,
        answer: Answer<'_>,
        out: &mut Vec<u8>,
    ) -> Option<Result<Answer<'static>, Error>> {
        pending.stage = Stage::Opening;
        let next = match answer {
            Answer::Set("debug", _) => Request::Init(self.version),
            Answer::Set("size", size) => {
                self.identity.size = size;
                return None;
            }
            Answer::Set(_, rank) => {
                self.identity.rank = Rank(rank);
                return None;
            }
            Answer::Version(offered) if offered.0 != self.version.0 => {
                return Some(Err(Error::Version(offered)));
            }
            Answer::Version(offered) => {
                self.version = offered;
                match offered.wire() {
                    Wire::One => Request::Maxes,
                    Wire::Two => Request::FullInit {
                        rank: Some(self.identity.rank),
                        threaded: self.threaded,
                    },
                }
            }
            Answer::Maxes(maxes) => {
                self.maxes = maxes;
                Request::Appnum
            }
            Answer::Number(appnum) => {
                self.identity.appnum = u32::try_from(appnum).unwrap_or(Identity::NO_APPNUM);
                Request::Kvsname
            }
            Answer::Identity(identity, spawner) => {
                (self.identity, self.spawner) = (identity, spawner.map(Box::from));
                Request::Kvsname
            }
            Answer::Value(kvsname) => {
                self.kvsname = kvsname.into();
                return Some(Ok(Answer::Done));
            }
            // The acknowledgement of `initack`, which three `set` lines follow.
            _ => return None,
        };
        *pending = self.send(&next, Stage::Opening, out);
        None
    }

    fn put_segment(
        &mut self,
        pending: &mut Pending,
        mut segments: Box<Segments>,
        out: &mut Vec<u8>,
    ) -> Option<Result<Answer<'static>, Error>> {
        let mut pieces = segments.data.chunks(binary::segment_size(self.maxes.value));
        let Some(piece) = pieces.nth(segments.asked) else { return Some(Ok(Answer::Done)) };
        let value = binary::encode(piece);
        segments.asked += 1;
        let key = binary::segment_key(&segments.key, segments.asked, segments.count);
        *pending = self.send(&put(&key, &value), Stage::Segments(segments), out);
        None
    }

    fn get_segment(
        &mut self,
        pending: &mut Pending,
        mut segments: Box<Segments>,
        value: &[u8],
        out: &mut Vec<u8>,
    ) -> Option<Result<Answer<'static>, Error>> {
        match binary::segment_count(value) {
            Some(count) if segments.asked == 0 => segments.count = count,
            _ if binary::decode(value, &mut segments.data).is_none() => {
                return Some(Err(Error::NotBinary));
            }
            _ => {}
        }
        if segments.asked == segments.count {
            return Some(Ok(Answer::Value(segments.data.into())));
        }
        segments.asked += 1;
        let key = binary::segment_key(&segments.key, segments.asked, segments.count);
        let request = Request::Get { kvsname: segments.kvsname.clone().into(), key: key.into() };
        *pending = self.send(&request, Stage::Segments(segments), out);
        None
    }

    /// The format in which requests go out.
    #[inline]
    pub fn wire(&self) -> Wire {
        if self.is_private { self.api } else { self.version.wire() }
    }

    #[inline]
    fn send(&mut self, request: &Request<'_>, stage: Stage, out: &mut Vec<u8>) -> Pending {
        let (call, wire) = (request.call(), self.wire());
        let named = self.threaded
            && wire == Wire::Two
            && !matches!(call, Call::Init | Call::InitAck | Call::FullInit);
        self.sent += 1;
        let name = named.then(|| self.sent.to_string());
        let envelope = Envelope { wire, thrid: name.as_deref().map(str::as_bytes) };
        let own = || Text::Borrowed(&self.kvsname);
        match request {
            Request::Put { kvsname, key, value } if kvsname.is_empty() => {
                let (key, value) = (Text::Borrowed(key), Text::Borrowed(value));
                Request::Put { kvsname: own(), key, value }.encode(envelope, out);
            }
            Request::Get { kvsname, key } if kvsname.is_empty() => {
                Request::Get { kvsname: own(), key: Text::Borrowed(key) }.encode(envelope, out);
            }
            Request::FullInit { .. } if self.has_jobid => {
                request.write(envelope, out).text("pmijobid", &self.kvsname).end();
            }
            _ => request.encode(envelope, out),
        }
        // Hydra answers a plain barrier with `tag=0`.
        let tag = if let Request::Barrier { tag: Some(tag), .. } = request { *tag } else { 0 };
        Pending { call, serial: self.sent, named, tag, stage }
    }
}

fn put<'a>(key: &'a [u8], value: &'a [u8]) -> Request<'a> {
    Request::Put { kvsname: Text::default(), key: key.into(), value: value.into() }
}
