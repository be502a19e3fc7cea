//! The run's private folder, and the names in it that a launcher is given in place of programs.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use pmisim_engine::SPAWN_HINTS;
use pmisim_proto::{JobId, NodeId, Spawn};

use super::command::host_name;
use super::stub::NAME;

pub(super) struct Names {
    pub folder: PathBuf,
    pub is_scripted: bool,
    /// How many nodes a spawn may name.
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
        std::os::unix::fs::symlink(std::env::current_exe()?, &path).map(|()| path)
    }

    /// Puts stubs in place of a spawn's programs, and this run's hosts in place of its nodes. A
    /// scripted spawn can point at nothing else on this machine either.
    pub fn disguise(&mut self, job: JobId, spawn: &mut Spawn) -> io::Result<()> {
        for (app, number) in spawn.apps.iter_mut().zip(0..) {
            let stub = self.stub(Role::Rank(job, number))?;
            let directory = self.folder.join(format!("wdir.{job}.{number}"));
            let mut info = Vec::new();
            for (key, value) in std::mem::take(&mut app.info) {
                let name = String::from_utf8_lossy(&key).to_ascii_lowercase();
                // A server may cut a key short, or skip some of its characters.
                let letters: String = name.matches(char::is_alphabetic).collect();
                let mut words = name.split(|c: char| !c.is_alphanumeric() && c != '_');
                let is_hint = SPAWN_HINTS.contains(&&*letters)
                    || words.any(|word| SPAWN_HINTS.contains(&word));
                match &*key {
                    b"host" | b"hosts" => info.extend(self.hosts(&value).map(|hosts| (key, hosts))),
                    b"wdir" if self.is_scripted => {
                        std::fs::create_dir_all(&directory)?;
                        self.directories.insert(directory.canonicalize()?, value);
                        info.push((key, directory.as_os_str().as_bytes().into()));
                    }
                    _ if is_hint && self.is_scripted => {}
                    _ => info.push((key, value)),
                }
            }
            (app.program, app.info) = (stub.into_os_string().into_vec(), info);
        }
        Ok(())
    }

    /// They are hints, so names that the run lacks are passed over.
    fn hosts(&self, list: &[u8]) -> Option<Vec<u8>> {
        let list = String::from_utf8_lossy(list);
        let nodes = list.split(',').filter_map(|name| {
            let number = name.strip_prefix("node").and_then(|number| number.parse().ok());
            number.map(NodeId).or(super::command::node_named(name))
        });
        let known: Vec<_> = nodes.filter(|node| node.0 < self.nodes).map(host_name).collect();
        (!known.is_empty()).then(|| known.join(",").into_bytes())
    }

    /// A spawned rank's working directory, as its spawn would call it.
    pub fn directory(&self, real: &Path) -> Option<Vec<u8>> {
        match self.is_scripted {
            true => self.directories.get(real).cloned(),
            false => Some(real.as_os_str().as_bytes().into()),
        }
    }
}
