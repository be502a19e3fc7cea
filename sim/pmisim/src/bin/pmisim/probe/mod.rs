//! `pmisim probe`.

mod job;
mod output;
mod rank;
mod shell;
mod survey;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use indicatif::ProgressBar;
use pmisim::{InputError, Model};
use pmisim_engine::parse_duration;
use pmisim_host::Launcher;
use pmisim_probe::{Answered, Probe, judge};

use crate::interrupt;
use crate::problem::{Problem, cannot_write};
use job::Runner;
use output::{Comparison, Finding, Findings};
use survey::{Fate, Survey};

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Try: pmisim probe --launcher 'srun --mpi=pmi2 -N {nodes} -n {n} -m plane={ppn}'"
)]
pub struct Args {
    /// The path of a Hydra mpiexec, or any command line with {n}, {nodes}, {ppn} and {hosts}
    #[arg(long, value_name = "CMD")]
    launcher: String,
    /// Fit a model to the answers, and write it for --model
    #[arg(long, value_name = "FILE")]
    write_model: Option<PathBuf>,
    /// Run the probes that can crash or wedge daemons, even if pmisim did not start them
    #[arg(long)]
    disruptive: bool,
    /// Compare with this model, and fit from it [default: the nearest built-in one]
    #[arg(long, value_name = "NAME|FILE", conflicts_with = "without")]
    model: Option<String>,
    /// Do without the built-in models whose names start so
    #[arg(long, value_name = "PREFIX,...", value_delimiter = ',')]
    without: Vec<String>,
    /// Run the probes of this file in place of the built-in ones; may be repeated
    #[arg(long, value_name = "FILE")]
    probes: Vec<PathBuf>,
    /// Run only the probes of these kinds or names, or whose names start so
    #[arg(long, value_name = "KIND|PREFIX,...", value_delimiter = ',')]
    only: Vec<String>,
    /// How many probes run at once [default: 8, or 1 if pmisim did not start the daemons]
    #[arg(long, value_name = "J", value_parser = clap::value_parser!(u8).range(1..=64))]
    jobs: Option<u8>,
    /// How long the launcher may take to start a job
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "30s")]
    timeout: Duration,
    /// Print one JSON object, with every probe
    #[arg(long)]
    json: bool,
}

/// What a launcher starts on pmisim's behalf.
#[derive(clap::Args, Debug)]
pub struct RankArgs {
    #[command(subcommand)]
    part: Part,
}

#[derive(clap::Subcommand, Debug)]
enum Part {
    Play(rank::Args),
    Rsh(shell::Args),
}

pub fn rank(args: &RankArgs) -> Result<u8, Problem> {
    match &args.part {
        Part::Play(args) => rank::run(args),
        Part::Rsh(args) => shell::run(args),
    }
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    let (probes, models) = (args.probes()?, args.models()?);
    args.write_model.iter().try_for_each(|path| check_writable(path))?;
    // A path needs no further quotes for its spaces.
    let path = Path::new(&args.launcher).is_file().then(|| vec![args.launcher.clone()]);
    let words = path.or_else(|| shlex::split(&args.launcher)).filter(|words| !words.is_empty());
    let words =
        words.ok_or_else(|| Problem::usage("`--launcher` is empty, or has an open quote"))?;
    let runner = Runner::new(Launcher::new(&words)?, args.timeout).map_err(Problem::cannot_run)?;

    interrupt::watch()?;
    let asked = Survey::greet(runner, &args.launcher, &probes, args.disruptive)
        .and_then(|survey| Ok((survey.ask(&probes, args.jobs.map(usize::from))?, survey)));
    interrupt::die_of_signal();
    let (fates, survey) = asked?;
    // No process is left, so a signal need not wait for the fit.
    interrupt::watch_impatiently()?;

    let (mut findings, answers) = assess(probes, fates, &survey);
    if let Some(nearest) =
        pmisim_probe::nearest(&answers, models.iter().map(|model| &model.1.settings))
        && !answers.is_empty()
    {
        let (name, model) = &models[nearest];
        findings.nearest = Some(Comparison::new(name, &answers, model));
        if let Some(path) = &args.write_model {
            findings.written = Some(write_model(path, &answers, model, survey.owns_daemons)?);
        }
    }
    let text = if args.json { format!("{}\n", findings.json()) } else { findings.to_string() };
    _ = write!(std::io::stdout(), "{text}");
    Ok(findings.status())
}

fn assess(probes: Vec<Probe>, fates: Vec<Fate>, survey: &Survey) -> (Findings, Vec<Answered>) {
    let (mut findings, mut answers) =
        (Findings::new(survey.owns_daemons, survey.shares_folder()), Vec::new());
    for (probe, fate) in probes.into_iter().zip(fates) {
        match fate {
            Fate::Skipped(why) => findings.skipped.entry(why).or_default().push(probe.name),
            Fate::Ran { real, last_words } => {
                let (conformance, difference) = judge(&probe, &real, survey.owns_daemons);
                let answered = Answered { probe, real };
                answers.push(answered.clone());
                findings.ran.push(Finding { answered, conformance, difference, last_words });
            }
        }
    }
    (findings, answers)
}

fn write_model(
    path: &Path,
    answers: &[Answered],
    start: &Model,
    trusts_silence: bool,
) -> Result<Comparison, Problem> {
    let spinner = ProgressBar::new_spinner().with_message("fitting a model");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let model = pmisim_probe::fit(answers, start);
    let text = pmisim_probe::to_toml(&model, answers, trusts_silence);
    spinner.finish_and_clear();
    interrupt::die_of_signal();
    std::fs::write(path, text).map_err(|error| cannot_write(path, &error))?;
    Ok(Comparison::new(&path.to_string_lossy(), answers, &model))
}

/// Better now than after minutes of probes. It leaves the path as it is.
fn check_writable(path: &Path) -> Result<(), Problem> {
    let tried = if path.exists() {
        std::fs::File::options().append(true).open(path).map(drop)
    } else {
        AtomicWriteFile::open(path).and_then(AtomicWriteFile::discard)
    };
    tried.map_err(|error| cannot_write(path, &error))
}

impl Args {
    fn probes(&self) -> Result<Vec<Probe>, Problem> {
        let mut probes = if self.probes.is_empty() { Probe::built_in() } else { Vec::new() };
        for path in &self.probes {
            let source = crate::job::read(path)?;
            probes.extend(Probe::read_all(&source.text).map_err(|error| source.blame(error))?);
        }
        let names = Vec::from_iter(probes.iter().map(|probe| probe.name.clone()));
        let fits = |probe: &Probe, word: &String| {
            let is_start = probe.name.starts_with(word) && !names.contains(word);
            probe.kind == *word || probe.name == *word || is_start
        };
        if let Some(word) =
            self.only.iter().find(|word| !probes.iter().any(|probe| fits(probe, word)))
        {
            let known = probes.iter().flat_map(|probe| [&*probe.kind, &probe.name]);
            return Err(InputError::unknown("probe", word, known).into());
        }
        probes
            .retain(|probe| self.only.is_empty() || self.only.iter().any(|word| fits(probe, word)));
        if probes.is_empty() { Err(Problem::usage("the files hold no probe")) } else { Ok(probes) }
    }

    /// Those to choose the nearest from, with their names.
    fn models(&self) -> Result<Vec<(String, Model)>, Problem> {
        if let Some(name) = &self.model {
            return Ok(vec![(name.clone(), crate::model::load(name)?)]);
        }
        let fits = |name: &str, prefix: &String| name.starts_with(&prefix.to_ascii_lowercase());
        let names = Model::built_in_names;
        if let Some(prefix) =
            self.without.iter().find(|prefix| !names().any(|name| fits(name, prefix)))
        {
            return Err(InputError::unknown("model", prefix, names()).into());
        }
        let allowed = names().filter(|name| !self.without.iter().any(|prefix| fits(name, prefix)));
        let models = allowed.map(|name| Ok((name.to_owned(), Model::built_in(name)?)));
        let models = models.collect::<Result<Vec<_>, InputError>>()?;
        if models.is_empty() {
            Err(Problem::usage("`--without` leaves no model"))
        } else {
            Ok(models)
        }
    }
}
