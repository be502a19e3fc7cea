//! Cuts a byte stream into messages, however it was chunked.

use std::ops::ControlFlow;

use super::{Frame, HEADER, MAX_MESSAGE, Wire, WireError, find, integer};

/// How much a peer may send ahead while its reader has paused.
const MAX_BACKLOG: usize = 16 * MAX_MESSAGE;

/// The reading end of one connection. It copies nothing unless a message is split across reads.
#[derive(Clone, Debug, Default)]
pub struct Decoder<const LIMIT: usize = MAX_MESSAGE>(Option<Box<Backlog>>);

#[derive(Clone, Debug, Default)]
struct Backlog {
    bytes: Vec<u8>,
    /// Where the next message starts.
    start: usize,
    scan: Scan,
}

/// How far the search for one message's end has come, so that no byte is searched twice.
#[derive(Clone, Copy, Debug, Default)]
struct Scan {
    searched: usize,
    line: usize,
    blocks: u32,
    total_blocks: u32,
}

impl<const LIMIT: usize> Decoder<LIMIT> {
    /// Passes each whole message to `each`, until it breaks, and keeps what is left.
    /// Feeding no bytes resumes after a break.
    #[inline]
    pub fn feed(
        &mut self,
        bytes: &[u8],
        mut each: impl FnMut(Frame<'_>) -> ControlFlow<()>,
    ) -> Result<(), WireError> {
        let (mut rest, mut scan) = match &mut self.0 {
            None => (bytes, Scan::default()),
            Some(backlog) => {
                backlog.bytes.extend_from_slice(bytes);
                (&backlog.bytes[backlog.start..], backlog.scan)
            }
        };
        while !rest.is_empty() {
            let Some((frame, length)) = cut(rest, &mut scan, LIMIT)? else { break };
            (rest, scan) = (&rest[length..], Scan::default());
            if each(frame).is_break() {
                break;
            }
        }
        let left = rest.len();
        match &mut self.0 {
            _ if left == 0 => self.0 = None,
            None => {
                let bytes = bytes[bytes.len() - left..].to_vec();
                self.0 = Some(Box::new(Backlog { bytes, start: 0, scan }));
            }
            Some(backlog) => backlog.keep(left, scan),
        }
        Ok(())
    }

    /// Keeps `bytes` for a later [`feed`](Self::feed).
    pub fn hold(&mut self, bytes: &[u8]) -> Result<(), WireError> {
        if self.unread().len() + bytes.len() > MAX_BACKLOG {
            let problem = format_args!("over {MAX_BACKLOG} bytes sent ahead of a reply");
            return Err(WireError::new(problem, self.unread()));
        }
        self.0.get_or_insert_default().bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// The bytes that have arrived but have not been passed on.
    pub fn unread(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |backlog| &backlog.bytes[backlog.start..])
    }
}

impl<'a> Frame<'a> {
    /// The first message in `bytes`, if that is whole and well framed.
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        bytes.first()?;
        Self::cut(bytes).ok()?
    }

    /// The same for bytes that are not empty, but it tells what is wrong with the framing.
    pub(crate) fn cut(bytes: &'a [u8]) -> Result<Option<Self>, WireError> {
        Ok(cut(bytes, &mut Scan::default(), MAX_MESSAGE)?.map(|(frame, _)| frame))
    }

    /// How many bytes it took on the wire.
    pub fn length(self) -> usize {
        self.body.len() + if self.wire == Wire::One { "\n".len() } else { HEADER }
    }
}

impl Backlog {
    fn keep(&mut self, left: usize, scan: Scan) {
        self.scan = scan;
        self.start = self.bytes.len() - left;
        // Moving the rest only once it is the smaller half keeps the work linear.
        if self.start > left {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
    }
}

/// The first message in `bytes` and its length on the wire, if all of it is there.
#[inline(always)]
fn cut<'a>(
    bytes: &'a [u8],
    scan: &mut Scan,
    limit: usize,
) -> Result<Option<(Frame<'a>, usize)>, WireError> {
    let too_long = |bytes| WireError::new(format_args!("a message of over {limit} bytes"), bytes);
    if matches!(bytes[0], b' ' | b'0'..=b'9') {
        let Some((header, rest)) = bytes.split_at_checked(HEADER) else { return Ok(None) };
        let length: usize = integer(header.trim_ascii())
            .ok_or_else(|| WireError::new("a PMI-2 length that is not a number", header))?;
        if length > limit {
            return Err(too_long(header));
        }
        return Ok(rest
            .get(..length)
            .map(|body| (Frame { wire: Wire::Two, body }, HEADER + length)));
    }
    let allowed = &bytes[..bytes.len().min(limit + 1)];
    while let Some(at) = find(b'\n', &allowed[scan.searched..]) {
        let end = scan.searched + at;
        if !bytes.starts_with(b"mcmd=") || scan.ends_spawn(&bytes[scan.line..end]) {
            return Ok(Some((Frame { wire: Wire::One, body: &bytes[..end] }, end + 1)));
        }
        (scan.searched, scan.line) = (end + 1, end + 1);
    }
    scan.searched = allowed.len();
    if allowed.len() > limit { Err(too_long(allowed)) } else { Ok(None) }
}

impl Scan {
    /// A spawn of several programs is one request in `totspawns` blocks.
    fn ends_spawn(&mut self, line: &[u8]) -> bool {
        if let Some(total) = line.strip_prefix(b"totspawns=") {
            self.total_blocks = integer(total).unwrap_or(0);
        }
        self.blocks += u32::from(line == b"endcmd");
        line == b"endcmd" && self.blocks >= self.total_blocks
    }
}
