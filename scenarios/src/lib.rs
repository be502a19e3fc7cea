//! The text of pmisim's built-in scenarios.

macro_rules! embed {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../", $name, ".toml")))),*] };
}

/// Each scenario's name and TOML text.
pub const ALL: &[(&str, &str)] = embed![
    "dropped-connection",
    "dropped-connection-fixed",
    "exchange",
    "pmi2-spawn-hang",
    "pmi2-spawn-hang-fixed",
    "spawn",
    "wireup",
];
