//! Who is who, and how a process ended.

use std::fmt;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The number as an index into a dense table.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A process's number within its job.
    Rank
}
id! {
    /// A node, and the proxy on it.
    NodeId
}
id! {
    /// A job. The launched one is 0, and spawned ones follow in the order that the root accepts
    /// them.
    JobId
}
id! {
    /// A process's number across all jobs. In job 0 it equals the rank.
    ProcessId
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It exited with this code.
    Exited(u8),
    /// This signal ended it.
    Signalled(u8),
}

/// Linux's numbers on x86-64 and Arm.
const SIGNALS: [(u8, &str); 15] = [
    (1, "SIGHUP"),
    (2, "SIGINT"),
    (3, "SIGQUIT"),
    (4, "SIGILL"),
    (5, "SIGTRAP"),
    (6, "SIGABRT"),
    (7, "SIGBUS"),
    (8, "SIGFPE"),
    (9, "SIGKILL"),
    (10, "SIGUSR1"),
    (11, "SIGSEGV"),
    (12, "SIGUSR2"),
    (13, "SIGPIPE"),
    (14, "SIGALRM"),
    (15, "SIGTERM"),
];

impl Status {
    /// Exit code 0.
    pub const SUCCESS: Self = Self::Exited(0);
    /// A program that could not be started, as a shell reports it.
    pub const NOT_STARTED: Self = Self::Exited(127);
    /// Death by `SIGKILL`.
    pub const KILLED: Self = Self::Signalled(9);
    /// Death by `SIGABRT`, as after a failed `assert`.
    pub const ABORTED: Self = Self::Signalled(6);
    /// Death by `SIGSEGV`.
    pub const SEGFAULTED: Self = Self::Signalled(11);

    /// The status as a shell reports it.
    pub fn code(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Signalled(signal) => signal | 128,
        }
    }

    /// The signals that have a name, with their numbers.
    pub fn signals() -> impl Iterator<Item = (u8, &'static str)> + Clone {
        SIGNALS.into_iter()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::Signalled(signal) => match Self::signals().find(|known| known.0 == signal) {
                Some((_, name)) => write!(f, "was killed by {name}"),
                None => write!(f, "was killed by signal {signal}"),
            },
        }
    }
}
