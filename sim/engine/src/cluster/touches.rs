//! Tells an exhaustive search what each event uses.

use pmisim_proto::server::{Lane, Party, Use};
use pmisim_proto::{JobId, NodeId};

use super::{Cluster, Service};
use crate::ledger::Life;
use crate::network::{Resource, What};

impl Cluster<'_> {
    #[cold]
    pub(super) fn touch_before(&mut self, what: What, bytes: &[u8], has_own_server: bool) {
        let (receiver, is_lost) = (what.receiver(self.jobs()), self.is_for_the_dead(what));
        let records = &self.network.ledger.records;
        let (Service::Model(server), Some(walk)) = (&self.server, &mut self.network.walk) else {
            return;
        };
        walk.begin_event(receiver);
        let Some(receiver) = receiver else { return walk.touch(Resource::Run, Use::Read) };
        walk.touch(Resource::Party(receiver), Use::Read);
        if is_lost && !matches!(what, What::Exit(_)) {
            return;
        }
        walk.touch(Resource::Run, Use::Read);
        if has_own_server && matches!(receiver, Party::Proxy(_)) {
            walk.touch(Resource::OwnServer, Use::Write);
        }
        let mut uses = Vec::new();
        let is_everyday = match what {
            _ if is_lost || matches!(receiver, Party::Process(_)) => None,
            What::Bytes(Lane::Request(_), _) | What::Close(Lane::Request(_)) if has_own_server => {
                Some(())
            }
            What::Bytes(lane, _) => server.bytes_use(lane, bytes, &mut uses),
            What::Close(Lane::Request(process)) => server.end_uses(process, None, &mut uses),
            What::Exit(process) => match records[process.index()].life {
                Life::Ended(status) => server.end_uses(process, Some(status), &mut uses),
                _ => None,
            },
            _ => None,
        };
        match is_everyday {
            Some(()) => {
                uses.into_iter().for_each(|(part, how)| walk.touch(Resource::Server(part), how))
            }
            None => walk.widen(),
        }
    }

    #[cold]
    pub(super) fn touch_after(&mut self) {
        if self.finished.is_some() {
            self.network.touch(Resource::Run, Use::Write);
        }
        if let Some((walk, how)) = self.network.walk.as_mut().zip(self.network.ledger.used.take()) {
            walk.touch_early(Resource::Ledger, how);
        }
    }

    /// What is still on its way when the launcher exits could have come before that, or before its
    /// receiver was killed.
    #[cold]
    pub(super) fn touch_leftovers(&mut self) {
        self.network.walk.iter_mut().for_each(|walk| walk.end());
        let mut bytes = Vec::new();
        while let Some(what) = self.network.pick(&mut bytes) {
            let receiver = what.receiver(self.jobs()).filter(|_| self.is_for_the_dead(what));
            self.network.touch(receiver.map_or(Resource::Run, Resource::Party), Use::Read);
        }
    }

    /// What becomes of a dead proxy depends on which of its ranks are left.
    pub(super) fn touch_ranks_on(&mut self, node: NodeId) {
        let (jobs, Some(walk)) = (self.server.jobs(), &mut self.network.walk) else { return };
        for &process in (0..jobs.count()).flat_map(|job| jobs[JobId(job)].on_node(node)) {
            walk.touch_early(Resource::Party(Party::Process(process)), Use::Read);
        }
    }
}
