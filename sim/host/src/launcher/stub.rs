//! The stub, which a launcher starts in place of each rank and of its remote shell.
//!
//! It hands its descriptors to pmisim, and then only waits to be told how to end. It is pmisim's
//! own executable, under a name that says what it stands for.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use pmisim_proto::Status;
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde::{Deserialize, Serialize};

use crate::{channel, die_of};

/// The start of every stub's file name.
pub(super) const NAME: &str = "pmisim-stub";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Greeting {
    pub argv: Vec<OsString>,
    pub directory: PathBuf,
    /// Those that are text; no PMI library reads any other.
    pub env: Vec<(String, String)>,
}

/// The path of the socket in an open folder. The folder's own may be too long for an address.
pub(super) fn address(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).into()
}

/// Plays the stub and exits, if this process has been started as one. Call it first thing.
pub fn be_stub_if_named() {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    if !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(NAME.as_bytes())) {
        return;
    }
    let mut order = [0; 2];
    match greet(&path).map(|mut socket| socket.read_exact(&mut order)) {
        Ok(Ok(())) if order[0] == 1 => die_of(order[1]),
        Ok(Ok(())) => std::process::exit(order[1].into()),
        // The run is over.
        Ok(Err(_)) => {}
        Err(error) => {
            let text = "pmisim is not on the machine where this rank was started";
            _ = writeln!(io::stderr(), "error: {text}: {error}");
        }
    }
    std::process::exit(125)
}

fn greet(path: &Path) -> io::Result<UnixStream> {
    let socket = UnixStream::connect(address(&File::open(path.parent().unwrap_or(path))?))?;
    let text =
        |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
    let greeting = Greeting {
        argv: std::env::args_os().collect(),
        directory: std::env::current_dir().unwrap_or_default(),
        env: std::env::vars_os().filter_map(text).collect(),
    };
    let number = std::env::var("PMI_FD").ok().and_then(|number| number.parse().ok());
    let is_open = |&fd: &i32| Path::new(&format!("/proc/self/fd/{fd}")).is_symlink();
    let number = number.filter(|&fd| fd > 2 && fd != socket.as_raw_fd()).filter(is_open);
    #[expect(unsafe_code, reason = "an inherited descriptor is known only by its number")]
    // SAFETY: it is open, and nothing else in this process owns it.
    let pmi = number.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });
    let stdout = io::stdout();
    let fds = [stdout.as_fd()].into_iter().chain(pmi.as_ref().map(AsFd::as_fd));
    channel::send(&socket, &greeting, &Vec::from_iter(fds))?;
    // Two pipes would close one after the other, and race with the launcher's look at the first.
    rustix::stdio::dup2_stderr(File::open("/dev/null")?)?;
    Ok(socket)
}

/// pmisim's hold on a stub.
///
/// A launcher learns of an end when the process's output closes, and when it can be reaped. But
/// this keeps the output open, and a traced process stays a zombie until its tracer drops it. So
/// when that news comes is a choice like any other, even after `SIGKILL`.
#[derive(Debug)]
pub(super) struct Stub {
    pub pid: i32,
    pub greeting: Greeting,
    /// Readable once it has ended.
    pub socket: UnixStream,
    pub has_ended: bool,
    pub output: Option<OwnedFd>,
    pub is_traced: bool,
}

impl Stub {
    /// Also returns the descriptor that its `PMI_FD` has named. `None` if it has died already.
    pub fn meet(socket: UnixStream) -> Option<(Self, Option<OwnedFd>)> {
        let pid = socket_peercred(&socket).ok()?.pid.as_raw_pid();
        let (greeting, fds) = channel::receive(&socket).ok()??;
        let mut fds = fds.into_iter();
        let (output, pmi) = (fds.next(), fds.next());
        Some((Self { pid, greeting, socket, has_ended: false, output, is_traced: false }, pmi))
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.greeting.env.iter().find(|pair| pair.0 == name).map(|pair| &*pair.1)
    }

    /// Where the kernel does not allow it, a launcher can reap the stub as soon as it has died.
    pub fn trace(&mut self) {
        self.is_traced = self.ptrace(libc::PTRACE_SEIZE as _, 0);
    }

    fn ptrace(&self, request: libc::c_long, data: libc::c_long) -> bool {
        #[expect(unsafe_code, reason = "rustix has no ptrace")]
        // SAFETY: the two requests that are made take no pointer.
        let result = unsafe {
            libc::syscall(libc::SYS_ptrace, request, self.pid as libc::c_long, 0_usize, data)
        };
        result == 0
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.pid).expect("a peer's id is not 0")
    }

    /// A traced process stops at each signal, until that is passed on.
    pub fn pass_signal_on(&self) {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stop = self.is_traced.then(|| waitid(WaitId::Pid(self.id()), options).ok()?).flatten();
        if let Some(signal) = stop.and_then(|stop| stop.trapping_signal()) {
            self.ptrace(libc::PTRACE_CONT as _, (signal & 0x7f).into());
        }
    }

    /// Tells it to end so.
    pub fn end(&self, status: Status) {
        let order = match status {
            Status::Exited(code) => [0, code],
            Status::Signalled(signal) => [1, signal],
        };
        _ = (&self.socket).write_all(&order);
    }

    /// How it has ended, once its socket has closed.
    pub fn status(&self) -> Status {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let end = self.is_traced.then(|| waitid(WaitId::Pid(self.id()), options).ok()?).flatten();
        end.and_then(|end| end.terminating_signal())
            .map_or(Status::KILLED, |signal| Status::Signalled(signal as u8))
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        if self.is_traced {
            // Nobody else can reap it, so its id is still its own.
            _ = kill_process(self.id(), Signal::KILL);
            let wait = || waitid(WaitId::Pid(self.id()), WaitIdOptions::EXITED);
            // A stop that was pending is reported first.
            while rustix::io::retry_on_intr(wait)
                .is_ok_and(|end| end.is_some_and(|end| end.trapped()))
            {}
        }
    }
}
