//! Bytes as words of a bash script. Whatever they hold stays data.

use std::fmt::Write;

/// These stand for what only the running script knows. Job names end in `_N`. None is ever empty,
/// or a script could hide a spawn's field from the gate by putting one in the middle of its name.
pub(super) const KVSNAME: &str = "@kvsname@";
pub(super) const FOLDER: &str = "@pmisim-folder@";
pub(super) const SELF: &str = "@pmisim-self@";

const VARIABLES: [(&str, &str); 3] =
    [("@kvsname@_", "$kvsname"), (FOLDER, "$folder"), (SELF, "$self")];

/// A word that is this text.
pub(super) fn word(text: &str) -> String {
    format!("'{}'", crate::printable(text).replace('\'', r"'\''"))
}

/// A word from which `printf %b` makes these bytes, with variables for what stands in for them.
pub(super) fn bytes(mut rest: &[u8]) -> String {
    let mut word = "'".to_owned();
    while let Some((&byte, after)) = rest.split_first() {
        let known = VARIABLES.iter().find(|known| rest.starts_with(known.0.as_bytes()));
        rest = known.map_or(after, |known| &rest[known.0.len()..]);
        _ = match (known, byte) {
            (Some((mark, variable)), _) => {
                let number = rest.iter().take_while(|b| mark.ends_with('_') && b.is_ascii_digit());
                rest = &rest[number.count()..];
                write!(word, "'\"{variable}\"'")
            }
            (_, b'\n') => write!(word, r"\n"),
            (_, b' '..=b'~') if !b"\\'".contains(&byte) => write!(word, "{}", char::from(byte)),
            _ => write!(word, r"\x{byte:02x}"),
        };
    }
    word + "'"
}
