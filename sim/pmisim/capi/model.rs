//! The model that this copy of the library stands for.

use std::sync::LazyLock;

use pmisim_proto::Settings;

const ROOM: usize = 32 * 1024;
const MARK: &[u8] = b"pmisim-settings\0";

/// `pmisim lib` finds the mark, and writes over it names and values that each end with a NUL.
static WRITTEN: [u8; ROOM] = {
    let mut bytes = [0; ROOM];
    bytes.split_at_mut(1).1.split_at_mut(MARK.len()).0.copy_from_slice(MARK);
    bytes
};

pub fn settings() -> &'static Settings {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
        // The compiler must not use what it knows of the bytes.
        let written = std::hint::black_box(&WRITTEN);
        let (mut settings, text) = (Settings::default(), String::from_utf8_lossy(&written[1..]));
        let mut words = text.split('\0');
        while let Some((name, value)) =
            words.next().filter(|name| !name.is_empty()).zip(words.next())
        {
            settings.set(name, value).expect("`pmisim lib` writes valid settings");
        }
        settings
    });
    &SETTINGS
}
