//! Tells when a launcher's processes have done all that they can.
//!
//! A look first notes that each thread is asleep, with its CPU time, and then checks that each still
//! is, with the same time. If so, all have slept at once in between. A run takes hundreds of looks, so the files in `/proc`
//! stay open.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use procfs::FromRead;
use procfs::process::{Process, Schedstat};
use rustix::process::Signal;

use crate::snapshot::{Stand, Thread};
use crate::tree::signal;

/// CPU time with no page fault, read or write after which a thread is taken to wait by spinning,
/// as Hydra does for its children. Intel's proxy computes for a few milliseconds as it starts.
const SPIN_NANOS: u64 = 50_000_000;
/// The same for a thread that has been found to spin, and has not slept since.
const SPIN_AGAIN_NANOS: u64 = 2_000_000;

const SAMPLES: u32 = 24;
const SAMPLE_GAP: Duration = Duration::from_micros(100);

#[derive(Debug, Default)]
pub(super) struct Lookout {
    /// By thread id.
    threads: BTreeMap<i32, Watched>,
    /// Stubs that have greeted. They act only if they are told to or killed, so their states tell.
    stubs: BTreeMap<i32, Watched>,
}

#[derive(Debug)]
struct Watched {
    thread: Thread,
    stat: File,
    schedstat: File,
    syscall: Option<File>,
    /// Only if what it starts is watched too.
    children: Option<File>,
    /// Its CPU time when it was last seen to get anywhere, and how far that was.
    progress: (u64, [u64; 2]),
    has_spun: bool,
}

fn read<'b>(file: &File, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
    let length = file.read_at(buffer, 0).ok()?;
    Some(&buffer[..length])
}

impl Lookout {
    /// Watches a process's threads; and if it is ours, all that they start. Says if any is new.
    pub fn watch(&mut self, pid: i32, is_ours: bool) -> bool {
        let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let tids = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok());
        let is_new = |tid: &i32| !self.threads.contains_key(tid) && !self.stubs.contains_key(tid);
        let new: Vec<_> =
            tids.filter(is_new).filter_map(|tid| Watched::new(pid, tid, is_ours)).collect();
        new.into_iter().map(|new| self.threads.insert(new.thread.tid, new)).count() > 0
    }

    pub fn set_aside(&mut self, stub: i32) {
        let watched = self.threads.remove(&stub).or_else(|| Watched::new(stub, stub, false));
        self.stubs.extend(watched.map(|watched| (stub, watched)));
    }

    /// Starts a new wait, in which a thread that spins must be seen to do so again.
    pub fn renew(&mut self) {
        for watched in self.threads.values_mut().filter(|watched| watched.thread.state == 'R') {
            watched.progress.0 = watched.time().map_or(0, |time| time.0);
        }
    }

    /// Whether all are asleep or spin.
    pub fn look(&mut self) -> bool {
        let (count, mut movers) = (self.threads.len(), Vec::new());
        self.threads.retain(|&tid, watched| {
            let has_moved = watched.has_run().map(|has_run| has_run || !watched.was_asleep());
            movers.extend((has_moved == Some(true)).then_some(tid));
            has_moved.is_some()
        });
        let (mut is_quiet, mut has_stopped) = (true, self.threads.len() < count);
        for tid in movers {
            let watched = self.threads.get_mut(&tid).expect("it has been kept");
            let was_running = watched.thread.state == 'R';
            let is_asleep = watched.is_asleep() && watched.has_left_cpu();
            if is_asleep || !was_running {
                (watched.progress.0, watched.has_spun) = (watched.thread.cpu_nanos, false);
            }
            has_stopped |= is_asleep;
            // One that still runs is among the movers of the next look too.
            is_quiet &= (is_asleep || watched.spins()) && !self.find_offspring(tid);
        }
        // A spinner must have had time to see what any other has done.
        if has_stopped && self.threads.values().any(|watched| watched.has_spun) {
            self.renew();
            return false;
        }
        self.stubs.retain(|_, stub| stub.thread.state != 'X');
        // What a stub does as it ends shows in the daemons, so they come last.
        is_quiet
            && self.stubs.values_mut().all(Watched::is_idle)
            && self.threads.values_mut().all(|watched| watched.has_spun || watched.is_still())
    }

    /// Watches what a thread has started, and says whether there was anything.
    fn find_offspring(&mut self, tid: i32) -> bool {
        let (watched, mut list) = (&self.threads[&tid], [0; 8 * 1024]);
        let (pid, is_ours) = (watched.thread.pid, watched.children.is_some());
        let list = watched.children.as_ref().and_then(|file| read(file, &mut list));
        let list = String::from_utf8_lossy(list.unwrap_or_default());
        let is_new = |pid: &i32| !self.threads.contains_key(pid) && !self.stubs.contains_key(pid);
        let mut new: Vec<_> =
            list.split(' ').filter_map(|pid| pid.parse().ok()).filter(is_new).collect();
        // A process's folder of threads has a link for each.
        let links = std::fs::metadata(format!("/proc/{pid}/task")).map_or(0, |task| task.nlink());
        new.extend((links > 3).then_some(pid));
        new.into_iter().filter(|&pid| self.watch(pid, is_ours)).count() > 0
    }

    /// The daemons' threads as they were at the last look.
    pub fn threads(&self) -> impl Iterator<Item = Thread> {
        self.threads.values().map(|watched| watched.thread)
    }

    /// Whether each waits for another process, with no timeout.
    pub fn are_blocked(&self) -> bool {
        self.threads.values().all(|watched| match watched.thread.state {
            'Z' => true,
            'R' => watched.has_spun && spins_in_wait(watched.thread),
            'S' => matches!(
                watched.thread.stand(),
                Some(Stand::Pausing | Stand::Reading { .. } | Stand::Polling { timed: false })
            ),
            _ => false,
        })
    }
}

/// Whether a spinner's loop goes through a wait with no timeout, and through none that has one.
/// Hydra's proxy spins so on the socket of a rank that has left before `init`.
fn spins_in_wait(thread: Thread) -> bool {
    let sample = |_| {
        signal(thread.pid, Signal::STOP);
        let stand = thread.await_stand();
        signal(thread.pid, Signal::CONT);
        std::thread::sleep(SAMPLE_GAP);
        stand
    };
    let stands: Vec<_> = (0..SAMPLES).filter_map(sample).collect();
    stands.contains(&Stand::Polling { timed: false })
        && !stands.contains(&Stand::Polling { timed: true })
}

impl Watched {
    fn new(pid: i32, tid: i32, is_ours: bool) -> Option<Self> {
        let open = |name| File::open(format!("/proc/{pid}/task/{tid}/{name}")).ok();
        Some(Self {
            thread: Thread { pid, tid, state: 'R', cpu_nanos: 0, timeslices: 0 },
            stat: open("stat")?,
            schedstat: open("schedstat")?,
            syscall: open("syscall"),
            children: is_ours.then(|| open("children")).flatten(),
            progress: Default::default(),
            has_spun: false,
        })
    }

    /// Its CPU time and timeslices. `None` if it is gone.
    fn time(&self) -> Option<(u64, u64)> {
        let time = Schedstat::from_read(read(&self.schedstat, &mut [0; 64])?).ok()?;
        Some((time.sum_exec_runtime, time.pcount))
    }

    /// Notes its time, and says whether that is new.
    fn has_run(&mut self) -> Option<bool> {
        let (before, time) = ((self.thread.cpu_nanos, self.thread.timeslices), self.time()?);
        (self.thread.cpu_nanos, self.thread.timeslices) = time;
        Some(time != before)
    }

    /// Reads its state, which follows its name. Parsing the other 50 fields would double a look's cost.
    fn is_asleep(&mut self) -> bool {
        let buffer = &mut [0; 64];
        let state = read(&self.stat, buffer)
            .and_then(|line| line.rsplit(|&b| b == b')').next()?.get(1).copied());
        self.thread.state = state.map_or('X', char::from);
        self.was_asleep()
    }

    /// A thread that is preempted on its way to sleep, as in `waitpid`, already reads as asleep. But
    /// the kernel tells its system call only once it really is.
    fn has_left_cpu(&mut self) -> bool {
        let is_running = |file| read(file, &mut [0; 7]) == Some(b"running");
        if self.syscall.as_ref().is_some_and(is_running) {
            self.thread.state = 'R';
        }
        self.was_asleep()
    }

    fn was_asleep(&self) -> bool {
        matches!(self.thread.state, 'S' | 'Z' | 'T')
    }

    fn is_idle(&mut self) -> bool {
        let before = self.thread.state;
        self.is_asleep() && (self.thread.state == before || self.has_left_cpu())
    }

    fn is_still(&mut self) -> bool {
        self.is_asleep() && self.time() == Some((self.thread.cpu_nanos, self.thread.timeslices))
    }

    fn spins(&mut self) -> bool {
        let budget = if self.has_spun { SPIN_AGAIN_NANOS } else { SPIN_NANOS };
        if self.thread.cpu_nanos < self.progress.0 + budget {
            return false;
        }
        let Ok(process) = Process::new(self.thread.pid) else { return false };
        let faults = process.stat().map_or(0, |stat| stat.minflt + stat.majflt);
        let reached = [faults, process.io().map_or(0, |io| io.rchar + io.wchar)];
        self.has_spun = reached == self.progress.1;
        if !self.has_spun {
            self.progress = (self.thread.cpu_nanos, reached);
        }
        self.has_spun
    }
}
