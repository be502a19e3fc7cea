//! A process's standard error: passed on, and its end kept for the report.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read, Write};

use pmisim_engine::{LastWords, printable};

const KEPT_BYTES: usize = 16 * 1024;
const TAIL_LINES: usize = 5;
/// How far back an error message is looked for. A backtrace often follows it.
const SEARCHED_LINES: usize = 40;
const LINE_WIDTH: usize = 240;

#[derive(Debug)]
pub(crate) struct Stderr {
    pub pipe: Option<PipeReader>,
    passes_on: bool,
    kept: VecDeque<u8>,
}

impl Stderr {
    pub fn new(pipe: PipeReader, passes_on: bool) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok(Self { pipe: Some(pipe), passes_on, kept: VecDeque::new() })
    }

    /// Passes on one pipeful at most, so that a rank that floods it starves nobody.
    pub fn forward(&mut self) {
        let mut buffer = [0; 64 * 1024];
        match self.pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(0)) => self.pipe = None,
            Some(Ok(length)) => {
                if self.passes_on {
                    _ = io::stderr().write_all(&buffer[..length]);
                }
                self.kept.extend(&buffer[..length]);
                self.kept.drain(..self.kept.len().saturating_sub(KEPT_BYTES));
            }
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&Vec::from(self.kept.clone())).into_owned()
    }

    /// A daemon's first complaint; each caller up its stack then adds one. The words lose their
    /// sender's label and the run's `folder`, which differ from machine to machine.
    pub fn first_words(&self, folder: &str) -> LastWords {
        let text = self.text().replace(folder, "<dir>");
        let split = text.lines().filter(|line| line.contains(char::is_alphabetic)).map(|line| {
            let label = line.strip_prefix('[').and_then(|line| line.split_once("] "));
            (label.is_some(), label.map_or(line, |label| label.1).trim_matches(['=', ' ']))
        });
        let (labelled, lines): (Vec<_>, Vec<_>) = split.unzip();
        let error = lines.iter().position(|line| is_error(line) || is_assertion(line)).unwrap_or(0);
        // The cause need not call itself an error, but it has a label as those that follow it do.
        let first = error
            - labelled[..error].iter().rev().take_while(|&&has| has).count().min(TAIL_LINES - 1);
        let tail: Vec<_> = lines[first..].iter().take(TAIL_LINES).map(shown).collect();
        LastWords { assertion: tail.first().filter(|line| is_assertion(line)).cloned(), tail }
    }

    pub fn last_words(&self) -> LastWords {
        let text = self.text();
        let lines: Vec<&str> =
            text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
        let last = |count| &lines[lines.len().saturating_sub(count)..];
        let error = last(SEARCHED_LINES)
            .iter()
            .position(|line| is_error(line))
            .map(|at| &last(SEARCHED_LINES)[at..]);
        LastWords {
            assertion: lines.iter().rfind(|line| is_assertion(line)).map(shown),
            tail: error.unwrap_or(last(TAIL_LINES)).iter().take(TAIL_LINES).map(shown).collect(),
        }
    }
}

fn shown(line: &&str) -> String {
    printable(&line.chars().take(LINE_WIDTH).collect::<String>())
}

pub(crate) fn is_error(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    ["error", "caught signal", "not found"].iter().any(|word| line.contains(word))
}

/// The wordings of C libraries, MPICH, UCX, Hydra, Rust and Python.
fn is_assertion(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    let failed_after =
        |start| line.split_once(start).is_some_and(|(_, rest)| rest.contains("failed"));
    failed_after("assertion ") || failed_after("assert (") || line.starts_with("assertionerror")
}

#[cfg(test)]
mod tests {
    use super::is_assertion;

    #[test]
    fn assertions_are_told_from_lines_that_only_mention_them() {
        assert!(is_assertion("app: x.c:7: main: Assertion `rank != 1' failed."));
        assert!(is_assertion("Assertion failed in file commutil.c at line 742: comm->node_comm"));
        assert!(is_assertion("control_cb (pmiserv_cb.c:206): assert (!closed) failed"));
        assert!(is_assertion("AssertionError: 3 != 4"));
        assert!(!is_assertion("failed to open the file; assertions are on"));
    }
}
