//! A campaign under way.
//!
//! Seeds run in batches, side by side, but their results are taken in order. So a cause's first run
//! is the same for any number of jobs, and one number says how far the campaign has come.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use pmisim_engine::search::{Catch, Dealer, Judgement, shrink};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::folder::{Folder, State};
use super::{Campaign, Error, Finding, MAX_FINDINGS, Report, digest, unless_stopped};
use crate::{InputError, Outcome, Scenario};

/// How long a batch should take: long beside the wait for its last run, short for a person.
const BATCH_TIME: Duration = Duration::from_millis(100);
/// How many parts of a batch each job gets, so that uneven ones even out.
const PARTS: u64 = 16;
/// The most progress that a kill can lose.
const SAVE_EVERY: Duration = Duration::from_secs(2);

type Run<'a> = &'a (dyn Fn(&Scenario) -> Result<Outcome, InputError> + Sync);

pub(super) struct Play<'a> {
    worker: Worker<'a>,
    observe: &'a mut dyn FnMut(&Report),
    pool: ThreadPool,
    folder: Option<Folder>,
    state: State,
    /// By signature: its place among the findings.
    known: BTreeMap<String, usize>,
}

#[derive(Clone)]
struct Worker<'a> {
    campaign: &'a Campaign,
    dealer: Dealer,
    run: Run<'a>,
}

/// What came of some runs in a row.
#[derive(Default)]
struct Part {
    runs: u64,
    exempt: u64,
    /// By signature: how many runs, and the place of the first, with that run if the cause is new.
    causes: BTreeMap<String, (u64, u64, Option<Catch>)>,
    /// Why the rest were not made.
    error: Option<InputError>,
}

impl Worker<'_> {
    fn play(&mut self, place: u64) -> Result<(Judgement, Outcome), InputError> {
        let seed = self.campaign.first_seed.wrapping_add(place);
        self.dealer.play(seed, &|scenario| {
            unless_stopped(self.campaign.is_stopped, || (self.run)(scenario))
        })
    }

    fn play_part(&mut self, runs: Range<u64>, known: &BTreeMap<String, usize>) -> Part {
        let mut part = Part::default();
        for place in runs.map(|nth| self.campaign.place(nth)) {
            match self.play(place) {
                Err(error) => return Part { error: Some(error), ..part },
                Ok((Judgement::Fine, _)) => {}
                Ok((Judgement::Exempt, _)) => part.exempt += 1,
                Ok((Judgement::Broken(signature), outcome)) => {
                    let is_new = !known.contains_key(&signature);
                    let first = || (0, place, is_new.then(|| self.dealer.catch(outcome)));
                    part.causes.entry(signature).or_insert_with(first).0 += 1;
                }
            }
            part.runs += 1;
        }
        part
    }
}

impl<'a> Play<'a> {
    pub fn new(
        campaign: &'a Campaign,
        run: Run<'a>,
        observe: &'a mut dyn FnMut(&Report),
    ) -> Result<Self, InputError> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(campaign.jobs).build();
        let pool = pool.map_err(|e| InputError::new(format_args!("cannot start the jobs: {e}")))?;
        let (identity, report) = (campaign.identity(), Report::default());
        let mut state = State {
            identity,
            shard: campaign.shard,
            seeds: campaign.seeds,
            is_finished: false,
            report,
        };
        let mut folder = campaign.folder.clone().map(Folder::new);
        if let Some(folder) = folder.as_mut().filter(|_| campaign.resumes) {
            folder.lock()?;
            state.report = resume(folder, &state, campaign.is_real)?;
        }
        let findings = state.report.findings.iter().enumerate();
        let known = findings.map(|(at, finding)| (finding.signature.clone(), at)).collect();
        let worker = Worker { campaign, dealer: campaign.dealer.clone(), run };
        Ok(Self { worker, observe, pool, folder, state, known })
    }

    pub fn finish(mut self) -> Result<Report, Error> {
        let result = self.play();
        let is_stopped = (self.worker.campaign.is_stopped)();
        let has_all = self.worker.campaign.runs().is_none_or(|runs| self.state.report.runs >= runs);
        self.state.is_finished = result.is_ok() && !is_stopped && has_all;
        let saved = self.save();
        match result.or_else(|error| if is_stopped { Ok(()) } else { Err(error) }).and(saved) {
            Ok(()) => Ok(self.state.report),
            Err(cause) => Err(Error { cause, report: self.state.report.into() }),
        }
    }

    fn play(&mut self) -> Result<(), InputError> {
        let Worker { campaign, run, .. } = self.worker;
        let time = campaign.time.or(campaign.seeds.is_none().then_some(Campaign::DEFAULT_TIME));
        let (start, total) = (Instant::now(), campaign.runs().unwrap_or(u64::MAX));
        self.save()?;
        (self.observe)(&self.state.report);
        self.worker
            .dealer
            .prepare(&|scenario| unless_stopped(campaign.is_stopped, || run(scenario)))?;
        self.take_up_old_findings()?;
        let (mut size, mut saved) = (campaign.jobs as u64, start);
        while self.state.report.runs < total {
            let (began, done) = (Instant::now(), self.state.report.runs);
            let parts = self.play_batch(done..total.min(done + size));
            size = if began.elapsed() < BATCH_TIME { 2 * size } else { size - size / 4 };
            size = size.max(campaign.jobs as u64);
            self.take(parts)?;
            if saved.elapsed() >= SAVE_EVERY {
                self.save()?;
                saved = Instant::now();
            }
            if time.is_some_and(|time| start.elapsed() >= time) {
                break;
            }
        }
        Ok(())
    }

    fn play_batch(&self, runs: Range<u64>) -> Vec<Part> {
        let Self { worker, known, .. } = self;
        let length = (runs.end - runs.start).div_ceil(PARTS * worker.campaign.jobs as u64);
        let starts: Vec<u64> = runs.clone().step_by(length as usize).collect();
        let play = |worker: &mut Worker<'_>, start: u64| {
            worker.play_part(start..runs.end.min(start + length), known)
        };
        self.pool.install(|| starts.into_par_iter().map_with(worker.clone(), play).collect())
    }

    /// Counts parts up to the first that has an error. New causes are written before anything else.
    fn take(&mut self, parts: Vec<Part>) -> Result<(), InputError> {
        let (report, mut new, mut result) = (&mut self.state.report, Vec::new(), Ok(()));
        for part in parts {
            (report.runs, report.exempt) = (report.runs + part.runs, report.exempt + part.exempt);
            let mut causes = Vec::from_iter(part.causes);
            causes.sort_by_key(|(_, (_, place, _))| *place);
            for (signature, (count, place, catch)) in causes {
                let at = *self.known.entry(signature.clone()).or_insert(report.findings.len());
                if let Some(catch) = catch.filter(|_| at == report.findings.len()) {
                    report.findings.push(Finding::new(
                        digest(&self.state.identity),
                        signature,
                        place,
                        &catch,
                    ));
                    new.push((at, catch));
                }
                report.findings[at].count += count;
            }
            if let Some(error) = part.error {
                result = Err(error);
                break;
            }
        }
        self.publish(new.iter().map(|new| new.0))?;
        if self.known.len() > MAX_FINDINGS {
            return Err(InputError::new(format_args!("there are over {MAX_FINDINGS} findings")));
        }
        result.and_then(|()| self.shrink(new))
    }

    /// Writes files that have gone, and shrinks what a stop has left unshrunk.
    fn take_up_old_findings(&mut self) -> Result<(), InputError> {
        let findings = self.state.report.findings.clone();
        self.publish((0..findings.len()).filter(|&at| findings[at].file.is_none()))?;
        let mut catches = Vec::new();
        for (at, finding) in findings.iter().enumerate().filter(|(_, finding)| !finding.is_shrunk) {
            // A real program need not fail the same way again.
            if let (Judgement::Broken(signature), outcome) = self.worker.play(finding.first)?
                && signature == finding.signature
            {
                catches.push((at, self.worker.dealer.catch(outcome)));
            }
        }
        self.shrink(catches)
    }

    fn shrink(&mut self, mut catches: Vec<(usize, Catch)>) -> Result<(), InputError> {
        let Worker { campaign, run, .. } = self.worker;
        let reduce = |(at, catch)| {
            let run = |scenario: &Scenario| unless_stopped(campaign.is_stopped, || run(scenario));
            (at, shrink(catch, campaign.dealer.rule, campaign.effort(), &run))
        };
        while !catches.is_empty() {
            let some: Vec<_> = catches.drain(..catches.len().min(2 * campaign.jobs)).collect();
            let done: Vec<_> = self.pool.install(|| some.into_par_iter().map(reduce).collect());
            if (campaign.is_stopped)() {
                break;
            }
            let places: Vec<_> = done.iter().map(|done| done.0).collect();
            done.into_iter()
                .for_each(|(at, shrunk)| self.state.report.findings[at].shrink_to(shrunk));
            self.publish(places.into_iter())?;
        }
        Ok(())
    }

    /// Writes the findings at these places, and only then lets anyone hear of them.
    fn publish(&mut self, places: impl Iterator<Item = usize>) -> Result<(), InputError> {
        let mut places = places.peekable();
        if let (Some(folder), Some(_)) = (&self.folder, places.peek()) {
            places.try_for_each(|at| folder.write_finding(&mut self.state.report.findings[at]))?;
            self.save()?;
        }
        (self.observe)(&self.state.report);
        Ok(())
    }

    fn save(&self) -> Result<(), InputError> {
        let folder = self.folder.as_ref().filter(|_| self.worker.campaign.resumes);
        folder.map_or(Ok(()), |folder| folder.write_state(&self.state))
    }
}

/// How far the same campaign has come in a folder.
fn resume(folder: &Folder, state: &State, is_real: bool) -> Result<Report, InputError> {
    let Some(old) = State::read(&folder.path)? else { return Ok(Report::default()) };
    match old.difference(state).or((old.shard != state.shard).then_some("shard")) {
        None if is_real && old.is_finished => Ok(Report::default()),
        None => Ok(old.report),
        Some(part) => Err(InputError::new(format_args!(
            "`{}` holds another campaign, which differs in its {part}; name a new folder",
            folder.path.display()
        ))),
    }
}
