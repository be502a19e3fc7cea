//! Signals that end a search, or a run of real processes. They wait until the processes are gone.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::problem::Problem;

static SIGNAL: OnceLock<Arc<AtomicUsize>> = OnceLock::new();

/// From now on, a signal is only stored in the result.
pub fn watch() -> Result<&'static AtomicUsize, Problem> {
    let (is_new, flag) = (SIGNAL.get().is_none(), SIGNAL.get_or_init(Arc::default));
    for signal in [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|_| is_new) {
        signal_hook::flag::register_usize(signal, Arc::clone(flag), signal as usize)
            .map_err(Problem::cannot_run)?;
    }
    Ok(flag)
}

/// The same, but a simulated run that does not end soon after a signal is cut off.
pub fn watch_impatiently() -> Result<(), Problem> {
    const PATIENCE: Duration = Duration::from_secs(1);
    watch()?;
    std::thread::spawn(|| {
        while signal().is_none() {
            std::thread::sleep(PATIENCE / 10);
        }
        std::thread::sleep(PATIENCE);
        die_of_signal();
    });
    Ok(())
}

/// The signal that has come, if one has.
pub fn signal() -> Option<i32> {
    SIGNAL.get().map(|flag| flag.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
}

/// Dying of the signal tells a calling shell that it was not handled, so its loop stops too.
pub fn die_of_signal() {
    if let Some(signal) = signal() {
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}
