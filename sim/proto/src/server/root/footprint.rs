//! What everyday inputs use of the root. See [`crate::server::footprint`].

use super::Root;
use crate::server::Shared;
use crate::server::control::Up;
use crate::server::footprint::{Part, Use, Uses, key_hash};
use crate::settings::Resent;
use crate::{Group, JobId, NodeId, ProcessId, Request, hash};

impl Root {
    pub fn report_uses(
        &self,
        node: NodeId,
        bytes: &[u8],
        shared: &Shared,
        uses: &mut Uses,
    ) -> Option<()> {
        let link = &self.links[node.index()];
        if link.lost || self.stalled {
            return Some(());
        }
        let mut receiver = link.receiver.between_messages()?;
        // The state is as it was before the first message, which only puts leave good for the next.
        let mut is_first = true;
        let describe = |message: Up<'_>| {
            let is_put = matches!(message, Up::Put(..));
            let described = std::mem::replace(&mut is_first, is_put)
                .then(|| self.message_uses(node, message, shared, uses));
            described.flatten().ok_or_else(String::new)
        };
        receiver.feed_up(bytes, Resent::Fatal, describe).ok()
    }

    fn message_uses(
        &self,
        node: NodeId,
        message: Up<'_>,
        shared: &Shared,
        uses: &mut Uses,
    ) -> Option<()> {
        let job = |id: JobId| self.jobs.get(id.index());
        match message {
            Up::Launched(id, true) => {
                uses.push((Part::Starting(id), Use::counting(job(id)?.starting.len() == 1)));
            }
            Up::Joined(id) => uses.push((Part::Joined(None, id), Use::Add(0))),
            Up::Put(id, key, _) => uses.extend(putting(id, &key, shared)),
            Up::Flushed(_) => {}
            Up::Enter(id, key @ (Group::World, 0))
                if self.links[node.index()].open_barriers == 0 =>
            {
                let entered = job(id)?.barriers.rounds(&key).next().map_or(0, |r| r.entered.len());
                let is_last = entered + 1 == shared.jobs[id].nodes().len();
                let own: Vec<_> =
                    uses.iter().filter(|used| used.1 == Use::Write).copied().collect();
                uses.push((Part::Barrier(None, id), Use::counting(is_last)));
                if is_last {
                    let staged = &job(id)?.staged;
                    uses.extend(
                        staged.slots().flat_map(|slot| putting(id, staged.pair(slot).0, shared)),
                    );
                    uses.extend(own);
                }
            }
            Up::Fenced(_) => uses.push((Part::Fences, Use::Write)),
            Up::Ask(process, _, _, request) if process.0 < shared.jobs.process_count() => {
                self.request_uses(process, &request, shared, uses)?;
            }
            Up::Done(id)
                if job(id)?.running.contains(&node) && !job(id)?.failed.contains(&node) =>
            {
                let is_last = self.running == 1 && job(id)?.running.len() == 1;
                uses.push((Part::Unfinished, Use::counting(is_last)));
            }
            _ => return None,
        }
        Some(())
    }

    fn request_uses(
        &self,
        process: ProcessId,
        request: &Request<'_>,
        shared: &Shared,
        uses: &mut Uses,
    ) -> Option<()> {
        let (own, key) = (shared.jobs.seat(process).job, request.key().unwrap_or_default());
        let reading = |job| (Part::Key(None, job, key_hash(key, shared.settings)), Use::Read);
        match request {
            Request::Get { kvsname, .. } => {
                uses.extend([reading(own), (Part::Fences, Use::Read)]);
                uses.extend(shared.jobs.named(kvsname).map(reading));
            }
            Request::GetJobAttr { .. } => uses.push(reading(own)),
            Request::Put { .. } => uses.extend(putting(own, key, shared)),
            Request::Barrier { .. } => uses.push((Part::Fences, Use::Write)),
            Request::Lookup { .. } => uses.push((Part::Name(hash(0, key)), Use::Read)),
            Request::Publish { .. } | Request::Unpublish { .. } => {
                uses.push((Part::Name(hash(0, key)), Use::Write));
            }
            Request::Ring { .. } => {
                let (ring, identity) =
                    (&self.jobs[own.index()].ring, shared.jobs.identity(process));
                let is_last = ring.len() + 1 == identity.size as usize;
                uses.push((Part::Ring(own), Use::counting(is_last)));
                return (!ring.contains_key(&identity.rank)).then_some(());
            }
            _ => return None,
        }
        Some(())
    }
}

/// A put answers the gets that a fence would otherwise.
fn putting(job: JobId, key: &[u8], shared: &Shared) -> [(Part, Use); 2] {
    [(Part::Key(None, job, key_hash(key, shared.settings)), Use::Write), (Part::Fences, Use::Read)]
}
