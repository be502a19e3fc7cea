//! How the client reads and writes, as well or as badly as its model does.

use std::ops::ControlFlow;

use super::Error;
use crate::settings::{ReplyReading, ThreadLock, ValueEnd};
use crate::wire::{Decoder, Frame, Wire, WireError};
use crate::{Answer, Call, Envelope, Reply, Settings};

/// Passes the replies in one read to `each`, as [`Decoder::feed`] does. Returns the bytes that the
/// client has lost.
#[inline]
pub fn read_replies(
    decoder: &mut Decoder,
    bytes: &[u8],
    settings: &Settings,
    mut each: impl FnMut(Frame<'_>) -> ControlFlow<()>,
) -> Result<Option<Vec<u8>>, WireError> {
    let (takes_one, mut is_done) = (settings.reply_reading == ReplyReading::FirstOfRead, false);
    decoder.feed(bytes, |frame| {
        is_done = takes_one;
        if each(frame).is_break() || is_done {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    match decoder.unread() {
        [] => Ok(None),
        _ if is_done => Ok(Some(std::mem::take(decoder).unread().to_vec())),
        [b' ' | b'0'..=b'9', ..] => Ok(None),
        rest if rest.iter().zip(b"cmd=").all(|(byte, wanted)| byte == wanted) => Ok(None),
        // What a wrong length has left over would be taken for a line, whose end never comes.
        rest => Err(WireError::new("no `cmd=` at the start", rest)),
    }
}

/// Reads one reply.
#[inline(always)]
pub fn decode_reply<'a>(
    frame: Frame<'a>,
    settings: &Settings,
) -> Result<(Envelope<'a>, Reply<'a>), Error> {
    let (envelope, mut reply) = Reply::decode(frame).map_err(Error::Wire)?;
    if let Answer::Value(value) = &mut reply.answer {
        if settings.value_end == ValueEnd::Line
            && (frame.wire, reply.call) == (Wire::One, Call::Get)
            && let Some(rest) = after(frame.body, b" value=")
        {
            *value = rest.into();
        }
        if value.len() >= settings.value_buffer.0
            && matches!(reply.call, Call::Get | Call::GetJobAttr | Call::GetNodeAttr)
        {
            return Err(Error::Overflow { length: value.len(), buffer: settings.value_buffer.0 });
        }
    }
    Ok((envelope, reply))
}

/// How much of what is left of a request goes out before another thread can write.
#[inline]
pub fn next_write(rest: &[u8], call: Call, wire: Wire, settings: &Settings) -> usize {
    if settings.thread_lock == ThreadLock::Held || (call, wire) != (Call::Spawn, Wire::One) {
        return rest.len();
    }
    // As in MPICH 3, a write ends after each argument and after each program.
    let mut length = 0;
    for line in rest.split_inclusive(|&byte| byte == b'\n') {
        length += line.len();
        if line == b"endcmd\n" || line.starts_with(b"arg") && !line.starts_with(b"argcnt=") {
            break;
        }
    }
    length
}

#[cold]
fn after<'a>(text: &'a [u8], mark: &[u8]) -> Option<&'a [u8]> {
    text.windows(mark.len()).position(|part| part == mark).map(|at| &text[at + mark.len()..])
}
