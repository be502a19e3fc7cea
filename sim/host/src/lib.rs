//! Unmodified executables as the ranks of a cluster.
//!
//! [`run`] delivers one message at a time in the seed's order, and lets the processes settle after
//! each. [`mpiexec`] lets them run freely. A real [`Launcher`] can take the model's place. All start them through a [keeper](keep), which leaves
//! nothing behind however the run ends.

#![cfg(target_os = "linux")]

mod channel;
mod drive;
mod environment;
mod free;
mod keeper;
mod kernel;
mod launcher;
mod libraries;
pub mod plain;
mod segments;
mod snapshot;
mod starter;
mod stderr;
mod stepped;
mod strangers;
mod tree;

pub use free::{Exit, die_of, mpiexec};
pub use keeper::keep;
pub use launcher::{Launcher, Layout, MAX_LAUNCHED, Trial, be_stub_if_named};
pub use libraries::Installer;
use pmisim_engine::Ending;
pub use starter::{Job, MAX_RANKS, Program};
pub use stepped::{Printing, Stepping, run};

const PROVED: Ending = Ending::Final("PMI's own state proves it");

/// Why a job could not be run at all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel withholds files that tell what a process is doing.
    #[error("pmisim cannot tell when a process has settled, as the kernel withholds {0}")]
    Kernel(String),
    /// A real launcher has not started the job, for this reason and with these last words.
    #[error("the launcher {0}")]
    Launcher(String, Vec<String>),
    /// A system call failed.
    #[error("cannot run processes: {0}")]
    Io(#[from] std::io::Error),
}
