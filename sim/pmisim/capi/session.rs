//! The client of this process, with blocking I/O around it.

use std::env::var;
use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::ops::ControlFlow;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pmisim_proto::client::{Client, Error, Hello, Pending, decode_reply, read_replies};
use pmisim_proto::settings::LibraryFiles;
use pmisim_proto::wire::Decoder;
use pmisim_proto::{Answer, Rank, Request, Version};

use crate::link::Link;
use crate::model::settings;
use crate::{ERR_INVALID_KEY, ERR_INVALID_VAL, FAIL, Result, complain};

/// How long an aborting process waits to be killed before it exits by itself.
const ABORT_WAIT: Duration = Duration::from_secs(1);

/// One call runs at a time, whatever thread makes it.
#[unsafe(export_name = "pmisim_session")]
static OWN: Mutex<Option<Session>> = Mutex::new(None);

/// Where libpmi and libpmi2 stand for one vendor library, both use libpmi's session if it is loaded.
static SESSION: LazyLock<&Mutex<Option<Session>>> = LazyLock::new(|| {
    const RTLD_LAZY_NOLOAD: c_int = 1 | 4;
    unsafe extern "C" {
        fn dlopen(file: *const c_char, mode: c_int) -> *const c_void;
        fn dlsym(handle: *const c_void, name: *const c_char) -> *const c_void;
    }
    if settings().library_files != LibraryFiles::Together {
        return &OWN;
    }
    // SAFETY: the handle is never closed, so libpmi stays loaded; a null one searches this library
    // first. Only `OWN` has this name, in libraries that `pmisim lib` writes as a pair.
    unsafe {
        let libpmi = dlopen(c"libpmi.so.0".as_ptr(), RTLD_LAZY_NOLOAD);
        dlsym(libpmi, c"pmisim_session".as_ptr()).cast::<Mutex<_>>().as_ref().unwrap_or(&OWN)
    }
});

pub struct Session {
    pub client: Client,
    /// How many collective calls have been made.
    pub collectives: u32,
    /// Each rank's node, once it has been asked for. C may keep a pointer to it.
    pub nodes: Option<&'static [c_int]>,
    link: Link,
    decoder: Decoder,
}

pub fn lock() -> MutexGuard<'static, Option<Session>> {
    SESSION.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The session, opened now unless it has been through either interface.
pub fn open(session: &mut Option<Session>, version: Version) -> Result<&mut Session> {
    match session {
        Some(session) => Ok(session),
        None => {
            let opened = Session::open(version)
                .inspect_err(|why| complain(format_args!("cannot start: {why}")));
            Ok(session.insert(opened.map_err(|_| FAIL)?))
        }
    }
}

/// Tells the server, unless another thread is in a call, and exits.
pub fn abort(code: c_int, message: &[u8]) -> ! {
    _ = std::io::stderr().write_all(&[message, b"\n"].concat());
    if let Ok(Some(session)) = SESSION.try_lock().as_deref_mut() {
        session.link.lose_patience(ABORT_WAIT);
        // One word, so that no server can take part of it for another field or request.
        let word = message
            .iter()
            .take(256)
            .map(|&b| if b.is_ascii_graphic() && b != b';' { b } else { b'_' });
        _ = session.ask(Request::Abort { code, message: word.collect() });
    }
    std::process::exit(code)
}

impl Session {
    fn open(version: Version) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        let (link, number) =
            (Link::open()?, |name| var(name).ok().and_then(|text| text.parse().ok()));
        let (rank, size, jobid) = match link {
            Link::Socket(_) => (number("PMI_RANK"), number("PMI_SIZE"), var("PMI_JOBID").ok()),
            Link::Alone(_) => (None, None, Some("0".into())),
        };
        let client = Client::new(
            Rank(rank.unwrap_or(0)),
            size.unwrap_or(1),
            jobid.as_deref().map(str::as_bytes),
        );
        let mut session =
            Self { client, collectives: 0, nodes: None, link, decoder: Decoder::default() };
        let pmiid = number("PMI_ID").filter(|_| var("PMI_FD").is_err() && var("PMI_PORT").is_ok());
        let mut out = Vec::new();
        let pending = session.client.init(
            Hello { version, threaded: false, pmiid, names_job: true },
            settings(),
            &mut out,
        )?;
        session.complete(pending, out)?;
        Ok(session)
    }

    /// Makes a call for the program, under the library's rules.
    pub fn call(&mut self, request: Request<'_>) -> Result<Answer<'static>> {
        self.try_call(request).map_err(|_| FAIL)
    }

    /// The same for a value that may be absent, which some servers report as a failure.
    pub fn find(&mut self, request: Request<'_>) -> Result<Option<Vec<u8>>> {
        found(self.try_call(request))
    }

    fn try_call(&mut self, request: Request<'_>) -> std::result::Result<Answer<'static>, Error> {
        self.client.admit(&request, settings()).inspect_err(|why| complain(why))?;
        self.ask(request)
    }

    /// Makes a call for the library itself.
    pub fn ask(&mut self, request: Request<'_>) -> std::result::Result<Answer<'static>, Error> {
        let mut out = Vec::new();
        let pending = self.client.call(request, settings(), &mut out)?;
        self.complete(pending, out)
    }

    fn complete(
        &mut self,
        mut pending: Pending,
        mut out: Vec<u8>,
    ) -> std::result::Result<Answer<'static>, Error> {
        let (mut read, mut result) = (Vec::new(), None);
        loop {
            if !out.is_empty() {
                std::thread::sleep(Duration::from_millis(pending.pause()));
                self.link.write(&std::mem::take(&mut out)).map_err(|_| Error::Closed)?;
            }
            self.link.read(&mut read).map_err(|_| Error::Closed)?;
            let fed = read_replies(&mut self.decoder, &read, settings(), |frame| {
                result = match decode_reply(frame, settings()) {
                    Ok((envelope, reply)) if pending.accepts(envelope, &reply) => {
                        let result = self.client.handle_reply(&mut pending, reply.answer, &mut out);
                        result.map(|result| result.map(Answer::into_owned))
                    }
                    Ok((_, reply)) => Some(Err(Error::Unexpected(reply.call))),
                    Err(error @ Error::Overflow { .. }) => {
                        complain(error);
                        std::process::abort()
                    }
                    Err(error) => Some(Err(error)),
                };
                if result.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            if let Some(result) = result.take().or(fed.err().map(|error| Err(Error::Wire(error)))) {
                return result;
            }
        }
    }

    /// Refuses what the advertised limits or the wire format cannot carry.
    pub fn check(&self, kvsname: &[u8], key: &[u8], value: &[u8]) -> Result {
        let (maxes, settings) = (self.client.maxes(), settings());
        let breaks = |text: &[u8], separators: &[u8]| {
            self.client.sends_lines() && text.iter().any(|b| separators.contains(b))
        };
        let checks = [
            (
                kvsname.len() >= maxes.kvsname as usize || breaks(kvsname, b" \n"),
                settings.long_kvsname_code,
            ),
            (key.len() >= maxes.key as usize, settings.long_key_code),
            (value.len() >= maxes.value as usize, settings.long_value_code),
            (key.is_empty() || breaks(key, b" \n"), ERR_INVALID_KEY),
            (breaks(value, b"\n"), ERR_INVALID_VAL),
        ];
        checks.into_iter().find(|check| check.0).map_or(Ok(()), |check| Err(check.1))
    }

    /// Makes a call of the name service. A lookup gives the port.
    pub fn name_call(&mut self, request: Request<'_>) -> Result<Vec<u8>> {
        let port = if let Request::Publish { port, .. } = &request { &port[..] } else { &[] };
        if self.client.sends_lines()
            && [request.key().unwrap_or_default(), port].concat().contains(&b'\n')
        {
            return Err(crate::ERR_INVALID_ARG);
        }
        Ok(if let Answer::Value(port) = self.call(request)? {
            port.into_owned()
        } else {
            Vec::new()
        })
    }

    pub fn is_spawned(&self) -> bool {
        self.client.spawner().is_some() || var("PMI_SPAWNED").is_ok_and(|text| text == "1")
    }
}

pub fn found(result: std::result::Result<Answer<'static>, Error>) -> Result<Option<Vec<u8>>> {
    match result {
        Ok(Answer::Value(value)) => Ok(Some(value.into_owned())),
        Ok(Answer::Number(number)) => Ok(Some(number.to_string().into_bytes())),
        Err(Error::Absent | Error::Refused(_)) => Ok(None),
        _ => Err(FAIL),
    }
}

/// Says goodbye, after which the next call must be an init.
pub fn finalize() -> Result {
    let mut session = lock().take().ok_or(crate::ERR_INIT)?;
    session.ask(Request::Finalize).map(drop).map_err(|_| FAIL)
}

/// Numbers with commas between them.
pub fn numbers(text: &[u8]) -> Result<Vec<c_int>> {
    String::from_utf8_lossy(text)
        .split(',')
        .map(|word| word.trim().parse().map_err(|_| FAIL))
        .collect()
}
