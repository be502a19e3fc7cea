//! Puts a model's C libraries where real programs find them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pmisim_proto::Settings;
use pmisim_proto::settings::Library;
use procfs::process::{MMapPath, Process};

pub(crate) const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// Writes a model's libraries into a folder.
pub type Installer<'a> = &'a dyn Fn(&Path) -> io::Result<()>;

pub(crate) struct Libraries {
    folder: PathBuf,
    /// By executable: whether it comes with a PMI library.
    equipped: BTreeMap<PathBuf, bool>,
}

impl Libraries {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), equipped: BTreeMap::new() }
    }

    /// The search path for a program whose own would be `own`, if it is to get the libraries.
    pub fn search_path(
        &mut self,
        executable: &Path,
        own: Option<&OsStr>,
        settings: &Settings,
    ) -> Option<OsString> {
        let is_equipped = || {
            // One that `pmisim lib` wrote for another model must not hide this one's gaps.
            linked(executable)
                .is_some_and(|library| !(settings.changes_calls() && is_ours(&library)))
        };
        if settings.library == Library::Fallback
            && *self.equipped.entry(executable.into()).or_insert_with(is_equipped)
        {
            return None;
        }
        let parts = own.filter(|own| !own.is_empty()).into_iter().chain([self.folder.as_os_str()]);
        Some(parts.collect::<Vec<_>>().join(OsStr::new(":")))
    }
}

/// The PMI library that the dynamic loader finds for the program as things are. `ldd` asks it the
/// same, but is a script that takes three times as long.
fn linked(executable: &Path) -> Option<PathBuf> {
    let list = || {
        let maps = Process::myself().and_then(|own| own.maps()).ok()?;
        let loader = maps.into_iter().find_map(|map| match map.pathname {
            MMapPath::Path(path) if path.file_name()?.as_encoded_bytes().starts_with(b"ld-") => {
                Some(path)
            }
            _ => None,
        })?;
        Command::new(loader).arg("--list").arg(executable).stdin(Stdio::null()).output().ok()
    };
    let listed = list()
        .map(|listed| String::from_utf8_lossy(&listed.stdout).into_owned())
        .unwrap_or_default();
    let mut found =
        listed.lines().filter_map(|line| line.trim().rsplit_once(" (")?.0.split_once(" => "));
    let is_pmi = |name: &str| name.starts_with("libpmi.so") || name.starts_with("libpmi2.so");
    found.find(|(name, _)| is_pmi(name)).map(|(_, path)| path.into())
}

fn is_ours(library: &Path) -> bool {
    let bytes = std::fs::read(library).unwrap_or_default();
    bytes.split(|&byte| byte == 0).any(|word| word == b"pmisim_session")
}
