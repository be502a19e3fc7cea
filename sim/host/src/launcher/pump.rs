//! Takes in what a launcher's processes do, until they have settled.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use pmisim_proto::{NodeId, ProcessId};
use procfs::process::Process;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::socket_peercred;

use super::Relay;
use super::daemon::Daemon;
use super::names::Role;
use super::proxy::Proxy;
use super::seats::{Origin, Seat};
use super::stub::Stub;
use super::wire::Wire;
use crate::keeper::{Notice, read_notice};

/// A daemon answers within microseconds, so this many looks follow each other at once.
const EAGER_LOOKS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LAST_PAUSE: Duration = Duration::from_millis(1);
/// How long a launcher may stay busy before the run goes on without waiting for it.
const PATIENCE: Duration = Duration::from_secs(5);

/// Something that can be read.
#[derive(Clone, Copy)]
enum Source {
    Notices,
    Listener,
    Root,
    Words(NodeId),
    Port(NodeId),
    Near(NodeId),
    Far(NodeId),
    Rank(ProcessId),
    Stub(ProcessId),
}

impl Relay<'_> {
    /// Waits until the launcher has done all that it can.
    pub(super) fn settle(&mut self) {
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        self.lookout.renew();
        for looks in 0.. {
            if looks < EAGER_LOOKS {
                std::thread::yield_now();
            } else {
                pause = LAST_PAUSE.min(pause + pause / 4);
                self.stubs().for_each(Stub::pass_signal_on);
            }
            self.pump(if looks < EAGER_LOOKS { Duration::ZERO } else { pause });
            let is_quiet = self.lookout.look() && !self.pump(Duration::ZERO);
            let must_stop = self.broken.is_some() || self.limits.is_interrupted();
            if is_quiet || must_stop || start.elapsed() > PATIENCE {
                break;
            }
        }
    }

    fn stubs(&self) -> impl Iterator<Item = &Stub> {
        self.seats.values().chain(&self.newcomers).map(|seat| &seat.stub)
    }

    /// Waits up to `time` for anything to read, takes it in, and says whether there was any.
    pub(super) fn pump(&mut self, time: Duration) -> bool {
        let (mut fds, mut sources) = (Vec::new(), Vec::new());
        let mut add = |source, fd: Option<_>| {
            fds.extend(fd);
            sources.resize(fds.len(), source);
        };
        add(Source::Notices, readable(Some(&self.notices)));
        add(Source::Listener, readable(Some(&self.listener)));
        add(Source::Root, readable(self.root.words.pipe.as_ref()));
        for (&link, proxy) in &self.proxies {
            add(Source::Words(link), readable(proxy.daemon.words.pipe.as_ref()));
            add(Source::Port(link), readable(proxy.listener.as_ref()));
            add(Source::Near(link), proxy.near.poll_fd());
            add(Source::Far(link), proxy.far.as_ref().and_then(Wire::poll_fd));
        }
        for (&process, seat) in &self.seats {
            add(Source::Rank(process), seat.wire.poll_fd());
            add(
                Source::Stub(process),
                readable(Some(&seat.stub.socket).filter(|_| !seat.stub.has_ended)),
            );
        }
        // A signal only ends the wait early.
        _ = poll(&mut fds, Timespec::try_from(time).ok().as_ref());
        let ready = fds.iter().zip(sources).filter(|(fd, _)| !fd.revents().is_empty());
        let ready: Vec<_> = ready.map(|ready| ready.1).collect();
        for &source in &ready {
            if let Err(error) = self.take_in(source) {
                self.broken = Some(error);
            }
        }
        // Words alone change nothing, so a launcher that only chatters runs into the timeout.
        let is_words = |source: &Source| matches!(source, Source::Root | Source::Words(_));
        self.has_news |= !ready.iter().all(is_words);
        !ready.is_empty()
    }

    fn take_in(&mut self, source: Source) -> io::Result<()> {
        let known = "it has just been polled";
        match source {
            Source::Notices => return self.read_notice(),
            Source::Listener => {
                let (socket, _) = self.listener.accept()?;
                return Stub::meet(socket).map_or(Ok(()), |(stub, pmi)| self.welcome(stub, pmi));
            }
            Source::Root => self.root.words.forward(),
            Source::Words(link) => self.proxies.get_mut(&link).expect(known).daemon.words.forward(),
            Source::Port(link) => return self.proxies.get_mut(&link).expect(known).accept(),
            Source::Near(link) => self.proxies.get_mut(&link).expect(known).near.exchange(),
            Source::Far(link) => self.proxies.get_mut(&link).expect(known).connect().exchange(),
            Source::Rank(process) => self.seats.get_mut(&process).expect(known).wire.exchange(),
            Source::Stub(process) => {
                self.seats.get_mut(&process).expect(known).stub.has_ended = true
            }
        }
        Ok(())
    }

    fn read_notice(&mut self) -> io::Result<()> {
        let mut notice = Notice::default();
        self.notices
            .read_exact(&mut notice)
            .map_err(|_| io::Error::other("the keeper process has died"))?;
        let (number, status) = read_notice(notice);
        let proxies = self.proxies.values_mut().map(|proxy| &mut proxy.daemon);
        let mut daemons = proxies.chain([&mut self.root]);
        daemons
            .find(|daemon| daemon.number == number)
            .map(|daemon| daemon.exit.get_or_insert(status));
        Ok(())
    }

    fn welcome(&mut self, mut stub: Stub, pmi: Option<std::os::fd::OwnedFd>) -> io::Result<()> {
        self.lookout.set_aside(stub.pid);
        let Role::Rank(job, app) = Role::of(Path::new(&stub.greeting.argv[0])) else {
            let number = ProcessId(self.proxies.len() as u32 + 1);
            let start = |argv| Daemon::start(&mut self.keeper, number, argv, self.passes_on);
            let proxy = Proxy::new(stub, start)?;
            let nodes = self.names.nodes.max(1);
            let mut links = (proxy.node.0 % nodes..).step_by(nodes as usize).map(NodeId);
            let link = links.find(|link| !self.proxies.contains_key(link)).expect("numbers abound");
            self.proxies.insert(link, proxy);
            self.summoned.insert(link);
            return Ok(());
        };
        let parent = |&pid: &i32| Some(Process::new(pid).ok()?.stat().ok()?.ppid);
        let proxy_of = |pid| {
            let mut proxies = self.proxies.values();
            proxies.find(|proxy| proxy.daemon.pid == pid)
        };
        let mut ancestors = std::iter::successors(Some(stub.pid), parent);
        let ours = ancestors.find(|&pid| pid == self.keeper.pid() || proxy_of(pid).is_some());
        let maker = pmi
            .as_ref()
            .and_then(|pmi| socket_peercred(pmi).ok())
            .map(|peer| peer.pid.as_raw_pid());
        let origin =
            ours.and_then(proxy_of).map_or(Origin::Daemon(maker), |proxy| Origin::Node(proxy.node));
        if ours.is_some() {
            stub.trace();
        } else {
            self.is_shared = true;
            maker.into_iter().for_each(|maker| _ = self.lookout.watch(maker, false));
        }
        self.lacks_pmi |= pmi.is_none();
        let wire = pmi.map_or_else(Wire::refused, Wire::new);
        self.newcomers.push(Seat { stub, wire, job, app, origin, is_buried: false });
        Ok(())
    }
}

fn readable(fd: Option<&impl AsFd>) -> Option<PollFd<'_>> {
    fd.map(|fd| PollFd::new(fd, PollFlags::IN))
}
