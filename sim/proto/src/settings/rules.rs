//! Reactions to particular commands: `v1 get key: root-crashes`.

use super::Reaction;
use super::values::{Invalid, List, Value, choose};
use crate::Call;
use crate::wire::Wire;

/// Reactions by command, and perhaps by field. The first rule that fits holds.
pub type Rules = List<Rule>;

/// One rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    wire: Wire,
    /// `None` stands for every command.
    call: Option<Call>,
    /// A name, or `NAME=VALUE` if another value counts as missing.
    pub(crate) field: String,
    pub(crate) reaction: Reaction,
}

impl Rules {
    #[inline]
    pub(crate) fn of(&self, wire: Wire, call: Call) -> impl Iterator<Item = &Rule> {
        self.0
            .iter()
            .filter(move |rule| rule.wire == wire && rule.call.is_none_or(|own| own == call))
    }
}

fn command(wire: Wire, call: Option<Call>) -> String {
    let commands = call.and_then(|call| call.commands(wire));
    commands.map_or("*".into(), |commands| commands.0.escape_ascii().to_string())
}

fn prefix(wire: &Wire) -> String {
    if *wire == Wire::One { "v1" } else { "v2" }.into()
}

impl Value for Rule {
    fn parse(text: &str) -> Result<Self, Invalid> {
        let invalid = || {
            Invalid::not(text, "written as `v1 COMMAND: REACTION` or `v2 COMMAND FIELD: REACTION`")
        };
        let (head, reaction) = text.rsplit_once(':').ok_or_else(invalid)?;
        let (wire, word, field) = match head.split_whitespace().collect::<Vec<_>>()[..] {
            [wire, word] => (wire, word, ""),
            [wire, word, field] => (wire, word, field),
            _ => return Err(invalid()),
        };
        let wire = choose("wire", wire, &[Wire::One, Wire::Two], prefix)?;
        let calls = Call::ALL.iter().copied().filter(|call| call.commands(wire).is_some());
        let calls: Vec<_> = calls.map(Some).chain([None]).collect();
        let call = choose("command", word, &calls, |&call| command(wire, call))?;
        Ok(Self { wire, call, field: Value::parse(field)?, reaction: Value::parse(reaction)? })
    }

    fn show(&self) -> String {
        let head =
            format!("{} {} {}", prefix(&self.wire), command(self.wire, self.call), self.field);
        format!("{}: {}", head.trim_end(), self.reaction.show())
    }
}
