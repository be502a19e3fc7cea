//! A simulated process's end of its connection: the client, with the cluster's checks around it.
//! Scripts and async ranks both call through this.

use std::ops::ControlFlow;

use pmisim_proto::client::{Client, Error, Hello, Pending};
use pmisim_proto::server::Lane;
use pmisim_proto::wire::{Decoder, Frame};
use pmisim_proto::{Answer, Call, Envelope, ProcessId, Reply, Request};

use crate::oracle::Ticket;
use crate::{Input, Launch, Port, Verdict};

/// What a rank can ask of its client.
#[derive(Debug)]
pub(crate) enum Operation<'a> {
    Init(Hello),
    Call(Request<'a>),
    /// A put or a get in the binary encoding.
    Binary(Request<'a>),
}

/// A call that awaits its reply.
#[derive(Debug)]
pub(crate) struct Flight {
    pending: Pending,
    ticket: Ticket,
    opens: bool,
}

#[derive(Debug)]
pub(crate) struct Caller {
    pub client: Client,
    pub link: Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Open,
    Closed,
    /// There is no `PMI_FD`, so the process takes itself for a whole job.
    Unknown,
}

/// One process's turn: who it is, where it acts, and a buffer to write requests in.
pub(crate) struct Turn<'t, 'p, 'a> {
    pub process: ProcessId,
    pub port: &'t mut Port<'p, 'a>,
    pub out: &'t mut Vec<u8>,
}

impl Flight {
    pub fn call(&self) -> Call {
        self.pending.call()
    }

    /// Which of some numbered calls a reply is for: the oldest that accepts it.
    #[inline]
    pub fn recipient<'f>(
        flights: impl Iterator<Item = (usize, &'f Self)>,
        envelope: Envelope<'_>,
        reply: &Reply<'_>,
    ) -> Option<usize> {
        let accepting = flights.filter(|(_, flight)| flight.pending.accepts(envelope, reply));
        accepting.min_by_key(|(_, flight)| flight.pending.serial()).map(|(number, _)| number)
    }
}

impl Caller {
    /// Reads the environment as a PMI library does.
    #[inline]
    pub fn new(launch: &Launch<'_>) -> Self {
        let link = match launch.changed("PMI_FD") {
            Some(None) => Link::Unknown,
            Some(Some(_)) => Link::Closed,
            None if launch.close_fd => Link::Closed,
            None => Link::Open,
        };
        let believed = launch.believed();
        Self { client: Client::new(believed.rank, believed.size, launch.jobid().as_deref()), link }
    }

    #[inline]
    pub fn begin(
        &mut self,
        operation: Operation<'_>,
        turn: &mut Turn<'_, '_, '_>,
    ) -> Result<Flight, Error> {
        if self.link != Link::Open {
            return Err(self.fail_unconnected(turn));
        }
        turn.out.clear();
        let (opens, mut ticket) = (matches!(operation, Operation::Init(_)), Ticket::Nothing);
        let settings = turn.port.settings;
        let pending = match operation {
            Operation::Init(hello) => self.client.init(hello, settings, turn.out)?,
            Operation::Call(request) => {
                self.client.admit(&request, settings)?;
                ticket = turn.port.observe(turn.process, &request);
                self.client.call(request, settings, turn.out)?
            }
            Operation::Binary(mut request) => {
                let pending = match &request {
                    Request::Put { key, value, .. } => {
                        self.client.put_binary(key, value, settings, turn.out)?
                    }
                    Request::Get { kvsname, key } => {
                        self.client.admit(&request, settings)?;
                        self.client.get_binary(kvsname, key, turn.out)
                    }
                    _ => unreachable!("only puts and gets are binary"),
                };
                // The data is not what the key itself holds, so it is checked under another name.
                if let Request::Put { key, .. } | Request::Get { key, .. } = &mut request {
                    key.to_mut().push(0);
                }
                ticket = turn.port.observe(turn.process, &request);
                pending
            }
        };
        turn.port.send(turn.process, pending.call(), turn.out);
        Ok(Flight { pending, ticket, opens })
    }

    #[cold]
    fn fail_unconnected(&self, turn: &mut Turn<'_, '_, '_>) -> Error {
        let size = turn.port.jobs().identity(turn.process).size;
        if self.link == Link::Unknown && size > 1 {
            turn.port.fail(
                turn.process,
                Verdict::Wrong,
                format!("has no PMI_FD, so it runs as a singleton in a job of {size}"),
            );
        }
        Error::Closed
    }

    /// Takes a reply that `flight` accepts, and gives the call's result if that ends it.
    #[inline(always)]
    pub fn advance<'r>(
        &mut self,
        flight: &mut Flight,
        answer: Answer<'r>,
        turn: &mut Turn<'_, '_, '_>,
    ) -> Option<Result<Answer<'r>, Error>> {
        turn.out.clear();
        let result = self.client.handle_reply(&mut flight.pending, answer, turn.out);
        if !turn.out.is_empty() {
            turn.port.network.delay(Lane::Request(turn.process), flight.pending.pause());
            turn.port.send(turn.process, flight.pending.call(), turn.out);
        }
        let result = result?;
        match &result {
            Ok(_) if flight.opens => turn.port.check_identity(turn.process, self.client.identity()),
            Ok(answer) => turn.port.check(turn.process, flight.ticket, answer),
            Err(_) => {}
        }
        Some(result)
    }
}

/// A process as its [`Inbox`] sees it.
pub(crate) trait Reader {
    /// Runs until every thread is blocked, and says whether one of them reads.
    fn run(&mut self) -> bool;

    /// Takes the next message, or the reason why none will come.
    fn take(&mut self, message: Result<Frame<'_>, Error>);
}

/// A socket's receive buffer. What comes while no thread reads stays there until one does.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    decoder: Decoder,
    closed: bool,
}

impl Inbox {
    /// Gives the process a turn.
    #[inline]
    pub fn pump(&mut self, input: Input<'_>, reader: &mut impl Reader) {
        let bytes = if let Input::Bytes(bytes) = input { bytes } else { &[] };
        self.closed |= input == Input::Closed;
        let mut reading = reader.run();
        let fed = if reading {
            self.decoder.feed(bytes, |frame| {
                reader.take(Ok(frame));
                reading = reader.run();
                if reading { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })
        } else if bytes.is_empty() {
            Ok(())
        } else {
            self.decoder.hold(bytes)
        };
        if let Err(error) = fed {
            (self.decoder, self.closed) = (Decoder::default(), true);
            reader.take(Err(Error::Wire(error)));
            reading = reader.run();
        }
        while reading && self.closed {
            reader.take(Err(Error::Closed));
            reading = reader.run();
        }
    }
}
