//! A node's ranks entering barriers, and their release.

use super::requests::Served;
use super::screening::unless_accepted;
use super::{Asker, Proxy};
use crate::server::barriers::BarrierKey;
use crate::server::control::Up;
use crate::server::dialect::Detail;
use crate::server::{Shared, Violation};
use crate::settings::{Barrier, Reaction};
use crate::{Answer, Call, Group, ProcessId};

impl Proxy {
    #[inline]
    pub(super) fn enter_barrier(
        &mut self,
        mut asker: Asker,
        group: &Group,
        tag: Option<u32>,
        shared: &mut Shared,
    ) -> Served {
        let (process, node, how) = (asker.process, self.node, shared.settings.barrier);
        let (group, tag) =
            if how == Barrier::Counted { (&Group::World, None) } else { (group, tag) };
        check_group(process, group, shared)?;
        let (key, connection) =
            ((group.clone(), tag.unwrap_or(0)), &mut shared.connections[process.index()]);
        let (at, may_repeat) =
            (connection.job as usize, connection.deferred > 0 && how != Barrier::Counted);
        let local = &mut self.jobs[at];
        let is_in =
            |entered: &[Asker]| may_repeat && entered.iter().any(|other| other.process == process);
        asker.tagged = tag.is_some();
        let names_thread = asker.tagged || asker.thrid.is_some();
        if how == Barrier::ByRank
            && !names_thread
            && local.barriers.rounds(&key).any(|round| is_in(&round.entered))
        {
            return Err(Violation::from("entered a barrier that it was already in").into());
        }
        connection.defer()?;
        let job = &shared.jobs[local.id];
        let expected = || match group {
            Group::World | Group::Node => job.on_node(node).len(),
            Group::Ranks(ranks) => {
                ranks.iter().filter(|&&r| shared.jobs.seat(job.process(r)).node == node).count()
            }
        };
        if local.barriers.enter(&key, asker, is_in, expected) {
            if *group == Group::Node {
                return Ok(self.release(at, &key, shared)?);
            }
            let enter = Up::Enter(local.id, key);
            self.commit(at, Call::Barrier, &enter, shared);
        }
        Ok(())
    }

    pub(super) fn release(
        &mut self,
        job: usize,
        key: &BarrierKey,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let job = &mut self.jobs[job];
        let mut released =
            job.barriers.release(key).ok_or("released a barrier that is not full")?;
        job.passed += u32::from(key.0 == Group::World);
        released.iter().for_each(|asker| shared.connections[asker.process.index()].deferred -= 1);
        if shared.settings.barrier == Barrier::Counted {
            // There are as many entries as ranks, so each rank gets one of them.
            released.sort_by_key(|asker| asker.process);
            let locals = shared.jobs[job.id].on_node(self.node);
            released.iter_mut().zip(locals).for_each(|(asker, &process)| asker.process = process);
        }
        for asker in released {
            let answer = if asker.tagged { Answer::Number(key.1.into()) } else { Answer::Done };
            asker.answer(Call::Barrier, answer, Detail::default(), shared);
        }
        Ok(())
    }
}

#[inline]
fn check_group(process: ProcessId, group: &Group, shared: &Shared) -> Served {
    let (Group::Ranks(ranks), settings) = (group, shared.settings) else { return Ok(()) };
    let identity = shared.jobs.identity(process);
    if ranks.last().is_some_and(|last| last.0 >= identity.size)
        || ranks.binary_search(&identity.rank).is_err()
    {
        // There is no barrier to enter, so to accept is to let it wait.
        let reaction = if settings.bad_group == Reaction::Accept {
            Reaction::Ignore
        } else {
            settings.bad_group
        };
        return unless_accepted(reaction, || "entered a barrier with an invalid group".into())
            .map_err(|objection| objection.saying("invalid_group"));
    }
    let reaction = if ranks.len() == 1 { settings.lone_group } else { Reaction::Accept };
    unless_accepted(reaction, || "entered a barrier whose group lists one rank".into())
}
