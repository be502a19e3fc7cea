//! Choices read from bytes, so that a coverage-guided fuzzer can steer a run.

use super::Chooser;
use crate::Channel;

/// Once the bytes run out, every answer is 0, which is always the plainest choice.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tape {
    /// The next one last.
    bytes: Vec<u8>,
    ready: Vec<Channel>,
}

impl Tape {
    pub fn new(bytes: &[u8]) -> Self {
        Self { bytes: bytes.iter().rev().copied().collect(), ready: Vec::new() }
    }
}

impl Chooser for Tape {
    fn below(&mut self, bound: u32) -> u32 {
        let width = (bound - 1).checked_ilog(256).map_or(0, |log| log + 1);
        (0..width).fold(0, |word, _| word << 8 | u32::from(self.bytes.pop().unwrap_or(0))) % bound
    }

    fn picks(&self) -> bool {
        true
    }

    fn offer(&mut self, channel: Channel) {
        self.ready.push(channel);
    }

    fn pick(&mut self) -> Option<Channel> {
        let count = Some(self.ready.len() as u32).filter(|&count| count > 0)?;
        let at = self.below(count);
        Some(self.ready.swap_remove(at as usize))
    }
}
