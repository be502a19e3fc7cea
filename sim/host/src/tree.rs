//! A process's descendants. A rank is often a wrapper script with the real program under it.

use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};

/// The children of all of a process's threads; none if it is gone.
pub(crate) fn children(pid: i32) -> Vec<i32> {
    let threads =
        Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten();
    threads.flat_map(|thread| thread.children().unwrap_or_default()).map(u32::cast_signed).collect()
}

/// A process, then its descendants.
pub(crate) fn family(pid: i32) -> Vec<i32> {
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(&member) = family.get(next) {
        family.extend(children(member));
        next += 1;
    }
    family
}

/// `pid` was a process of the run a moment ago, and ids are reused only after a full cycle.
pub(crate) fn signal(pid: i32, signal: Signal) {
    Pid::from_raw(pid).into_iter().for_each(|pid| _ = kill_process(pid, signal));
}
