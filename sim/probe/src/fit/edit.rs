//! Settings by their names and texts.

use pmisim_proto::Settings;

/// A setting's name, and a text for it.
pub(super) type Change = (String, String);

/// The text of a setting; that of a layout which is not set takes it away.
pub(super) fn text(settings: &Settings, name: &str) -> String {
    let entry = settings.entries().into_iter().find(|entry| entry.name == name);
    entry.map_or(USUAL.into(), |entry| entry.text)
}

pub(super) const USUAL: &str = "usual";

/// The settings with one changed, unless that changes nothing or cannot be. Others that contradict
/// it go back to their defaults.
pub(super) fn with(settings: &Settings, name: &str, value: &str) -> Option<Settings> {
    let mut changed = settings.clone();
    changed.set(name, value).ok()?;
    if let Some((involved, _)) = changed.contradiction() {
        for other in involved.iter().filter(|&&other| other != name) {
            changed.set(other, &text(&Settings::default(), other)).ok()?;
        }
    }
    (changed.contradiction().is_none() && changed != *settings).then_some(changed)
}

/// A list without one of its items, for each of them.
pub(super) fn shortened(list: &str) -> impl Iterator<Item = String> {
    let without =
        move |item| Vec::from_iter(list.lines().filter(|&other| other != item)).join("\n");
    list.lines().map(without)
}

/// A list with `item` first, in place of any that starts with `head`.
pub(super) fn led_by(list: &str, head: &str, item: &str) -> String {
    let others = list.lines().filter(|other| !other.starts_with(head));
    Vec::from_iter([item].into_iter().chain(others)).join("\n")
}

/// Whether text from a launcher is a few plain words, and so neither a path nor an address.
pub(super) fn is_plain(text: &str) -> bool {
    let literal = |part: &str| part.rsplit('}').next().unwrap_or(part).to_owned();
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " _-,()".contains(letter);
    text.split('{').map(literal).all(|part| part.chars().all(is_plain))
}
