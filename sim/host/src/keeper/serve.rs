//! What runs in the keeper process.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsString};
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, dup2, fcntl_dupfd_cloexec, retry_on_intr};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{Order, Recipe, Response};
use crate::channel;
use crate::segments::Segments;

pub(super) const NAME: &CStr = c"pmi-keeper";

/// The lowest number for a rank's socket, which takes the place of the keeper's own in the child.
/// Wrapper scripts like to use 3 and 4 themselves, and dash cannot name a number above 9.
const PMI_FD: RawFd = 6;

/// Ranks can make a segment and all fail with no PMI call in between, so the keeper looks for the
/// owner of each new one. It looks again after these milliseconds, as mapping a file raises no
/// event.
const LOOKS: [i64; 6] = [1, 1, 2, 4, 16, 64];

const LEAVE: Duration = Duration::from_secs(2);

/// The keeper's whole life. Call it first thing in the process that
/// [`Job::keeper`](crate::Job::keeper) starts, and exit when it returns.
pub fn keep() -> io::Result<()> {
    process::setsid()?;
    rustix::thread::set_name(NAME)?;
    // Orphans come here and not to init, so even a daemon stays within reach.
    process::set_child_subreaper(Some(process::getpid()))?;
    let socket = UnixStream::from(fcntl_dupfd_cloexec(io::stdin(), PMI_FD)?);
    let notices = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut kept = Kept {
        running: BTreeMap::new(),
        ended: BTreeMap::new(),
        segments: Segments::new(),
        folders: Vec::new(),
        notices,
        alarm: None,
        is_gentle: false,
    };
    let served = kept.serve(&socket);
    if kept.is_gentle {
        kept.take_leave();
    }
    kept.sweep();
    // A shared daemon's rank is out of the sweep's reach, and may still make a file.
    for folder in &kept.folders {
        (0..3).find(|_| std::fs::remove_dir_all(folder).is_ok());
    }
    // pmisim may have died in the middle of an order.
    served.or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe
        | io::ErrorKind::ConnectionReset
        | io::ErrorKind::UnexpectedEof => Ok(()),
        _ => Err(error),
    })
}

struct Kept {
    /// The number of each running process, by its id.
    running: BTreeMap<i32, u32>,
    /// The wait status of each ended process, by its number.
    ended: BTreeMap<u32, i32>,
    segments: Segments,
    folders: Vec<OsString>,
    notices: File,
    alarm: Option<OwnedFd>,
    is_gentle: bool,
}

impl Kept {
    fn serve(&mut self, socket: &UnixStream) -> io::Result<()> {
        let [exits, stops] = [&[libc::SIGCHLD][..], &[libc::SIGHUP, libc::SIGINT, libc::SIGTERM]]
            .map(|signals| {
                let (reader, writer) = UnixStream::pair()?;
                for &signal in signals {
                    signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
                }
                io::Result::Ok(reader)
            });
        let (exits, stops) = (exits?, stops?);
        let mut looks = LOOKS[..0].iter();
        loop {
            let mut fds = Vec::from(
                [socket, &exits, &stops].map(|stream| PollFd::new(stream, PollFlags::IN)),
            );
            fds.extend(self.alarm.iter().map(|alarm| PollFd::new(alarm, PollFlags::IN)));
            let wait =
                looks.next().map(|&millis| Timespec { tv_sec: 0, tv_nsec: millis * 1_000_000 });
            retry_on_intr(|| poll(&mut fds, wait.as_ref()))?;
            let [ordered, exited, stopped, created] =
                std::array::from_fn(|i| fds.get(i).is_some_and(|fd| !fd.revents().is_empty()));
            if let Some(alarm) = self.alarm.as_ref().filter(|_| created) {
                rustix::io::read(alarm, &mut [0; 4096])?;
                looks = LOOKS.iter();
            }
            if created || wait.is_some() {
                self.segments.claim(process::getpid().as_raw_pid());
            }
            if exited {
                rustix::io::read(&exits, &mut [0; 256])?;
                self.reap()?;
            }
            if stopped {
                return Ok(());
            } else if ordered {
                let Some((order, fds)) = channel::receive(socket)? else { return Ok(()) };
                let response: Response =
                    self.obey(order, fds, socket.as_raw_fd()).map_err(|error| error.to_string());
                channel::send(socket, &response, &[])?;
            }
        }
    }

    fn obey(&mut self, order: Order, fds: Vec<OwnedFd>, pmi_fd: RawFd) -> io::Result<i32> {
        match order {
            Order::Start(number, recipe) => {
                let fds = fds.try_into().map_err(|_| io::Error::other("too many open files"))?;
                let pid = start(recipe, fds, pmi_fd)?;
                self.running.insert(pid, number);
                Ok(pid)
            }
            Order::Kill(number) => {
                if let Some((&pid, _)) = self.running.iter().find(|running| *running.1 == number) {
                    self.segments.claim(pid);
                    // The process may have moved to another group.
                    _ = process::kill_process_group(id(pid), Signal::KILL);
                    process::kill_process(id(pid), Signal::KILL)?;
                    let waited =
                        retry_on_intr(|| process::waitpid(Some(id(pid)), WaitOptions::empty()))?;
                    self.running.remove(&pid);
                    self.ended.extend(waited.map(|(_, status)| (number, status.as_raw())));
                }
                self.ended.get(&number).copied().ok_or(io::Error::other("no such process"))
            }
            Order::SignalAll(signal) => {
                if let Some(signal) = Signal::from_named_raw(signal) {
                    self.running
                        .keys()
                        .for_each(|&pid| _ = process::kill_process_group(id(pid), signal));
                }
                Ok(0)
            }
            Order::Folder(path) => {
                DirBuilder::new().mode(0o700).create(&path)?;
                self.folders.push(path);
                Ok(0)
            }
            Order::WatchSegments => {
                self.alarm = Segments::alarm();
                Ok(0)
            }
            Order::BeGentle => {
                self.is_gentle = true;
                Ok(0)
            }
            Order::Own(file, mapped) => {
                self.segments.own(file.into(), mapped);
                Ok(0)
            }
        }
    }

    fn reap(&mut self) -> io::Result<()> {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if let Some(number) = self.running.remove(&pid.as_raw_pid()) {
                self.ended.insert(number, status.as_raw());
                self.notices.write_all(
                    [number.to_le_bytes(), status.as_raw().to_le_bytes()].as_flattened(),
                )?;
            }
        }
        Ok(())
    }

    /// Asks the processes to end, and gives them a moment.
    fn take_leave(&mut self) {
        self.running.keys().for_each(|&pid| _ = process::kill_process(id(pid), Signal::TERM));
        let start = Instant::now();
        while !self.running.is_empty() && start.elapsed() < LEAVE {
            std::thread::sleep(LEAVE / 1000);
            _ = self.reap();
        }
    }

    /// Only unreaped children are signalled, so no id can have been reused. Their own children
    /// become ours as they die.
    fn sweep(&mut self) {
        let own = process::getpid().as_raw_pid();
        loop {
            let mut children = crate::tree::children(own);
            children.extend(std::mem::take(&mut self.running).into_keys());
            // Stopped first, so that none makes a file between the look and the kill.
            children.iter().for_each(|&pid| _ = process::kill_process(id(pid), Signal::STOP));
            for &pid in &children {
                self.segments.claim(pid);
                _ = process::kill_process(id(pid), Signal::KILL);
            }
            children.iter().for_each(|&pid| {
                _ = retry_on_intr(|| process::waitpid(Some(id(pid)), WaitOptions::empty()))
            });
            if children.is_empty()
                || matches!(process::wait(WaitOptions::NOHANG), Err(Errno::CHILD))
            {
                return self.segments.remove_owned();
            }
        }
    }
}

fn id(pid: i32) -> Pid {
    Pid::from_raw(pid).expect("a child's id is not 0")
}

fn start(
    recipe: Recipe,
    [stdin, stdout, stderr, pmi]: [OwnedFd; 4],
    pmi_fd: RawFd,
) -> io::Result<i32> {
    let mut command = Command::new(&recipe.executable);
    command
        .arg0(&recipe.argv[0])
        .args(&recipe.argv[1..])
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    command.process_group(0).env("PMI_FD", pmi_fd.to_string());
    for (name, value) in &recipe.env {
        _ = if let Some(value) = value {
            command.env(name, value)
        } else {
            command.env_remove(name)
        };
    }
    recipe.directory.iter().for_each(|directory| _ = command.current_dir(directory));
    #[expect(unsafe_code, reason = "std has no other way to act between fork and exec")]
    // SAFETY: the closure makes only system calls, and allocates nothing. `pmi_fd` is open, and is
    // not closed here.
    unsafe {
        command.pre_exec(move || {
            if !recipe.close_fd {
                dup2(&pmi, &mut ManuallyDrop::new(OwnedFd::from_raw_fd(pmi_fd)))?;
            }
            // If the keeper itself is killed, the ranks must not live on, least of all stopped
            // ones.
            Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
        });
    }
    Ok(command.spawn()?.id().cast_signed())
}
