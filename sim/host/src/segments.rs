//! Finds the shared-memory files of a run. MPI removes its own, but not when it is killed.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use procfs::process::{FDTarget, MMapPath, Process};

use crate::tree::family;

const DIRECTORY: &str = "/dev/shm";

/// A file is the run's if it has appeared since the run began, belongs to this user, and is mapped
/// by one of the run's processes, or is still empty and open in one.
#[derive(Debug)]
pub(crate) struct Segments {
    before: BTreeSet<PathBuf>,
    owned: BTreeSet<PathBuf>,
}

impl Segments {
    pub fn new() -> Self {
        Self { before: listing().collect(), owned: BTreeSet::new() }
    }

    /// Looks at a process and its descendants, and returns the files that are newly known as the run's.
    pub fn claim(&mut self, pid: i32) -> Vec<PathBuf> {
        let is_ours = |file: &PathBuf| {
            fs::symlink_metadata(file)
                .is_ok_and(|meta| meta.uid() == rustix::process::geteuid().as_raw())
        };
        let mut new: BTreeSet<_> = listing()
            .filter(|file| {
                !self.before.contains(file) && !self.owned.contains(file) && is_ours(file)
            })
            .collect();
        if new.is_empty() {
            return Vec::new();
        }
        let used =
            family(pid).into_iter().flat_map(Process::new).flat_map(|process| files_of(&process));
        let claimed: Vec<_> = used.filter(|file| new.remove(file)).collect();
        self.owned.extend(claimed.iter().cloned());
        claimed
    }

    pub fn own(&mut self, file: PathBuf) {
        self.owned.insert(file);
    }

    pub fn remove_owned(&mut self) {
        std::mem::take(&mut self.owned).into_iter().for_each(|file| _ = fs::remove_file(file));
    }
}

fn listing() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(DIRECTORY).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn files_of(process: &Process) -> Vec<PathBuf> {
    let mapped = process.maps().into_iter().flatten().filter_map(|map| match map.pathname {
        MMapPath::Path(path) => Some(path),
        _ => None,
    });
    // A segment that is not mapped yet has no content. A file with some is the user's output.
    let open = process.fd().into_iter().flatten().flatten().filter_map(|fd| match fd.target {
        FDTarget::Path(path)
            if fd.fd > 2 && fs::metadata(&path).is_ok_and(|meta| meta.blocks() == 0) =>
        {
            Some(path)
        }
        _ => None,
    });
    mapped.chain(open).collect()
}
