//! Reads the `name=value` fields of one message.

use super::{Frame, Quoted, Wire, WireError, find, integer};
use crate::Text;
use crate::settings::Separator;

/// The fields after a message's command.
///
/// A piece with no `=` continues the value before it. That is how a PMI-1 value holds spaces, and
/// how a value survives MPICH's PMI-2 client, which does not escape `;`. Real servers are less
/// kind; see [`Separator`].
#[derive(Clone, Debug)]
pub(crate) struct Fields<'a> {
    frame: Frame<'a>,
    rest: &'a [u8],
    separator: u8,
    within_value: Separator,
    /// The length of the next field's name, found while looking for the end of the last value.
    name: usize,
}

/// A field that a message may lack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field<'a> {
    pub name: &'a [u8],
    pub raw: Option<&'a [u8]>,
}

impl<'a> Fields<'a> {
    /// The command of a one-line or PMI-2 message, and its other fields.
    #[inline(always)]
    pub fn open(frame: Frame<'a>) -> Result<(&'a [u8], Self), WireError> {
        Self::open_as(frame, Separator::Kept)
    }

    /// The same, for a reader that makes this of a separator within a value.
    #[inline(always)]
    pub fn open_as(
        frame: Frame<'a>,
        within_value: Separator,
    ) -> Result<(&'a [u8], Self), WireError> {
        if !frame.body.starts_with(b"cmd=") {
            return Err(WireError::new("no `cmd=` at the start", frame.body));
        }
        let (separator, rest) = match frame.wire {
            Wire::One if within_value == Separator::Kept => (b' ', frame.body.trim_ascii_end()),
            Wire::One => (b' ', frame.body),
            Wire::Two => (b';', frame.body),
        };
        let mut fields = Self { frame, rest, separator, within_value, name: 3 };
        let command = fields.next().and_then(|field| field.raw).unwrap_or_default();
        Ok((command, fields))
    }

    /// The named fields, in one pass. Of two with one name, the first counts.
    #[inline(always)]
    pub fn pick<const N: usize>(&self, names: [&'static str; N]) -> [Field<'a>; N] {
        let mut picked = names.map(|name| Field { name: name.as_bytes(), raw: None });
        for field in self.clone() {
            if let Some(i) = names.iter().position(|name| name.as_bytes() == field.name) {
                picked[i].raw = picked[i].raw.or(field.raw);
            }
        }
        picked
    }

    /// The value of a field that must be there.
    #[inline(always)]
    pub fn text(&self, field: Field<'a>) -> Result<Text<'a>, WireError> {
        self.optional(field).ok_or_else(|| self.error("no field", field))
    }

    #[inline(always)]
    pub fn optional(&self, field: Field<'a>) -> Option<Text<'a>> {
        let raw = field.raw?;
        let escaped = self.frame.wire == Wire::Two && find(b';', raw).is_some();
        Some(if escaped { unescape(raw).into() } else { raw.into() })
    }

    #[inline(always)]
    pub fn number<T: TryFrom<i64>>(&self, field: Field<'a>) -> Result<T, WireError> {
        let raw = field.raw.ok_or_else(|| self.error("no field", field))?;
        integer(raw).ok_or_else(|| self.error("no valid number for", field))
    }

    #[inline(always)]
    pub fn number_or<T: TryFrom<i64>>(&self, field: Field<'a>, absent: T) -> Result<T, WireError> {
        if field.raw.is_some() { self.number(field) } else { Ok(absent) }
    }

    #[cold]
    pub fn error(&self, problem: &str, field: Field<'_>) -> WireError {
        self.invalid(format_args!("{problem} {}", Quoted(field.name)))
    }

    #[cold]
    pub fn invalid(&self, problem: impl std::fmt::Display) -> WireError {
        WireError::new(problem, self.frame.body)
    }
}

impl<'a> Field<'a> {
    pub fn is_true(self) -> bool {
        self.raw.is_some_and(|raw| raw.eq_ignore_ascii_case(b"true") || raw == b"1")
    }

    /// This field, or else the one that another dialect has in its place.
    pub fn or(self, other: Self) -> Self {
        if self.raw.is_some() || other.raw.is_none() { self } else { other }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        let (name, rest) = self.rest.split_at(self.name);
        let rest = rest.get(1..)?;
        let mut from = 0;
        let (value, next, length) = loop {
            let Some(end) = find(self.separator, &rest[from..]).map(|at| from + at) else {
                break (rest, &rest[..0], 0);
            };
            let mut after = &rest[end + 1..];
            if self.within_value != Separator::Kept {
                let (next, name) = next_name(after, self.separator, self.within_value);
                break (&rest[..end], next, name);
            }
            match (self.separator, after) {
                (_, []) => break (&rest[..end], after, 0),
                (b';', [b';', ..]) => {
                    from = end + 2;
                    continue;
                }
                (b' ', [b' ', ..]) => after = after.trim_ascii_start(),
                _ => {}
            }
            match after.iter().position(|&b| b == b'=' || b == self.separator) {
                Some(at) if after[at] == b'=' => break (&rest[..end], after, at),
                _ => from = rest.len() - after.len(),
            }
        };
        (self.rest, self.name) = (next, length);
        Some(Field { name, raw: Some(value) })
    }
}

/// Where the next field starts for a reader that ends a value at its first separator, and the length
/// of that field's name.
#[inline(never)]
fn next_name(after: &[u8], separator: u8, within_value: Separator) -> (&[u8], usize) {
    let equals = find(b'=', after).unwrap_or(after.len());
    let strays = after[..equals].iter().rposition(|&byte| byte == separator);
    let start = strays.filter(|_| within_value == Separator::EndsValue).map_or(0, |at| at + 1);
    (&after[start..], equals - start)
}

fn unescape(raw: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(raw.len());
    let mut bytes = raw.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        text.push(byte);
        bytes.next_if(|&next| byte == b';' && next == b';');
    }
    text
}
