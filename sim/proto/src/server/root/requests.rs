//! What the root does for clients: keys, barriers, names and the ring.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;

use super::{Root, Ticket};
use crate::server::barriers::BarrierKey;
use crate::server::control::Down;
use crate::server::{Shared, Violation};
use crate::{Answer, Call, Group, JobId, NodeId, Reply, Request};

/// The most published names; a client that publishes without end is refused here.
const MAX_NAMES: usize = 1 << 20;

impl Root {
    pub(super) fn serve(
        &mut self,
        ticket: Ticket,
        request: Request<'_>,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let (call, own) = (request.call(), shared.jobs.seat(ticket.process).job);
        let answer = match request {
            Request::Get { kvsname, key } => {
                match if kvsname.is_empty() { Some(own) } else { shared.jobs.named(&kvsname) } {
                    Some(job) => {
                        self.get(ticket, job, &key, shared);
                        return Ok(());
                    }
                    None => Answer::failed("unknown_kvsname"),
                }
            }
            Request::Publish { .. } if self.names.len() >= MAX_NAMES => {
                Answer::failed("too_many_names")
            }
            Request::Publish { service, port } => match self.names.entry(service.into_owned()) {
                Entry::Occupied(_) => Answer::failed("already_published"),
                Entry::Vacant(entry) => {
                    entry.insert(port.into_owned());
                    Answer::Done
                }
            },
            Request::Unpublish { service } => self
                .names
                .remove(&*service)
                .map_or(Answer::failed("not_published"), |_| Answer::Done),
            Request::Lookup { service } => match self.names.get(&*service) {
                Some(port) => Answer::Value(port.clone().into()),
                None => Answer::failed("not_published"),
            },
            Request::Spawn(spawn) => match self.start(*spawn, Some(ticket), shared) {
                Ok(()) => return Ok(()),
                Err(refusal) => Answer::failed(refusal),
            },
            // Every job can read every other's keys, so there is nothing to set up.
            Request::Connect { kvsname } | Request::Disconnect { kvsname } => shared
                .jobs
                .named(&kvsname)
                .map_or(Answer::failed("unknown_kvsname"), |_| Answer::Done),
            Request::Ring { left, right } => {
                self.enter_ring(ticket, &left, &right, shared);
                return Ok(());
            }
            Request::Abort { code, .. } => {
                self.end(Some(code as u8), shared);
                return Ok(());
            }
            _ => return Err(format!("forwarded a {call}, which is its own to answer")),
        };
        self.tell(ticket, call, answer, shared);
        Ok(())
    }

    #[inline]
    pub(super) fn get(&mut self, ticket: Ticket, id: JobId, key: &[u8], shared: &mut Shared) {
        let (seat, job) = (shared.jobs.seat(ticket.process), &mut self.jobs[id.index()]);
        let answer = match job.kvs.get(key) {
            Some(value) => Answer::Value(value.into()),
            None if seat.job == id && job.fences.is_ahead(ticket.process, &shared.jobs) => {
                return job.fences.hold(key, ticket);
            }
            None => Answer::Absent,
        };
        let tell = Down::Tell(ticket.number, Reply { call: Call::Get, answer });
        self.links[seat.node.index()].order(seat.node, Call::Get, &tell, &mut shared.outbox);
    }

    #[inline]
    pub(super) fn put(
        &mut self,
        node: NodeId,
        id: JobId,
        key: &[u8],
        value: &[u8],
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let job = &mut self.jobs[id.index()];
        let slot =
            job.kvs.put(key, value).ok_or("sent more keys than the root's store can hold")?;
        let (holder, held) = (job.kvs.note(slot).replace(node), job.fences.held.remove(key));
        if let Some(holder) = holder.filter(|&holder| holder != node) {
            self.order(holder, Call::Put, &Down::Forget(id, key.into()), shared);
        }
        held.into_iter().flatten().for_each(|ticket| self.get(ticket, id, key, shared));
        Ok(())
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
            return self.tell(ticket, Call::Ring, Answer::failed("already_in_ring"), shared);
        }
        ring.insert(identity.rank, (ticket, left.to_vec(), right.to_vec()));
        if ring.len() == identity.size as usize {
            let ring: Vec<_> = std::mem::take(ring).into_values().collect();
            for (i, (ticket, ..)) in ring.iter().enumerate() {
                let (left, right) =
                    (&ring[(i + ring.len() - 1) % ring.len()], &ring[(i + 1) % ring.len()]);
                let answer =
                    Answer::Ring(i as u32, left.2.as_slice().into(), right.1.as_slice().into());
                self.tell(*ticket, Call::Ring, answer, shared);
            }
        }
    }
}
