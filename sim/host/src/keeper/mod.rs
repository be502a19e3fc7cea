//! The keeper: a helper process that is the parent of every rank.
//!
//! pmisim cannot clean up after `SIGKILL`, so it never does. It closes its socket to the keeper,
//! or the kernel does, and the keeper then ends every process and removes their shared memory.

mod serve;

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use pmisim_proto::{ProcessId, Status};
use serde::{Deserialize, Serialize};
pub use serve::keep;

use crate::channel;

/// What pmisim asks. Each order gets one [`Response`].
#[derive(Debug, Serialize, Deserialize)]
enum Order {
    /// Comes with standard input, output and error, and the PMI socket.
    Start(u32, Recipe),
    Kill(u32),
    SignalAll(i32),
    /// A shared-memory file of the run, and whether it has been seen mapped.
    Own(OsString, bool),
    /// Makes a private folder, which is removed in the end.
    Folder(OsString),
    /// Looks for the owner of each new shared-memory file. To stop that takes the kernel 15 ms.
    WatchSegments,
    /// In the end, processes get `SIGTERM` and a moment before they are killed.
    BeGentle,
}

/// A process id, a wait status or 0; or what went wrong.
type Response = Result<i32, String>;

/// How to start a process.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub executable: OsString,
    pub argv: Vec<OsString>,
    pub directory: Option<OsString>,
    /// Changes to the keeper's environment, in order. They follow the setting of `PMI_FD`.
    pub env: Vec<(OsString, Option<OsString>)>,
    pub close_fd: bool,
}

/// The news of an exit on the keeper's pipe: the process's number, then its wait status.
pub(crate) type Notice = [u8; 8];

pub(crate) fn read_notice([a, b, c, d, status @ ..]: Notice) -> (ProcessId, Status) {
    (ProcessId(u32::from_le_bytes([a, b, c, d])), status_of(i32::from_le_bytes(status)))
}

fn status_of(raw: i32) -> Status {
    let status = ExitStatus::from_raw(raw);
    status.signal().map_or(Status::Exited(status.code().unwrap_or(0) as u8), |signal| {
        Status::Signalled(signal as u8)
    })
}

/// pmisim's handle on the keeper. Dropping it waits until all is cleaned up.
#[derive(Debug)]
pub(crate) struct Keeper {
    socket: UnixStream,
    child: Child,
}

impl Keeper {
    /// Starts `command`, which must call [`keep`]. Also returns the pipe of [`Notice`]s.
    pub fn start(mut command: Command) -> io::Result<(Self, PipeReader)> {
        let (socket, theirs) = UnixStream::pair()?;
        let (notices, writer) = io::pipe()?;
        // Its own name and group keep it clear of a `pkill pmisim` and of the terminal's Ctrl-C.
        command.arg0(serve::NAME.to_string_lossy().as_ref());
        let child = command.stdin(OwnedFd::from(theirs)).stdout(writer).spawn()?;
        let mut keeper = Self { socket, child };
        // Its first answer shows that it has left this process's session.
        keeper.signal_all(0)?;
        Ok((keeper, notices))
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    fn ask(&mut self, order: &Order, fds: &[BorrowedFd<'_>]) -> io::Result<i32> {
        channel::send(&self.socket, order, fds)?;
        let (response, _): (Response, _) = channel::receive(&self.socket)?
            .ok_or(io::Error::other("the keeper process has died"))?;
        response.map_err(io::Error::other)
    }

    /// Starts a process in a group of its own, and returns its id.
    pub fn launch(
        &mut self,
        process: ProcessId,
        recipe: Recipe,
        fds: [BorrowedFd<'_>; 4],
    ) -> io::Result<i32> {
        self.ask(&Order::Start(process.0, recipe), &fds)
    }

    /// Kills a process's group, and tells how the process ended.
    pub fn kill(&mut self, process: ProcessId) -> Status {
        // A dead keeper has taken its children along.
        self.ask(&Order::Kill(process.0), &[]).map_or(Status::KILLED, status_of)
    }

    pub fn signal_all(&mut self, signal: i32) -> io::Result<()> {
        self.ask(&Order::SignalAll(signal), &[]).map(drop)
    }

    pub fn own(&mut self, (file, mapped): (PathBuf, bool)) -> io::Result<()> {
        self.ask(&Order::Own(file.into(), mapped), &[]).map(drop)
    }

    pub fn make_folder(&mut self, path: &Path) -> io::Result<()> {
        self.ask(&Order::Folder(path.into()), &[]).map(drop)
    }

    pub fn watch_segments(&mut self) -> io::Result<()> {
        self.ask(&Order::WatchSegments, &[]).map(drop)
    }

    /// A launcher may have to give back what it has taken from a shared cluster.
    pub fn be_gentle(&mut self) -> io::Result<()> {
        self.ask(&Order::BeGentle, &[]).map(drop)
    }

    /// Ends every process and waits until that is done.
    pub fn sweep(&mut self) {
        _ = self.socket.shutdown(std::net::Shutdown::Both);
        _ = self.child.wait();
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.sweep();
    }
}
