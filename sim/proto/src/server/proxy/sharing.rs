//! Reading for a proxy that has one input buffer for all ranks of its node.

use std::collections::BTreeSet;

use super::Proxy;
use crate::server::control::garbled;
use crate::server::{Alarm, Party, Shared};
use crate::wire::{Decoder, Quoted, WireError};
use crate::{Call, JobId, ProcessId};

#[derive(Debug, Default)]
pub(super) struct NodeInput {
    /// The process whose request has begun.
    owner: Option<ProcessId>,
    /// That request, if other processes' bytes may join it.
    decoder: Decoder,
    /// Otherwise, the processes that have bytes to read meanwhile.
    waiting: BTreeSet<ProcessId>,
}

impl Proxy {
    /// Whether one rank's unfinished request stands in the others' way.
    pub(super) fn is_input_taken(&self) -> bool {
        self.input.as_ref().is_some_and(|input| input.owner.is_some() || !input.waiting.is_empty())
    }

    /// Adds to the node's buffer. `own` has what came while the process was not read.
    #[cold]
    pub(super) fn read_shared(
        &mut self,
        process: ProcessId,
        own: &mut Decoder,
        bytes: &[u8],
        shared: &mut Shared,
    ) -> Result<(), WireError> {
        let bytes = [std::mem::take(own).unread(), bytes].concat();
        let input = self.input.get_or_insert_default();
        if let Some(owner) = input.owner.filter(|&owner| owner != process) {
            if bytes.is_empty() {
                return Ok(());
            }
            let text = format!(
                "has one input buffer, and mixed bytes of {} into a request of {}, {}",
                name(process, shared),
                name(owner, shared),
                Quoted(input.decoder.unread())
            );
            shared.outbox.alarm(Alarm::Error, Party::Proxy(self.node), text);
        }
        let NodeInput { mut decoder, .. } = std::mem::take(&mut **input);
        self.read_stream(process, &mut decoder, &bytes, shared)?;
        let input = self.input.get_or_insert_default();
        input.owner = (!decoder.unread().is_empty()).then_some(process);
        input.decoder = decoder;
        Ok(())
    }

    /// Reads from the process, unless another is in the middle of a request.
    #[cold]
    pub(super) fn read_in_turn(&mut self, process: ProcessId, bytes: &[u8], shared: &mut Shared) {
        let input = self.input.get_or_insert_default();
        let Some(owner) = input.owner.filter(|&owner| owner != process) else {
            self.take_turn(process, bytes, shared);
            return self.read_waiting(shared);
        };
        input.waiting.insert(process);
        let why =
            format!("the proxy reads only from {}, whose request has begun", name(owner, shared));
        let connection = &mut shared.connections[process.index()];
        if let Err(error) = connection.decoder.hold(bytes) {
            self.reject(process, garbled(error), shared);
        } else if !connection.unread().is_empty() {
            self.ignored.insert(process, (Call::Other, why));
        }
    }

    /// Finishes with a process that is leaving. Its last requests must be read before that news.
    pub(super) fn give_up_turn(&mut self, process: ProcessId, shared: &mut Shared) {
        let Some(input) = &mut self.input else { return };
        if input.waiting.remove(&process) && shared.connections[process.index()].is_read() {
            self.ignored.remove(&process);
            self.read(process, &[], shared);
        } else if input.owner == Some(process) && input.decoder.unread().is_empty() {
            input.owner = None;
            self.read_waiting(shared);
        }
    }

    fn take_turn(&mut self, process: ProcessId, bytes: &[u8], shared: &mut Shared) {
        self.read(process, bytes, shared);
        let connection = &shared.connections[process.index()];
        let has_begun = connection.is_read() && !connection.unread().is_empty();
        self.input.get_or_insert_default().owner = has_begun.then_some(process);
    }

    fn read_waiting(&mut self, shared: &mut Shared) {
        while let Some(input) = self.input.as_mut().filter(|input| input.owner.is_none())
            && let Some(process) = input.waiting.pop_first()
        {
            self.ignored.remove(&process);
            if shared.connections[process.index()].is_read() {
                self.take_turn(process, &[], shared);
            }
        }
    }
}

fn name(process: ProcessId, shared: &Shared) -> String {
    let rank = shared.jobs.identity(process).rank;
    match shared.jobs.seat(process).job {
        JobId(0) => format!("rank {rank}"),
        job => format!("rank {rank} of job {job}"),
    }
}
