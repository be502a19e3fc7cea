//! The `pmisim` command.

mod export;
mod interrupt;
mod job;
mod launcher;
mod library;
mod list;
mod matrix;
mod model;
mod mpiexec;
mod plan;
mod probe;
mod problem;
mod programs;
mod real;
mod report;
mod run;
mod search;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Reproduces and explains failures of MPI start-up and spawn, in a simulated cluster.
#[derive(Parser)]
#[command(version, after_help = "Try: pmisim run pmi2-spawn-hang")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a scenario or a real program once, in the order that a seed gives
    Run(run::Args),
    /// Look for failures under many seeds, faults and orders, and shrink what is found
    Fuzz(search::fuzz::Args),
    /// Try every order of a small scenario, and every placement of a few faults
    Explore(search::explore::Args),
    /// Join the results of a campaign's shards
    Merge(search::merge::Args),
    /// Run scenarios or a real program under several models and settings, and show a table
    Matrix(matrix::Args),
    /// Write a scenario as a bash script that shows its failure under a plain mpiexec
    Export(export::Args),
    /// Stand in for mpiexec: run a real program freely, with every host on this machine
    Mpiexec(mpiexec::Args),
    /// Write a model's libpmi.so and libpmi2.so, with headers and pkg-config files
    Lib(library::Args),
    /// Report how a real launcher answers, find the nearest model, or write a model of it
    Probe(probe::Args),
    /// Show the built-in scenarios, models and kinds of fault
    List(list::Args),
    /// One rank of a probe
    #[command(hide = true)]
    ProbeRank(probe::RankArgs),
}

fn main() -> ExitCode {
    pmisim_host::be_stub_if_named();
    let mut words: Vec<OsString> = std::env::args_os().collect();
    // Every run of real processes waits for the keeper, and building the parser takes a millisecond.
    if words.len() == 2 && words[1] == real::KEEPER {
        return ExitCode::from(real::keep().unwrap_or_else(|problem| problem.print()));
    }
    let cli = Cli::command();
    if let Some(command) = words.get(1).and_then(|name| cli.find_subcommand(name)) {
        let rest = programs::respell(words.split_off(2), command);
        words.extend(rest);
    }
    let result = match Cli::parse_from(words).command {
        Command::Run(args) => run::run(args),
        Command::Fuzz(args) => search::fuzz::run(&args),
        Command::Explore(args) => search::explore::run(&args),
        Command::Merge(args) => search::merge::run(&args),
        Command::Matrix(args) => matrix::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Mpiexec(args) => mpiexec::run(args),
        Command::Lib(args) => library::run(&args),
        Command::Probe(args) => probe::run(&args),
        Command::ProbeRank(args) => probe::rank(&args),
        Command::List(args) => list::run(&args),
    };
    ExitCode::from(result.unwrap_or_else(|problem| problem.print()))
}
