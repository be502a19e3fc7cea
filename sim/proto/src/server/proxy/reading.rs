//! Cuts requests out of what a proxy reads, as well or as badly as its model does.

use std::ops::ControlFlow;

use super::Proxy;
use super::screening::Objection;
use crate::server::Shared;
use crate::server::control::garbled;
use crate::settings::Reading;
use crate::wire::{Decoder, Frame, MAX_MESSAGE, Quoted, Wire, WireError, find};
use crate::{Call, ProcessId, Version};

impl Proxy {
    #[inline]
    pub fn handle_client(&mut self, process: ProcessId, bytes: &[u8], shared: &mut Shared) {
        let connection = &mut shared.connections[process.index()];
        if connection.open && connection.paused {
            if let Err(error) = connection.decoder.hold(bytes) {
                self.reject(process, garbled(error), shared);
            }
        } else if connection.open {
            match shared.settings.reading {
                Reading::OneRankAtATime => self.read_in_turn(process, bytes, shared),
                _ => self.read(process, bytes, shared),
            }
        }
    }

    #[inline]
    pub(super) fn read(&mut self, process: ProcessId, bytes: &[u8], shared: &mut Shared) {
        let mut decoder = std::mem::take(&mut shared.connections[process.index()].decoder);
        let read = match shared.settings.reading {
            Reading::Stream | Reading::OneRankAtATime => {
                self.read_stream(process, &mut decoder, bytes, shared)
            }
            Reading::SharedBuffer => self.read_shared(process, &mut decoder, bytes, shared),
            _ => self.read_badly(process, &mut decoder, bytes, shared),
        };
        match read {
            Ok(()) => shared.connections[process.index()].decoder = decoder,
            Err(error) => {
                let objection = Objection::new(shared.settings.bad_bytes, garbled(error));
                self.object(process, None, objection, shared);
            }
        }
    }

    #[inline]
    pub(super) fn read_stream(
        &mut self,
        process: ProcessId,
        decoder: &mut Decoder,
        bytes: &[u8],
        shared: &mut Shared,
    ) -> Result<(), WireError> {
        decoder.feed(bytes, |frame| {
            self.admit(process, frame, shared);
            let goes_on = shared.connections[process.index()].is_read();
            if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    }

    /// Here `decoder` is only a buffer.
    fn read_badly(
        &mut self,
        process: ProcessId,
        decoder: &mut Decoder,
        bytes: &[u8],
        shared: &mut Shared,
    ) -> Result<(), WireError> {
        let settings = shared.settings;
        let is_left_lying =
            settings.reading == Reading::OnePerRead && self.ignored.contains_key(&process);
        if let Some(frame) =
            (is_left_lying && !bytes.is_empty()).then(|| Frame::first(decoder.unread())).flatten()
        {
            let why = format!(
                "sent {} along with another request, so the next read garbled it",
                Quoted(frame.body)
            );
            self.object(process, None, Objection::new(settings.unknown_command, why), shared);
            *decoder = Decoder::default();
            return Ok(());
        }
        // A line that comes in many reads must not be searched again for each.
        let is_in_line = decoder.unread().starts_with(b"cmd=")
            || decoder.unread().starts_with(b"mcmd=")
            || settings.reading == Reading::Lines;
        let is_short = decoder.unread().len() + bytes.len() <= MAX_MESSAGE;
        if is_in_line && is_short && !bytes.is_empty() && find(b'\n', bytes).is_none() {
            return decoder.hold(bytes);
        }
        let mut held = std::mem::take(decoder);
        let mut rest = bytes;
        if !held.unread().is_empty() {
            held.hold(bytes)?;
            rest = held.unread();
        }
        while !rest.is_empty() && shared.connections[process.index()].is_read() {
            let version = self.jobs[shared.connections[process.index()].job as usize].version;
            let Some((frame, length)) = cut(rest, settings.reading, settings.read_size.0, version)?
            else {
                break;
            };
            let lost = rest[..length].get(frame.length()..).unwrap_or_default();
            rest = &rest[length..];
            self.admit(process, frame, shared);
            if lost.ends_with(b"\n") {
                self.overlook(process, lost);
            }
            if settings.reading == Reading::OnePerRead
                && shared.connections[process.index()].is_read()
                && !rest.is_empty()
            {
                self.overlook(process, rest);
                break;
            }
        }
        if rest.is_empty() { Ok(()) } else { decoder.hold(rest) }
    }

    fn overlook(&mut self, process: ProcessId, request: &[u8]) {
        let why = format!(
            "the proxy passed over {}, which came in one read with another request",
            Quoted(request)
        );
        self.ignored.insert(process, (Call::Other, why));
    }
}

/// The next request, and how many bytes it uses up.
fn cut(
    bytes: &[u8],
    reading: Reading,
    read_size: usize,
    version: Option<Version>,
) -> Result<Option<(Frame<'_>, usize)>, WireError> {
    let line = |body, length| Ok(Some((Frame { wire: Wire::One, body }, length)));
    let is_block = bytes.starts_with(b"mcmd=");
    let is_framed = version == Some(Version::V2) && !bytes.starts_with(b"cmd=");
    let end = match reading {
        _ if is_block || is_framed => None,
        Reading::FirstLine => {
            let read = &bytes[..bytes.len().min(read_size)];
            // A field counts only if something ends it.
            let end = find(b'\n', read).or_else(|| read.iter().rposition(|&b| b == b' '));
            return line(&read[..end.unwrap_or(0)], read.len());
        }
        Reading::Lines => Some(find(b'\n', bytes)),
        Reading::WholeRead if bytes.starts_with(b"cmd=") => {
            Some(bytes.strip_suffix(b"\n").map(<[u8]>::len))
        }
        _ => None,
    };
    match end {
        None => Ok(Frame::cut(bytes)?.map(|frame| (frame, frame.length()))),
        Some(end) if end.unwrap_or(bytes.len()) > MAX_MESSAGE => {
            Err(WireError::new(format_args!("a message of over {MAX_MESSAGE} bytes"), bytes))
        }
        Some(end) => end.map_or(Ok(None), |end| line(&bytes[..end], end + 1)),
    }
}
