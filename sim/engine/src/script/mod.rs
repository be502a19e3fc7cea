//! Scripted ranks: lists of steps, read by [`step`] and carried out by [`interpreter`].

mod calls;
mod interpreter;
mod layout;
mod meetings;
mod process;
mod step;
mod template;

use std::collections::BTreeMap;

pub use interpreter::Interpreter;
use pmisim_proto::Version;
use step::Takers;
pub(crate) use step::{Scope, Sight, Step};
pub(crate) use template::DIRECTORY;

use crate::{InputError, Millis};

/// What the scripted ranks of a scenario do.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Script {
    /// The version that `init` asks for unless it says otherwise.
    pub version: Version,
    /// How long a raw step waits for a reply before it goes on without.
    pub patience: Option<Millis>,
    /// The launcher's own variables. No real program gets them, so they can be any.
    pub env: BTreeMap<String, String>,
    /// The first job runs the first. The others are for spawns and threads.
    pub programs: Vec<Program>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Program {
    pub name: String,
    pub steps: Vec<Step>,
}

/// The steps of programs as they are written, by name.
pub(crate) type Texts = BTreeMap<String, Vec<String>>;

impl Script {
    /// The first job's steps as they are written, and the other programs'.
    pub fn texts(&self) -> (Vec<String>, Texts) {
        let steps =
            |program: &Program| program.steps.iter().map(|step| step.text.clone()).collect();
        let others =
            self.programs[1..].iter().map(|program| (program.name.clone(), steps(program)));
        (steps(&self.programs[0]), others.collect())
    }

    /// The same script with other steps.
    pub fn rewritten(
        &self,
        version: Version,
        steps: Vec<String>,
        programs: Texts,
    ) -> Result<Self, InputError> {
        let names: Vec<_> = programs.keys().map(String::as_str).collect();
        let scope = Scope { programs: &names, version };
        let program = |(name, steps): (&String, &Vec<String>)| {
            let steps = steps.iter().map(|step| Step::parse(step, &scope));
            Ok(Program { name: name.clone(), steps: steps.collect::<Result<_, InputError>>()? })
        };
        let first = String::new();
        let programs = [(&first, &steps)].into_iter().chain(&programs).map(program);
        let programs = programs.collect::<Result<_, InputError>>()?;
        Ok(Self { version, patience: self.patience, env: self.env.clone(), programs })
    }

    /// Refuses a step of the first job that none of its ranks would take.
    pub fn validate(&self, size: u32) -> Result<(), InputError> {
        let idle = self.programs[0]
            .steps
            .iter()
            .find(|step| matches!(&step.takers, Takers::Ranks(ranks) if ranks.misses(size)));
        idle.map_or(Ok(()), |step| {
            let error = InputError::new(format_args!("no rank takes the step `{}`", step.text));
            Err(error.help(format_args!("the last rank is {}", size - 1)))
        })
    }
}

impl Default for Script {
    fn default() -> Self {
        Self {
            version: Version::V1_1,
            patience: None,
            env: BTreeMap::new(),
            programs: vec![Program::default()],
        }
    }
}
