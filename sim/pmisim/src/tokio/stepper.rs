//! Steps a paused tokio runtime and a cluster in turn, on one clock.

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
use crate::Outcome;

/// Tokio does not tell whether a timer is pending, so its clock is run on for a year.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// How often code may wake, as for a heartbeat, while the cluster has nothing to do.
const MAX_IDLE_WAKES: u32 = 100_000;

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
        let (mut origin, mut now): (_, Millis) = (Instant::now(), 0);
        let ending = loop {
            cluster.advance(Some(now), ranks);
            let next = cluster.next_time();
            if now > MAX_TIME {
                break Ending::Limit("the job still runs after a week of virtual time".into());
            }
            // When the launcher has exited, a failure that is under way still counts.
            let wait = match next {
                _ if cluster.is_over() => Duration::from_millis(now + 1),
                Some(next) => Duration::from_millis(next),
                None => FOR_EVER,
            };
            let turn =
                self.tasks.block_on(&self.runtime, inbox.turn(origin + wait, next.is_none()));
            match turn {
                Turn::Did((number, act)) => {
                    now = origin.elapsed().as_millis() as Millis;
                    cluster.advance(Some(now), ranks);
                    admit(ranks, number, act, &mut cluster.port());
                }
                _ if cluster.is_over() => break Ending::Final("the launcher has exited"),
                Turn::TimeIsUp if next.is_some() => now = next.unwrap_or(now),
                // The wait that showed this is no part of the run.
                _ if cluster.release() => origin = Instant::now() - Duration::from_millis(now),
                Turn::TimeIsUp => break Ending::Final("no message or timer is pending"),
                Turn::KeepsWaking => {
                    break Ending::Limit(format!("timers fired {MAX_IDLE_WAKES} times in vain"));
                }
            }
        };
        cluster.conclude(ranks, ending)
    }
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
