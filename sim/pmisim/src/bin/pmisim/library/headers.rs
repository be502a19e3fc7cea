//! Makes one vendor's headers of those that declare everything.

use pmisim::Settings;
use pmisim_proto::settings::{LibraryFiles, SpawnInfo, Symbol};
use pmisim_proto::wire::Wire;

const RECORD: &str = "typedef struct MPID_Info {
    int handle, pobj_mutex, ref_count;
    struct MPID_Info *next;
    char *key, *value;
} MPID_Info;";

pub fn write(api: Wire, settings: &Settings) -> String {
    let whole = match api {
        Wire::One => include_str!("../../../../capi/include/pmi.h"),
        Wire::Two => include_str!("../../../../capi/include/pmi2.h"),
    };
    let has_records = settings.spawn_info == SpawnInfo::Records;
    let (info, star) = match settings.has(Symbol::PMI2_keyval_t) {
        _ if has_records => ("MPID_Info", "*"),
        true => ("PMI2_keyval_t", ""),
        false => ("PMI_keyval_t", ""),
    };
    let only_if = |holds, text: &str| if holds { text.to_owned() } else { String::new() };
    let blanks = [
        (
            "@PMI2_H@",
            only_if(settings.library_files == LibraryFiles::Together, "#include \"pmi2.h\"\n"),
        ),
        ("@PMI_H@", only_if(info == "PMI_keyval_t", "#include \"pmi.h\"")),
        ("@RECORD@", only_if(has_records, RECORD)),
        ("@INFO@", info.to_owned()),
        ("@PREPUT@", format!("{info} {star}")),
        ("@KEY_MAX@", settings.key_max.to_string()),
        ("@VALUE_MAX@", settings.value_max.to_string()),
    ];
    let paragraphs = whole.split("\n\n").filter_map(|paragraph| prune(paragraph, settings));
    let fill =
        |text: String| blanks.iter().fold(text, |text, (blank, value)| text.replace(blank, value));
    paragraphs.map(fill).filter(|text| !text.trim().is_empty()).collect::<Vec<_>>().join("\n")
}

/// The paragraph without what the model lacks; none if that leaves only its comment.
fn prune(paragraph: &str, settings: &Settings) -> Option<String> {
    let (mut kept, mut is_dropping, mut has_dropped) = (String::new(), false, false);
    for line in paragraph.lines() {
        // An indented line goes on the one before it.
        if !line.starts_with(' ') {
            let mut words = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let declared =
                words.find_map(|word| Symbol::ALL.iter().find(|symbol| symbol.name() == word));
            is_dropping = declared.is_some_and(|&symbol| !settings.has(symbol));
        }
        has_dropped |= is_dropping;
        kept.extend([line, "\n"].into_iter().filter(|_| !is_dropping));
    }
    Some(kept).filter(|kept| !(has_dropped && kept.ends_with("*/\n")))
}
