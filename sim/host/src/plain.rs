//! Runs a command as it is, with no PMI of pmisim's, under a keeper that leaves nothing of it behind.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use pmisim_proto::{ProcessId, Status};
use procfs::process::Process;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::keeper::{Keeper, Notice, Recipe, read_notice};
use crate::starter::unique_name;

/// The most that is kept of each output stream.
const MAX_OUTPUT: usize = 8 << 20;

/// A keeper with a private folder. Dropping it kills every process under it, and removes the folder.
#[derive(Debug)]
pub struct Kept {
    keeper: Keeper,
    notices: PipeReader,
    folder: PathBuf,
}

/// A command that has been started.
#[derive(Debug)]
pub struct Running<'k> {
    kept: &'k mut Kept,
    status: Option<Status>,
    /// Standard output and error: the pipe until it ends, and what has come.
    streams: [(Option<PipeReader>, Vec<u8>); 2],
    /// Launchers act on the end of their input, so it stays open.
    _input: PipeWriter,
}

/// A process, told apart from any other on any machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestor {
    boot: String,
    pid: i32,
    start: u64,
}

impl Ancestor {
    /// With the id of its parent.
    fn of(pid: i32) -> Option<(Self, i32)> {
        let stat = Process::new(pid).and_then(|process| process.stat()).ok()?;
        let boot = procfs::sys::kernel::random::boot_id().ok()?;
        Some((Self { boot, pid, start: stat.starttime }, stat.ppid))
    }

    /// Whether the calling process descends from it.
    pub fn is_ours(&self) -> bool {
        let own = Self::of(std::process::id().cast_signed());
        std::iter::successors(own, |&(_, parent)| Self::of(parent)).any(|found| found.0 == *self)
    }
}

impl Kept {
    /// Starts `keeper`, which must call [`keep`](crate::keep), with a new folder in the first of
    /// `places` that can take one. From now on, this process's descendants dump no core.
    pub fn new(keeper: Command, places: &[PathBuf]) -> io::Result<Self> {
        setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })?;
        let (mut keeper, notices) = Keeper::start(keeper)?;
        keeper.be_gentle()?;
        let mut error = io::Error::other("there is no place for a folder");
        for folder in places.iter().map(|place| place.join(unique_name(".pmisim"))) {
            match keeper.make_folder(&folder) {
                Ok(()) => return Ok(Self { keeper, notices, folder }),
                Err(why) => error = io::Error::other(format!("`{}`: {why}", folder.display())),
            }
        }
        Err(error)
    }

    /// The private folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The keeper, from which all that it has started descends, daemons included.
    pub fn ancestor(&self) -> Option<Ancestor> {
        Ancestor::of(self.keeper.pid()).map(|found| found.0)
    }

    /// Starts a command, without the variables in `unset`.
    pub fn start(&mut self, argv: Vec<OsString>, unset: &[&str]) -> io::Result<Running<'_>> {
        let executable = argv.first().ok_or(io::Error::other("the command is empty"))?.clone();
        let env = unset.iter().chain(&["PMI_FD"]).map(|&name| (name.into(), None)).collect();
        let recipe = Recipe { executable, argv, directory: None, env, close_fd: true };
        let (input, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        // The last stands where a rank has its socket, and is closed.
        let fds = [input.0.as_fd(), stdout.1.as_fd(), stderr.1.as_fd(), input.0.as_fd()];
        self.keeper.launch(ProcessId(0), recipe, fds)?;
        let streams = [stdout.0, stderr.0].map(|pipe| (Some(pipe), Vec::new()));
        Ok(Running { kept: self, status: None, streams, _input: input.1 })
    }
}

impl Running<'_> {
    /// Collects output until the command has ended or the time is up, and tells how it has ended.
    pub fn wait(&mut self, time: Duration) -> io::Result<Option<Status>> {
        let deadline = Instant::now() + time;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            // Once it has ended, only what is in the pipes counts: its orphans may hold them open.
            let is_idle = !self.read(if self.status.is_some() { Duration::ZERO } else { left })?;
            let is_full = self.streams.iter().any(|stream| stream.1.len() >= MAX_OUTPUT);
            if is_idle || (left.is_zero() && (self.status.is_none() || is_full)) {
                return Ok(self.status);
            }
        }
    }

    /// Reads once from each pipe that is ready within `time`. False if none is.
    fn read(&mut self, time: Duration) -> io::Result<bool> {
        let pipes = self.streams.iter().filter_map(|stream| stream.0.as_ref());
        let pipes = pipes.chain([&self.kept.notices]);
        let mut fds = Vec::from_iter(pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        let time = Timespec::try_from(time).map_err(io::Error::other)?;
        let count = retry_on_intr(|| poll(&mut fds, Some(&time)))?;
        let mut ready = Vec::from_iter(fds.iter().map(|fd| !fd.revents().is_empty())).into_iter();
        for (open, text) in &mut self.streams {
            if let Some(pipe) = open.as_mut().filter(|_| ready.next() == Some(true)) {
                let mut buffer = [0; 1 << 16];
                let length = pipe.read(&mut buffer)?;
                text.extend(buffer[..length].iter().take(MAX_OUTPUT - text.len()));
                open.take_if(|_| length == 0);
            }
        }
        if ready.next() == Some(true) {
            let mut notice = Notice::default();
            let read = self.kept.notices.read_exact(&mut notice);
            read.map_err(|_| io::Error::other("the keeper process has died"))?;
            self.status = Some(read_notice(notice).1);
        }
        Ok(count > 0)
    }

    /// Its standard output and error so far.
    pub fn output(&self) -> [&[u8]; 2] {
        self.streams.each_ref().map(|stream| &stream.1[..])
    }

    /// Sends `SIGTERM` if it still runs, and gives it this long to call back what it has started
    /// beyond the keeper's reach.
    pub fn terminate(mut self, grace: Duration) -> io::Result<()> {
        if self.status.is_none() {
            self.kept.keeper.signal_all(libc::SIGTERM)?;
            self.wait(grace)?;
            self.kept.keeper.kill(ProcessId(0));
        }
        Ok(())
    }
}
