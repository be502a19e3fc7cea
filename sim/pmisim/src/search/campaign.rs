//! What a campaign is asked to do.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use pmisim_engine::search::{Dealer, Effort, Judgement, shrink};

use super::folder::{Folder, Identity};
use super::play::Play;
use super::{Error, FaultKinds, Finding, Report, digest};
use crate::{InputError, Outcome, Scenario, Schedule};

pub(super) const MAX_SHARDS: u64 = 1 << 20;
const MAX_JOBS: usize = 4096;

/// Many runs on all cores, each with faults and an order that its seed picks.
///
/// Under legal faults the job must pass. Under fatal ones it must get right results, or end with a
/// failing status. Runs that break this rule are grouped by cause, and each cause is shrunk. The
/// findings depend on the seeds alone, not on jobs or shards.
#[derive(Clone, Debug)]
#[must_use]
pub struct Campaign {
    pub(super) dealer: Dealer,
    pub(super) first_seed: u64,
    pub(super) seeds: Option<u64>,
    pub(super) time: Option<Duration>,
    pub(super) jobs: usize,
    pub(super) shard: (u64, u64),
    pub(super) folder: Option<PathBuf>,
    pub(super) resumes: bool,
    pub(super) is_real: bool,
    pub(super) is_stopped: fn() -> bool,
    identity: Identity,
}

impl Campaign {
    /// How long it runs if it is given neither seeds nor a time.
    pub const DEFAULT_TIME: Duration = Duration::from_secs(10);

    /// A campaign on one scenario, with legal faults. Seeds count up from the scenario's.
    pub fn new(scenario: &Scenario) -> Self {
        Self::with(Dealer::new(scenario), scenario, "given")
    }

    /// A campaign on legal workloads that it makes up for the scenario's model. It picks the layout
    /// too, unless the scenario has one or has faults.
    pub fn generated(scenario: &Scenario) -> Self {
        Self::with(Dealer::generating(scenario), scenario, "generated")
    }

    fn with(dealer: Dealer, scenario: &Scenario, workload: &str) -> Self {
        let identity = [
            ("version of pmisim", env!("CARGO_PKG_VERSION").to_owned()),
            (
                "scenario or job flags",
                format!("{:016x}", digest((scenario.to_toml(), &scenario.env))),
            ),
            ("workload", workload.to_owned()),
        ];
        Self {
            dealer,
            first_seed: scenario.seed,
            seeds: None,
            time: None,
            jobs: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            shard: (1, 1),
            folder: None,
            resumes: false,
            is_real: false,
            is_stopped: || false,
            identity: identity.map(|(name, value)| (name.to_owned(), value)).into(),
        }
    }

    /// Ends after this many seeds, over all shards.
    pub fn seeds(self, seeds: u64) -> Self {
        Self { seeds: Some(seeds), ..self }
    }

    /// Starts no more runs after this long. What has been found is still shrunk.
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// The kinds of fault that seeds pick from.
    pub fn inject(mut self, kinds: FaultKinds) -> Self {
        self.dealer.inject = kinds;
        self
    }

    /// Fatal kinds under which the job must pass all the same. It does not inject them.
    pub fn survive(mut self, kinds: FaultKinds) -> Self {
        self.dealer.rule.survives = kinds;
        self
    }

    /// Gives every seed this schedule, in place of one that it picks.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.dealer.schedule = Some(schedule);
        self
    }

    /// How many runs are made at a time. The default is one for each core.
    pub fn jobs(self, jobs: usize) -> Self {
        Self { jobs, ..self }
    }

    /// Takes only one of `count` parts of the seeds. They count from 1, and 0 is the last.
    pub fn shard(self, index: u64, count: u64) -> Self {
        Self { shard: (if index == 0 { count } else { index }, count), ..self }
    }

    /// Keeps findings and progress in a folder, and goes on from what is there.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), resumes: true, ..self }
    }

    /// Only writes findings to a folder, which is made when there is one.
    pub fn findings_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), resumes: false, ..self }
    }

    /// Says that runs start real processes, so shrinking makes few. `fingerprint` tells those
    /// programs from others, so that no folder mixes the results of two builds. As that cannot
    /// cover all that they load, a finished campaign starts again.
    pub fn real(mut self, fingerprint: &[u8]) -> Self {
        self.identity.insert("program".to_owned(), format!("{:016x}", digest(fingerprint)));
        Self { is_real: true, ..self }
    }

    /// Stops, with what has been found, once `is_stopped` is true. It is asked around every run.
    pub fn until(self, is_stopped: fn() -> bool) -> Self {
        Self { is_stopped, ..self }
    }

    /// Runs the campaign. `run` is [`Scenario::run`], or a closure that runs your own code.
    pub fn run(
        &self,
        run: impl Fn(&Scenario) -> Result<Outcome, InputError> + Sync,
    ) -> Result<Report, Error> {
        self.watch(run, |_| ())
    }

    /// The same, and shows `observe` the report whenever it has changed and its files are written.
    pub fn watch(
        &self,
        run: impl Fn(&Scenario) -> Result<Outcome, InputError> + Sync,
        mut observe: impl FnMut(&Report),
    ) -> Result<Report, Error> {
        self.check()?;
        Play::new(self, &run, &mut observe)?.finish()
    }

    /// Makes one run whose workload, faults and order come from bytes, as a coverage-guided fuzzer
    /// gives them. A finding is shrunk, and written to the folder if there is one.
    pub fn try_bytes(
        &self,
        bytes: &[u8],
        run: impl Fn(&Scenario) -> Result<Outcome, InputError>,
    ) -> Result<Option<Finding>, InputError> {
        let mut dealer = self.dealer.clone();
        let (Judgement::Broken(signature), outcome) = dealer.play_bytes(bytes, &run)? else {
            return Ok(None);
        };
        let catch = dealer.catch(outcome);
        let mut finding =
            Finding { count: 1, ..Finding::new(digest(self.identity()), signature, 0, &catch) };
        finding.shrink_to(shrink(catch, dealer.rule, self.effort(), &run));
        let folder = self.folder.clone().map(Folder::new);
        folder.map_or(Ok(()), |folder| folder.write_finding(&mut finding)).map(|()| Some(finding))
    }

    /// How many runs this shard has, if seeds limit it.
    pub fn runs(&self) -> Option<u64> {
        let (stride, (index, count)) = (self.dealer.stride(), self.shard);
        let (seeds, round) = (self.seeds?, stride * count.clamp(1, MAX_SHARDS));
        let last = (seeds % round).saturating_sub(stride.saturating_mul(index.saturating_sub(1)));
        Some(seeds / round * stride + last.min(stride))
    }

    /// The place of this shard's `nth` run among those of all shards.
    pub(super) fn place(&self, nth: u64) -> u64 {
        let (stride, (index, count)) = (self.dealer.stride(), self.shard);
        (nth / stride * count + index - 1) * stride + nth % stride
    }

    pub(super) fn effort(&self) -> Effort {
        match (self.is_real, self.dealer.is_scripted()) {
            (false, _) => Effort::SIMULATED,
            (true, true) => Effort::LAUNCHED,
            (true, false) => Effort::REAL,
        }
    }

    pub(super) fn identity(&self) -> Identity {
        let Dealer { inject, schedule, rule, .. } = &self.dealer;
        let more = [
            ("injected faults", inject.to_string()),
            ("faults to survive", rule.survives.to_string()),
            ("schedule", schedule.map_or("all".to_owned(), |schedule| schedule.to_string())),
        ];
        self.identity
            .clone()
            .into_iter()
            .chain(more.map(|(name, v)| (name.to_owned(), v)))
            .collect()
    }

    fn check(&self) -> Result<(), InputError> {
        let (index, count) = self.shard;
        let problem = if self.seeds == Some(0) || self.time == Some(Duration::ZERO) {
            "a campaign needs at least one seed, and some time".to_owned()
        } else if !(1..=MAX_JOBS).contains(&self.jobs) {
            format!("a campaign has 1 to {MAX_JOBS} jobs, not {}", self.jobs)
        } else if !(1..=MAX_SHARDS).contains(&count) {
            format!("a campaign has 1 to {MAX_SHARDS} shards, not {count}")
        } else if index > count {
            format!("there is no shard {index} of {count}")
        } else {
            return Ok(());
        };
        Err(InputError::new(problem))
    }
}
