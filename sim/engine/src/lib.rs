//! A simulated cluster with virtual time, one source of choices, and no I/O.
//!
//! A [`Scenario`] says what runs where and what goes wrong. A [`Cluster`] carries bytes between the
//! server and some [`Ranks`], and ends in an [`Outcome`]. Scripts and async Rust are ranks here;
//! real processes implement the same trait elsewhere.

mod caller;
mod chooser;
mod cluster;
mod explain;
mod export;
mod fault;
mod foreign;
mod input;
mod ledger;
mod network;
mod oracle;
mod outcome;
mod port;
mod ranges;
mod ranks;
mod scenario;
mod script;
pub mod search;
mod service;
mod tap;
mod tasks;

pub use chooser::{Chooser, Immediate, Schedule, Seeded};
pub use cluster::{Cluster, Ending, MAX_TIME, Setup};
pub use export::{Export, export};
pub use fault::{FAULT_KINDS, Fault, FaultKinds};
pub use foreign::{Act, Birth, Caution, Daemons, Delivery, host_name, node_named};
pub use input::{InputError, MAX_FILE, parse_duration, printable};
pub use ledger::TraceEntry;
pub use network::Channel;
pub use outcome::{Event, Note, Outcome, Verdict};
pub use port::Port;
pub use ranks::{Activity, Input, LastWords, Launch, Ranks};
pub use scenario::{Basis, Evidence, Expectation, Model, Scenario, scripted};
pub use script::Interpreter as Scripted;
pub use service::{Links, Served, Server};
pub use tap::Tap;
pub use tasks::{Pmi, judge_panic};

/// A point in virtual time, or a stretch of it, in milliseconds.
pub type Millis = u64;
