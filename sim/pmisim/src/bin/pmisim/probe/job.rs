//! Runs one probe under the real launcher.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use pmisim_engine::printable;
use pmisim_host::plain::{Kept, Running};
use pmisim_host::{Launcher, Layout};
use pmisim_probe::{Hello, Log, Probe, Report, Role, Site, Transcript, is_noted};
use pmisim_proto::Status;

use super::rank::{LOG, Orders, TURN};
use crate::interrupt;

/// How often to look for the first rank, and for a signal.
const TICK: Duration = Duration::from_millis(50);
/// The time that a launcher gets after `SIGTERM`, in which srun cancels its job.
const GRACE: Duration = Duration::from_secs(3);
/// The place of pmisim itself in a job, if it runs in one. The probes' ranks must not take it.
const OUTER_JOB: [&str; 7] =
    ["PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMI_SIZE", "PMI_JOBID", "PMI_SPAWNED"];
const LAST_LINES: usize = 5;
const LINE_WIDTH: usize = 200;

/// A launcher, and what all its jobs have in common.
pub struct Runner {
    pub launcher: Launcher,
    /// How long a job may take to start, as in a queue.
    pub timeout: Duration,
    /// Whether all ranks see the run's folder.
    pub share_folder: bool,
    pmisim: PathBuf,
    directory: PathBuf,
}

/// What a job has left.
pub struct Run {
    pub hellos: Vec<Hello>,
    pub transcript: Transcript,
    /// Whether some of a report has been lost on its way.
    pub is_garbled: bool,
    /// The launcher's own last lines, safe for a terminal.
    pub last_words: Vec<String>,
}

impl Runner {
    pub fn new(launcher: Launcher, timeout: Duration) -> io::Result<Self> {
        let (pmisim, directory) = (std::env::current_exe()?, std::env::current_dir()?);
        Ok(Self { launcher, timeout, share_folder: false, pmisim, directory })
    }

    pub fn run(&self, probe: &Probe) -> io::Result<Run> {
        let mut keeper = Command::new("/proc/self/exe");
        keeper.arg(crate::real::KEEPER);
        // Other nodes are likelier to see the current directory than any other.
        let mut kept = Kept::new(keeper, &[self.directory.clone(), std::env::temp_dir()])?;
        let folder = kept.folder().to_owned();
        let argv = self.prepare(probe, &kept)?;
        let mut running = kept.start(argv, &OUTER_JOB)?;
        let status = self.watch(probe, &mut running, &folder);

        let [stdout, stderr] =
            running.output().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let reports = Report::gather(&[&*stdout, &stderr, &logs(&folder)].concat());
        running.terminate(GRACE)?;
        Ok(Run::new(status?, reports, &folder, [&stderr, &stdout]))
    }

    /// Fills the folder, and gives the command line.
    fn prepare(&self, probe: &Probe, kept: &Kept) -> io::Result<Vec<OsString>> {
        let names = std::env::vars_os().filter_map(|variable| variable.0.into_string().ok());
        let orders = Orders {
            probe: probe.clone(),
            keeper: kept.ancestor(),
            share_folder: self.share_folder,
            directory: self.directory.to_string_lossy().into(),
            inherited: names
                .filter(|name| is_noted(name) && !OUTER_JOB.contains(&&**name))
                .collect(),
        };
        let folder = kept.folder();
        let own = |words: &[&str]| {
            let words = ["probe-rank"].iter().chain(words).map(OsString::from);
            Vec::from_iter([self.pmisim.clone().into()].into_iter().chain(words))
        };
        let program = |role: Role| {
            [own(&["play", role.name()]), vec![folder.into(), orders.encode().into()]].concat()
        };
        fs::create_dir(folder.join("sub"))?;
        write_script(&folder.join("rsh"), &own(&["rsh"]))?;
        for role in [Role::Child, Role::Child2] {
            write_script(&folder.join(role.name()), &program(role))?;
        }
        let layout = Layout { n: probe.n, slots: vec![probe.ppn(); probe.nodes as usize] };
        let mut argv = self.launcher.command(&layout, &folder.join("rsh"))?;
        argv.extend(program(Role::Rank));
        Ok(argv)
    }

    /// Waits for the launcher's end. The probe's own time starts with its first rank.
    fn watch(
        &self,
        probe: &Probe,
        running: &mut Running<'_>,
        folder: &Path,
    ) -> io::Result<Option<Status>> {
        let by_clock = 3 * TURN + probe.meetings() * probe.meeting_time();
        let time =
            probe.time_limit() + if self.share_folder || probe.n == 1 { 0 } else { by_clock };
        let (mut since, mut limit, mut has_begun) = (Instant::now(), self.timeout, false);
        while since.elapsed() < limit && interrupt::signal().is_none() {
            if let Some(status) = running.wait(TICK)? {
                return Ok(Some(status));
            }
            let is_in = |bytes| Report::is_in(&String::from_utf8_lossy(bytes));
            if !has_begun && (running.output().into_iter().any(is_in) || !logs(folder).is_empty()) {
                (since, limit, has_begun) = (Instant::now(), Duration::from_millis(time), true);
            }
        }
        Ok(None)
    }
}

/// A program that runs these words with its own arguments.
fn write_script(path: &Path, words: &[OsString]) -> io::Result<()> {
    let line = shlex::bytes::try_join(words.iter().map(|word| word.as_encoded_bytes()));
    let mut file = fs::File::options().write(true).create_new(true).mode(0o700).open(path)?;
    file.write_all(
        &[b"#!/bin/sh\nexec ", &line.map_err(io::Error::other)?[..], b" -- \"$@\"\n"].concat(),
    )
}

fn logs(folder: &Path) -> String {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with(LOG));
    logs.filter_map(|log| fs::read_to_string(log.path()).ok()).collect()
}

impl Run {
    fn new(status: Option<Status>, reports: Vec<Report>, folder: &Path, output: [&str; 2]) -> Self {
        let is_garbled = reports.iter().any(|report| report.has_gap);
        let hellos = Vec::from_iter(reports.iter().map(|report| report.hello.clone()));
        let own = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let hosts = hellos.iter().map(|hello| &*hello.host).chain([&*own]);
        let mut hosts = Vec::from_iter(
            hosts.flat_map(|host| [host, host.split('.').next().unwrap_or(host)]).map(String::from),
        );
        hosts.sort_by_key(|host| std::cmp::Reverse(host.len()));
        let log = |Report { hello, entries, .. }| {
            Some(Log {
                role: Role::named(&hello.role)?,
                rank: hello.place?.0,
                variables: hello.variables,
                entries,
            })
        };
        let site = Site { folder: &folder.to_string_lossy(), hosts: &hosts };
        let transcript =
            Transcript::new(status, reports.into_iter().filter_map(log).collect(), site);
        let last_words = output.into_iter().map(last_lines).find(|lines| !lines.is_empty());
        Self { hellos, transcript, is_garbled, last_words: last_words.unwrap_or_default() }
    }

    /// How many ranks of one job of this size have started.
    pub fn started(&self, size: u32) -> u32 {
        let has_started = |rank| {
            self.hellos
                .iter()
                .any(|hello| hello.role == Role::Rank.name() && hello.place == Some((rank, size)))
        };
        (0..size).filter(|&rank| has_started(rank)).count() as u32
    }
}

fn last_lines(output: &str) -> Vec<String> {
    let own = output
        .lines()
        .rev()
        .filter(|line| line.contains(char::is_alphanumeric) && !Report::is_in(line));
    let shown = |line: &str| printable(&String::from_iter(line.trim().chars().take(LINE_WIDTH)));
    let mut lines = Vec::from_iter(own.take(LAST_LINES).map(shown));
    lines.reverse();
    lines
}
