//! A simulated process's end of its connection: the client, with the cluster's checks around it.
//! Scripts and async ranks both call through this.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use pmisim_proto::client::{Client, Error, Hello, Pending, next_write, read_replies};
use pmisim_proto::server::{Awaited, Lane, Wait};
use pmisim_proto::wire::{Decoder, Frame, Quoted, Wire};
use pmisim_proto::{Answer, Call, Envelope, ProcessId, Reply, Request, Settings};

use crate::oracle::Ticket;
use crate::{Activity, Input, Launch, Port, Verdict};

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
    pub loose_ends: &'t mut LooseEnds,
}

/// What flawed clients have left undone. It is kept for all ranks together, so that sound ones pay
/// nothing for it.
#[derive(Debug, Default)]
pub(crate) struct LooseEnds {
    /// The rest of each request that is partly written, by the token of its timer.
    unwritten: BTreeMap<(ProcessId, u64), Vec<u8>>,
    timers: u64,
    /// The last bytes that each process has read and lost.
    lost: BTreeMap<ProcessId, Vec<u8>>,
}

/// Sets the timers of unfinished writes apart from those of ranks.
const WRITE_TIMER: u64 = 1 << 63;

impl LooseEnds {
    pub fn note_lost(&mut self, process: ProcessId, lost: Option<Vec<u8>>) {
        if let Some(lost) = lost {
            self.lost.insert(process, lost);
        }
    }

    /// The waits for replies that have come and been lost, of which the server knows nothing.
    pub fn waits(&self, activity: impl Fn(ProcessId) -> Activity) -> Vec<Wait> {
        let wait = |(&process, lost): (&ProcessId, &Vec<u8>)| {
            let Activity::Calling { call, .. } = activity(process) else { return None };
            let why = format!(
                "the client takes one read for one reply, and lost {}, which came with another",
                Quoted(lost)
            );
            let (place, waiting) = (call.to_string(), vec![process]);
            Some(Wait { call, place, waiting, on: Awaited::Ignored(why) })
        };
        self.lost.iter().filter_map(wait).collect()
    }
}

impl Turn<'_, '_, '_> {
    /// Writes the request in `out`, or as much of it as the client writes at once.
    #[inline]
    fn write(&mut self, call: Call, wire: Wire) {
        let length = next_write(self.out, call, wire, self.port.settings);
        if !self.loose_ends.unwritten.is_empty() {
            self.check_crossing(call);
        }
        self.port.send(self.process, call, &self.out[..length]);
        if length < self.out.len() {
            self.write_later(self.out[length..].to_vec());
        }
    }

    #[cold]
    fn write_later(&mut self, rest: Vec<u8>) {
        self.loose_ends.timers += 1;
        let token = WRITE_TIMER | self.loose_ends.timers;
        self.loose_ends.unwritten.insert((self.process, token), rest);
        self.port.nudge(self.process, token);
    }

    /// Goes on with a request, if `input` is its timer.
    #[inline]
    pub fn resume_write(&mut self, input: Input<'_>) {
        if let Input::Wake(token) = input
            && let Some(mut part) = self.loose_ends.unwritten.remove(&(self.process, token))
        {
            let rest =
                part.split_off(next_write(&part, Call::Spawn, Wire::One, self.port.settings));
            // Faults have met the request at its first write.
            self.port.network.send(Lane::Request(self.process), Call::Other, &part, self.port.jobs);
            if !rest.is_empty() {
                self.write_later(rest);
            }
        }
    }

    /// What the server makes of mixed requests is only an echo of this.
    #[cold]
    fn check_crossing(&mut self, call: Call) {
        let own = (self.process, 0)..=(self.process, u64::MAX);
        if self.loose_ends.unwritten.range(own).next().is_some() {
            let text = format!(
                "wrote a {call} request into the middle of another thread's spawn, as its \
                 client has no lock"
            );
            self.port.fail(self.process, Verdict::Error, text);
        }
    }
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
        turn.write(pending.call(), self.client.wire());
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
            turn.write(flight.pending.call(), self.client.wire());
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
    /// Gives the process a turn. Returns the bytes that its client has lost.
    #[inline]
    pub fn pump(
        &mut self,
        input: Input<'_>,
        settings: &Settings,
        reader: &mut impl Reader,
    ) -> Option<Vec<u8>> {
        let bytes = if let Input::Bytes(bytes) = input { bytes } else { &[] };
        self.closed |= input == Input::Closed;
        let mut reading = reader.run();
        let fed = if reading {
            read_replies(&mut self.decoder, bytes, settings, |frame| {
                reader.take(Ok(frame));
                reading = reader.run();
                if reading { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })
        } else if bytes.is_empty() {
            Ok(None)
        } else {
            self.decoder.hold(bytes).map(|()| None)
        };
        let lost = fed.unwrap_or_else(|error| {
            (self.decoder, self.closed) = (Decoder::default(), true);
            reader.take(Err(Error::Wire(error)));
            reading = reader.run();
            None
        });
        while reading && self.closed {
            reader.take(Err(Error::Closed));
            reading = reader.run();
        }
        lost
    }
}
