//! `pmisim merge`.

use std::path::PathBuf;

use pmisim::search::merge;
use serde_json::json;

use super::{print, report_json, status};
use crate::problem::{NO_VERDICT, Problem};

/// How many numbers of shards a message lists.
const SHOWN: usize = 32;

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Exit status: 0 for no finding, 1 for any, 2 if a shard is missing or from \
    another campaign, 125 if there is no finding but a shard is unfinished."
)]
pub struct Args {
    /// The `--out` folder of each shard
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// Also write each finding's file to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    let merged = merge(&args.folders, args.out.as_deref())?;
    let list = |shards: &[u64]| {
        let named = shards.iter().take(SHOWN).map(|index| format!("{index}/{}", merged.shards));
        let more = (shards.len() > SHOWN).then(|| format!("and {} more", shards.len() - SHOWN));
        named.chain(more).collect::<Vec<_>>().join(", ")
    };
    if args.json {
        let mut value = report_json(&merged.report);
        (value["missing"], value["unfinished"]) = (json!(merged.missing), json!(merged.unfinished));
        print(value);
    } else {
        print(&merged.report);
    }
    if !merged.missing.is_empty() {
        return Err(Problem::usage(format_args!("missing shards: {}", list(&merged.missing))));
    } else if merged.unfinished.is_empty() {
        return Ok(status(&merged.report));
    }
    Problem::cannot_run(format_args!("unfinished shards: {}", list(&merged.unfinished)))
        .help("run their commands again, and they go on from their folders")
        .print();
    Ok(if status(&merged.report) == 1 { 1 } else { NO_VERDICT })
}
