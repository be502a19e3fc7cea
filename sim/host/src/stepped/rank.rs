//! One real process's connection: what it has said that is not admitted yet, and what it is told.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use pmisim_engine::{Port, Tap, Verdict};
use pmisim_proto::wire::{Frame, MAX_MESSAGE};
use pmisim_proto::{Call, ProcessId, Request, Status};

use super::watch::Watch;
use crate::starter::Started;
use crate::stderr::Stderr;
use crate::strangers::Strangers;

/// How many bytes of replies a process may leave unread.
const MAX_UNREAD: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Rank {
    pub socket: Option<UnixStream>,
    pub stderr: Stderr,
    pub tap: Tap,
    pub watch: Watch,
    pub variables: String,
    pub strangers: Strangers,
    /// False once the cluster knows that it has ended.
    pub is_alive: bool,
    /// What the cluster has not been told yet: bytes, the end of them, and the exit.
    written: Vec<u8>,
    has_closed: bool,
    pub exit: Option<Status>,
    /// When it last wrote, as a count of all ranks' writes.
    pub written_at: u64,
    /// Replies that did not fit its socket.
    pub backlog: Vec<u8>,
}

impl Rank {
    pub fn new(started: Started, stderr: Stderr, tap: Tap) -> io::Result<Self> {
        Ok(Self {
            socket: Some(started.socket),
            stderr,
            tap,
            watch: Watch::new(started.pid),
            variables: started.variables,
            strangers: Strangers::default(),
            is_alive: true,
            written: Vec::new(),
            has_closed: false,
            exit: None,
            written_at: 0,
            backlog: Vec::new(),
        })
    }

    /// Whether to read on. A process that floods its socket waits until its bytes are admitted.
    pub fn has_room(&self) -> bool {
        self.written.len() <= 2 * MAX_MESSAGE
    }

    /// Moves what can be moved without blocking, and says whether bytes came.
    pub fn exchange(&mut self) -> bool {
        let (mut buffer, before) = ([0; 16 * 1024], self.written.len());
        self.write_backlog();
        while self.has_room() {
            match self.socket.as_ref().map(|mut socket| socket.read(&mut buffer)) {
                Some(Ok(length @ 1..)) => self.written.extend_from_slice(&buffer[..length]),
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => break,
                Some(_) => (self.socket, self.has_closed) = (None, true),
                None => break,
            }
        }
        self.written.len() > before
    }

    fn write_backlog(&mut self) {
        if let Some(mut socket) = self.socket.as_ref().filter(|_| !self.backlog.is_empty()) {
            match socket.write(&self.backlog) {
                Ok(length) => _ = self.backlog.drain(..length),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => self.backlog.clear(),
            }
        }
    }

    /// The call of the first whole request that is not admitted yet.
    pub fn request(&self) -> Option<Call> {
        self.written.first()?;
        let bytes = [self.tap.unfinished(), &self.written].concat();
        let call =
            |frame| Request::decode(frame).map_or(Call::Other, |(_, request)| request.call());
        Frame::first(&bytes).map(call).or((!self.has_room()).then_some(Call::Other))
    }

    /// Whether it has come back to PMI, or ended.
    pub fn has_returned(&self) -> bool {
        self.is_alive && (self.exit.is_some() || self.request().is_some())
    }

    pub fn has_news(&self) -> bool {
        self.is_alive && (self.exit.is_some() || self.has_closed || !self.written.is_empty())
    }

    /// Whether only a look at the process can tell what it does.
    pub fn is_at_large(&self) -> bool {
        self.is_alive && !self.has_returned() && self.tap.activity().is_none()
    }

    /// Tells the cluster what the process has done.
    pub fn admit(&mut self, process: ProcessId, port: &mut Port<'_, '_>) {
        self.watch.has_spoken |= !self.written.is_empty();
        self.tap.handle_written(process, &std::mem::take(&mut self.written), port);
        if let Some(status) = self.exit {
            self.tap.flush(process, port);
            port.exit(process, status);
            // The socket stays open, so that a program it left behind waits there and can be seen.
            self.is_alive = false;
        } else if std::mem::take(&mut self.has_closed) {
            self.tap.flush(process, port);
            self.tap.handle_closed();
            port.close(process);
        }
    }

    pub fn deliver(&mut self, process: ProcessId, bytes: &[u8], port: &mut Port<'_, '_>) {
        self.tap.handle_delivered(process, bytes, port);
        self.backlog.extend(bytes.iter().filter(|_| self.socket.is_some()));
        self.write_backlog();
        if self.backlog.len() > MAX_UNREAD {
            port.fail(
                process,
                Verdict::Error,
                format!("left over {MAX_UNREAD} bytes of replies unread"),
            );
            port.close(process);
            self.disconnect();
        }
    }

    pub fn disconnect(&mut self) {
        (self.socket, self.backlog) = (None, Vec::new());
        self.tap.handle_closed();
    }

    pub fn bury(&mut self) {
        (self.is_alive, self.socket) = (false, None);
    }
}
