//! The loop of a stepped run, in which the ranks, the launcher or both are real.

use std::cell::RefCell;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use pmisim_engine::{Cluster, Ending, Port, Ranks};

use crate::launcher::Relay;
use crate::{Error, PROVED, Stepping};

const BLOCKED: Ending = Ending::Final("every process is blocked with no timer");

/// How long daemons that cannot be watched get to answer before anything held is let go.
const GRACE: Duration = Duration::from_millis(100);
/// The longest real wait for a timer in virtual time, or for a verdict that stands already.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// What ranks do between deliveries. The defaults suit those that act only on input.
pub(crate) trait Lively: Ranks {
    /// Lets them settle, admits what they have done, and says whether there was anything.
    fn catch_up(&mut self, _port: &mut Port<'_, '_>) -> Result<bool, Error> {
        Ok(false)
    }

    /// Whether nothing can wake any of them.
    fn are_blocked(&mut self) -> bool {
        true
    }

    /// Admits the halves of requests that blocked ranks have written, and says if there were any.
    fn flush(&mut self, _port: &mut Port<'_, '_>) -> bool {
        false
    }

    /// Lets them run freely for up to `limit`, and says whether one has come back.
    fn run_on(&mut self, _limit: Duration) -> bool {
        false
    }

    /// Finds out afresh what each is doing.
    fn describe(&mut self) {}
}

pub(crate) fn drive(
    cluster: &mut Cluster<'_>,
    ranks: &mut impl Lively,
    relay: Option<&RefCell<Relay<'_>>>,
    limits: Limits<'_>,
) -> Result<Ending, Error> {
    let is_shared = relay.is_some_and(|relay| relay.borrow().is_shared);
    let listen = |time| relay.is_some_and(|relay| relay.borrow_mut().listen(time));
    let mut now = 0;
    loop {
        cluster.advance(Some(now).filter(|_| is_shared), ranks);
        relay.map_or(Ok(()), |relay| relay.borrow_mut().check())?;
        if limits.is_interrupted() {
            return Ok(Ending::Limit("the run was interrupted".to_owned()));
        } else if cluster.is_over() {
            return Ok(PROVED);
        } else if let Some(time) = cluster.next_time() {
            // Nothing tells when unseen daemons are done, so virtual time waits for the clock.
            now = if listen(MAX_WAIT.min(Duration::from_millis(time - now))) { now } else { time };
            continue;
        }
        let grace = if is_shared { GRACE } else { Duration::ZERO };
        if ranks.catch_up(&mut cluster.port())? || listen(grace) || cluster.release() {
            continue;
        }
        if let Some(ending) = rest(cluster, ranks, relay, limits) {
            if let (Some(relay), Ending::Final(_)) = (relay, &ending) {
                relay.borrow_mut().hear_complaints();
                cluster.advance(Some(now), ranks);
            }
            return Ok(ending);
        }
    }
}

/// Waits while nothing is on its way. Ranks that compute, sleep or spin in MPI may yet come back,
/// and a daemon may have a timer. `None` if something has happened.
fn rest(
    cluster: &mut Cluster<'_>,
    ranks: &mut impl Lively,
    relay: Option<&RefCell<Relay<'_>>>,
    limits: Limits<'_>,
) -> Option<Ending> {
    let (start, mut timeout) = (Instant::now(), limits.timeout);
    if cluster.has_failed_check() {
        timeout = timeout.min(MAX_WAIT);
    }
    while !limits.is_interrupted() {
        if relay.is_none_or(|relay| relay.borrow_mut().is_blocked()) {
            if cluster.is_decided(ranks) {
                return Some(if relay.is_some() { BLOCKED } else { PROVED });
            } else if ranks.are_blocked() {
                return (!ranks.flush(&mut cluster.port())).then_some(BLOCKED);
            }
        }
        if start.elapsed() >= timeout {
            ranks.describe();
            return Some(Ending::Limit(format!("no PMI event came for {timeout:?}")));
        }
        let left = timeout.saturating_sub(start.elapsed());
        let listen = |relay: &RefCell<Relay<'_>>| relay.borrow_mut().listen(left.min(GRACE / 5));
        if relay.is_some_and(listen) || ranks.run_on(left) {
            break;
        }
    }
    None
}

/// What ends a wait.
#[derive(Clone, Copy)]
pub(crate) struct Limits<'a> {
    pub timeout: Duration,
    interrupt: &'a std::sync::atomic::AtomicUsize,
}

impl<'a> Limits<'a> {
    pub fn of(stepping: &Stepping<'a>) -> Self {
        Self { timeout: stepping.timeout, interrupt: stepping.interrupt }
    }

    pub fn is_interrupted(self) -> bool {
        self.interrupt.load(Ordering::Relaxed) != 0
    }
}
