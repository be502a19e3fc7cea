//! `pmisim probe-rank play`: one rank of a probe, as a real process. It may run on another machine, so
//! all that it needs is on its command line.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use filedescriptor::FileDescriptor;
use pmisim_engine::Millis;
use pmisim_host::plain::Ancestor;
use pmisim_probe::{
    Birth, Event, Hello, Meeting, Probe, Rank, Reporter, Role, Surroundings, is_noted,
};
use pmisim_proto::binary;
use serde::{Deserialize, Serialize};

use crate::problem::Problem;

/// How the names of logs in the run's folder start.
pub const LOG: &str = "log.";
/// By the clock, the time for each turn of the opening. It also absorbs a ragged start.
pub const TURN: Millis = 1000;
/// A spawned rank takes this long to start, as an MPI program would. Slurm can leave a spawn
/// unanswered if the children are gone sooner.
const CHILD_START: Duration = Duration::from_millis(200);
/// A server that sends more than this is taken to have closed the connection.
const MAX_READ: u64 = 16 << 20;

#[derive(clap::Args, Debug)]
pub struct Args {
    #[arg(value_parser = |name: &str| Role::named(name).ok_or("no such role"))]
    role: Role,
    folder: PathBuf,
    orders: String,
    #[arg(last = true)]
    args: Vec<String>,
}

/// What pmisim tells every rank of a job.
#[derive(Debug, Serialize, Deserialize)]
pub struct Orders {
    pub probe: Probe,
    pub keeper: Option<Ancestor>,
    /// Whether all ranks see the run's folder, and so can meet there.
    pub share_folder: bool,
    /// Where the launcher was started.
    pub directory: String,
    /// The variables that are the user's, not the launcher's.
    pub inherited: Vec<String>,
}

impl Orders {
    /// As one word that no shell or launcher takes apart.
    pub fn encode(&self) -> String {
        binary::encode(&serde_json::to_vec(self).expect("it is plain data"))
            .escape_ascii()
            .to_string()
    }

    fn decode(word: &str) -> Option<Self> {
        let mut json = Vec::new();
        binary::decode(word.as_bytes(), &mut json)?;
        serde_json::from_slice(&json).ok().filter(|orders: &Self| orders.probe.check().is_ok())
    }
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    let orders = Orders::decode(&args.orders).ok_or_else(|| {
        Problem::usage("only `pmisim probe` of the same version runs this command")
    })?;
    let mut process = Process::new(&orders, &args.folder);
    let place = number("PMI_RANK").zip(number("PMI_SIZE")).filter(|_| process.socket.is_some());
    let variables = variables(&orders.inherited);
    process.report(&Hello {
        role: args.role.name().into(),
        place,
        host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
        variables: variables.clone(),
        is_descendant: orders.keeper.as_ref().is_some_and(Ancestor::is_ours),
        sees_folder: process.log.is_some(),
    });
    let Some((rank, size)) = place else { return Ok(0) };

    if args.role != Role::Rank {
        std::thread::sleep(CHILD_START);
    }
    let folder = args.folder.to_string_lossy().into_owned();
    let cwd = std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned();
    // A transcript has one name for the run's folder and the launcher's directory.
    let cwd = if cwd == orders.directory { folder.clone() } else { cwd };
    let birth =
        Birth { role: args.role, rank, size, variables, args: args.args.clone(), cwd, folder };
    Ok(process.drive(Rank::new(&orders.probe, birth)))
}

fn number<T: std::str::FromStr>(variable: &str) -> Option<T> {
    std::env::var(variable).ok()?.parse().ok()
}

fn variables(inherited: &[String]) -> BTreeMap<String, String> {
    let all = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.into_string().ok()?, value.to_string_lossy().into_owned()))
    });
    all.filter(|(name, _)| is_noted(name) && !inherited.contains(name)).collect()
}

/// Takes over the descriptor that `PMI_FD` names, so that dropping the result closes the connection.
fn adopt_socket() -> Option<UnixStream> {
    let given: RawFd = number("PMI_FD").filter(|&fd| fd >= 0)?;
    let copy = FileDescriptor::dup(&given).ok()?.as_fd().try_clone_to_owned().ok()?;
    if given > nix::libc::STDERR_FILENO {
        nix::unistd::close(given).ok()?;
    }
    Some(copy.into())
}

struct Process<'a> {
    orders: &'a Orders,
    folder: &'a Path,
    id: u64,
    socket: Option<UnixStream>,
    reporter: Reporter,
    /// A second copy of the report: a daemon that has crashed forwards no output.
    log: Option<File>,
    alarm: Instant,
    /// The last meeting that it has come to, and when that ends by the clock.
    meeting: (Option<Meeting>, Instant),
    status: Option<u8>,
}

impl<'a> Process<'a> {
    fn new(orders: &'a Orders, folder: &'a Path) -> Self {
        // First, or a file of ours could get the number of a descriptor that the launcher has closed.
        let socket = adopt_socket();
        let (id, now) = (RandomState::new().hash_one(std::process::id()), Instant::now());
        let log = File::create_new(folder.join(format!("{LOG}{id:x}"))).ok();
        let reporter = Reporter::new(id);
        Self {
            orders,
            folder,
            id,
            socket,
            reporter,
            log,
            alarm: now,
            meeting: (None, now),
            status: None,
        }
    }

    fn drive(&mut self, mut rank: Rank<'_>) -> u8 {
        let (mut buffer, mut room) = (vec![0; 1 << 16], MAX_READ);
        rank.handle(Event::Start, self);
        // With the folder, pmisim has gone, and nobody else can end a rank of foreign daemons.
        while self.status.is_none() && (self.log.is_none() || self.folder.exists()) {
            let left = self.alarm.saturating_duration_since(Instant::now());
            let event =
                match self.socket.as_ref().filter(|_| rank.awaits_reply() && !left.is_zero()) {
                    Some(socket) => {
                        let read = socket
                            .set_read_timeout(Some(left))
                            .and_then(|()| socket.take(room).read(&mut buffer));
                        match read.map_err(|error| error.kind()) {
                            Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => continue,
                            Ok(0) | Err(_) => Event::Closed,
                            Ok(length) => {
                                room -= length as u64;
                                Event::Bytes(&buffer[..length])
                            }
                        }
                    }
                    None => {
                        std::thread::sleep(left);
                        Event::Alarm
                    }
                };
            rank.handle(event, self);
        }
        self.status.unwrap_or(0)
    }

    /// One write for each line, so that those of a node's ranks do not mix. Either copy may fail.
    fn report(&mut self, item: &impl Serialize) {
        for line in self.reporter.lines(item) {
            self.log.iter_mut().for_each(|log| _ = log.write_all(line.as_bytes()));
            _ = std::io::stdout().write_all(line.as_bytes());
        }
    }
}

impl Surroundings for Process<'_> {
    fn write(&mut self, bytes: &[u8]) {
        let patience = Duration::from_millis(self.orders.probe.patience().max(1));
        if let Some(socket) = &mut self.socket {
            // The next read tells of a connection that has failed.
            _ = socket.set_write_timeout(Some(patience)).and_then(|()| socket.write_all(bytes));
        }
    }

    fn close(&mut self) {
        self.socket = None;
    }

    fn exit(&mut self, code: u8) {
        self.status = Some(code);
        // As in any program, the connection ends with the process: a launcher tells the two apart.
        std::mem::forget(self.socket.take());
    }

    fn set_alarm(&mut self, after: Millis) {
        self.alarm = Instant::now() + Duration::from_millis(after);
    }

    fn meet(&mut self, meeting: Meeting, count: u32) -> bool {
        let (name, slot) = match meeting {
            Meeting::Opening(role, turn) => (format!("open.{}.{turn}.", role.name()), TURN),
            Meeting::Sync(role, nth) => {
                (format!("sync.{}.{nth}.", role.name()), self.orders.probe.meeting_time())
            }
            Meeting::Done => ("done.".into(), self.orders.probe.meeting_time()),
        };
        if self.meeting.0.replace(meeting) != Some(meeting) {
            self.meeting.1 += Duration::from_millis(slot);
            _ = File::create(self.folder.join(format!("{name}{:x}", self.id)));
        }
        if !self.orders.share_folder {
            return count <= 1 || Instant::now() >= self.meeting.1;
        }
        // Opening the folder makes NFS ask its server, which looking for a file would not.
        let files = fs::read_dir(self.folder).into_iter().flatten().flatten();
        files.filter(|file| file.file_name().to_string_lossy().starts_with(&name)).count()
            >= count as usize
    }

    fn note(&mut self, entry: String) {
        self.report(&entry);
    }
}
