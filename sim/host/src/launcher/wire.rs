//! pmisim's end of a connection to a daemon. It never blocks.

use std::os::fd::{AsFd, OwnedFd};

use pmisim_engine::Act;
use pmisim_proto::server::Lane;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

/// How much is read from a daemon before the cluster has taken it.
const MAX_UNTOLD: usize = 16 << 20;

#[derive(Debug, Default)]
pub(super) struct Wire {
    socket: Option<OwnedFd>,
    /// What has not fitted the socket yet.
    unsent: Vec<u8>,
    /// What the cluster has not been told yet: bytes, and their end.
    untold: Vec<u8>,
    has_closed: bool,
}

impl Wire {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self { socket: Some(socket.into()), ..Self::default() }
    }

    /// One whose daemon could not be reached.
    pub fn refused() -> Self {
        Self { has_closed: true, ..Self::default() }
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, self.untold.len() < MAX_UNTOLD);
        flags.set(PollFlags::OUT, !self.unsent.is_empty());
        let socket = self.socket.as_ref().filter(|_| !flags.is_empty())?;
        Some(PollFd::from_borrowed_fd(socket.as_fd(), flags))
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let Some(socket) = &self.socket else { return };
        self.unsent.extend_from_slice(bytes);
        if !self.unsent.is_empty() {
            match send(socket, &self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(length) => _ = self.unsent.drain(..length),
                Err(Errno::AGAIN) => {}
                Err(_) => self.unsent.clear(),
            }
        }
    }

    /// Moves what can be moved.
    pub fn exchange(&mut self) {
        self.write(&[]);
        let mut buffer = [0; 16 * 1024];
        match self.socket.as_ref().map(|socket| recv(socket, &mut buffer[..], RecvFlags::DONTWAIT))
        {
            Some(Ok((length @ 1.., _))) => self.untold.extend_from_slice(&buffer[..length]),
            Some(Err(Errno::AGAIN | Errno::INTR)) | None => {}
            Some(_) => (self.socket, self.has_closed) = (None, true),
        }
    }

    pub fn close(&mut self) {
        self.socket = None;
    }

    /// The same, as if the daemon had closed it.
    pub fn close_and_tell(&mut self) {
        self.has_closed |= self.socket.take().is_some();
    }

    /// What the daemon has done, as acts on the lane that leads away from it.
    pub fn tell(&mut self, lane: Lane) -> impl Iterator<Item = Act> + use<> {
        let bytes = Some(std::mem::take(&mut self.untold)).filter(|bytes| !bytes.is_empty());
        let closed = std::mem::take(&mut self.has_closed).then_some(Act::Closed(lane));
        bytes.map(|bytes| Act::Wrote(lane, bytes)).into_iter().chain(closed)
    }
}
