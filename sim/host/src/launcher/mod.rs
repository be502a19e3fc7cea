//! A real launcher under test.

mod command;

pub use command::{Launcher, Layout};
