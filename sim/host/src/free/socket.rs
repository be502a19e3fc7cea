//! Carries one process's PMI bytes, however the socket cuts reads and writes.

use std::time::Duration;

use pmisim_proto::{ProcessId, Status};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{Sender, UnboundedReceiver};
use tokio::time::{Instant, sleep_until};

/// How long the end of a stream waits for the exit that usually comes with it, and the reverse.
const LINGER: Duration = Duration::from_millis(100);
/// Reading pauses while this many bytes of replies wait to be written.
const MAX_BACKLOG: usize = 1 << 20;

/// What the cluster's loop tells a connection.
#[derive(Debug)]
pub(super) enum Order {
    Write(Vec<u8>),
    Close,
    Exited(Status),
}

/// What a connection tells the loop. An exit comes after the process's last bytes.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum News {
    Wrote(Vec<u8>),
    Closed,
    Exited(Status),
}

pub(super) async fn carry(
    stream: impl AsyncRead + AsyncWrite,
    process: ProcessId,
    mut orders: UnboundedReceiver<Order>,
    news: Sender<(ProcessId, News)>,
) -> Option<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (mut backlog, mut buffer) = (Vec::new(), vec![0; 4096]);
    let (mut exit, mut deadline, mut ended, mut closing) = (None, None, false, false);
    let (soon, tell) = (|| Some(Instant::now() + LINGER), |item| news.send((process, item)));
    while !(ended && exit.is_some() || closing && backlog.is_empty()) {
        tokio::select! {
            biased;
            order = orders.recv() => match order? {
                Order::Write(bytes) => backlog.extend(bytes),
                Order::Close => closing = true,
                Order::Exited(status) => (exit, deadline) = (Some(status), soon()),
            },
            written = writer.write(&backlog), if !backlog.is_empty() => match written {
                Ok(length) => _ = backlog.drain(..length),
                Err(_) => backlog.clear(),
            },
            got = reader.read(&mut buffer), if !ended && backlog.len() < MAX_BACKLOG => match got {
                Ok(length @ 1..) => tell(News::Wrote(buffer[..length].to_vec())).await.ok()?,
                _ => (ended, deadline) = (true, soon()),
            },
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => break,
        }
    }
    drop((reader, writer));
    if ended && exit.is_none() {
        tell(News::Closed).await.ok()?;
    }
    while exit.is_none() {
        exit = if let Order::Exited(status) = orders.recv().await? { Some(status) } else { None };
    }
    tell(News::Exited(exit?)).await.ok()
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;
    use tokio_test::io::Builder;

    use super::*;

    /// Plays `stream` against a loop that gives each order once so much news has come.
    async fn play(stream: impl AsyncRead + AsyncWrite, script: Vec<(usize, Order)>) -> Vec<News> {
        let ((orders, ordered), (sender, mut news)) = (mpsc::unbounded_channel(), mpsc::channel(1));
        let cluster = async {
            let (mut heard, mut script) = (Vec::new(), script.into_iter().peekable());
            loop {
                while let Some((_, order)) = script.next_if(|(after, _)| *after == heard.len()) {
                    orders.send(order).unwrap();
                }
                let Some((_, item)) = news.recv().await else { return heard };
                heard.push(item);
            }
        };
        tokio::join!(carry(stream, ProcessId(0), ordered, sender), cluster).1
    }

    fn wrote(text: &str) -> News {
        News::Wrote(text.into())
    }

    #[tokio::test(start_paused = true)]
    async fn partial_reads_and_writes_lose_nothing() {
        let pause = Duration::from_millis(5);
        let mut socket = Builder::new();
        socket.read(b"cmd=get_").wait(pause).read(b"appnum\n");
        socket
            .write(b"cmd=app")
            .wait(pause)
            .write(b"n")
            .write(b"um appnum=0\n")
            .read(b"cmd=finalize\n");
        let reply = Order::Write(b"cmd=appnum appnum=0\n".into());

        let heard =
            play(socket.build(), vec![(2, reply), (3, Order::Exited(Status::SUCCESS))]).await;

        let exit = News::Exited(Status::SUCCESS);
        assert_eq!(heard, [wrote("cmd=get_"), wrote("appnum\n"), wrote("cmd=finalize\n"), exit]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_abort_is_heard_before_the_exit_that_overtook_it() {
        let socket = Builder::new().wait(LINGER / 2).read(b"cmd=abort exitcode=7\n").build();

        let heard = play(socket, vec![(0, Order::Exited(Status::Exited(7)))]).await;

        assert_eq!(heard, [wrote("cmd=abort exitcode=7\n"), News::Exited(Status::Exited(7))]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_process_that_closes_and_lives_on_is_reported_twice() {
        let heard = play(Builder::new().build(), vec![(1, Order::Exited(Status::KILLED))]).await;

        assert_eq!(heard, [News::Closed, News::Exited(Status::KILLED)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_write_does_not_hide_what_the_process_said() {
        let socket = Builder::new()
            .write(b"cmd=")
            .write_error(std::io::ErrorKind::BrokenPipe.into())
            .read(b"bye\n")
            .build();
        let script = vec![
            (0, Order::Write(b"cmd=barrier_out\n".into())),
            (1, Order::Exited(Status::SUCCESS)),
        ];

        assert_eq!(play(socket, script).await, [wrote("bye\n"), News::Exited(Status::SUCCESS)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_is_written_whole_before_the_connection_closes() {
        let socket = Builder::new().write(b"cmd=").wait(LINGER).write(b"barrier_out\n").build();
        let reply = Order::Write(b"cmd=barrier_out\n".into());
        let (orders, ordered) = mpsc::unbounded_channel();
        [reply, Order::Close].into_iter().for_each(|order| orders.send(order).unwrap());

        // The mock panics when it is dropped with bytes still expected.
        let carried = carry(socket, ProcessId(0), ordered, mpsc::channel(1).0);

        assert!(
            tokio::time::timeout(10 * LINGER, carried).await.is_err(),
            "it should await the exit"
        );
    }
}
