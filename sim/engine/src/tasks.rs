//! Ranks written as async Rust.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use pmisim_proto::client::{Error, Hello, decode_reply};
use pmisim_proto::server::{Jobs, Wait};
use pmisim_proto::wire::Frame;
use pmisim_proto::{
    Answer, Group, Identity, JobId, ProcessId, Rank, Request, Spawn, Status, Text, Version,
};

use crate::caller::{Caller, Flight, Inbox, LooseEnds, Operation, Reader, Turn};
use crate::{Activity, Input, Launch, Millis, Port, Ranks, Verdict, printable};

/// An async rank's PMI connection. Calls that are joined run as threads on it.
pub struct Pmi {
    identity: Identity,
    job: JobId,
    mailbox: Rc<RefCell<Mailbox>>,
}

/// Calls on their way between a rank's future and the cluster.
#[derive(Default)]
struct Mailbox {
    last_id: u64,
    asked: Vec<(u64, Ask, Waker)>,
    answered: Vec<(u64, Result<Answer<'static>, Error>)>,
}

enum Ask {
    Client(Operation<'static>),
    Sleep(Millis),
}

fn own(bytes: impl AsRef<[u8]>) -> Text<'static> {
    Text::Owned(bytes.as_ref().to_vec())
}

impl Pmi {
    /// The rank.
    pub fn rank(&self) -> Rank {
        self.identity.rank
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> u32 {
        self.identity.size
    }

    /// The job: 0 unless it was spawned.
    pub fn job(&self) -> JobId {
        self.job
    }

    /// Opens the connection.
    pub async fn init(&self, version: Version) -> Result<(), Error> {
        let hello = Hello { version, threaded: true, pmiid: None, names_job: true };
        self.ask(Ask::Client(Operation::Init(hello))).await.map(drop)
    }

    /// Puts text under a key.
    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.call(Request::Put { kvsname: own(""), key: own(key), value: own(value) })
            .await
            .map(drop)
    }

    /// Gets a key's text.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Vec<u8>, Error> {
        self.value(Operation::Call(Request::Get { kvsname: own(""), key: own(key) })).await
    }

    /// Puts any bytes, of any length, as MPICH does.
    pub async fn put_binary(
        &self,
        key: impl AsRef<[u8]>,
        data: impl AsRef<[u8]>,
    ) -> Result<(), Error> {
        let request = Request::Put { kvsname: own(""), key: own(key), value: own(data) };
        self.ask(Ask::Client(Operation::Binary(request))).await.map(drop)
    }

    /// Gets what [`put_binary`](Self::put_binary) put.
    pub async fn get_binary(&self, key: impl AsRef<[u8]>) -> Result<Vec<u8>, Error> {
        self.value(Operation::Binary(Request::Get { kvsname: own(""), key: own(key) })).await
    }

    /// Waits for every rank of the job, and makes their puts readable.
    pub async fn barrier(&self) -> Result<(), Error> {
        self.call(Request::Barrier { group: Group::World, tag: None }).await.map(drop)
    }

    /// Starts a job, whose ranks run the same function as this one.
    pub async fn spawn(&self, spawn: Spawn) -> Result<(), Error> {
        self.call(Request::Spawn(spawn.into())).await.map(drop)
    }

    /// Says goodbye.
    pub async fn finalize(&self) -> Result<(), Error> {
        self.call(Request::Finalize).await.map(drop)
    }

    /// Makes any other call.
    pub async fn call(&self, request: Request<'static>) -> Result<Answer<'static>, Error> {
        self.ask(Ask::Client(Operation::Call(request))).await
    }

    /// Lets virtual time pass.
    pub async fn sleep(&self, duration: Duration) {
        let millis = u32::try_from(duration.as_millis()).unwrap_or(u32::MAX);
        _ = self.ask(Ask::Sleep(millis.into())).await;
    }

    async fn value(&self, operation: Operation<'static>) -> Result<Vec<u8>, Error> {
        match self.ask(Ask::Client(operation)).await? {
            Answer::Value(value) => Ok(value.into_owned()),
            _ => Err(Error::Absent),
        }
    }

    async fn ask(&self, ask: Ask) -> Result<Answer<'static>, Error> {
        let (mut ask, mut id) = (Some(ask), 0);
        poll_fn(|context| {
            let mailbox = &mut *self.mailbox.borrow_mut();
            if let Some(ask) = ask.take() {
                mailbox.last_id += 1;
                id = mailbox.last_id;
                mailbox.asked.push((id, ask, context.waker().clone()));
            }
            let at = mailbox.answered.iter().position(|answered| answered.0 == id);
            at.map_or(Poll::Pending, |at| Poll::Ready(mailbox.answered.swap_remove(at).1))
        })
        .await
    }
}

/// Runs `main` as every rank.
pub(crate) struct Tasks<Main, Future> {
    main: Main,
    processes: Vec<Option<(Inbox, Task<Future>)>>,
    out: Vec<u8>,
    loose_ends: LooseEnds,
}

struct Task<Future> {
    future: Option<Pin<Box<Future>>>,
    caller: Caller,
    mailbox: Rc<RefCell<Mailbox>>,
    /// What each open call waits for: a reply or, with `None`, a timer.
    open: Vec<(u64, Option<Flight>, Waker)>,
    woken: Arc<Woken>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<Main, Future> Tasks<Main, Future> {
    pub fn new(main: Main) -> Self {
        Self { main, processes: Vec::new(), out: Vec::new(), loose_ends: LooseEnds::default() }
    }
}

impl<Main: Fn(Pmi) -> F, F: Future<Output = Result<(), Error>>> Ranks for Tasks<Main, F> {
    fn launch(&mut self, launch: &Launch<'_>) -> Result<(), String> {
        let (caller, mailbox) = (Caller::new(launch), Rc::default());
        let (identity, job) = (caller.client.identity(), launch.jobs.seat(launch.process).job);
        let future =
            Some(Box::pin((self.main)(Pmi { identity, job, mailbox: Rc::clone(&mailbox) })));
        let task =
            Task { future, caller, mailbox, open: Vec::new(), woken: Woken(true.into()).into() };
        self.processes.resize_with(launch.jobs.process_count() as usize, || None);
        self.processes[launch.process.index()] = Some((Inbox::default(), task));
        Ok(())
    }

    fn handle(&mut self, process: ProcessId, input: Input<'_>, port: &mut Port<'_, '_>) {
        let (inbox, task) = self.processes[process.index()].as_mut().expect("it was launched");
        if let Input::Wake(id) = input
            && let Some(at) = task.open.iter().position(|open| open.0 == id)
        {
            task.finish(at, Ok(Answer::Done));
        }
        let mut turn = Turn { process, port, out: &mut self.out, loose_ends: &mut self.loose_ends };
        turn.resume_write(input);
        let lost = inbox.pump(input, turn.port.settings, &mut (task, turn));
        self.loose_ends.note_lost(process, lost);
    }

    fn kill(&mut self, process: ProcessId) -> Status {
        self.processes[process.index()] = None;
        Status::KILLED
    }

    fn activity(&self, process: ProcessId) -> Activity {
        let open = self.processes[process.index()].iter().flat_map(|(_, task)| &task.open);
        match open.clone().find_map(|open| open.1.as_ref()) {
            Some(flight) => Activity::Calling { call: flight.call(), threaded: false },
            None if open.count() > 0 => Activity::Busy("asleep"),
            None => Activity::Waiting("awaiting a future that the cluster does not drive"),
        }
    }

    fn waits(&self, _: &Jobs) -> Vec<Wait> {
        self.loose_ends.waits(|process| self.activity(process))
    }
}

impl<F> Task<F> {
    fn finish(&mut self, at: usize, result: Result<Answer<'static>, Error>) {
        let (id, _, waker) = self.open.remove(at);
        self.mailbox.borrow_mut().answered.push((id, result));
        waker.wake();
    }

    fn begin_calls(&mut self, turn: &mut Turn<'_, '_, '_>) {
        let asked = std::mem::take(&mut self.mailbox.borrow_mut().asked);
        for (id, ask, waker) in asked {
            self.open.push((id, None, waker));
            match ask {
                Ask::Sleep(time) => turn.port.wake(turn.process, time, id),
                Ask::Client(operation) => match self.caller.begin(operation, turn) {
                    Ok(flight) => self.open.last_mut().expect("just pushed").1 = Some(flight),
                    Err(error) => self.finish(self.open.len() - 1, Err(error)),
                },
            }
        }
    }
}

impl<F: Future<Output = Result<(), Error>>> Reader for (&mut Task<F>, Turn<'_, '_, '_>) {
    fn run(&mut self) -> bool {
        let (task, turn) = self;
        let waker = Waker::from(Arc::clone(&task.woken));
        while let Some(future) =
            task.future.as_mut().filter(|_| task.woken.0.swap(false, Ordering::Relaxed))
        {
            let polled = catch_unwind(AssertUnwindSafe(|| {
                future.as_mut().poll(&mut Context::from_waker(&waker))
            }));
            match polled {
                Ok(Poll::Pending) => {
                    task.begin_calls(turn);
                    continue;
                }
                Ok(Poll::Ready(Ok(()))) => turn.port.exit(turn.process, Status::SUCCESS),
                Ok(Poll::Ready(Err(error))) => {
                    turn.port.die(turn.process, Verdict::Error, format!("failed: {error}"));
                }
                Err(panic) => {
                    let (verdict, text) = judge_panic(&*panic);
                    turn.port.die(turn.process, verdict, text);
                }
            }
            (task.future, task.open) = (None, Vec::new());
        }
        task.open.iter().any(|open| open.1.is_some())
    }

    fn take(&mut self, message: Result<Frame<'_>, Error>) {
        let (task, turn) = self;
        let error = match message.and_then(|frame| decode_reply(frame, turn.port.settings)) {
            Ok((envelope, reply)) => {
                let flights = task
                    .open
                    .iter()
                    .enumerate()
                    .filter_map(|(at, open)| Some((at, open.1.as_ref()?)));
                if let Some(at) = Flight::recipient(flights, envelope, &reply)
                    && let Some(flight) = &mut task.open[at].1
                {
                    if let Some(result) = task.caller.advance(flight, reply.answer, turn) {
                        task.finish(at, result.map(Answer::into_owned));
                    }
                    return;
                }
                Error::Unexpected(reply.call)
            }
            Err(error @ Error::Overflow { .. }) => {
                turn.port.die(turn.process, Verdict::Crash, format!("crashed: {error}"));
                return (task.future, task.open) = (None, Vec::new());
            }
            Err(error) => error,
        };
        if let Some(at) = task.open.iter().position(|open| open.1.is_some()) {
            task.finish(at, Err(error));
        }
    }
}

/// The verdict on a panic, and text that continues the name of whoever panicked.
/// The standard `assert!` macros start their message with "assertion" unless given another.
pub fn judge_panic(panic: &(dyn std::any::Any + Send)) -> (Verdict, String) {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let message =
        printable(owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message"));
    if message.starts_with("assertion") {
        (Verdict::Assertion, format!("failed an assertion: {message}"))
    } else {
        (Verdict::Crash, format!("panicked: {message}"))
    }
}
