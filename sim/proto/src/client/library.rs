//! What a vendor's library does with a call before anything is sent.

use super::{Client, Error};
use crate::settings::{Pmi2Calls, Symbol};
use crate::wire::Wire;
use crate::{Call, Request, Settings, Text};

/// The field of `init` by which a server with a private wire knows the library.
pub(crate) const LIBRARY_FIELD: &str = "library";

/// How often, and how many milliseconds apart, a library asks for a node attribute if its server
/// cannot wait for one. These are Flux's figures.
pub(super) const POLLS: (u32, u64) = (15, 1000);

/// Fails if the library lacks the function for a call, or stubs it.
#[inline]
pub(super) fn check_function(call: Call, api: Wire, settings: &Settings) -> Result<(), Error> {
    if settings.absent.is_empty() && settings.stubbed.is_empty() {
        return Ok(());
    }
    match Symbol::of(call, api) {
        Some(symbol) if !settings.has(symbol) => Err(Error::Missing(symbol.name())),
        Some(symbol) if settings.stubbed.contains(symbol) => Err(Error::Stubbed(symbol.name())),
        _ => Ok(()),
    }
}

impl Client {
    /// Says which interface the next calls come through. A library with a private wire sends each
    /// call in its interface's format.
    pub fn select(&mut self, api: Wire) {
        self.api = api;
    }

    /// Whether requests go out as PMI-1's lines, which cannot hold every byte.
    pub fn sends_lines(&self) -> bool {
        self.wire() == Wire::One
    }

    /// Applies the library's own rules to a request that is about to be made.
    #[inline]
    pub fn admit(&mut self, request: &Request<'_>, settings: &Settings) -> Result<(), Error> {
        check_function(request.call(), self.api, settings)?;
        if let Request::Put { value, .. } | Request::PutNodeAttr { value, .. } = request
            && let Some(byte) =
                settings.forbidden_characters.bytes().find(|byte| value.contains(byte))
        {
            return Err(Error::Forbidden(byte));
        }
        self.puts = self.puts.saturating_add(u32::from(request.call() == Call::Put));
        if request.call() == Call::Put && self.puts as usize > settings.puts_per_rank.0 {
            return Err(Error::TooManyPuts(settings.puts_per_rank.0));
        }
        Ok(())
    }

    /// Whether PMI-2's calls go out as PMI-1.
    #[inline]
    pub(super) fn translates(&self, settings: &Settings) -> bool {
        self.api == Wire::Two && settings.pmi2_calls == Pmi2Calls::Pmi1
    }
}

/// The key that stands for a node attribute in PMI-1.
pub(super) fn local_key(key: &[u8], settings: &Settings) -> Text<'static> {
    [settings.local_prefix.as_bytes(), key].concat().into()
}
