//! Ordinary tokio code as the client or the server.
//!
//! It runs on a current-thread runtime whose clock is paused and keeps step with the cluster's, so
//! timers cost no time. It may spawn tasks, but must do no real I/O and start no thread.

mod client;
mod connection;
mod panics;
mod server;
mod stepper;

pub use client::{Process, run_client};
pub use server::run_server;
