//! What `run` and `mpiexec` share when ranks are real processes.

use std::path::Path;
use std::process::Command;

use pmisim::Scenario;
use pmisim_host::{Error, Installer, Job, MAX_RANKS, Program};
use pmisim_proto::server::Hosts;

use crate::problem::Problem;
use crate::programs::Section;

/// The argument that makes this executable the parent of real processes.
pub const KEEPER: &str = "keeper";

/// The programs with their sizes. Those that give none get one rank, but the first gets all that
/// the scenario has left. The scenario's size becomes their sum.
pub fn size_programs(
    sections: Vec<Section>,
    scenario: &mut Scenario,
) -> Result<Vec<Program>, Problem> {
    let others = sections[1..]
        .iter()
        .fold(0, |sum: u32, section| sum.saturating_add(section.n.unwrap_or(1)));
    let first = sections[0].n.unwrap_or(scenario.n.saturating_sub(others).max(1));
    scenario.n = first.saturating_add(others);
    if scenario.n > MAX_RANKS {
        return Err(Problem::usage(format_args!(
            "the job has {} ranks, but at most {MAX_RANKS} can be real processes",
            scenario.n
        )));
    } else if sections[0].argv.is_empty() {
        return Err(Problem::usage("no program stands before the `:`"));
    }
    let program = |(index, section): (usize, Section)| Program {
        size: if index == 0 { first } else { section.n.unwrap_or(1) },
        argv: section.argv,
        env: section.local.program_env,
        wdir: section.local.wdir,
    };
    Ok(sections.into_iter().enumerate().map(program).collect())
}

pub fn libraries(scenario: &Scenario) -> impl Fn(&Path) -> std::io::Result<()> {
    |folder| crate::library::write_binaries(&scenario.model.settings, folder)
}

pub fn job<'a>(
    scenario: &'a Scenario,
    hosts: Hosts,
    programs: Vec<Program>,
    libraries: Installer<'a>,
) -> Job<'a> {
    // This path holds even if the executable has been replaced since it started.
    let mut keeper = Command::new("/proc/self/exe");
    keeper.arg(KEEPER);
    Job { scenario, hosts, programs, keeper, libraries }
}

pub fn keep() -> Result<u8, Problem> {
    pmisim_host::keep()
        .map(|()| 0)
        .map_err(|error| Problem::cannot_run(format_args!("the keeper process failed: {error}")))
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Kernel(_) => Self::cannot_run(error).help(
                "`pmisim mpiexec` runs programs without a seeded order, and needs none of this",
            ),
            Error::Launcher(_, ref words) if !words.is_empty() => {
                Self::cannot_run(format_args!("{error}; it said: {}", words.join(" / ")))
            }
            _ => Self::cannot_run(error),
        }
    }
}
