//! Tells when a launcher's processes have done all that they can.
//!
//! They have if two looks in a row find every thread asleep, and none has run in between. A run
//! takes hundreds of looks, so the files in `/proc` stay open.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use procfs::FromRead;
use procfs::process::{Process, Schedstat, Stat};

use crate::snapshot::{Stand, Thread};

/// CPU time with no page fault, read or write after which a thread is taken to wait by spinning,
/// as Hydra does for its children.
const SPIN_NANOS: u64 = 2_000_000;

#[derive(Debug, Default)]
pub(super) struct Lookout {
    threads: BTreeMap<i32, Watched>,
}

#[derive(Debug)]
struct Watched {
    thread: Thread,
    /// `stat`, `schedstat` and `children`.
    files: [File; 3],
    /// Whether what it starts is watched too.
    is_ours: bool,
    /// Whether it is a stub that has greeted, and so acts only if it is told or killed.
    is_idle: bool,
    /// Its CPU time when it was last seen to get anywhere, and how far that was.
    progress: (u64, [u64; 2]),
}

fn is_asleep(state: char) -> bool {
    matches!(state, 'S' | 'Z' | 'T')
}

fn read<'b>(file: &File, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
    let length = file.read_at(buffer, 0).ok()?;
    Some(&buffer[..length])
}

impl Lookout {
    /// Watches a process's threads; and if it is ours, all that they start.
    pub fn watch(&mut self, pid: i32, is_ours: bool) {
        for task in
            Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten()
        {
            let (tid, open) =
                (task.tid, |name| File::open(format!("/proc/{pid}/task/{}/{name}", task.tid)));
            if !self.threads.contains_key(&tid)
                && let [Ok(stat), Ok(time), Ok(children)] =
                    ["stat", "schedstat", "children"].map(open)
            {
                let thread = Thread { pid, tid, state: 'R', cpu_nanos: 0, timeslices: 0 };
                let (files, progress) = ([stat, time, children], Default::default());
                self.threads
                    .insert(tid, Watched { thread, files, is_ours, is_idle: false, progress });
            }
        }
    }

    /// From now on, the stub is looked at only when all others are quiet.
    pub fn set_aside(&mut self, stub: i32) {
        self.threads.entry(stub).and_modify(|watched| watched.is_idle = true);
    }

    /// Starts a new wait, in which a thread that spins must be seen to do so again.
    pub fn renew(&mut self) {
        for watched in self.threads.values_mut().filter(|watched| watched.thread.state == 'R') {
            watched.progress.0 = watched.time().map_or(0, |time| time.sum_exec_runtime);
        }
    }

    /// Whether all are asleep or spin, and have not moved since the last look.
    pub fn look(&mut self) -> bool {
        self.look_at(false) && self.look_at(true)
    }

    fn look_at(&mut self, idle: bool) -> bool {
        let (mut is_quiet, mut found) = (true, Vec::new());
        self.threads.retain(|_, watched| {
            let look = if watched.is_idle == idle { watched.look(&mut found) } else { Some(true) };
            is_quiet &= look == Some(true);
            look.is_some()
        });
        for (pid, is_ours, has_threads) in found {
            if has_threads || !self.threads.contains_key(&pid) {
                self.watch(pid, is_ours);
            }
        }
        is_quiet
    }

    /// The threads as they were at the last look.
    pub fn threads(&self) -> impl Iterator<Item = Thread> {
        self.threads.values().map(|watched| watched.thread)
    }

    /// Whether none was running at the last look.
    pub fn are_asleep(&self) -> bool {
        self.threads().all(|thread| is_asleep(thread.state))
    }

    /// Whether each waits for another process, with no timeout.
    pub fn are_blocked(&self) -> bool {
        self.threads().all(|thread| match thread.state {
            'Z' => true,
            'S' => matches!(
                thread.stand(),
                Some(Stand::Pausing | Stand::Reading { .. } | Stand::Polling { timed: false })
            ),
            _ => false,
        })
    }
}

impl Watched {
    fn time(&self) -> Option<Schedstat> {
        Schedstat::from_read(read(&self.files[1], &mut [0; 64])?).ok()
    }

    /// Whether it is quiet; `None` if it is gone. Adds to `found` the processes that may be new, or
    /// have new threads.
    fn look(&mut self, found: &mut Vec<(i32, bool, bool)>) -> Option<bool> {
        let (before, buffer) = (self.thread, &mut [0; 1024]);
        let (stat, time) = (Stat::from_read(read(&self.files[0], buffer)?).ok()?, self.time()?);
        let (cpu_nanos, timeslices) = (time.sum_exec_runtime, time.pcount);
        self.thread = Thread { state: stat.state, cpu_nanos, timeslices, ..before };
        let has_run = (cpu_nanos, timeslices) != (before.cpu_nanos, before.timeslices);
        if is_asleep(stat.state) && is_asleep(before.state) && !has_run {
            return Some(true);
        }
        found.extend((stat.num_threads > 1).then_some((before.pid, self.is_ours, true)));
        if self.is_ours {
            let mut list = [0; 16 * 1024];
            let list = String::from_utf8_lossy(read(&self.files[2], &mut list)?);
            found.extend(list.split(' ').filter_map(|pid| Some((pid.parse().ok()?, true, false))));
        }
        if (before.state, stat.state) != ('R', 'R') {
            self.progress.0 = cpu_nanos;
        }
        Some(self.spins(stat.minflt + stat.majflt))
    }

    fn spins(&mut self, faults: u64) -> bool {
        if self.thread.cpu_nanos < self.progress.0 + SPIN_NANOS {
            return false;
        }
        let io = Process::new(self.thread.pid).and_then(|process| process.io());
        let reached = [faults, io.map_or(0, |io| io.rchar + io.wchar)];
        let is_still = reached == self.progress.1;
        if !is_still {
            self.progress = (self.thread.cpu_nanos, reached);
        }
        is_still
    }
}
