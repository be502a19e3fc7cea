//! A Hydra proxy, whose start and whose link to the root pass through pmisim.
//!
//! The root starts a stub as its remote shell. pmisim then runs the shell's command itself, with
//! the root's port replaced by one of its own. As with a real remote shell, the proxy is no child
//! of the root, and the shell ends after it with its status.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use pmisim_engine::node_named;
use pmisim_proto::{NodeId, Status};

use super::daemon::Daemon;
use super::stub::Stub;
use super::wire::Wire;

#[derive(Debug)]
pub(super) struct Proxy {
    pub node: NodeId,
    /// `None` once it has been told to end.
    pub shell: Option<Stub>,
    pub daemon: Daemon,
    /// Whether the order to start has arrived. The process does not wait for that, as all that it
    /// can do alone is to connect; but until then, nothing that it does is told.
    pub has_started: bool,
    /// Where it is to connect, until it has.
    pub listener: Option<TcpListener>,
    /// The connection from the proxy.
    pub near: Wire,
    /// The connection to the root, which is made when the proxy's first bytes arrive there.
    pub far: Option<Wire>,
    /// Whether the root has been shown the end of the link.
    pub is_cut: bool,
    root_port: u16,
}

impl Proxy {
    /// Reads a shell's arguments: its options, a host, and a command.
    pub fn new(
        shell: Stub,
        start: impl FnOnce(Vec<OsString>) -> io::Result<Daemon>,
    ) -> io::Result<Self> {
        let words = shell.greeting.argv[1..].iter().map(|word| word.as_bytes());
        let unquoted = words.skip_while(|word| word.starts_with(b"-")).map(|word| {
            word.strip_prefix(b"\"").and_then(|word| word.strip_suffix(b"\"")).unwrap_or(word)
        });
        let mut argv: Vec<_> = unquoted.map(|word| OsString::from_vec(word.into())).collect();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (own, mut root_port) = (listener.local_addr()?, None);
        for at in 1..argv.len() {
            let port = argv[at].to_str().and_then(|word| word.rsplit(':').next()?.parse().ok());
            // MPICH has the first flag, and Intel the others.
            (argv[at], root_port) = match argv[at - 1].to_str() {
                Some("--control-port") => (own.to_string().into(), port),
                Some("--upstream-port") => (own.port().to_string().into(), port),
                Some("--upstream-host") => (own.ip().to_string().into(), root_port),
                _ => continue,
            };
        }
        let unknown =
            "the launcher tells its proxies where to connect in a way that is not Hydra's";
        let root_port = root_port.ok_or(io::Error::other(unknown))?;
        let node = node_named(&argv.remove(0).to_string_lossy()).unwrap_or_default();
        let (shell, listener, near) = (Some(shell), Some(listener), Wire::default());
        Ok(Self {
            node,
            shell,
            daemon: start(argv)?,
            has_started: false,
            listener,
            near,
            far: None,
            is_cut: false,
            root_port,
        })
    }

    pub fn accept(&mut self) -> io::Result<()> {
        let Some(listener) = self.listener.take() else { return Ok(()) };
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        self.near = Wire::new(stream);
        Ok(())
    }

    /// The connection to the root.
    pub fn connect(&mut self) -> &mut Wire {
        self.far.get_or_insert_with(|| {
            let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.root_port));
            let stream = stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
            stream.map_or_else(|_| Wire::refused(), Wire::new)
        })
    }

    /// Ends the shell if the proxy has ended, and the root has heard all from it.
    pub fn end_shell(&mut self) -> bool {
        let is_heard = self.is_cut || self.listener.is_some();
        let Some(status) = self.daemon.exit.filter(|_| is_heard) else { return false };
        self.shell.take().map(|shell| shell.end(Status::Exited(status.code()))).is_some()
    }
}
