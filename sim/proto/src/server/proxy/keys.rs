//! The keys and node attributes that a proxy keeps.

use super::requests::Served;
use super::{Asker, LocalJob, Proxy};
use crate::server::control::Up;
use crate::server::dialect::Detail;
use crate::server::writes::{self, Write};
use crate::server::{Alarm, Lane, Party, Shared};
use crate::settings::{Backslashes, KeyEquals, LocalVisibility, SendCheck};
use crate::wire::{Wire, find};
use crate::{Answer, Call, Settings, Text};

/// How often a proxy sends what seems to fail. This is Slurm's figure.
const TRIES: u32 = 5;

/// How a proxy's value stands to the root's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Freshness {
    readable: bool,
    unsent: bool,
}

impl LocalJob {
    #[inline]
    pub(super) fn put(
        &mut self,
        key: &[u8],
        value: &[u8],
        wire: Wire,
        settings: &Settings,
    ) -> Answer<'static> {
        let mut value = Text::Borrowed(value);
        if wire == Wire::One && is_reserved(key, settings) {
            return Answer::failed("key_is_reserved");
        } else if wire == Wire::One
            && settings.backslashes == Backslashes::Dropped
            && value.contains(&b'\\')
        {
            value = unescape(&value).into();
        }
        let slot = match writes::put(
            &mut self.kvs,
            key,
            &value,
            writes::rewrite(wire, settings),
            settings,
        ) {
            Write::Stored(slot) => slot,
            Write::Skipped(answer) => return answer,
        };
        let stays = has_prefix(key, &settings.local_prefix);
        let note = self.kvs.note(slot);
        note.readable = stays || settings.local_visibility == LocalVisibility::AtOnce;
        if !stays && !std::mem::replace(&mut note.unsent, true) {
            self.unsent.push(slot);
        }
        Answer::Done
    }

    #[inline]
    pub(super) fn get(&mut self, key: &[u8]) -> Option<&[u8]> {
        let slot = self.kvs.find(key).filter(|&slot| self.kvs.note(slot).readable)?;
        Some(self.kvs.pair(slot).1)
    }

    /// Leaves a key to the root. An unsent value is newer still, and will replace the root's.
    pub(super) fn forget(&mut self, key: &[u8]) {
        if let Some(note) = self.kvs.find(key).map(|slot| self.kvs.note(slot)) {
            note.readable &= note.unsent;
        }
    }

    pub(super) fn put_attr(
        &mut self,
        key: &[u8],
        value: &[u8],
        shared: &mut Shared,
    ) -> Answer<'static> {
        if is_reserved(key, shared.settings) {
            return Answer::failed("key_is_reserved");
        }
        let (key, value) = match writes::put(
            &mut self.attrs,
            key,
            value,
            shared.settings.attr_rewrite,
            shared.settings,
        ) {
            Write::Stored(slot) => self.attrs.pair(slot),
            Write::Skipped(answer) => return answer,
        };
        for asker in self.attr_waiters.remove(key).unwrap_or_default() {
            shared.connections[asker.process.index()].deferred -= 1;
            asker.answer(Call::GetNodeAttr, Answer::Value(value.into()), Detail::default(), shared);
        }
        Answer::Done
    }

    pub(super) fn await_attr(&mut self, asker: Asker, key: &[u8], shared: &mut Shared) -> Served {
        shared.connections[asker.process.index()].defer()?;
        self.attr_waiters.entry(key.to_vec()).or_default().push(asker);
        Ok(())
    }
}

impl Proxy {
    /// Sends the root the node's new keys and then `last`, in one write.
    pub(super) fn commit(&mut self, job: usize, call: Call, last: &Up<'_>, shared: &mut Shared) {
        let (lane, settings) = (Lane::Up(self.node), shared.settings);
        if call != Call::Barrier || settings.send_check == SendCheck::Succeeds {
            return shared.outbox.send(lane, call, |out| self.write_keys(job, last, settings, out));
        }
        let mut bytes = Vec::new();
        self.write_keys(job, last, settings, &mut bytes);
        (0..TRIES).for_each(|_| shared.outbox.send(lane, call, |out| out.extend(&bytes)));
        let text = format!(
            "sent its entry to a barrier {TRIES} times, took each whole send for a failure, and \
             tore the job down"
        );
        shared.outbox.alarm(Alarm::Error, Party::Proxy(self.node), text);
        self.quit(shared.jobs[self.jobs[job].id].on_node(self.node)[0], shared);
    }

    fn write_keys(&mut self, job: usize, last: &Up<'_>, settings: &Settings, out: &mut Vec<u8>) {
        let (job, splits) = (&mut self.jobs[job], settings.key_equals == KeyEquals::EndsKey);
        for slot in job.unsent.drain(..) {
            job.kvs.note(slot).unsent = false;
            let (key, value) = job.kvs.pair(slot);
            let put = match splits.then(|| find(b'=', key)).flatten() {
                Some(at) => {
                    Up::Put(job.id, key[..at].into(), [&key[at + 1..], b"=", value].concat().into())
                }
                None => Up::Put(job.id, key.into(), value.into()),
            };
            self.sender.up(&put, out);
        }
        self.sender.up(last, out);
    }
}

#[inline]
fn has_prefix(key: &[u8], prefix: &str) -> bool {
    !prefix.is_empty() && key.starts_with(prefix.as_bytes())
}

#[inline]
fn is_reserved(key: &[u8], settings: &Settings) -> bool {
    has_prefix(key, &settings.reserved_prefix)
}

fn unescape(value: &[u8]) -> Vec<u8> {
    let mut bytes = value.iter().copied();
    std::iter::from_fn(|| {
        bytes.next().map(|byte| if byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte })
    })
    .collect()
}
