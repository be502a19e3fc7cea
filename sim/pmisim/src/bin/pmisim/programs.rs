//! Real programs on the command line: `PROGRAM ARGS : -n 2 OTHER ARGS`, with mpiexec's spellings.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};

use crate::job::{count, variable};

/// The flags that hold for one program alone.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Local {
    /// Set a variable for this program's ranks; mpiexec's `-env NAME VALUE`
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub program_env: Vec<(String, String)>,
    /// This program's working directory
    #[arg(long, value_name = "DIR")]
    pub wdir: Option<PathBuf>,
}

/// One program, as written after a `:`.
#[derive(Parser, Debug)]
#[command(name = "pmisim ... :", no_binary_name = true, disable_help_flag = true)]
pub struct Section {
    #[arg(short, long = "np", value_name = "RANKS", value_parser = count())]
    pub n: Option<u32>,
    #[command(flatten)]
    pub local: Local,
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub argv: Vec<OsString>,
}

/// Splits at each `:`. The first program's flags have been read with the command's own.
pub fn sections(n: Option<u32>, local: Local, words: &[OsString]) -> Vec<Section> {
    let mut parts = words.split(|word| word == ":");
    let first = Section { n, local, argv: parts.next().unwrap_or_default().to_vec() };
    let rest = parts.map(|part| Section::parse_from(respell(part.to_vec(), &Section::command())));
    [first].into_iter().chain(rest).collect()
}

/// Rewrites mpiexec's flags, which have one dash, as `command`'s, up to the program's name.
pub fn respell(words: Vec<OsString>, command: &clap::Command) -> Vec<OsString> {
    let (mut words, mut respelt) = (words.into_iter().peekable(), Vec::new());
    let needs_no_dashes = command.get_arguments().any(clap::Arg::is_trailing_var_arg_set);
    let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    while let Some(word) = words.next_if(|word| word != "--" && (is_flag(word) || !needs_no_dashes))
    {
        let Some(flag) = word.to_str().filter(|_| is_flag(&word)) else {
            respelt.push(word);
            continue;
        };
        let name = match flag {
            "-genv" | "--genv" => "env",
            "-env" if needs_no_dashes => "program-env",
            "-n" => "np",
            "-l" | "-prepend-rank" => "label",
            "-host" => "hosts",
            _ => flag.trim_start_matches('-'),
        };
        let takes_value = command
            .get_arguments()
            .any(|arg| arg.get_long() == Some(name) && arg.get_action().takes_values());
        // `-n4` and `-h` stay; any other word is a long flag, so that a wrong one gets a
        // suggestion.
        let is_short = name.len() == 1
            || name.strip_prefix('n').is_some_and(|count| count.parse::<u32>().is_ok());
        respelt.push(if is_short { word.clone() } else { format!("--{name}").into() });
        if let Some(mut value) = words.next_if(|_| takes_value) {
            if matches!(flag, "-genv" | "--genv" | "-env")
                && !value.as_encoded_bytes().contains(&b'=')
            {
                value.extend(words.next().map(|rest| OsString::from_iter(["=".into(), rest])));
            }
            respelt.push(value);
        }
    }
    respelt.extend(words);
    respelt
}
