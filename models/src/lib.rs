//! The text of pmisim's built-in vendor models.

/// Each model's name and TOML text.
pub const ALL: &[(&str, &str)] = &[("reference", include_str!("../reference.toml"))];
