//! `pmisim export`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use pmisim_engine::{export, printable};

use crate::job::{JobFlags, load};
use crate::problem::{Problem, cannot_write};

#[derive(clap::Args, Debug)]
#[command(after_help = "Then: bash SCRIPT /path/to/mpiexec")]
pub struct Args {
    /// A file, or a name from `pmisim list scenarios`
    scenario: String,
    /// Write the script here, and not to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    args.job.refuse_launcher("export").map_err(|problem| problem.help("give it to the script"))?;
    let (mut scenario, source) = load(&args.scenario)?;
    args.job.apply(&mut scenario)?;
    let script = export(&scenario).map_err(|error| match &source {
        Some(source) => source.blame(error),
        None => error.into(),
    })?;
    for gap in &script.gaps {
        _ = writeln!(std::io::stderr(), "note: {}", printable(gap));
    }
    let Some(path) = &args.out else {
        return match std::io::stdout().write_all(script.text.as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(Problem::usage(format_args!("cannot write the script: {error}")))
            }
            _ => Ok(0),
        };
    };
    let file =
        std::fs::File::options().write(true).create(true).truncate(true).mode(0o755).open(path);
    let written = file.and_then(|mut file| file.write_all(script.text.as_bytes()));
    written.map(|()| 0).map_err(|error| cannot_write(path, &error))
}
