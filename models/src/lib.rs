//! The text of pmisim's built-in vendor models, and of the probes that check them.

macro_rules! files {
    ($folder:literal: $($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../", $folder, $name, ".toml"))),)*]
    };
}

/// Each set of probes, with its TOML text.
pub const PROBES: &[(&str, &str)] =
    files!["probes/": "first", "second", "third", "fourth", "fifth", "sixth",];

/// Each model's name and TOML text.
pub const ALL: &[(&str, &str)] = files!["":
    "reference",
    "hydra-3.2.1",
    "hydra-3.4.3",
    "hydra-4.0.3",
    "hydra-4.1.2",
    "hydra-4.2.3",
    "hydra-4.3.2",
    "hydra-5.0.2",
    "gforker-5.0.2",
    "intel-2021.17",
    "slurm-22.05.8",
    "flux",
    "slurm-2011",
    "cray-2011",
    "cray-2017",
    "cray-pals",
];
