//! A server's dialect: which fields its replies have, in which order.
//!
//! The setting `reply.get_result = "rc=0 msg=success value={value}"` lays one out, for either wire
//! format. A field whose placeholder has no value is left out.

use super::Entry;
use super::template::Definition;
use super::values::{Invalid, Value, choose};
use crate::Call;
use crate::wire::Wire;

/// The setting's value that stands for the usual fields.
const USUAL: &str = "usual";

/// How a call went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Reply,
    Absent,
    Refusal,
    /// The request lacked something.
    Malformed,
}

const FORMS: [(Form, &str); 4] = [
    (Form::Reply, "reply"),
    (Form::Absent, "not-found"),
    (Form::Refusal, "refusal"),
    (Form::Malformed, "malformed"),
];

/// Each reply's place among a form's layouts. The last is that of `other`, for all the rest.
const PLACES: usize = 2 * Call::ALL.len() + 1;

/// The layouts of replies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replies(Vec<Option<Vec<Definition>>>);

fn place(wire: Wire, call: Call) -> usize {
    2 * call as usize + wire as usize
}

/// The command of each reply, with its place.
fn commands() -> Vec<(String, usize)> {
    let replies = Call::ALL.iter().flat_map(|&call| [(Wire::One, call), (Wire::Two, call)]);
    let named = replies.filter_map(|(wire, call)| {
        Some((call.commands(wire)?.1.escape_ascii().to_string(), place(wire, call)))
    });
    named.chain([("other".into(), PLACES - 1)]).collect()
}

impl Replies {
    /// The words that names of layouts start with.
    pub fn kinds() -> impl Iterator<Item = &'static str> {
        FORMS.into_iter().map(|form| form.1)
    }

    /// Whether names of layouts start with this word, and a dot.
    pub fn is_kind(word: &str) -> bool {
        Self::kinds().any(|kind| kind == word)
    }

    /// The fields of a reply, unless they are the usual ones.
    #[inline]
    pub(crate) fn layout(&self, form: Form, wire: Wire, call: Call) -> Option<&[Definition]> {
        let layouts = self.0.get(form as usize * PLACES..)?.get(..PLACES)?;
        let layout = layouts[place(wire, call)].as_deref().or(layouts[PLACES - 1].as_deref());
        layout.or_else(|| {
            self.layout((form == Form::Malformed).then_some(Form::Refusal)?, wire, call)
        })
    }

    pub(super) fn set(&mut self, name: &str, text: &str) -> Result<(), Invalid> {
        let (form, command) = name.split_once('.').unwrap_or((name, ""));
        let (form, _) = choose("kind of reply", form, &FORMS, |form| form.1.into())?;
        let (_, place) = choose("reply", command, &commands(), |command| command.0.clone())?;
        // A word with no `=` goes on the value before it.
        let mut fields = Vec::<String>::new();
        for word in String::parse(text)?.split_whitespace() {
            match fields.last_mut().filter(|_| !word.contains('=')) {
                Some(last) => *last += &format!(" {word}"),
                None => fields.push(word.into()),
            }
        }
        let fields = fields.iter().map(|field| Definition::parse(field));
        let layout = (!text.eq_ignore_ascii_case(USUAL)).then(|| fields.collect()).transpose()?;
        self.0.resize(FORMS.len() * PLACES, None);
        self.0[form as usize * PLACES + place] = layout;
        if self.0.iter().all(Option::is_none) {
            self.0.clear();
        }
        Ok(())
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        FORMS.into_iter().flat_map(move |(form, kind)| {
            commands().into_iter().filter_map(move |(command, place)| {
                let fields = self.0.get(form as usize * PLACES + place)?.as_ref()?;
                let text = fields.iter().map(Value::show).collect::<Vec<_>>().join(" ");
                Some(Entry { name: format!("{kind}.{command}"), text, is_list: false })
            })
        })
    }
}

impl Entry {
    /// This setting as it is where a model has no entry for it, as with most replies.
    pub fn unset(self) -> Self {
        Self { text: USUAL.into(), ..self }
    }
}
