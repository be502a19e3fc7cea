//! The limits and rules that hold for a put, wherever it is stored.

use super::store::{Slot, Store};
use crate::settings::{Overlong, Rewrite};
use crate::wire::Wire;
use crate::{Answer, Settings};

/// How a put went.
pub(super) enum Write {
    Stored(Slot),
    /// Nothing has changed, and this is the answer.
    Skipped(Answer<'static>),
}

/// What a second put of a key does, in this wire format.
#[inline]
pub(super) fn rewrite(wire: Wire, settings: &Settings) -> Rewrite {
    settings.pmi2_rewrite.filter(|_| wire == Wire::Two).unwrap_or(settings.rewrite)
}

#[inline]
pub(super) fn put<Note: Default>(
    store: &mut Store<Note>,
    key: &[u8],
    value: &[u8],
    rewrite: Rewrite,
    settings: &Settings,
) -> Write {
    let refuse = |why| Write::Skipped(Answer::failed(why));
    let (longest_key, longest_value) = (settings.longest_key.0, settings.longest_value.0);
    match settings.overlong {
        Overlong::Refused if key.len() > longest_key => return refuse("key_too_long"),
        Overlong::Refused if value.len() > longest_value => return refuse("value_too_long"),
        _ => {}
    }
    let (key, value) =
        (&key[..key.len().min(longest_key)], &value[..value.len().min(longest_value)]);
    match rewrite {
        Rewrite::FirstWins if store.find(key).is_some() => Write::Skipped(Answer::Done),
        Rewrite::Refused if store.find(key).is_some() => refuse("duplicate_key"),
        _ => store.put(key, value).map_or_else(|| refuse("kvs_full"), Write::Stored),
    }
}
