//! What `--launcher` names, and the command line that it becomes.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use pmisim_engine::{host_name, printable};
use pmisim_proto::NodeId;

use crate::Error;
use crate::starter::{is_executable, locate};

const PLACEHOLDERS: [&str; 4] = ["{n}", "{nodes}", "{ppn}", "{hosts}"];

/// The file that `mpiexec` is a link to, in MPICH, its derivatives and Intel MPI.
const HYDRA: &str = "mpiexec.hydra";

/// A real launcher: a Hydra `mpiexec`, or any command line that takes a program at its end.
#[derive(Clone, Debug)]
pub struct Launcher {
    executable: PathBuf,
    arguments: Vec<String>,
    is_hydra: bool,
}

/// Where a job's ranks should go.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The number of ranks.
    pub n: u32,
    /// How many ranks each node gets at a time.
    pub slots: Vec<u32>,
}

impl Launcher {
    /// Takes the words of a command. With no placeholder, a Hydra gets pmisim's own arguments after
    /// them, and any other launcher `-n {n}`.
    pub fn new(words: &[String]) -> Result<Self, Error> {
        let name = words.first().map_or("", String::as_str);
        let executable = std::path::absolute(locate(OsStr::new(name), None, None));
        let Some(executable) = executable.ok().filter(|file| is_executable(file)) else {
            let name = printable(name);
            return Err(Error::Launcher(format!("`{name}` is missing or not executable"), vec![]));
        };
        let mut launcher = Self { executable, arguments: words[1..].to_vec(), is_hydra: false };
        if !PLACEHOLDERS.iter().any(|placeholder| launcher.has(placeholder)) {
            launcher.is_hydra = launcher.executable.canonicalize()?.ends_with(HYDRA);
            let count = ["-n", "{n}"].map(str::to_owned);
            launcher.arguments.extend(count.into_iter().filter(|_| !launcher.is_hydra));
        }
        Ok(launcher)
    }

    fn has(&self, placeholder: &str) -> bool {
        self.arguments.iter().any(|word| word.contains(placeholder))
    }

    /// Whether pmisim writes its arguments, and so can stand in for its remote shell.
    pub fn is_hydra(&self) -> bool {
        self.is_hydra
    }

    /// Whether it can be asked for more than one node.
    pub fn takes_nodes(&self) -> bool {
        self.is_hydra || PLACEHOLDERS[1..].iter().any(|placeholder| self.has(placeholder))
    }

    /// The file that runs.
    pub fn executable(&self) -> &Path {
        &self.executable
    }

    /// The command line up to the program. A Hydra starts its proxies through `shell`, which gets
    /// a host and a command, as `rsh` does. As `ssh` it would be throttled. Its hosts go in a file
    /// beside that, the only place where Intel's heeds their slots.
    pub fn command(&self, layout: &Layout, shell: &Path) -> io::Result<Vec<OsString>> {
        let names = || (0..layout.slots.len() as u32).map(NodeId).map(host_name);
        let values = [
            layout.n.to_string(),
            layout.slots.len().to_string(),
            layout.slots[0].to_string(),
            Vec::from_iter(names()).join(","),
        ];
        let fill = |word: &String| {
            let pairs = PLACEHOLDERS.iter().zip(&values);
            pairs.fold(word.clone(), |word, (name, value)| word.replace(name, value)).into()
        };
        let mut words = vec![self.executable.clone().into()];
        words.extend(self.arguments.iter().map(fill));
        if self.is_hydra {
            let hosts = names().zip(&layout.slots).map(|(name, slots)| format!("{name}:{slots}\n"));
            let file = shell.with_file_name("hosts");
            std::fs::write(&file, String::from_iter(hosts))?;
            words.extend(["-launcher".into(), "rsh".into(), "-launcher-exec".into(), shell.into()]);
            words.extend(["-machinefile".into(), file.into()]);
            words.extend(["-localhost", "127.0.0.1", "-n", &values[0]].map(Into::into));
        }
        Ok(words)
    }
}
