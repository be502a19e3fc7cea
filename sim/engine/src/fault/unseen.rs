//! What a run's faults excuse. That is decided from each fault and its message, never from how the
//! run ends.

use std::ops::ControlFlow;

use pmisim_proto::server::{Lane, is_control};
use pmisim_proto::wire::Decoder;
use pmisim_proto::{Reply, Request};

use super::{FaultKinds, Kind};

/// The worst that faults have done in a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Strain {
    /// The fatal kinds that have fired.
    pub fatal: FaultKinds,
    /// Whether one has done what no implementation could see.
    pub is_unseen: bool,
}

impl Kind {
    /// Whether no implementation could tell that it has hit a message on `lane` and left `bytes`,
    /// of which it may have `changed` one: it is silent loss on an open link, or it leaves what a
    /// correct peer could have sent.
    pub fn is_unseen(&self, lane: Lane, bytes: &[u8], changed: usize) -> bool {
        match self {
            Self::Drop | Self::Partition | Self::Truncate(_) | Self::Env(..) => true,
            // Daemons number their messages. Ranks do not.
            Self::Duplicate => matches!(lane, Lane::Request(_) | Lane::Reply(_)),
            Self::Corrupt(..) => could_be_sent(lane, bytes, changed),
            _ => false,
        }
    }

    /// Whether that cannot be ruled out if nothing is known of what daemons say to each other.
    pub fn may_be_unseen(&self, lane: Lane) -> bool {
        lane.process().is_none() && matches!(self, Self::Duplicate | Self::Corrupt(..))
    }
}

/// Whether the message that holds the byte `at` is valid, or unfinished. Its reader acts on it
/// before any bytes that a shortened message leaves over need to have come.
fn could_be_sent(lane: Lane, bytes: &[u8], at: usize) -> bool {
    let (mut is_valid, mut end) = (true, 0);
    let fed = <Decoder>::default().feed(bytes, |frame| {
        end += frame.length();
        if end <= at {
            return ControlFlow::Continue(());
        }
        is_valid = match lane {
            Lane::Request(_) => Request::decode(frame).is_ok(),
            Lane::Reply(_) => Reply::decode(frame).is_ok(),
            Lane::Up(_) | Lane::Down(_) => is_control(frame, lane.is_inward()),
        };
        ControlFlow::Break(())
    });
    is_valid && fed.is_ok()
}
