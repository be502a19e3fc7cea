//! The simulator's end of a stream that user code holds.

use std::fmt::Display;

use pmisim_engine::{judge_panic, printable};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use crate::Verdict;

/// Room for any usual message, which faults then meet whole.
const READ_SIZE: usize = 8192;

/// What user code has done on, or as, the connection of this number.
pub(super) type Deed = (u32, Act);

pub(super) enum Act {
    Wrote(Vec<u8>),
    Closed,
    Ended(Result<(), (Verdict, String)>),
    /// A task that it has spawned. Tokio does not tell who spawned a task, so the number is void.
    TaskPanicked(Verdict, String),
}

/// Takes bytes for user code to read. Dropping it ends the stream.
pub(super) type Inlet = UnboundedSender<Vec<u8>>;

pub(super) struct Pump {
    number: u32,
    stream: DuplexStream,
    inbox: UnboundedReceiver<Vec<u8>>,
}

/// The user's end, and ours. A write never blocks, as a socket's buffer holds any PMI message.
pub(super) fn connect(number: u32) -> (DuplexStream, Inlet, Pump) {
    let ((theirs, stream), (inlet, inbox)) = (tokio::io::duplex(usize::MAX), unbounded_channel());
    (theirs, inlet, Pump { number, stream, inbox })
}

impl Pump {
    /// Carries bytes both ways until `end` comes, which it reports after all that was written.
    pub async fn run(mut self, end: impl Future<Output = Act>, deeds: UnboundedSender<Deed>) {
        let (mut end, mut reads, mut writes) = (std::pin::pin!(end), true, true);
        loop {
            let mut bytes = Vec::with_capacity(READ_SIZE);
            tokio::select! {
                biased;
                _ = self.stream.read_buf(&mut bytes), if reads => {
                    reads = !bytes.is_empty();
                    let act = if reads { Act::Wrote(bytes) } else { Act::Closed };
                    _ = deeds.send((self.number, act));
                }
                act = &mut end => return drop(deeds.send((self.number, act))),
                bytes = self.inbox.recv(), if writes => {
                    writes = bytes.is_some();
                    _ = match bytes {
                        Some(bytes) => self.stream.write_all(&bytes).await,
                        None => self.stream.shutdown().await,
                    };
                }
            }
        }
    }
}

pub(super) async fn ending<E: Display>(task: JoinHandle<Result<(), E>>) -> Act {
    Act::Ended(match task.await.map_err(|error| error.try_into_panic()) {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => Err((Verdict::Error, printable(&format!("failed: {error}")))),
        Err(Ok(panic)) => Err(judge_panic(&*panic)),
        // Only a kill cancels it, and the cluster has noted that.
        Err(Err(_)) => return std::future::pending().await,
    })
}
