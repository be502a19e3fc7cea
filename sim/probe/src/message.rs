//! Messages as text with named fields. Unlike the protocol's own types, these keep the order of
//! fields, and those that no client reads.

use pmisim_proto::wire::{Frame, Wire};

use crate::step::{Names, Step};

/// The width of PMI-2's length header.
pub(crate) const HEADER: usize = 6;

/// The length of the PMI-2 message at the start of `bytes`, with its header.
pub(crate) fn framed_length(bytes: &[u8]) -> Option<usize> {
    let header = str::from_utf8(bytes.get(..HEADER)?).ok()?;
    header.trim_matches(' ').parse().ok().map(|length: usize| HEADER + length)
}

/// A quick look that spares most replies a closer one.
pub(crate) fn names_a_job(reply: &str) -> bool {
    reply.contains("kvsname=") || reply.contains("jobid=")
}

/// The fields of a reply in a transcript, unless it is cut off or no reply at all.
pub(crate) fn frame(reply: &str) -> Option<Frame<'_>> {
    let (wire, body) = match framed_length(reply.as_bytes()) {
        Some(_) => (Wire::Two, Some(&reply[HEADER..]).filter(|body| body.ends_with(';'))?),
        None => (Wire::One, reply.strip_suffix('\n')?),
    };
    Some(Frame { wire, body: body.as_bytes() })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub wire: Wire,
    pub command: String,
    pub fields: Vec<(String, String)>,
}

impl Message {
    pub fn reply(reply: &str) -> Option<Self> {
        Self::read(frame(reply)?)
    }

    /// The first request that a step sends. What a rank learns as it runs reads `unknown`.
    pub fn request(step: &Step) -> Option<Self> {
        let bytes = step.bytes(&Names::from([("pmijobid", "pmijobid=unknown;".into())]))?;
        Self::read(Frame::first(bytes.as_bytes())?)
    }

    fn read(frame: Frame<'_>) -> Option<Self> {
        let body = str::from_utf8(frame.body).ok()?;
        let (body, separator) = match frame.wire {
            Wire::Two => (body.strip_suffix(';').unwrap_or(body), ';'),
            Wire::One if body.starts_with("mcmd=") => (&body[1..], '\n'),
            Wire::One => (body, ' '),
        };
        let mut fields = Vec::<(String, String)>::new();
        for piece in body.split(separator) {
            match piece.split_once('=') {
                Some((name, value)) => fields.push((name.into(), value.into())),
                None => fields.last_mut()?.1 += &format!("{separator}{piece}"),
            }
        }
        let (name, command) = fields.remove(0);
        (name == "cmd").then_some(Self { wire: frame.wire, command, fields })
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|field| field.0 == name).map(|field| &*field.1)
    }
}
