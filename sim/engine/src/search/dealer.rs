//! Makes a scenario of each seed: its workload, its faults and its schedule.

use std::sync::Arc;

use super::workload::Workload;
use super::{Catch, Judgement, Rule, Runner, sites_of, swarm};
use crate::chooser::Tape;
use crate::network::Site;
use crate::script::Script;
use crate::{Chooser, FaultKinds, InputError, Outcome, Scenario, Schedule, Seeded};

/// The streams of a seed's choices. A run's own is 0.
const FAULTS: u64 = 1;
const WORKLOAD: u64 = 2;

/// Plays seeds. What a seed gives does not depend on those that were played before it.
#[derive(Clone, Debug)]
pub struct Dealer {
    /// The kinds of fault to add.
    pub inject: FaultKinds,
    /// The schedule of every seed, in place of one that each picks.
    pub schedule: Option<Schedule>,
    /// What is a finding.
    pub rule: Rule,
    /// That of the last seed.
    scenario: Scenario,
    own_faults: usize,
    /// Where faults can go. They are learnt from one run without any.
    sites: Option<Arc<[Site]>>,
    generator: Option<Generator>,
}

#[derive(Clone, Debug)]
struct Generator {
    keeps_layout: bool,
    /// The number of the workload that is loaded.
    round: Option<u64>,
    /// What is awkward about its keys or values, and the same workload without that.
    oddity: Option<(&'static str, Script)>,
    /// Whether the last failure has come about without that too.
    fails_plain: bool,
}

impl Dealer {
    /// How many seeds in a row share a generated workload.
    const ROUND: u64 = 8;

    /// Varies the faults and the order of one scenario.
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            inject: FaultKinds::LEGAL,
            schedule: None,
            rule: Rule::default(),
            scenario: scenario.clone(),
            own_faults: scenario.faults.len(),
            sites: None,
            generator: None,
        }
    }

    /// Makes up the steps too, and the layout unless the scenario has one or has faults.
    pub fn generating(scenario: &Scenario) -> Self {
        let keeps_layout = (scenario.n, scenario.nodes, scenario.ppn) != (1, None, None)
            || !scenario.faults.is_empty();
        let generator = Generator { keeps_layout, round: None, oddity: None, fails_plain: false };
        let rule = Rule { may_abort: true, ..Rule::default() };
        Self { rule, generator: Some(generator), ..Self::new(scenario) }
    }

    /// Whether the ranks take steps.
    pub fn is_scripted(&self) -> bool {
        self.generator.is_some() || self.scenario.has_steps()
    }

    /// How many seeds in a row are cheaper to play together.
    pub fn stride(&self) -> u64 {
        if self.generator.is_some() { Self::ROUND } else { 1 }
    }

    /// Does the work that all seeds share, so that no clone has to. It may run the scenario once.
    pub fn prepare(&mut self, run: Runner<'_>) -> Result<(), InputError> {
        self.scenario.hosts()?;
        if self.generator.is_none() { self.find_sites(run) } else { Ok(()) }
    }

    /// Runs one seed and judges it.
    pub fn play(&mut self, seed: u64, run: Runner<'_>) -> Result<(Judgement, Outcome), InputError> {
        let round = seed / Self::ROUND;
        if self.generator.as_ref().is_some_and(|generator| generator.round != Some(round)) {
            self.generate(&mut Seeded::stream(round, WORKLOAD), Some(round));
        }
        let dice: &mut dyn Chooser = &mut Seeded::stream(seed, FAULTS);
        self.find_sites(run)?;
        let schedule = dice.one_of(&Schedule::ALL).1;
        (self.scenario.seed, self.scenario.schedule) = (seed, self.schedule.unwrap_or(schedule));
        self.add_faults(dice);
        self.judge(run)
    }

    /// The same with every choice taken from bytes: first the workload, then faults, then the order.
    pub fn play_bytes(
        &mut self,
        bytes: &[u8],
        run: Runner<'_>,
    ) -> Result<(Judgement, Outcome), InputError> {
        let mut tape = Tape::new(bytes);
        self.generate(&mut tape, None);
        self.find_sites(run)?;
        self.add_faults(&mut tape);
        self.scenario.steering.tape = Some(tape);
        self.judge(run)
    }

    /// The last run, given its outcome.
    pub fn catch(&self, outcome: Outcome) -> Catch {
        let mut catch = Catch { scenario: self.scenario.clone(), outcome, oddity: None };
        match &self.generator {
            Some(Generator { oddity: Some((_, plain)), fails_plain: true, .. }) => {
                catch.scenario.script = plain.clone()
            }
            Some(Generator { oddity: Some((name, _)), .. }) => catch.oddity = Some(name),
            _ => {}
        }
        catch
    }

    fn generate(&mut self, dice: &mut dyn Chooser, round: Option<u64>) {
        let Some(generator) = &mut self.generator else { return };
        let workload = Workload::draw(&mut self.scenario, generator.keeps_layout, dice);
        (generator.round, generator.oddity, self.sites) = (round, workload.oddity, None);
        self.scenario.script = workload.script;
    }

    fn find_sites(&mut self, run: Runner<'_>) -> Result<(), InputError> {
        self.scenario.faults.truncate(self.own_faults);
        self.scenario.steering.tape = None;
        if self.sites.is_none() && self.inject != FaultKinds::NONE {
            (self.scenario.seed, self.scenario.schedule) = (0, Schedule::Random);
            self.sites = Some(sites_of(&mut self.scenario, run)?.into());
        }
        Ok(())
    }

    fn add_faults(&mut self, dice: &mut dyn Chooser) {
        let sites = self.sites.as_deref().unwrap_or_default();
        swarm::inject(&mut self.scenario.faults, self.inject, sites, dice);
    }

    /// Two characters that a server mangles give the same symptom, but are two findings. So a
    /// failure that goes away with plain keys and values is named after what was awkward.
    fn judge(&mut self, run: Runner<'_>) -> Result<(Judgement, Outcome), InputError> {
        let outcome = run(&self.scenario)?;
        let mut judgement = self.rule.judge(&self.scenario, &outcome);
        if let Judgement::Broken(signature) = &mut judgement
            && let Some(Generator { oddity: Some((name, plain)), fails_plain, .. }) =
                &mut self.generator
        {
            std::mem::swap(&mut self.scenario.script, plain);
            let other = run(&self.scenario);
            std::mem::swap(&mut self.scenario.script, plain);
            let other = other?;
            *fails_plain = self.rule.breach(&self.scenario, &other).as_ref() == Some(signature);
            if *fails_plain {
                return Ok((judgement, other));
            }
            // A fault that hits another byte there says nothing about the value.
            if outcome.strain.fatal == FaultKinds::NONE {
                signature.extend([", with ", name]);
            }
        }
        Ok((judgement, outcome))
    }
}
