//! The launcher's first process or one of its proxies, which the keeper has started for it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::AsFd;

use pmisim_engine::Act;
use pmisim_proto::server::Party;
use pmisim_proto::{ProcessId, Status};

use crate::keeper::{Keeper, Recipe};
use crate::stderr::{Stderr, is_error};

#[derive(Debug)]
pub(super) struct Daemon {
    /// What the keeper knows it by.
    pub number: ProcessId,
    pub pid: i32,
    /// Its standard output and error. No rank writes to them, so the words are its own.
    pub words: Stderr,
    pub exit: Option<Status>,
    has_failed: bool,
    /// Kept open, as a terminal would be. Hydra passes the end of its input on to a proxy.
    _input: PipeWriter,
}

impl Daemon {
    pub fn start(
        keeper: &mut Keeper,
        number: ProcessId,
        argv: Vec<OsString>,
        passes_on: bool,
    ) -> io::Result<Self> {
        let ((input, _input), (words, output)) = (io::pipe()?, io::pipe()?);
        // Left by an outer launcher, these would make any launcher seem to speak PMI.
        let env = ["PMI_FD", "PMI_PORT"].map(|name| (name.into(), None)).into();
        let recipe =
            Recipe { executable: argv[0].clone(), argv, directory: None, env, close_fd: true };
        let null = File::open("/dev/null")?;
        let fds = [input.as_fd(), output.as_fd(), output.as_fd(), null.as_fd()];
        let (pid, words) = (keeper.launch(number, recipe, fds)?, Stderr::new(words, passes_on)?);
        Ok(Self { number, pid, words, exit: None, has_failed: false, _input })
    }

    /// Its failure, once. Words alone are one only if they report an assertion, or if they
    /// report an error and harm has been done.
    pub fn tell(&mut self, party: Party, folder: &str, has_harmed: bool) -> Option<Act> {
        let status = self.exit.filter(|&status| status != Status::SUCCESS);
        if self.has_failed || status.is_none() && self.words.is_empty() {
            return None;
        }
        let words = self.words.first_words(folder);
        let is_complaint = has_harmed && words.tail.iter().any(|line| is_error(line));
        self.has_failed = status.is_some() || words.assertion.is_some() || is_complaint;
        self.has_failed.then_some(Act::Failed(party, status, words))
    }
}
