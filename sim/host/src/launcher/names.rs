//! The run's private folder, and the names in it that a launcher is given in place of programs.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use pmisim_proto::{JobId, Spawn};

use super::stub::NAME;

/// Read once: after an upgrade in the middle of a campaign, the kernel would call it deleted.
static OWN: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_exe().unwrap_or_default());

pub(super) struct Names {
    pub folder: PathBuf,
    pub is_scripted: bool,
    /// How many nodes the launcher has been given by name.
    pub nodes: u32,
    /// By the folder that a scripted spawn has been given: the one that it has asked for.
    directories: BTreeMap<PathBuf, Vec<u8>>,
}

/// What a stub stands for.
pub(super) enum Role {
    Shell,
    /// A rank of this program of this job.
    Rank(JobId, u32),
}

impl Role {
    pub fn of(path: &Path) -> Self {
        let numbers = || {
            let (job, app) = path.file_name()?.to_str()?.split_once('.')?.1.split_once('.')?;
            Some(Self::Rank(JobId(job.parse().ok()?), app.parse().ok()?))
        };
        numbers().unwrap_or(Self::Shell)
    }
}

impl Names {
    pub fn new(folder: PathBuf, is_scripted: bool, nodes: u32) -> Self {
        Self { folder, is_scripted, nodes, directories: BTreeMap::new() }
    }

    /// Makes a stub.
    pub fn stub(&self, role: Role) -> io::Result<PathBuf> {
        let path = self.folder.join(match role {
            Role::Shell => NAME.to_owned(),
            Role::Rank(job, app) => format!("{NAME}.{job}.{app}"),
        });
        std::os::unix::fs::symlink(&*OWN, &path).map(|()| path)
    }

    /// Puts stubs in place of a spawn's programs, and a folder of the run's in place of one that a
    /// script names.
    pub fn disguise(&mut self, job: JobId, spawn: &mut Spawn) -> io::Result<()> {
        for (app, number) in spawn.apps.iter_mut().zip(0..) {
            app.program = self.stub(Role::Rank(job, number))?.into_os_string().into_vec();
            for (_, value) in
                app.info.iter_mut().filter(|pair| self.is_scripted && pair.0 == b"wdir")
            {
                let directory = self.folder.join(format!("wdir.{job}.{number}"));
                std::fs::create_dir_all(&directory)?;
                let asked = std::mem::replace(value, directory.as_os_str().as_bytes().into());
                self.directories.insert(directory.canonicalize()?, asked);
            }
        }
        Ok(())
    }

    /// A spawned rank's working directory, as its spawn would call it.
    pub fn directory(&self, real: &Path) -> Option<Vec<u8>> {
        match self.is_scripted {
            true => self.directories.get(real).cloned(),
            false => Some(real.as_os_str().as_bytes().into()),
        }
    }
}
