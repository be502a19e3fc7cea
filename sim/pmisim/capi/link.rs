//! The connection to the server.

use std::env::var;
use std::io::{self, ErrorKind, Read, Write};
use std::mem::ManuallyDrop;
use std::net::TcpStream;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use pmisim_proto::server::{Hosts, Lane, Output, Server};
use pmisim_proto::{App, JobId, ProcessId};

use crate::model::settings;

pub enum Link {
    /// Any stream socket. It is the launcher's to close.
    Socket(ManuallyDrop<UnixStream>),
    /// With no launcher, a process is a job of one and its own server.
    Alone(Box<Server<'static>>),
}

impl Link {
    pub fn open() -> io::Result<Self> {
        let fd = match (var("PMI_FD"), var("PMI_PORT")) {
            (Ok(fd), _) => fd
                .parse()
                .ok()
                .filter(|&fd| fd >= 0)
                .ok_or(io::Error::other("PMI_FD is no descriptor"))?,
            (_, Ok(port)) => TcpStream::connect(port)?.into_raw_fd(),
            _ => {
                let apps = vec![App { size: 1, ..App::default() }];
                let mut alone = Self::Alone(
                    Server::new(settings(), Hosts::uniform(1, 1), "singleton", apps).into(),
                );
                _ = alone.read(&mut Vec::new());
                return Ok(alone);
            }
        };
        // SAFETY: it is never closed here, so a number that names nothing only makes calls fail.
        Ok(Self::Socket(ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(fd) })))
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Socket(socket) => return socket.write_all(bytes),
            Self::Alone(server) => server.handle_bytes(Lane::Request(ProcessId(0)), bytes),
        }
        Ok(())
    }

    /// Replaces `bytes` with some that the server has sent.
    pub fn read(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        bytes.clear();
        match self {
            Self::Socket(socket) => {
                let mut buffer = [0; 4096];
                match socket.read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
                    read => bytes.extend_from_slice(&buffer[..read?]),
                }
            }
            Self::Alone(server) => serve(server, bytes),
        }
        if bytes.is_empty() { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// Makes reads give up after this long.
    pub fn lose_patience(&self, after: Duration) {
        if let Self::Socket(socket) = self {
            _ = socket.set_read_timeout(Some(after));
        }
    }
}

/// Runs a lone process's server until it is idle. It can start no other process.
fn serve(server: &mut Server<'_>, replies: &mut Vec<u8>) {
    while let Some((output, _)) = server.poll_output() {
        match output {
            Output::Send(Lane::Reply(_), _, bytes) => replies.extend_from_slice(bytes),
            Output::Send(lane, _, bytes) => {
                let bytes = bytes.to_vec();
                server.handle_bytes(lane, &bytes);
            }
            Output::Launch(node, job) => {
                server.handle_launched(node, job, usize::from(job == JobId(0)))
            }
            _ => {}
        }
    }
}
