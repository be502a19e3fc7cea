//! The variables that a real rank gets.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use pmisim_engine::Launch;

use crate::keeper::Keeper;
use crate::libraries::{Installer, Libraries, SEARCH_PATH};
use crate::starter::{Program, unique_name};

/// Left by an outer launcher, these would send a rank to that one.
const OUTER: [&str; 2] = ["PMI_PORT", "PMI_ID"];

/// A login on another node sets these, whatever the launcher forwards. The keeper sets the last.
const LOGIN: [&str; 7] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "USER", "PMI_FD"];

/// Simulated nodes have no address but loopback's. MPICH's ch3 would look the host name up, and
/// Open MPI would pass loopback over.
const LOOPBACK: [(&str, &str); 2] =
    [("MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "127.0.0.1"), ("OMPI_MCA_btl_tcp_if_include", "lo")];

/// Open MPI names its files by host, job number and local rank, so each node needs a folder.
const NODE_FOLDER: [&str; 2] =
    ["OMPI_MCA_orte_tmpdir_base", "OMPI_MCA_btl_vader_backing_directory"];

/// Variables to set or, with no value, to remove, in order.
pub(crate) type Changes = Vec<(OsString, Option<OsString>)>;

pub(crate) struct Environment {
    /// The variables of each of the first job's programs.
    programs: Vec<Vec<(String, String)>>,
    /// The keeper's, so it goes however the run ends.
    folder: PathBuf,
    libraries: Libraries,
}

impl Environment {
    pub fn new(
        programs: &[Program],
        install: Installer<'_>,
        keeper: &mut Keeper,
    ) -> io::Result<Self> {
        let folder = std::path::absolute(std::env::temp_dir())?.join(unique_name("pmisim"));
        if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b":;".contains(byte)) {
            return Err(io::Error::other(format!(
                "TMPDIR has a `:` or `;`, which {SEARCH_PATH} cannot hold"
            )));
        }
        let named =
            |error| io::Error::other(format!("cannot write to `{}`: {error}", folder.display()));
        keeper.make_folder(&folder).and_then(|()| install(&folder)).map_err(named)?;
        let programs = programs.iter().map(|program| program.env.clone()).collect();
        Ok(Self { programs, libraries: Libraries::new(&folder), folder })
    }

    /// What makes a rank's environment of this process's; and, as text, what pmisim itself adds.
    pub fn of(&mut self, launch: &Launch<'_>, executable: &Path) -> io::Result<(Changes, String)> {
        let is_withheld = |name: &str| {
            launch.clears(name)
                || OUTER.contains(&name)
                || !(launch.inherits(name) || LOGIN.contains(&name))
        };
        let inherited = std::env::vars_os().map(|pair| pair.0);
        let mut changes: Changes = inherited
            .filter(|name| is_withheld(&name.to_string_lossy()))
            .map(|name| (name, None))
            .collect();

        let folder = self.folder.join(format!("node{}", launch.jobs.seat(launch.process).node));
        std::fs::create_dir_all(&folder)?;
        let needed = LOOPBACK
            .map(|(name, value)| (name, value.into()))
            .into_iter()
            .chain(NODE_FOLDER.map(|name| (name, folder.clone().into())));
        let needed =
            needed.filter(|(name, _)| std::env::var_os(name).is_none() || is_withheld(name));
        let given: Vec<(&str, OsString)> = launch
            .variables()
            .into_iter()
            .map(|(name, value)| (name, value.into()))
            .chain(needed)
            .collect();
        let mut text: String =
            given.iter().map(|(name, value)| format!(" {name}={}", value.display())).collect();
        changes.extend(given.into_iter().map(|(name, value)| (name.into(), Some(value))));

        changes.extend(
            launch.env.iter().map(|(name, value)| (name.into(), value.as_ref().map(Into::into))),
        );
        if launch.jobs.job_of(launch.process).parent.is_none() {
            let own = &self.programs[launch.jobs.identity(launch.process).appnum as usize];
            changes.extend(own.iter().map(|(name, value)| (name.into(), Some(value.into()))));
        }

        let changed =
            changes.iter().rfind(|change| change.0 == SEARCH_PATH).map(|change| change.1.clone());
        let own = changed.unwrap_or_else(|| std::env::var_os(SEARCH_PATH));
        if let Some(path) = self.libraries.search_path(executable, own.as_deref(), launch.settings)
        {
            text += &format!(", and the model's libraries at the end of {SEARCH_PATH}");
            changes.push((SEARCH_PATH.into(), Some(path)));
        }
        Ok((changes, text))
    }
}
