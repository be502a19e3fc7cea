//! Writes the fields of one message.

use super::{HEADER, Wire, find};

/// Appends one message to a buffer. The message is whole after [`end`](Self::end).
pub(crate) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    wire: Wire,
    start: usize,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut Vec<u8>, wire: Wire, command: &[u8]) -> Self {
        let start = out.len();
        match wire {
            Wire::One => out.extend_from_slice(b"cmd="),
            Wire::Two => out.extend_from_slice(b"      cmd="),
        }
        out.extend_from_slice(command);
        Self { out, wire, start }
    }

    #[inline]
    pub fn wire(&self) -> Wire {
        self.wire
    }

    #[inline(always)]
    fn name(&mut self, name: &str) {
        self.out.push(if self.wire == Wire::One { b' ' } else { b';' });
        self.out.extend_from_slice(name.as_bytes());
        self.out.push(b'=');
    }

    #[inline(always)]
    pub fn text(&mut self, name: &str, value: &[u8]) -> &mut Self {
        self.name(name);
        let mut rest = value;
        while let Some(at) = (self.wire == Wire::Two).then(|| find(b';', rest)).flatten() {
            self.out.extend_from_slice(&rest[..=at]);
            self.out.push(b';');
            rest = &rest[at + 1..];
        }
        self.out.extend_from_slice(rest);
        self
    }

    /// A field whose value `write` appends as it is. If that gives `None`, the field is left out.
    #[inline]
    pub fn raw(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) {
        let start = self.out.len();
        self.name(name);
        if write(self.out).is_none() {
            self.out.truncate(start);
        }
    }

    #[inline(always)]
    pub fn number(&mut self, name: &str, value: impl Into<i64>) -> &mut Self {
        self.name(name);
        push_decimal(self.out, value.into());
        self
    }

    #[inline(always)]
    pub fn flag(&mut self, name: &str, value: bool) -> &mut Self {
        self.text(name, if value { b"TRUE" } else { b"FALSE" })
    }

    /// Pads PMI-2's length on the right, as Slurm does; MPICH pads on the left, and both read
    /// either.
    #[inline(always)]
    pub fn end(&mut self) {
        if self.wire == Wire::One {
            return self.out.push(b'\n');
        }
        self.out.push(b';');
        // A length that needs a seventh digit is past every reader's limit anyway.
        let mut length = (self.out.len() - self.start - HEADER).min(999_999);
        for digit in self.out[self.start..][..=length.ilog10() as usize].iter_mut().rev() {
            *digit = b'0' + (length % 10) as u8;
            length /= 10;
        }
    }

    /// Ends the message with PMI-2's length padded on the left.
    pub fn end_justified_right(&mut self) {
        self.end();
        if self.wire == Wire::Two {
            let header = &mut self.out[self.start..][..HEADER];
            header.rotate_left(header.trim_ascii_end().len());
        }
    }
}

/// Appends `value` in decimal, several times as fast as `write!`.
#[inline]
pub fn push_decimal(out: &mut Vec<u8>, value: i64) {
    if value < 0 {
        out.push(b'-');
    }
    let (start, mut rest) = (out.len(), value.unsigned_abs());
    loop {
        out.push(b'0' + (rest % 10) as u8);
        rest /= 10;
        if rest == 0 {
            return out[start..].reverse();
        }
    }
}
