//! Stray connections, to the ports that a run's own processes listen on.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};

/// Only a port whose queue is full makes a connection wait.
const PATIENCE: Duration = Duration::from_millis(100);

/// The strangers that have stayed connected.
#[derive(Debug, Default)]
pub(crate) struct Strangers(Vec<TcpStream>);

impl Strangers {
    /// Connects to each port that the process listens on, and sends `greeting` or closes.
    pub fn knock(&mut self, pid: i32, greeting: Option<&[u8]>) {
        for address in ports(pid).unwrap_or_default() {
            if let (Ok(mut stream), Some(greeting)) =
                (TcpStream::connect_timeout(&address, PATIENCE), greeting)
            {
                _ = stream.write_all(greeting);
                self.0.push(stream);
            }
        }
    }

    /// Whether one of them is at the other end of a process's descriptor.
    pub fn is_behind(&self, pid: i32, fd: i32) -> bool {
        let peer = || {
            let process = Process::new(pid).ok()?;
            let socket = process.fd_from_fd(fd).ok()?.target;
            let mut entries = process.tcp().ok()?.into_iter();
            Some(entries.find(|entry| FDTarget::Socket(entry.inode) == socket)?.remote_address)
        };
        peer().is_some_and(|peer| self.0.iter().any(|own| own.local_addr().ok() == Some(peer)))
    }
}

/// A process's listening ports that loopback reaches, in the order of their descriptors.
fn ports(pid: i32) -> Option<Vec<SocketAddr>> {
    let process = Process::new(pid).ok()?;
    // In another network, the same port number would be somebody else's.
    let network = |name: &str| std::fs::read_link(format!("/proc/{name}/ns/net")).ok();
    network(&pid.to_string()).filter(|its| Some(its) == network("self").as_ref())?;
    let mut listeners = [process.tcp().ok()?, process.tcp6().unwrap_or_default()].concat();
    listeners.retain(|entry| entry.state == TcpState::Listen);
    let mut seen = BTreeSet::new();
    let held = process.fd().ok()?.flatten().filter_map(|fd| {
        let entry = listeners.iter().find(|entry| FDTarget::Socket(entry.inode) == fd.target)?;
        let ip = match entry.local_address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        let address = SocketAddr::new(ip, entry.local_address.port());
        (ip.is_loopback() && seen.insert(address)).then_some(address)
    });
    Some(held.collect())
}
