//! `pmisim mpiexec`.

use std::ffi::OsString;
use std::io::Write;
use std::time::Duration;

use pmisim::{Outcome, Scenario, Verdict};
use pmisim_engine::parse_duration;
use pmisim_proto::Status;
use pmisim_proto::server::Hosts;

use crate::job::JobFlags;
use crate::problem::{NO_VERDICT, Problem};
use crate::programs::{Local, sections};
use crate::real;

#[derive(clap::Args, Debug)]
#[command(after_help = "mpiexec's own spellings work too: -np, -ppn, -hosts, -genv NAME VALUE, \
    -env NAME VALUE, -wdir, -l.\n\
    MPIEXEC_TIMEOUT sets the timeout in seconds; there is none by default.")]
pub struct Args {
    /// Name the nodes, each with its slots [default slots: --ppn, or 1]
    #[arg(long, value_name = "HOST[:SLOTS],...", value_delimiter = ',', value_parser = host)]
    #[arg(conflicts_with = "nodes")]
    hosts: Vec<(String, u32)>,
    /// Start each line of output with its rank
    #[arg(short, long)]
    label: bool,
    #[command(flatten)]
    local: Local,
    /// The program and its arguments; `PROGRAM : -n 2 OTHER` launches several
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    programs: Vec<OsString>,
    #[command(flatten)]
    job: JobFlags,
}

fn host(word: &str) -> Result<(String, u32), &'static str> {
    let (name, slots) = word.split_once(':').unwrap_or((word, "1"));
    let slots = slots.parse().ok().filter(|&slots| slots > 0 && !name.is_empty());
    Ok((name.to_owned(), slots.ok_or("write it as HOST or HOST:SLOTS, with at least one slot")?))
}

pub fn run(mut args: Args) -> Result<u8, Problem> {
    args.job.refuse_launcher("mpiexec")?;
    if args.job.expect.is_some() {
        return Err(Problem::usage(
            "`mpiexec` exits as the launcher would, so it takes no `--expect`",
        )
        .help("use `pmisim run`"));
    }
    args.hosts.iter_mut().for_each(|host| host.1 = args.job.ppn.unwrap_or(host.1));
    let mut scenario = Scenario::default();
    scenario.n = args
        .hosts
        .iter()
        .map(|host| host.1)
        .reduce(u32::saturating_add)
        .unwrap_or(args.job.slots());
    args.job.apply(&mut scenario)?;
    let programs =
        real::size_programs(sections(args.job.n, args.local, &args.programs), &mut scenario)?;
    let hosts = if args.hosts.is_empty() { scenario.hosts()? } else { Hosts::named(&args.hosts) };
    scenario.check_faults(&hosts)?;
    let timeout = args.job.timeout.map_or_else(timeout_from_env, |timeout| Ok(Some(timeout)))?;

    let libraries = real::libraries(&scenario);
    let mut explained = false;
    let mut explain = |outcome: &Outcome| {
        if !std::mem::replace(&mut explained, true) {
            _ = write!(std::io::stderr(), "pmisim: {outcome}");
        }
    };
    let exit = pmisim_host::mpiexec(
        real::job(&scenario, hosts, programs, &libraries),
        args.label,
        timeout,
        &mut explain,
    )?;
    exit.outcome.iter().filter(|outcome| outcome.verdict != Verdict::Pass).for_each(explain);
    if let Status::Signalled(signal) = exit.status {
        pmisim_host::die_of(signal);
    }
    // A program could not be started, or the model has had to give up, so this is no status of the real launcher's.
    let is_unknown = exit.has_ended
        && exit.status != Status::SUCCESS
        && exit.outcome.is_some_and(|outcome| outcome.verdict == Verdict::Unknown);
    Ok(if is_unknown { NO_VERDICT } else { exit.status.code() })
}

/// Hydra takes a value below 1 as no timeout.
fn timeout_from_env() -> Result<Option<Duration>, Problem> {
    let text = std::env::var("MPIEXEC_TIMEOUT").unwrap_or_default();
    if text.is_empty() || text.parse::<i64>().is_ok_and(|seconds| seconds < 1) {
        return Ok(None);
    }
    parse_duration(&text)
        .map(Some)
        .map_err(|error| Problem::usage(format_args!("MPIEXEC_TIMEOUT: {error}")))
}
