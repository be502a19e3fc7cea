//! What `/proc` says of a rank's processes at one instant.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::Duration;

use libc::c_long;
use procfs::process::{FDTarget, MMapPath, Process};

/// The start of the names of libraries in which MPI waits by spinning.
const MPI_LIBRARIES: [&str; 9] = [
    "libmpi",
    "libpmi",
    "libuc",
    "libfabric",
    "libopen-pal",
    "libpsm",
    "libhcoll",
    "libmlx",
    "mca_",
];
/// Libraries that both MPI and programs call, and that therefore tell nothing.
const SYSTEM_LIBRARIES: [&str; 5] = ["libc.", "libc-", "libpthread", "librt", "ld-"];

/// Calls that wait on several descriptors, and how each says that it has no timeout: the argument
/// is negative (`true`) or null.
const POLLS: &[(c_long, usize, bool)] = &[
    (libc::SYS_ppoll, 2, false),
    (libc::SYS_pselect6, 4, false),
    (libc::SYS_epoll_pwait, 3, true),
    (libc::SYS_epoll_pwait2, 3, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_poll, 2, true),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_select, 4, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_epoll_wait, 3, true),
];
const READS: &[c_long] = &[libc::SYS_read, libc::SYS_readv, libc::SYS_recvfrom, libc::SYS_recvmsg];
const PAUSES: &[c_long] = &[
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_rt_sigsuspend,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_pause,
];

#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    /// Moves when the rank gets somewhere: page faults, bytes read and written, threads.
    pub fingerprint: [u64; 3],
    pub threads: Vec<Thread>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Thread {
    pub pid: i32,
    pub tid: i32,
    pub state: char,
    pub cpu_nanos: u64,
    pub timeslices: u64,
}

/// Where a thread that is not running stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stand {
    /// In code of its own, at this address.
    At(u64),
    Yielding,
    Polling {
        timed: bool,
    },
    Reading {
        fd: i32,
    },
    /// In a futex, or waiting for a child or a signal, with no timeout.
    Pausing,
    /// In any other call, such as a sleep, made from this address.
    Calling(u64),
}

/// Whose code an address is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    Mpi,
    System,
    Program,
}

impl Snapshot {
    /// Of a process and its descendants. Threads that have ended are left out.
    pub fn take(pid: i32) -> Self {
        let (mut snapshot, mut pids) = (Self::default(), vec![pid]);
        while let Some(pid) = pids.pop() {
            let Ok(process) = Process::new(pid) else { continue };
            snapshot.fingerprint[1] += process.io().map_or(0, |io| io.rchar + io.wchar);
            for task in process.tasks().into_iter().flatten().flatten() {
                pids.extend(task.children().unwrap_or_default().into_iter().map(u32::cast_signed));
                let (Ok(stat), Ok(time)) = (task.stat(), task.schedstat()) else { continue };
                snapshot.fingerprint[0] += stat.minflt + stat.majflt;
                snapshot.fingerprint[2] += task.tid as u64;
                let (cpu_nanos, timeslices) = (time.sum_exec_runtime, time.pcount);
                let thread =
                    Thread { pid, tid: task.tid, state: stat.state, cpu_nanos, timeslices };
                snapshot.threads.extend(Some(thread).filter(|_| !matches!(stat.state, 'Z' | 'X')));
            }
        }
        snapshot
    }

    pub fn cpu_nanos(&self) -> u64 {
        self.threads.iter().map(|thread| thread.cpu_nanos).sum()
    }

    pub fn timeslices(&self) -> u64 {
        self.threads.iter().map(|thread| thread.timeslices).sum()
    }

    /// Whether all threads sleep, and only another process of the run could wake one.
    pub fn is_blocked(&self) -> bool {
        let is_blocked = |thread: &Thread| {
            let process = Process::new(thread.pid).ok()?;
            let is_inner = |fd: i32| is_inner(&process, fd);
            // `alarm` leaves no trace in /proc but its handler.
            let has_timer = process.stat().ok()?.sigcatch & 1 << (libc::SIGALRM - 1) != 0
                || fs::read(format!("/proc/{}/timers", thread.pid))
                    .is_ok_and(|timers| !timers.is_empty());
            let is_final = match thread.stand()? {
                Stand::Pausing => true,
                Stand::Reading { fd } => is_inner(fd),
                Stand::Polling { timed: false } => {
                    process.fd().ok()?.flatten().all(|fd| matches!(fd.fd, 1 | 2) || is_inner(fd.fd))
                }
                _ => false,
            };
            Some(thread.state == 'S' && is_final && !has_timer)
        };
        !self.threads.is_empty()
            && self.threads.iter().all(|thread| is_blocked(thread) == Some(true))
    }
}

/// Whether nothing outside the run can make the descriptor readable: not a terminal, a pipe that
/// came with pmisim, a timer, or a socket other than PMI's.
fn is_inner(process: &Process, fd: i32) -> bool {
    let inherited = || Process::myself().and_then(|own| own.fd()).into_iter().flatten().flatten();
    let pmi_socket = || {
        let fd = process.environ().ok()?.get(OsStr::new("PMI_FD"))?.to_str()?.parse().ok()?;
        process.fd_from_fd(fd).ok().map(|fd| fd.target)
    };
    match process.fd_from_fd(fd).map(|fd| fd.target) {
        Ok(pipe @ FDTarget::Pipe(_)) => inherited().all(|own| own.target != pipe),
        Ok(socket @ FDTarget::Socket(_)) => pmi_socket() == Some(socket),
        Ok(FDTarget::Path(path)) => path == Path::new("/dev/null") || path.is_file(),
        Ok(FDTarget::AnonInode(kind)) => kind.contains("event"),
        _ => false,
    }
}

impl Thread {
    pub fn is_main(&self) -> bool {
        self.pid == self.tid
    }

    /// After `SIGSTOP`. A thread stops only once it is scheduled, and until then it has no stand.
    pub fn await_stand(&self) -> Option<Stand> {
        (0..500).find_map(|_| {
            self.stand().or_else(|| {
                std::thread::sleep(Duration::from_micros(50));
                None
            })
        })
    }

    /// `None` if it runs, or is gone.
    pub fn stand(&self) -> Option<Stand> {
        let line =
            fs::read_to_string(format!("/proc/{}/task/{}/syscall", self.pid, self.tid)).ok()?;
        let mut words = line.split_whitespace();
        let call: c_long = words.next()?.parse().ok()?;
        let values: Vec<u64> = words
            .map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok())
            .collect::<Option<_>>()?;
        let (address, argument) = (*values.last()?, |index: usize| values.get(index).copied());
        Some(match POLLS.iter().find(|poll| poll.0 == call) {
            Some(&(_, index, true)) => Stand::Polling { timed: argument(index)? as i32 >= 0 },
            Some(&(_, index, false)) => Stand::Polling { timed: argument(index)? != 0 },
            None if call < 0 => Stand::At(address),
            None if call == libc::SYS_sched_yield => Stand::Yielding,
            None if READS.contains(&call) => Stand::Reading { fd: argument(0)? as i32 },
            None if PAUSES.contains(&call) || (call == libc::SYS_futex && argument(3)? == 0) => {
                Stand::Pausing
            }
            None => Stand::Calling(address),
        })
    }
}

pub(crate) fn has_mpi(pid: i32) -> bool {
    code_map(pid).iter().any(|map| map.1 == Code::Mpi)
}

/// Whose code each mapping of a process would hold.
pub(crate) fn code_map(pid: i32) -> Vec<(std::ops::Range<u64>, Code)> {
    let maps = Process::new(pid).and_then(|process| process.maps()).into_iter().flatten();
    let code = |path: &MMapPath| match path {
        MMapPath::Path(path) => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_among =
                |libraries: &[&str]| libraries.iter().any(|library| name.starts_with(library));
            if is_among(&MPI_LIBRARIES) || name.ends_with("-fi.so") {
                Code::Mpi
            } else if is_among(&SYSTEM_LIBRARIES) {
                Code::System
            } else {
                Code::Program
            }
        }
        MMapPath::Vdso => Code::System,
        _ => Code::Program,
    };
    maps.map(|map| (map.address.0..map.address.1, code(&map.pathname))).collect()
}
