//! Finds the shared-memory files of a run. MPI removes its own, but not when it is killed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use procfs::process::{FDTarget, MMapPath, Process};
use rustix::fs::inotify;
use rustix::process::geteuid;

use crate::tree::family;

const DIRECTORY: &str = "/dev/shm";

/// A file is the run's if it has appeared since the run began, belongs to this user, and has been
/// mapped by one of the run's processes. So is one that a process had open and never wrote to: a
/// segment on its way to being mapped.
#[derive(Debug)]
pub(crate) struct Segments {
    before: BTreeSet<PathBuf>,
    /// Whether each has been seen mapped.
    owned: BTreeMap<PathBuf, bool>,
}

impl Segments {
    pub fn new() -> Self {
        Self { before: listing().collect(), owned: BTreeMap::new() }
    }

    /// A descriptor that is readable when a file has appeared, unless the kernel has none to spare.
    pub fn alarm() -> Option<OwnedFd> {
        let alarm = inotify::init(inotify::CreateFlags::CLOEXEC).ok()?;
        inotify::add_watch(&alarm, DIRECTORY, inotify::WatchFlags::CREATE).ok().map(|_| alarm)
    }

    /// Looks at a process and its descendants, and returns the new files that they have mapped or
    /// open.
    pub fn claim(&mut self, pid: i32) -> Vec<(PathBuf, bool)> {
        let is_new =
            |file: &PathBuf| !self.before.contains(file) && self.owned.get(file) != Some(&true);
        let is_users = |file: &PathBuf| {
            fs::symlink_metadata(file).is_ok_and(|meta| meta.uid() == geteuid().as_raw())
        };
        let mut new: BTreeSet<_> = listing().filter(is_new).filter(is_users).collect();
        if new.is_empty() {
            return Vec::new();
        }
        let used =
            family(pid).into_iter().flat_map(Process::new).flat_map(|process| files_of(&process));
        let count = new.len();
        let claimed: Vec<_> = used.filter(|(file, _)| new.remove(file)).take(count).collect();
        self.owned.extend(claimed.iter().cloned());
        claimed
    }

    pub fn own(&mut self, file: PathBuf, mapped: bool) {
        *self.owned.entry(file).or_default() |= mapped;
    }

    pub fn remove_owned(&mut self) {
        for (file, mapped) in std::mem::take(&mut self.owned) {
            if mapped || fs::metadata(&file).is_ok_and(|meta| meta.blocks() == 0) {
                _ = fs::remove_file(file);
            }
        }
    }
}

fn listing() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(DIRECTORY).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Each file with whether it is mapped, mapped ones first.
fn files_of(process: &Process) -> Vec<(PathBuf, bool)> {
    let mapped = process.maps().into_iter().flatten().filter_map(|map| match map.pathname {
        MMapPath::Path(path) => Some((path, true)),
        _ => None,
    });
    let open = process.fd().into_iter().flatten().flatten().filter_map(|fd| match fd.target {
        FDTarget::Path(path) if fd.fd > 2 => Some((path, false)),
        _ => None,
    });
    mapped.chain(open).collect()
}
