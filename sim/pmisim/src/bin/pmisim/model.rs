//! Finds the model that a flag names, with the files that it extends.

use std::path::{Path, PathBuf};

use pmisim::{InputError, Model};

use crate::job::{is_name, read};
use crate::problem::{Problem, Source};

/// The most files in one chain of `extends`.
const MAX_CHAIN: usize = 32;

/// The built-in model of this name or, failing that, the file.
pub fn load(name: &str) -> Result<Model, Problem> {
    let (mut chain, mut seen) = (Vec::<Source>::new(), Vec::new());
    let (mut name, mut path, mut place) = (name.to_owned(), PathBuf::from(name), None);
    let base = loop {
        let blame = |mut error: InputError| match chain.last() {
            Some(source) => {
                error.span.clone_from(&place);
                source.blame(error)
            }
            None => error.into(),
        };
        let unknown = match Model::built_in(&name) {
            Ok(model) => break model,
            Err(unknown) => unknown,
        };
        // The flag may name a pipe, but a file must not lead to one.
        let found = if chain.is_empty() { path.exists() } else { path.is_file() };
        if !found {
            let missing = InputError::new(format_args!("there is no file `{}`", path.display()));
            return Err(blame(if is_name(&name) { unknown } else { missing }));
        }
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        if let Some(start) = seen.iter().position(|known| *known == real) {
            let names: Vec<_> =
                chain[start..].iter().chain([&chain[start]]).map(|source| &*source.name).collect();
            return Err(blame(InputError::new(format_args!(
                "`extends` forms a cycle: {}",
                names.join(" -> ")
            ))));
        } else if chain.len() == MAX_CHAIN {
            return Err(blame(InputError::new(format_args!(
                "`extends` leads through over {MAX_CHAIN} files"
            ))));
        }
        let source = read(&path)?;
        let parent = Model::parent_of(&source.text).map_err(|error| source.blame(error))?;
        chain.push(source);
        seen.push(real);
        let Some((parent, span)) = parent else { break Model::default() };
        (path, name, place) = (beside(&path, &parent), parent, Some(span));
    };
    chain.iter().rev().try_fold(base, |model, source| {
        model.extended_by(&source.text).map_err(|error| source.blame(error))
    })
}

/// The file that `name` means in `file`. It may leave out `.toml`.
fn beside(file: &Path, name: &str) -> PathBuf {
    let [whole, completed] =
        [name, &format!("{name}.toml")].map(|name| file.parent().unwrap_or(file).join(name));
    if !whole.is_file() && completed.is_file() { completed } else { whole }
}
