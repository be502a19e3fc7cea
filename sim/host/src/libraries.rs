//! Puts a model's C libraries where real programs find them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pmisim_proto::Settings;
use pmisim_proto::settings::Library;

use crate::keeper::Keeper;
use crate::launcher::unique_prefix;

pub(crate) const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// Writes a model's libraries into a folder.
pub type Installer<'a> = &'a dyn Fn(&Path) -> io::Result<()>;

pub(crate) struct Libraries {
    folder: PathBuf,
    /// By executable: whether it comes with a PMI library.
    equipped: BTreeMap<PathBuf, bool>,
}

impl Libraries {
    /// The folder is the keeper's, so it goes however the run ends.
    pub fn new(install: Installer<'_>, keeper: &mut Keeper) -> io::Result<Self> {
        let folder = std::path::absolute(std::env::temp_dir())?
            .join(unique_prefix().replace("kvs", "pmisim"));
        let named = |error| {
            io::Error::other(format!(
                "cannot put the PMI libraries in `{}`: {error}",
                folder.display()
            ))
        };
        keeper.make_folder(&folder).and_then(|()| install(&folder)).map_err(named)?;
        Ok(Self { folder, equipped: BTreeMap::new() })
    }

    /// The search path for a program whose own would be `own`, if it is to get the libraries.
    pub fn search_path(
        &mut self,
        executable: &Path,
        own: Option<&OsStr>,
        settings: &Settings,
    ) -> Option<OsString> {
        let is_equipped = || links_pmi(executable);
        if settings.library == Library::Fallback
            && *self.equipped.entry(executable.into()).or_insert_with(is_equipped)
        {
            return None;
        }
        let parts = own.filter(|own| !own.is_empty()).into_iter().chain([self.folder.as_os_str()]);
        Some(parts.collect::<Vec<_>>().join(OsStr::new(":")))
    }
}

/// Whether the dynamic loader finds a PMI library for the program as things are.
fn links_pmi(executable: &Path) -> bool {
    let listed =
        Command::new("ldd").arg(executable).stdin(Stdio::null()).stderr(Stdio::null()).output();
    let listed = listed
        .map(|listed| String::from_utf8_lossy(&listed.stdout).into_owned())
        .unwrap_or_default();
    let mut found = listed.lines().filter_map(|line| Some(line.trim().split_once(" => /")?.0));
    found.any(|name| name.starts_with("libpmi.so") || name.starts_with("libpmi2.so"))
}
