//! Steps a paused tokio runtime and a cluster in turn, on one clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use pmisim_engine::{Cluster, Ending, MAX_TIME, Millis, Port, Ranks};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep_until};

use super::connection::{Act, Deed};
use super::panics::Watch;
use crate::{Outcome, Verdict};

/// Tokio does not tell whether a timer is pending, so its clock is run on for a year.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// How often code may wake, as for a heartbeat, while the cluster has nothing to do.
const MAX_IDLE_WAKES: u32 = 100_000;

/// Stops a client that polls for ever.
const MAX_WRITES: u32 = 250_000;

/// How long a server runs on after the launcher has exited, so that a failure in its clean-up counts.
const CLEAN_UP: Millis = 10_000;

pub(super) struct Stepper {
    // Declared first, so that its tasks are dropped while their runtime lives.
    pub tasks: LocalSet,
    runtime: Runtime,
    pub deeds: UnboundedSender<Deed>,
}

pub(super) struct Inbox {
    deeds: UnboundedReceiver<Deed>,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Wakes {
    count: AtomicU32,
    too_many: Notify,
}

enum Turn {
    Did(Deed),
    TimeIsUp,
    KeepsWaking,
}

impl Stepper {
    pub fn new() -> (Self, Inbox) {
        let ((sender, deeds), wakes) = (unbounded_channel(), Arc::<Wakes>::default());
        let counted = Arc::clone(&wakes);
        let count = move || {
            if counted.count.fetch_add(1, Ordering::Relaxed) == MAX_IDLE_WAKES {
                counted.too_many.notify_waiters();
            }
        };
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).on_thread_park(count).build();
        let runtime = runtime.expect("a runtime without I/O needs nothing of the system");
        (Self { tasks: LocalSet::new(), runtime, deeds: sender }, Inbox { deeds, wakes })
    }

    /// Runs to the end. `admit` tells the cluster what the code has done.
    pub fn run<R: Ranks>(
        &self,
        mut inbox: Inbox,
        mut cluster: Cluster<'_>,
        ranks: &mut R,
        mut admit: impl FnMut(&mut R, u32, Act, &mut Port<'_, '_>),
    ) -> Outcome {
        let _context = self.runtime.enter();
        let _watch = Watch::new(self.deeds.clone());
        let (mut origin, mut now): (_, Millis) = (Instant::now(), 0);
        let (mut end, mut counts) = (None, BTreeMap::new());
        let ending = loop {
            cluster.advance(Some(now), ranks);
            if cluster.is_over() {
                end.get_or_insert(now + if R::HAS_SERVER { CLEAN_UP } else { 1 });
            }
            let next = end.or(cluster.next_time());
            let deadline = origin + next.map_or(FOR_EVER, Duration::from_millis);
            let turn = self.tasks.block_on(&self.runtime, inbox.turn(deadline, next.is_none()));
            let deed = match turn {
                Turn::Did(deed) => Some(deed),
                _ if end.is_some() => break Ending::Final("the launcher has exited"),
                Turn::TimeIsUp if next.is_some() => None,
                _ if cluster.release() => {
                    // The wait that showed this is no part of the run.
                    origin = Instant::now() - Duration::from_millis(now);
                    None
                }
                Turn::TimeIsUp => break Ending::IDLE,
                Turn::KeepsWaking => {
                    break Ending::Limit(format!("timers fired {MAX_IDLE_WAKES} times in vain"));
                }
            };
            now = origin.elapsed().as_millis() as Millis;
            if now > MAX_TIME {
                break Ending::overtime();
            }
            let Some((number, act)) = deed else { continue };
            if let Act::TaskPanicked(verdict, text) = act {
                // After a failure it is an echo, as of a connection that has closed.
                if cluster.port().has_failed() {
                    continue;
                }
                let who = if R::HAS_SERVER { "the server" } else { "a rank" };
                let so_far = cluster.conclude(ranks, Ending::Limit(String::new()));
                return cut_short(so_far, verdict, format!("a task that {who} spawned {text}"));
            }
            let count = counts.entry(number).or_insert(0);
            *count += 1;
            if *count > MAX_WRITES {
                break Ending::Limit(format!("a connection has had over {MAX_WRITES} writes"));
            }
            cluster.advance(Some(now), ranks);
            admit(ranks, number, act, &mut cluster.port());
        };
        cluster.conclude(ranks, ending)
    }
}

/// The outcome of a run that has stopped at a failure which belongs to no known rank.
fn cut_short(so_far: Outcome, verdict: Verdict, cause: String) -> Outcome {
    let mut outcome = Outcome::default();
    (outcome.verdict, outcome.summary, outcome.cause) = (verdict, cause.clone(), cause);
    (outcome.digest, outcome.steps) = (so_far.digest, so_far.steps);
    (outcome.notes, outcome.launcher_status) = (so_far.notes, so_far.launcher_status);
    outcome.events = so_far.events.into_iter().filter(|event| event.fault.is_some()).collect();
    outcome
}

impl Inbox {
    async fn turn(&mut self, deadline: Instant, is_idle: bool) -> Turn {
        self.wakes.count.store(0, Ordering::Relaxed);
        tokio::select! {
            biased;
            Some(deed) = self.deeds.recv() => Turn::Did(deed),
            () = self.wakes.too_many.notified(), if is_idle => Turn::KeepsWaking,
            () = sleep_until(deadline) => Turn::TimeIsUp,
        }
    }
}
