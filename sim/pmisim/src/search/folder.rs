//! A search's files: one for each finding, and one that says how far a campaign has come.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::campaign::MAX_SHARDS;
use super::{Finding, Report};
use crate::InputError;

const STATE: &str = "campaign.json";

/// What decides a campaign's runs, by name.
pub(super) type Identity = BTreeMap<String, String>;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub identity: Identity,
    /// Which of how many, from 1.
    pub shard: (u64, u64),
    /// Over all shards, if seeds limit it.
    pub seeds: Option<u64>,
    /// False while it runs, and if it has stopped short of its seeds or its time.
    pub is_finished: bool,
    pub report: Report,
}

impl State {
    pub fn read(folder: &Path) -> Result<Option<Self>, InputError> {
        let path = folder.join(STATE);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| cannot("read", &path, error))?,
        };
        let mut state: Self =
            serde_json::from_slice(&text).map_err(|e| cannot("read", &path, e))?;
        let (index, count) = state.shard;
        if !(1..=count).contains(&index) || count > MAX_SHARDS {
            return Err(cannot(
                "read",
                &path,
                format_args!("there is no shard {index} of {count}"),
            ));
        }
        for finding in &mut state.report.findings {
            finding.file = Some(folder.join(finding.file_name())).filter(|file| file.exists());
        }
        Ok(Some(state))
    }

    /// The first thing in which another campaign differs.
    pub fn difference<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        let mut names = self.identity.keys().chain(other.identity.keys());
        let name = names.find(|&name| self.identity.get(name) != other.identity.get(name));
        name.map(String::as_str).or((self.shard.1 != other.shard.1).then_some("number of shards"))
    }
}

fn cannot(verb: &str, path: &Path, error: impl Display) -> InputError {
    InputError::new(format_args!("cannot {verb} `{}`: {error}", path.display()))
}

/// It is made when it is first written to.
#[derive(Debug)]
pub(super) struct Folder {
    pub path: PathBuf,
    lock: Option<File>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, lock: None }
    }

    /// Makes the folder, and keeps other campaigns out of it.
    pub fn lock(&mut self) -> Result<(), InputError> {
        fs::create_dir_all(&self.path).map_err(|error| cannot("write", &self.path, error))?;
        self.lock = File::open(&self.path).ok();
        match self.lock.as_ref().map(File::try_lock) {
            Some(Err(TryLockError::WouldBlock)) => {
                Err(cannot("write", &self.path, "another campaign is running in it"))
            }
            // Cluster file systems often have no locks.
            _ => Ok(()),
        }
    }

    pub fn write_finding(&self, finding: &mut Finding) -> Result<(), InputError> {
        // If this fails, the report must not point at an older text.
        finding.file = None;
        finding.file = Some(self.write(&finding.file_name(), finding.scenario.as_bytes())?);
        Ok(())
    }

    pub fn write_state(&self, state: &State) -> Result<(), InputError> {
        let text = serde_json::to_vec_pretty(state).expect("its keys are strings");
        self.write(STATE, &text).map(drop)
    }

    /// Replaces a file in one step, so that a kill or a full disk leaves the old one whole.
    fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, InputError> {
        let path = self.path.join(name);
        let write = || {
            fs::create_dir_all(&self.path)?;
            let mut file = atomic_write_file::AtomicWriteFile::open(&path)?;
            file.write_all(bytes)?;
            file.commit()
        };
        write().map_err(|error: io::Error| cannot("write", &path, error))?;
        Ok(path)
    }
}
