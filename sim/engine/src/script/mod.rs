//! Scripted ranks: lists of steps, read by [`step`] and carried out by [`interpreter`].

mod calls;
mod interpreter;
mod layout;
mod meetings;
mod process;
mod step;
mod template;

use std::collections::BTreeMap;

pub(crate) use interpreter::Interpreter;
use pmisim_proto::Version;
use step::Takers;
pub(crate) use step::{Scope, Step};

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

impl Script {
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
