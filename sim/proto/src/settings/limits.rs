//! Settings that cannot hold together.

use super::{Access, Library, Limit, Pmi2Calls, Pmi2Store, Reading, Settings};
use crate::server::MAX_KVSNAME;
use crate::wire::MAX_MESSAGE;
use crate::{Version, mapping};

/// The bytes of a put that are not its store name, key or value, and some to spare.
const PUT_OVERHEAD: usize = 64;

impl Settings {
    /// The first contradiction among the settings: the names of those involved, and a sentence.
    pub fn contradiction(&self) -> Option<(&'static [&'static str], String)> {
        let [kvsname, key, value] =
            [self.kvsname_max, self.key_max, self.value_max].map(|max| max as usize);
        let shortest_read = PUT_OVERHEAD + MAX_KVSNAME + key;
        let serves_mapping = self.defined_keys.find(mapping::KEY).is_some();
        Some(if kvsname + key + value + PUT_OVERHEAD > MAX_MESSAGE {
            let why =
                format!("the advertised sizes add up to more than a message's {MAX_MESSAGE} bytes");
            (&["value-max", "key-max", "kvsname-max"], why)
        } else if kvsname <= MAX_KVSNAME {
            (
                &["kvsname-max"],
                format!(
                    "`kvsname-max` is {kvsname}, but a job's name has up to {MAX_KVSNAME} bytes"
                ),
            )
        } else if serves_mapping && key <= mapping::KEY.len() {
            let why =
                format!("`key-max` is {key}, too small for the defined key `PMI_process_mapping`");
            (&["key-max", "defined-keys"], why)
        } else if value < 4 {
            (&["value-max"], format!("`value-max` is {value}, too small for one byte in hex"))
        } else if self.read_size != Limit::NONE && self.reading != Reading::FirstLine {
            (
                &["read-size", "reading"],
                "`read-size` limits nothing unless `reading` is `first-line`".into(),
            )
        } else if self.read_size.0 < shortest_read {
            let why = format!(
                "a get of the longest advertised key needs a `read-size` of {shortest_read}"
            );
            (&["read-size", "key-max"], why)
        } else if self.versions.0.is_empty() {
            (&["versions"], "the server speaks no version".into())
        } else if self.pmi2_calls == Pmi2Calls::Pmi1 && self.versions.0 == [Version::V2] {
            (
                &["pmi2-calls", "versions"],
                "the library sends PMI-1, which the server does not speak".into(),
            )
        } else if self.pmi2_rewrite.is_some() && self.pmi2_store != Pmi2Store::Root {
            let why = "a proxy keeps the keys of both versions together, so `pmi2-rewrite` must be `same`";
            (&["pmi2-rewrite", "pmi2-store"], why.into())
        } else if self.variables.defines("PMI_FD") {
            (&["variables"], "`PMI_FD` names the rank's socket, so a model cannot set it".into())
        } else if self.wire == Access::Private && self.library == Library::Fallback {
            let why =
                "only the model's library speaks a private wire, so `library` must be `replaces`";
            (&["wire", "library"], why.into())
        } else {
            return None;
        })
    }
}
