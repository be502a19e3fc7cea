//! Notices panics in tasks that user code has spawned. Tokio keeps those in a `JoinHandle` that
//! nobody need await, and its own way to report them is unstable.

use std::cell::RefCell;
use std::sync::Once;

use pmisim_engine::judge_panic;
use tokio::sync::mpsc::UnboundedSender;

use super::connection::{Act, Deed};

thread_local! {
    /// The deeds of the run that this thread is stepping.
    static DEEDS: RefCell<Option<UnboundedSender<Deed>>> = const { RefCell::new(None) };
}

tokio::task_local! {
    static IS_MAIN: ();
}

/// Marks a task that the run awaits, which tells whose panic it is and lets the task catch one.
pub(super) fn as_main<F: Future>(main: F) -> impl Future<Output = F::Output> {
    IS_MAIN.scope((), main)
}

/// While it lives, a panic in another task of this thread is a deed.
pub(super) struct Watch {
    outer: Option<UnboundedSender<Deed>>,
}

impl Watch {
    pub fn new(deeds: UnboundedSender<Deed>) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let previous = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                report(panic.payload());
                previous(panic);
            }));
        });
        Self { outer: DEEDS.replace(Some(deeds)) }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        DEEDS.set(self.outer.take());
    }
}

fn report(panic: &(dyn std::any::Any + Send)) {
    // A thread can panic while its locals are being dropped.
    let Ok(Some(deeds)) = DEEDS.try_with(|deeds| deeds.borrow().clone()) else { return };
    if IS_MAIN.try_with(|()| ()).is_err() {
        let (verdict, text) = judge_panic(panic);
        _ = deeds.send((0, Act::TaskPanicked(verdict, text)));
    }
}
