//! The Process Management Interface with no I/O and no clock.
//!
//! [`wire`] turns bytes into [`Request`]s and [`Reply`]s and back, for PMI-1.0 to 1.2 and PMI-2.
//! [`client`] and [`server`] are state machines over those bytes. Their caller moves the bytes,
//! through a simulated network or through sockets.

pub mod binary;
mod call;
pub mod client;
mod hash;
mod ids;
pub mod mapping;
mod reply;
mod request;
pub mod server;
pub mod settings;
mod spawn;
pub mod wire;

pub use call::Call;
pub use hash::hash;
pub use ids::{JobId, NodeId, ProcessId, Rank, Status};
pub use reply::{Answer, Identity, Maxes, Reply};
pub use request::{Envelope, Group, Request, Version};
pub use settings::Settings;
pub use spawn::{App, Spawn};

/// Bytes of a message: borrowed from the wire unless they had to be unescaped.
pub type Text<'a> = std::borrow::Cow<'a, [u8]>;
