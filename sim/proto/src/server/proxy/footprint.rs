//! What everyday inputs use of a proxy. See [`crate::server::footprint`].

use super::requests::is_for_the_root;
use super::{Asker, Proxy, screening};
use crate::server::Shared;
use crate::server::control::{Down, Stage};
use crate::server::footprint::{Part, Use, Uses, key_hash};
use crate::settings::{Fence, Init, Limit, Resent};
use crate::wire::{Frame, Wire};
use crate::{Group, ProcessId, Request, Status};

impl Proxy {
    pub fn request_uses(
        &self,
        process: ProcessId,
        bytes: &[u8],
        shared: &Shared,
        uses: &mut Uses,
    ) -> Option<()> {
        let (connection, settings) = (&shared.connections[process.index()], shared.settings);
        uses.push((Part::Connection(process), Use::Write));
        if !connection.open {
            return Some(());
        }
        let is_idle = connection.deferred == 0 && connection.unread().is_empty();
        let is_one_read = bytes.len() <= settings.read_size.0 && !self.is_input_taken();
        let frame = Frame::first(bytes).filter(|frame| frame.length() == bytes.len());
        let opened = screening::open(frame.filter(|_| is_idle && is_one_read)?, settings).ok()?;
        let (request, wire) = (opened.read().ok()?, opened.envelope.wire);

        let (node, local) = (self.node, &self.jobs[connection.job as usize]);
        let key = key_hash(request.key().unwrap_or_default(), settings);
        let (kvs, unsent) = (Part::Key(Some(node), local.id, key), Part::Unsent(node, local.id));
        let is_ready = match settings.init {
            Init::Optional => connection.stage != Stage::Finalized,
            _ => connection.has_version && connection.stage == Stage::Initialized,
        };
        match &request {
            Request::Init(asked) if settings.versions.0.contains(asked) => {
                uses.push((Part::Joined(Some(node), local.id), Use::Add(asked.0.into())));
            }
            _ if !is_ready => return None,
            Request::Init(_) => return None,
            _ if is_for_the_root(wire, request.call(), shared) => {}
            Request::Put { .. } => {
                let may_flush = settings.flush_after != Limit::NONE;
                uses.extend([
                    (kvs, Use::Write),
                    (unsent, if may_flush { Use::Write } else { Use::Add(0) }),
                ]);
            }
            Request::Get { .. } => uses.push((kvs, Use::Read)),
            Request::Barrier { .. }
                if wire == Wire::Two && settings.fence == Fence::ReturnsAtOnce =>
            {
                uses.push((unsent, Use::Write));
            }
            Request::Barrier { group: Group::World, tag: None } => {
                let mut rounds = local.barriers.rounds(&(Group::World, 0));
                let entered = rounds.find(|round| !round.is_full()).map_or(0, |r| r.entered.len());
                let is_last = entered + 1 == shared.jobs[local.id].on_node(node).len();
                uses.push((Part::Barrier(Some(node), local.id), Use::counting(is_last)));
                uses.extend(is_last.then_some((unsent, Use::Write)));
            }
            Request::Barrier { .. } => return None,
            Request::PutNodeAttr { key: name, .. } => {
                uses.push((Part::Attr(node, local.id, key), Use::Write));
                uses.extend(local.attr_waiters.get(&**name).into_iter().flatten().map(answering));
            }
            Request::GetNodeAttr { .. } => uses.push((Part::Attr(node, local.id, key), Use::Read)),
            // The others are answered from what never changes, or go to the root.
            _ => {}
        }
        Some(())
    }

    pub fn order_uses(&self, bytes: &[u8], shared: &Shared, uses: &mut Uses) -> Option<()> {
        let mut receiver = self.receiver.between_messages()?;
        let mut describe = |order: Down<'_>| match order {
            Down::Release(job, key @ (Group::World, 0)) => {
                let round = self.jobs[self.find(job).ok()?].barriers.rounds(&key).next()?;
                uses.push((Part::Barrier(Some(self.node), job), Use::Write));
                uses.extend(round.entered.iter().map(answering));
                Some(())
            }
            // What has piled up behind the request is read next.
            Down::Tell(ticket, ..) => {
                let (_, _, asker) = self.asked.iter().find(|asked| asked.0 == ticket)?;
                uses.push(answering(asker));
                let is_done = shared.connections[asker.process.index()].unread().is_empty();
                (is_done && !self.is_input_taken()).then_some(())
            }
            _ => None,
        };
        receiver
            .feed_down(bytes, Resent::Fatal, |order| describe(order).ok_or_else(String::new))
            .ok()
    }

    pub fn end_uses(
        &self,
        process: ProcessId,
        status: Option<Status>,
        shared: &Shared,
        uses: &mut Uses,
    ) -> Option<()> {
        let connection = &shared.connections[process.index()];
        let is_expected = match status {
            None => connection.stage == Stage::Finalized,
            Some(Status::SUCCESS) => connection.killed || connection.stage == Stage::Finalized,
            Some(status) => connection.killed && status == Status::KILLED,
        };
        uses.push((Part::Connection(process), Use::Write));
        if status.is_some() {
            let local = &self.jobs[connection.job as usize];
            uses.push((Part::Running(self.node, local.id), Use::counting(local.running == 1)));
        }
        (is_expected && connection.unread().is_empty() && !self.is_input_taken()).then_some(())
    }
}

fn answering(asker: &Asker) -> (Part, Use) {
    (Part::Connection(asker.process), Use::Write)
}
