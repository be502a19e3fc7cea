//! Who serves a cluster's ranks.

use pmisim_proto::server::{Jobs, Server};
use pmisim_proto::{NodeId, ProcessId};

use crate::foreign::Foreign;

#[expect(clippy::large_enum_variant, reason = "every event goes to the model's server")]
pub(crate) enum Service<'a> {
    Model(Server<'a>),
    Foreign(Box<Foreign<'a>>),
}

impl Service<'_> {
    #[inline(always)]
    pub fn jobs(&self) -> &Jobs {
        match self {
            Self::Model(server) => server.jobs(),
            Self::Foreign(foreign) => &foreign.jobs,
        }
    }

    /// The bytes from a process that make no whole request yet, as far as is known.
    pub fn unread(&self, process: ProcessId) -> &[u8] {
        match self {
            Self::Model(server) => server.unread(process),
            Self::Foreign(foreign) => foreign.gate.waiting(process),
        }
    }

    /// Whether the root does nothing but wait for the rest of a stranger's greeting.
    pub fn is_stalled(&self) -> bool {
        match self {
            Self::Model(server) => server.is_stalled(),
            Self::Foreign(foreign) => foreign.daemons.borrow().is_stalled(),
        }
    }

    /// The nodes that the root has not seen finish.
    pub fn unfinished_nodes(&self) -> Vec<NodeId> {
        match self {
            Self::Model(server) => server.unfinished_nodes(),
            Self::Foreign(foreign) => foreign.links.iter().copied().collect(),
        }
    }
}
