//! Turns a cluster's processes into real ones, for both ways of running them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use pmisim_engine::{Launch, Scenario, printable};
use pmisim_proto::server::Hosts;
use pmisim_proto::{App, ProcessId};
use rustix::fs::{Access, access};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::environment::Environment;
use crate::keeper::{Keeper, Recipe};
use crate::libraries::Installer;
use crate::segments::Segments;

/// The most real processes at one time.
pub const MAX_RANKS: u32 = 4096;

/// A job of real programs.
pub struct Job<'a> {
    /// The model, faults, variables and seed. Its steps and layout are not used.
    pub scenario: &'a Scenario,
    /// The nodes.
    pub hosts: Hosts,
    /// The programs, in rank order.
    pub programs: Vec<Program>,
    /// A command whose process calls [`keep`](crate::keep).
    pub keeper: Command,
    /// Writes the model's libraries.
    pub libraries: Installer<'a>,
}

/// One program of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// How many ranks run it.
    pub size: u32,
    /// The executable, then its arguments.
    pub argv: Vec<OsString>,
    /// Variables for its ranks alone.
    pub env: Vec<(String, String)>,
    /// Its working directory.
    pub wdir: Option<PathBuf>,
}

pub(crate) struct Starter {
    pub keeper: Keeper,
    /// Whether rank 0 gets standard input.
    pub passes_input: bool,
    environment: Environment,
    segments: Segments,
    null: File,
    running: BTreeMap<ProcessId, i32>,
}

/// A process that has just started.
pub(crate) struct Started {
    pub pid: i32,
    pub socket: UnixStream,
    /// The variables that pmisim has set, for the trace.
    pub variables: String,
}

impl Program {
    pub(crate) fn app(&self) -> App {
        let mut argv = self.argv.iter().cloned().map(OsString::into_vec);
        let info = self
            .wdir
            .iter()
            .map(|wdir| (b"wdir".to_vec(), wdir.as_os_str().as_bytes().to_vec()))
            .collect();
        App {
            program: argv.next().unwrap_or_default(),
            size: self.size,
            args: argv.collect(),
            info,
        }
    }
}

/// The start of job names. MPICH 5 names shared memory after them, so no two runs may share it.
/// Its length is fixed, so that a fault at a byte offset hits the same field in each run.
pub(crate) fn unique_prefix() -> String {
    unique_name("kvs")
}

pub(crate) fn unique_name(start: &str) -> String {
    format!("{start}_{:016x}", RandomState::new().hash_one(std::process::id()))
}

/// Call it after the keeper has started, so that what that starts gets the user's limit.
pub(crate) fn raise_file_limit() -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

/// The nodes, which are all this machine.
pub(crate) fn here(hosts: Hosts) -> Hosts {
    hosts.on_machine(rustix::system::uname().nodename().to_string_lossy().into_owned())
}

impl Starter {
    /// Also returns the pipe on which the keeper reports exits.
    pub fn new(
        keeper: Command,
        programs: &[Program],
        libraries: Installer<'_>,
    ) -> io::Result<(Self, PipeReader)> {
        let segments = Segments::new();
        let (mut keeper, notices) = Keeper::start(keeper)?;
        keeper.watch_segments()?;
        let environment = Environment::new(programs, libraries, &mut keeper)?;
        raise_file_limit()?;
        Ok((
            Self {
                keeper,
                passes_input: true,
                environment,
                segments,
                null: File::open("/dev/null")?,
                running: BTreeMap::new(),
            },
            notices,
        ))
    }

    /// Starts a process. As under mpiexec, rank 0 alone gets standard input.
    pub fn launch(
        &mut self,
        launch: &Launch<'_>,
        stdout: BorrowedFd<'_>,
        stderr: BorrowedFd<'_>,
    ) -> io::Result<Started> {
        if self.running.len() >= MAX_RANKS as usize {
            return Err(io::Error::other(format!("{MAX_RANKS} processes are running already")));
        }
        let (job, appnum) = (
            launch.jobs.job_of(launch.process),
            launch.jobs.identity(launch.process).appnum as usize,
        );
        let app = &job.apps[appnum];
        let name = OsStr::from_bytes(&app.program);
        let directory = app.info("wdir").map(|wdir| Path::new(OsStr::from_bytes(wdir)));
        let named = |path: &OsStr, error| {
            io::Error::other(format!("`{}`: {error}", printable(&path.to_string_lossy())))
        };
        if let Some(directory) = directory {
            access(directory.join("."), Access::EXEC_OK)
                .map_err(|error| named(directory.as_os_str(), io::Error::from(error)))?;
        }
        let executable = locate(name, app.info("path"), directory);
        let (env, variables) =
            self.environment.of(launch, &directory.unwrap_or(Path::new(".")).join(&executable))?;
        let recipe = Recipe {
            executable: executable.into(),
            argv: [&app.program]
                .into_iter()
                .chain(&app.args)
                .cloned()
                .map(OsString::from_vec)
                .collect(),
            directory: directory.map(Into::into),
            env,
            close_fd: launch.close_fd,
        };
        let ((socket, theirs), stdin) = (UnixStream::pair()?, io::stdin());
        let reads = self.passes_input && launch.process == ProcessId(0);
        let stdin = if reads { stdin.as_fd() } else { self.null.as_fd() };
        let pid = self
            .keeper
            .launch(launch.process, recipe, [stdin, stdout, stderr, theirs.as_fd()])
            .map_err(|error| named(name, error))?;
        self.running.insert(launch.process, pid);
        socket.set_nonblocking(true)?;
        Ok(Started { pid, socket, variables })
    }

    /// Notes a process's shared memory before it gets a reply that could make it crash, after which
    /// nothing would tell what it had mapped.
    pub fn note_request(&mut self, process: ProcessId) {
        if let Some(&pid) = self.running.get(&process) {
            // A keeper that has died shows as the end of its notices.
            self.segments.claim(pid).into_iter().for_each(|file| _ = self.keeper.own(file));
        }
    }

    pub fn note_exit(&mut self, process: ProcessId) {
        self.running.remove(&process);
    }

    pub fn kill(&mut self, process: ProcessId) -> pmisim_proto::Status {
        self.note_exit(process);
        self.keeper.kill(process)
    }
}

/// Looks where Hydra does: in a spawn's `path` hint, then in `PATH`, then in the working directory.
pub(crate) fn locate(name: &OsStr, hint: Option<&[u8]>, directory: Option<&Path>) -> PathBuf {
    let path = std::env::var_os("PATH").filter(|_| !name.as_bytes().contains(&b'/'));
    let lists = [hint.map(OsStr::from_bytes), path.as_deref(), Some(OsStr::new("."))];
    let is_there = |file: &PathBuf| is_executable(&directory.unwrap_or(Path::new(".")).join(file));
    let mut candidates = lists
        .into_iter()
        .flatten()
        .flat_map(std::env::split_paths)
        .map(|place| Path::new(".").join(place).join(name));
    candidates.find(is_there).unwrap_or(name.into())
}

pub(crate) fn is_executable(file: &Path) -> bool {
    file.is_file() && access(file, Access::EXEC_OK).is_ok()
}
