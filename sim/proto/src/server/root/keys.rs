//! The keys that the root keeps, and when each becomes readable.

use super::{Root, Ticket};
use crate::server::control::Down;
use crate::server::writes::{self, Write};
use crate::server::{Alarm, Party, Shared, Violation, consequence};
use crate::settings::{AbsentKey, Fence, Kvsname, Reaction, RemoteVisibility, Rewrite};
use crate::wire::{Quoted, Wire};
use crate::{Answer, Call, JobId, NodeId, Reply};

const FULL: &str = "sent more keys than the root's store can hold";

impl Root {
    /// Serves a get that names a store.
    #[inline]
    pub(super) fn get_from(
        &mut self,
        ticket: Ticket,
        kvsname: &[u8],
        key: &[u8],
        shared: &mut Shared,
    ) {
        let own = shared.jobs.seat(ticket.process).job;
        let named = if kvsname.is_empty() { Some(own) } else { shared.jobs.named(kvsname) };
        match (shared.settings.kvsname, named) {
            (Kvsname::Honoured, Some(job)) => self.get(ticket, job, key, shared),
            (Kvsname::Honoured, None) => {
                self.tell(ticket, Answer::failed("unknown_kvsname"), kvsname, shared)
            }
            (Kvsname::CheckedIfAbsent, _)
                if named != Some(own)
                    && ticket.wire == Wire::One
                    && self.jobs[own.index()].kvs.find(key).is_none() =>
            {
                let why = format!("asked for a key of another store, {}", Quoted(kvsname));
                self.react(ticket, Reaction::Teardown, &why, key, shared);
            }
            _ => self.get(ticket, own, key, shared),
        }
    }

    #[inline]
    pub(super) fn get(&mut self, ticket: Ticket, id: JobId, key: &[u8], shared: &mut Shared) {
        let Some(value) = self.jobs[id.index()].kvs.get(key) else {
            return self.get_absent(ticket, id, key, shared);
        };
        let (node, answer) = (shared.jobs.seat(ticket.process).node, Answer::Value(value.into()));
        let tell =
            Down::Tell(ticket.number, Reply { call: ticket.call, answer }, Default::default());
        self.links[node.index()].order(node, ticket.call, &tell, &mut shared.outbox);
    }

    fn get_absent(&mut self, ticket: Ticket, id: JobId, key: &[u8], shared: &mut Shared) {
        let (settings, job) = (shared.settings, &mut self.jobs[id.index()]);
        let is_get = ticket.call == Call::Get;
        let follows_fences = is_get
            && ticket.wire == Wire::Two
            && settings.fence == Fence::ReturnsAtOnce
            && shared.jobs.seat(ticket.process).job == id;
        let waits = match settings.absent_key {
            AbsentKey::Fails => false,
            AbsentKey::Pmi1Waits => is_get && ticket.wire == Wire::One,
            AbsentKey::Waits => is_get,
        };
        let is_unfenced = follows_fences && job.fences.passed(ticket.process, &shared.jobs) == 0;
        if follows_fences && job.fences.is_ahead(ticket.process, &shared.jobs) {
            job.fences.held.entry(key.to_vec()).or_default().push(ticket);
        } else if is_unfenced && settings.unfenced_get != Reaction::Accept {
            let why = format!("asked for the absent key {} before its first fence", Quoted(key));
            self.react(ticket, settings.unfenced_get, &why, key, shared);
        } else if waits {
            job.awaited.entry(key.to_vec()).or_default().push(ticket);
        } else {
            self.tell(ticket, Answer::Absent, key, shared);
        }
    }

    /// Carries out a reaction to a request that the root has. Its reactions are those of a proxy,
    /// except that whatever would end a proxy or a connection is a teardown.
    #[cold]
    pub(super) fn react(
        &mut self,
        ticket: Ticket,
        reaction: Reaction,
        why: &str,
        key: &[u8],
        shared: &mut Shared,
    ) {
        let is_get = ticket.call == Call::Get;
        match reaction {
            Reaction::Accept | Reaction::Pretend => {
                self.tell(ticket, if is_get { Answer::Absent } else { Answer::Done }, key, shared);
            }
            Reaction::Refuse => {
                self.tell(
                    ticket,
                    Answer::failed(if is_get { "not_fenced" } else { "not_published" }),
                    key,
                    shared,
                );
            }
            // It is looked at again after a put, like any get that the root has held.
            Reaction::Ignore if is_get => {
                let job = &mut self.jobs[shared.jobs.seat(ticket.process).job.index()];
                job.awaited.entry(key.to_vec()).or_default().push(ticket);
            }
            Reaction::Ignore => {
                self.ignored.push((ticket, format!("the root does not answer a rank that {why}")))
            }
            _ => {
                let (alarm, outcome) = consequence(reaction);
                shared.outbox.alarm(
                    alarm,
                    Party::Process(ticket.process),
                    format!("{why}, and {outcome}"),
                );
                match reaction {
                    Reaction::RootCrashes => self.crash(shared),
                    _ => self.tear_down(shared),
                }
            }
        }
    }

    /// Serves a put that has come straight from its rank.
    pub(super) fn put_now(
        &mut self,
        ticket: Ticket,
        key: &[u8],
        value: &[u8],
        shared: &mut Shared,
    ) {
        let (id, settings) = (shared.jobs.seat(ticket.process).job, shared.settings);
        let kvs = &mut self.jobs[id.index()].kvs;
        match writes::put(kvs, key, value, writes::rewrite(ticket.wire, settings), settings) {
            Write::Skipped(answer) => self.tell(ticket, answer, key, shared),
            Write::Stored(slot) => {
                let holder = kvs.note(slot).take();
                self.tell(ticket, Answer::Done, key, shared);
                self.announce(id, key, holder, shared);
            }
        }
    }

    /// Counts the keys of one flush, which any other message ends.
    #[inline]
    pub(super) fn measure_flush(&mut self, node: NodeId, is_key: bool, shared: &mut Shared) {
        let (keys, room) = (&mut self.links[node.index()].flushed, shared.settings.longest_flush.0);
        let is_full = *keys as usize == room;
        *keys = if is_key { keys.saturating_add(1) } else { 0 };
        if is_key && is_full {
            let text = format!(
                "crashed: it has room for {room} keys in one flush, and node {node} sent more"
            );
            shared.outbox.alarm(Alarm::Crash, Party::Root, text);
            self.crash(shared);
        }
    }

    /// Takes a key that a node sends along with a barrier.
    #[inline]
    pub(super) fn put(
        &mut self,
        node: NodeId,
        id: JobId,
        key: &[u8],
        value: &[u8],
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let (job, settings) = (&mut self.jobs[id.index()], shared.settings);
        let is_taken = || job.kvs.find(key).or_else(|| job.staged.find(key)).is_some();
        if settings.rewrite != Rewrite::LastWins && is_taken() {
            self.order(node, Call::Put, &Down::Forget(id, key.into()), shared);
            return Ok(());
        }
        let is_staged = match settings.remote_visibility {
            RemoteVisibility::OnEntry => false,
            RemoteVisibility::NewKeysOnEntry => is_taken(),
            RemoteVisibility::OnRelease => true,
        };
        let store = if is_staged { &mut job.staged } else { &mut job.kvs };
        let slot = store.put(key, value).ok_or(FULL)?;
        let holder = store.note(slot).replace(node).filter(|&holder| holder != node);
        self.announce(id, key, holder, shared);
        Ok(())
    }

    /// Makes readable what has waited for a barrier's release.
    pub(super) fn publish_staged(
        &mut self,
        id: JobId,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let mut staged = std::mem::take(&mut self.jobs[id.index()].staged);
        for slot in staged.slots() {
            let (writer, kvs) = (*staged.note(slot), &mut self.jobs[id.index()].kvs);
            let (key, value) = staged.pair(slot);
            let slot = kvs.put(key, value).ok_or(FULL)?;
            let holder =
                std::mem::replace(kvs.note(slot), writer).filter(|&holder| Some(holder) != writer);
            self.announce(id, key, holder, shared);
        }
        Ok(())
    }

    /// Tells the node that has an older value of a key, and looks again at the gets that await it.
    #[inline]
    fn announce(&mut self, id: JobId, key: &[u8], holder: Option<NodeId>, shared: &mut Shared) {
        if let Some(holder) = holder {
            self.order(holder, Call::Put, &Down::Forget(id, key.into()), shared);
        }
        let job = &mut self.jobs[id.index()];
        let tickets = [job.fences.held.remove(key), job.awaited.remove(key)];
        tickets
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|ticket| self.get(ticket, id, key, shared));
    }
}
