//! What the root does for clients: barriers, names, spawns and the ring.

use std::collections::BTreeSet;

use super::{Root, Ticket};
use crate::server::barriers::BarrierKey;
use crate::server::control::Down;
use crate::server::{Shared, Violation};
use crate::settings::{Counts, Rewrite};
use crate::wire::Quoted;
use crate::{Answer, Call, Group, JobId, NodeId, Request, Status};

/// The most published names; a client that publishes without end is refused here.
const MAX_NAMES: usize = 1 << 20;

impl Root {
    pub(super) fn serve(
        &mut self,
        ticket: Ticket,
        request: Request<'_>,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let (own, settings) = (shared.jobs.seat(ticket.process).job, shared.settings);
        match request {
            Request::Get { kvsname, key } => self.get_from(ticket, &kvsname, &key, shared),
            Request::GetJobAttr { key } => self.get(ticket, own, &key, shared),
            Request::Put { key, value, .. } => self.put_now(ticket, &key, &value, shared),
            Request::Barrier { .. } => {
                self.tell(ticket, Answer::Done, &[], shared);
                self.count_fence(ticket.process, shared);
            }
            Request::Publish { service, port } => {
                let answer = self.publish(&service, &port, settings.republish);
                self.tell(ticket, answer, &service, shared);
            }
            Request::Unpublish { service } => match self.names.remove(&*service) {
                Some(_) => self.tell(ticket, Answer::Done, &[], shared),
                None => {
                    let why = format!("unpublished the unknown name {}", Quoted(&service));
                    self.react(ticket, settings.unpublish_absent, &why, &service, shared);
                }
            },
            Request::Lookup { service } => {
                let port = self.names.get(&*service).map(|port| Answer::Value(port.clone().into()));
                self.tell(
                    ticket,
                    port.unwrap_or(Answer::failed("not_published")),
                    &service,
                    shared,
                );
            }
            Request::Spawn(spawn) => {
                if let Err(refusal) = self.start(*spawn, Some(ticket), shared) {
                    self.tell(ticket, Answer::failed(refusal), &[], shared);
                }
            }
            // Every job can read every other's keys, so there is nothing to set up.
            Request::Connect { kvsname } | Request::Disconnect { kvsname } => {
                let answer = shared
                    .jobs
                    .named(&kvsname)
                    .map_or(Answer::failed("unknown_kvsname"), |_| Answer::Done);
                self.tell(ticket, answer, &kvsname, shared);
            }
            Request::Ring { left, right } => self.enter_ring(ticket, &left, &right, shared),
            Request::Abort { .. }
                if own != JobId(0) && settings.spawned_abort == Counts::Ignored =>
            {
                self.kill(own, shared)
            }
            Request::Abort { code, .. } => {
                self.end(settings.abort_status.0.or(Some(Status::Exited(code as u8))), shared);
            }
            _ => return Err(format!("forwarded a {}, which is its own to answer", ticket.call)),
        }
        Ok(())
    }

    fn publish(&mut self, service: &[u8], port: &[u8], again: Rewrite) -> Answer<'static> {
        match (self.names.contains_key(service), again) {
            (false, _) if self.names.len() >= MAX_NAMES => return Answer::failed("too_many_names"),
            (true, Rewrite::Refused) => return Answer::failed("already_published"),
            (true, Rewrite::FirstWins) => {}
            _ => _ = self.names.insert(service.into(), port.into()),
        }
        Answer::Done
    }

    pub(super) fn enter_barrier(
        &mut self,
        node: NodeId,
        id: JobId,
        key: BarrierKey,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let job = &shared.jobs[id];
        let expected = match &key.0 {
            Group::World => job.nodes().len(),
            Group::Ranks(ranks) if ranks.last().is_some_and(|last| last.0 < job.size()) => {
                let nodes = ranks.iter().map(|&rank| shared.jobs.seat(job.process(rank)).node);
                nodes.collect::<BTreeSet<_>>().len()
            }
            _ => return Err("entered a barrier of ranks that the job lacks".into()),
        };
        let link = &mut self.links[node.index()];
        let may_repeat = link.open_barriers > 0;
        link.open_barriers += 1;
        let barriers = &mut self.jobs[id.index()].barriers;
        barriers.enter(&key, node, |entered| may_repeat && entered.contains(&node), || expected);
        if let Some(nodes) = barriers.release(&key) {
            self.publish_staged(id, shared)?;
            let release = Down::Release(id, key);
            for node in nodes {
                self.links[node.index()].open_barriers -= 1;
                self.order(node, Call::Barrier, &release, shared);
            }
        }
        Ok(())
    }

    fn enter_ring(&mut self, ticket: Ticket, left: &[u8], right: &[u8], shared: &mut Shared) {
        let identity = shared.jobs.identity(ticket.process);
        let ring = &mut self.jobs[shared.jobs.seat(ticket.process).job.index()].ring;
        if ring.contains_key(&identity.rank) {
            return self.tell(ticket, Answer::failed("already_in_ring"), &[], shared);
        }
        ring.insert(identity.rank, (ticket, left.to_vec(), right.to_vec()));
        if ring.len() == identity.size as usize {
            let ring: Vec<_> = std::mem::take(ring).into_values().collect();
            for (i, (ticket, ..)) in ring.iter().enumerate() {
                let (left, right) =
                    (&ring[(i + ring.len() - 1) % ring.len()], &ring[(i + 1) % ring.len()]);
                let answer =
                    Answer::Ring(i as u32, left.2.as_slice().into(), right.1.as_slice().into());
                self.tell(*ticket, answer, &[], shared);
            }
        }
    }
}
