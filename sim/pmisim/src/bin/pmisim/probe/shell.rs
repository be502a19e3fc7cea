//! `pmisim probe-rank rsh`: stands in for a remote shell, so that each host of a Hydra is this
//! machine.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::problem::Problem;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Options, a host, and a command
    #[arg(last = true)]
    words: Vec<String>,
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    // No descriptor reaches a real host. Those that Hydra leaks here would give each proxy other
    // numbers for its own, which hides that some versions tell ranks apart by them.
    let open = std::fs::read_dir("/proc/self/fd").map_err(Problem::cannot_run)?.flatten();
    let open = Vec::<i32>::from_iter(open.filter_map(|fd| fd.file_name().to_str()?.parse().ok()));
    for fd in open.into_iter().filter(|&fd| fd > nix::libc::STDERR_FILENO) {
        // One was the listing's own, and is closed already.
        _ = nix::unistd::close(fd);
    }
    let command = args.words.iter().skip_while(|word| word.starts_with('-')).skip(1);
    let command = Vec::from_iter(command.map(String::as_str)).join(" ");
    let error = Command::new("/bin/sh").arg("-c").arg(format!("exec {command}")).exec();
    Err(Problem::cannot_run(format_args!("cannot run /bin/sh: {error}")))
}
