//! Real processes running freely, as under mpiexec. The cluster is the same; its clock is the
//! wall's.

mod label;
mod socket;

use std::io::{self, PipeWriter, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use pmisim_engine::{
    Activity, Cluster, Ending, Immediate, Input, Launch, Outcome, Port, Ranks, Seeded, Setup, Tap,
};
use pmisim_proto::{JobId, ProcessId, Status};
use socket::{News, Order};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::keeper::{Notice, read_notice};
use crate::starter::{Program, Starter, here, unique_prefix};
use crate::{Error, Job, PROVED};

/// After so long without an event, held messages go on and a hang is looked for.
const QUIET: Duration = Duration::from_millis(300);
/// How long ranks have to end by themselves after a signal that asks them to.
const GRACE: Duration = Duration::from_secs(3);
/// These are passed on to the ranks, and the job then ends.
const ENDING_SIGNALS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
/// These are only passed on.
const OTHER_SIGNALS: [i32; 2] = [libc::SIGUSR1, libc::SIGUSR2];
/// The status after a timeout, as from timeout(1).
const TIMED_OUT: Status = Status::Exited(124);

/// How a free-running job ended.
#[derive(Debug)]
pub struct Exit {
    /// How the launcher ends.
    pub status: Status,
    /// False if the launcher was stopped by a signal or the timeout.
    pub has_ended: bool,
    /// What happened, unless a signal ended the job.
    pub outcome: Option<Outcome>,
}

/// Runs a job until the launcher exits or `timeout` has passed. A proved hang goes to `on_hang`,
/// and the launcher then waits on, as a real one does. `label` puts each rank before its lines.
pub fn mpiexec(
    job: Job<'_>,
    label: bool,
    timeout: Option<Duration>,
    on_hang: impl FnOnce(&Outcome),
) -> Result<Exit, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let signals = listen()?;
        let (starter, notices) = Starter::new(job.keeper, &job.programs, job.libraries)?;
        let (sender, news) = mpsc::channel(64);
        let mut processes = Processes {
            starter,
            ranks: Vec::new(),
            news: sender,
            copies: label.then(JoinSet::new),
        };
        let (apps, prefix) = (job.programs.iter().map(Program::app).collect(), unique_prefix());
        let chooser = Box::new(Immediate(Seeded::new(job.scenario.seed)));
        let mut cluster = Cluster::new(
            job.scenario,
            Setup { apps, hosts: here(job.hosts), prefix: &prefix, chooser, tracer: None },
        );
        let inputs =
            Inputs { news, signals, notices: pipe::Receiver::from_owned_fd(notices.into())? };

        let exit = drive(&mut cluster, &mut processes, inputs, timeout, on_hang).await;
        processes.starter.keeper.sweep();
        processes.copies.unwrap_or_default().join_all().await;
        exit
    })
}

/// Ends this process by a signal, as a launcher that crashes does, but with no core dump.
pub fn die_of(signal: u8) {
    _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    _ = signal_hook::low_level::emulate_default_handler(signal.into());
}

struct Inputs {
    news: mpsc::Receiver<(ProcessId, News)>,
    signals: mpsc::UnboundedReceiver<i32>,
    notices: pipe::Receiver,
}

fn listen() -> io::Result<mpsc::UnboundedReceiver<i32>> {
    let (sender, signals) = mpsc::unbounded_channel();
    for number in ENDING_SIGNALS.into_iter().chain(OTHER_SIGNALS) {
        let (mut stream, sender) = (signal(SignalKind::from_raw(number))?, sender.clone());
        tokio::spawn(async move {
            while stream.recv().await.is_some() && sender.send(number).is_ok() {}
        });
    }
    Ok(signals)
}

async fn drive(
    cluster: &mut Cluster<'_>,
    processes: &mut Processes,
    mut inputs: Inputs,
    timeout: Option<Duration>,
    on_hang: impl FnOnce(&Outcome),
) -> Result<Exit, Error> {
    let (start, mut on_hang, mut stop_signal) = (Instant::now(), Some(on_hang), None);
    let (mut deadline, mut quiet_at) =
        (timeout.and_then(|timeout| start.checked_add(timeout)), Some(start + QUIET));
    let mut notice = Notice::default();
    loop {
        cluster.advance(Some(start.elapsed().as_millis() as u64), processes);
        if cluster.is_over() {
            break;
        }
        let due = cluster.next_time().map(|time| start + Duration::from_millis(time));
        tokio::select! {
            Some((process, news)) = inputs.news.recv() => {
                processes.admit(process, news, &mut cluster.port());
                quiet_at = Some(Instant::now() + QUIET);
            }
            // The keeper writes each notice whole, so this cannot be cancelled halfway.
            read = inputs.notices.read_exact(&mut notice) => {
                read.map_err(|_| io::Error::other("the keeper process has died"))?;
                let (process, status) = read_notice(notice);
                processes.starter.note_exit(process);
                processes.order(process, Order::Exited(status));
            }
            Some(number) = inputs.signals.recv() => {
                processes.starter.keeper.signal_all(number)?;
                if ENDING_SIGNALS.contains(&number) {
                    let is_second = stop_signal.replace(number).is_some();
                    deadline = Some(if is_second { start } else { Instant::now() + GRACE });
                }
            }
            () = at(due) => quiet_at = Some(Instant::now() + QUIET),
            () = at(quiet_at), if due.is_none() => {
                quiet_at = cluster.release().then(|| Instant::now() + QUIET);
                let is_stuck = quiet_at.is_none() && cluster.is_stuck(processes);
                if let Some(on_hang) = on_hang.take_if(|_| is_stuck) {
                    on_hang(&cluster.conclude(processes, PROVED));
                }
            }
            () = at(deadline) => break,
        }
    }
    let has_ended = cluster.launcher_status().is_some();
    let limit = Ending::Limit(format!("the job has run for its {:?}", timeout.unwrap_or_default()));
    Ok(match (stop_signal, cluster.launcher_status()) {
        (Some(number), _) => Exit {
            has_ended,
            status: Status::Exited(Status::Signalled(number as u8).code()),
            outcome: None,
        },
        (None, status) => Exit {
            has_ended,
            status: status.unwrap_or(TIMED_OUT),
            outcome: Some(cluster.conclude(processes, limit)),
        },
    })
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

struct Processes {
    starter: Starter,
    /// By process; `None` unless it is running.
    ranks: Vec<Option<(Tap, mpsc::UnboundedSender<Order>)>>,
    news: mpsc::Sender<(ProcessId, News)>,
    /// The tasks that label output. Without labels, ranks write straight to our own streams.
    copies: Option<JoinSet<io::Result<()>>>,
}

impl Processes {
    fn order(&self, process: ProcessId, order: Order) {
        if let Some((_, orders)) = &self.ranks[process.index()] {
            // The task ends only after it has reported the exit.
            _ = orders.send(order);
        }
    }

    fn admit(&mut self, process: ProcessId, news: News, port: &mut Port<'_, '_>) {
        let Some((tap, _)) = &mut self.ranks[process.index()] else { return };
        match news {
            News::Wrote(bytes) => {
                self.starter.note_request(process);
                tap.handle_written(process, &bytes, port);
            }
            News::Closed => {
                tap.flush(process, port);
                tap.handle_closed();
                port.close(process);
            }
            News::Exited(status) => {
                tap.flush(process, port);
                port.exit(process, status);
                self.ranks[process.index()] = None;
            }
        }
    }

    fn labelled(
        &mut self,
        launch: &Launch<'_>,
        to: impl Write + Send + 'static,
    ) -> io::Result<Option<PipeWriter>> {
        let Some(copies) = &mut self.copies else { return Ok(None) };
        let label =
            match (launch.jobs.seat(launch.process).job, launch.jobs.identity(launch.process).rank)
            {
                (JobId(0), rank) => format!("[{rank}] "),
                (job, rank) => format!("[{job}:{rank}] "),
            };
        let (reader, writer) = io::pipe()?;
        copies.spawn(label::copy(pipe::Receiver::from_owned_fd(reader.into())?, label, to));
        Ok(Some(writer))
    }

    fn start(&mut self, launch: &Launch<'_>) -> io::Result<()> {
        let (out, err) =
            (self.labelled(launch, io::stdout())?, self.labelled(launch, io::stderr())?);
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let (out, err) = (
            out.as_ref().map_or(stdout.as_fd(), AsFd::as_fd),
            err.as_ref().map_or(stderr.as_fd(), AsFd::as_fd),
        );
        let stream =
            tokio::net::UnixStream::from_std(self.starter.launch(launch, out, err)?.socket)?;
        let (orders, ordered) = mpsc::unbounded_channel();
        tokio::spawn(socket::carry(stream, launch.process, ordered, self.news.clone()));
        self.ranks.resize_with(launch.jobs.process_count() as usize, || None);
        self.ranks[launch.process.index()] = Some((Tap::new(launch), orders));
        Ok(())
    }
}

impl Ranks for Processes {
    fn launch(&mut self, launch: &Launch<'_>) -> Result<(), String> {
        self.start(launch).map_err(|error| error.to_string())
    }

    fn handle(&mut self, process: ProcessId, input: Input<'_>, port: &mut Port<'_, '_>) {
        let Some((tap, _)) = &mut self.ranks[process.index()] else { return };
        match input {
            Input::Bytes(bytes) => {
                tap.handle_delivered(process, bytes, port);
                self.order(process, Order::Write(bytes.to_vec()));
            }
            Input::Closed => {
                tap.handle_closed();
                self.order(process, Order::Close);
            }
            Input::Start | Input::Wake(_) => {}
        }
    }

    fn kill(&mut self, process: ProcessId) -> Status {
        // Killed before its socket closes, so that it prints no error of its own.
        let status = self.starter.kill(process);
        self.ranks[process.index()] = None;
        status
    }

    fn activity(&self, process: ProcessId) -> Activity {
        self.ranks[process.index()]
            .as_ref()
            .and_then(|(tap, _)| tap.activity())
            .unwrap_or(Activity::Busy("outside PMI"))
    }
}
