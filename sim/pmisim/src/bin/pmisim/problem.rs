//! Why a command could not do its work, and how that is shown.

use std::fmt::{self, Display};
use std::io::{IsTerminal, Write};
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use pmisim::InputError;
use pmisim_engine::printable;

/// The exit status for bad usage or input.
const BAD_INPUT: u8 = 2;
/// The exit status when nothing could be learnt, which `git bisect run` skips.
pub const NO_VERDICT: u8 = 125;

/// Text that the user wrote: a file, or a flag's value.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub name: String,
    pub text: String,
}

#[derive(Debug)]
pub struct Problem {
    error: Box<InputError>,
    source: Option<Source>,
    status: u8,
}

impl Source {
    pub fn new(name: &str, text: impl Into<String>) -> Self {
        Self { name: printable(name), text: text.into() }
    }

    /// Shows `error` at its place in this text.
    pub fn blame(&self, error: InputError) -> Problem {
        Problem { source: Some(self.clone()), ..error.into() }
    }

    /// `NAME:LINE` of a byte.
    pub fn locate(&self, offset: usize) -> String {
        format!(
            "{}:{}",
            self.name,
            self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
        )
    }
}

impl From<InputError> for Problem {
    fn from(error: InputError) -> Self {
        Self { error: error.into(), source: None, status: BAD_INPUT }
    }
}

pub fn cannot_write(path: &Path, error: &dyn Display) -> Problem {
    Problem::usage(format_args!("cannot write `{}`: {error}", path.display()))
}

/// In one line.
impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((source, span)) = self.source.as_ref().zip(self.error.span.as_ref()) {
            write!(f, "{}: ", source.locate(span.start))?;
        }
        self.error.fmt(f)
    }
}

impl Problem {
    pub fn usage(message: impl Display) -> Self {
        InputError::new(message).into()
    }

    /// The input is good, but this machine cannot run it.
    pub fn cannot_run(message: impl Display) -> Self {
        Self { status: NO_VERDICT, ..Self::usage(message) }
    }

    pub fn help(mut self, help: &str) -> Self {
        self.error.help = Some(help.to_owned());
        self
    }

    /// Prints it, and returns the exit status.
    pub fn print(&self) -> u8 {
        let snippet = self.source.as_ref().zip(self.error.span.clone()).map(|(source, span)| {
            Snippet::source(&source.text)
                .path(&source.name)
                .annotation(AnnotationKind::Primary.span(span))
        });
        let help = self.error.help.iter().map(|help| Level::HELP.message(help));
        let report =
            Level::ERROR.primary_title(&self.error.message).elements(snippet).elements(help);
        let renderer =
            if std::io::stderr().is_terminal() { Renderer::styled() } else { Renderer::plain() };
        _ = writeln!(std::io::stderr(), "{}", renderer.render(&[report]));
        self.status
    }
}
