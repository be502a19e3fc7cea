//! Text with `{holes}` that the server fills: in replies, defined keys and variables.

use super::values::{Invalid, List, Value, choose, kebab};

macro_rules! holes {
    ($($hole:ident,)*) => {
        /// Something that the server knows of a process, or of the answer that it gives.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Hole { $($hole,)* }

        impl Hole {
            const ALL: &[Self] = &[$(Self::$hole),*];

            fn name(&self) -> String {
                kebab(match self { $(Self::$hole => stringify!($hole),)* })
            }
        }
    };
}

holes! {
    Job, Rank, Size, Appnum, AppSizes, Spawner, Spawned, Universe, Mapping, Node, NodeId, Host, LocalRank,
    LocalSize, KvsnameMax, KeyMax, ValueMax, Value, Subject, Version, Subversion,
}

/// The names that can stand in braces in a layout, a defined key or a variable.
pub fn placeholders() -> impl Iterator<Item = String> {
    Hole::ALL.iter().map(Hole::name)
}

/// Stretches of text, each perhaps followed by a hole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Template(Vec<(String, Option<Hole>)>);

impl Template {
    /// Appends the text. `None` if `fill` has nothing for one of the holes.
    #[inline]
    pub fn expand(
        &self,
        out: &mut Vec<u8>,
        mut fill: impl FnMut(Hole, &mut Vec<u8>) -> Option<()>,
    ) -> Option<()> {
        self.0.iter().try_for_each(|(text, hole)| {
            out.extend_from_slice(text.as_bytes());
            hole.map_or(Some(()), |hole| fill(hole, out))
        })
    }
}

impl Value for Template {
    fn parse(text: &str) -> Result<Self, Invalid> {
        let text = String::parse(text)?;
        let part = |part: &str| match part.strip_suffix('}').and_then(|part| part.split_once('{')) {
            Some((text, name)) => {
                Ok((text.into(), Some(choose("placeholder", name, Hole::ALL, Hole::name)?)))
            }
            None if part.contains(['{', '}']) => {
                Err(Invalid::Other(format!("`{text}` has a lone brace")))
            }
            None => Ok((part.into(), None)),
        };
        text.split_inclusive('}').map(part).collect::<Result<_, _>>().map(Self)
    }

    fn show(&self) -> String {
        let part = |(text, hole): &(String, Option<Hole>)| {
            hole.map_or(text.clone(), |hole| format!("{text}{{{}}}", hole.name()))
        };
        self.0.iter().map(part).collect()
    }
}

/// Names with the values that the server gives them. A name that ends in `..` stands for all that
/// sort at or after it.
pub type Definitions = List<Definition>;

/// `NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub(crate) name: String,
    pub(crate) value: Template,
}

impl Definitions {
    pub(super) fn mapping() -> Self {
        Self::parse("PMI_process_mapping={mapping}").expect("it is well formed")
    }

    pub(super) fn variables() -> Self {
        let text = "PMI_RANK={rank}\nPMI_SIZE={size}\nMPI_LOCALNRANKS={local-size}\n\
            MPI_LOCALRANKID={local-rank}\nPMI_SPAWNED={spawned}";
        Self::parse(text).expect("it is well formed")
    }

    /// Whether one of them has this name.
    #[inline]
    pub fn defines(&self, name: &str) -> bool {
        self.find(name.as_bytes()).is_some()
    }

    #[inline]
    pub(crate) fn find(&self, key: &[u8]) -> Option<&Template> {
        let fits = |definition: &&Definition| match definition.name.as_bytes() {
            [first @ .., b'.', b'.'] => key >= first,
            name => key == name,
        };
        self.0.iter().find(fits).map(|definition| &definition.value)
    }
}

impl Value for Definition {
    fn parse(text: &str) -> Result<Self, Invalid> {
        let pair = text.split_once('=').filter(|pair| !pair.0.is_empty() && !pair.0.contains(' '));
        let (name, value) = pair.ok_or_else(|| Invalid::not(text, "written as `NAME=VALUE`"))?;
        Ok(Self { name: Value::parse(name)?, value: Value::parse(value)? })
    }

    fn show(&self) -> String {
        format!("{}={}", self.name, self.value.show())
    }
}
