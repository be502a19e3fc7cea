//! Makes one vendor's library of the one that has every call.

use std::collections::BTreeMap;
use std::io;

use pmisim::Settings;
use pmisim_proto::settings::{LibraryFiles, Symbol};
use pmisim_proto::wire::Wire;

const WHOLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libpmi2.so"));
const SONAME: &str = "libpmi2.so.0";
/// Where `capi/model.rs` has room for the settings, and how much.
const MARK: (&str, usize) = ("pmisim-settings", 32 * 1024 - 2);

/// The library for `api`. A call is hidden by spoiling its name in the table of exports, after
/// which neither the linker nor the loader finds it.
pub fn tailor(soname: &str, api: Wire, settings: &Settings) -> io::Result<Vec<u8>> {
    let (mut bytes, places) = (WHOLE.to_vec(), places());
    let is_here = |symbol: Symbol| {
        symbol.api() == api || api == Wire::One && settings.library_files == LibraryFiles::Together
    };
    let hidden = Symbol::ALL.iter().filter(|&&symbol| !(settings.has(symbol) && is_here(symbol)));
    // Macros and types have no place in it.
    for &at in hidden.filter_map(|symbol| places.get(symbol.name().as_bytes())) {
        bytes[at..][..3].copy_from_slice(b"no_");
    }
    let mut overwrite = |old: &str, new: &[u8]| {
        let at = places[old.as_bytes()];
        bytes[at..][..old.len()].fill(0);
        bytes[at..][..new.len()].copy_from_slice(new);
    };
    overwrite(SONAME, soname.as_bytes());
    let usual = Settings::default().entries();
    let changed = settings.entries().into_iter().filter(|entry| !usual.contains(entry));
    let text: String = changed.map(|entry| format!("{}\0{}\0", entry.name, entry.text)).collect();
    if text.len() > MARK.1 {
        return Err(io::Error::other(format!("the model's settings take over {} bytes", MARK.1)));
    }
    overwrite(MARK.0, text.as_bytes());
    Ok(bytes)
}

/// Where each of the names first stands between two NULs. The table of exports comes before all
/// other text.
fn places() -> BTreeMap<&'static [u8], usize> {
    let (mut places, mut at) = (BTreeMap::new(), 0);
    for word in WHOLE.split(|&byte| byte == 0) {
        if word.starts_with(b"PMI") || word == SONAME.as_bytes() || word == MARK.0.as_bytes() {
            places.entry(word).or_insert(at);
        }
        at += word.len() + 1;
    }
    places
}
