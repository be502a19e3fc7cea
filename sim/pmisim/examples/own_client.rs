//! Finds a planted bug in a PMI-1 client: it takes one read for one reply.
//!
//! Run it with `cargo run --example own_client`.

use std::error::Error;
use std::time::Duration;

use pmisim::tokio::{Process, run_client};
use pmisim::{Scenario, SweepError, sweep};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

struct Client {
    stream: BufReader<DuplexStream>,
    has_bug: bool,
}

impl Client {
    /// Sends a request, and gives the reply's last field.
    async fn call(&mut self, request: &str) -> Result<String, Box<dyn Error>> {
        self.stream.write_all(format!("cmd={request}\n").as_bytes()).await?;
        let mut reply = Vec::with_capacity(2048);
        let read = async {
            if self.has_bug {
                self.stream.read_buf(&mut reply).await
            } else {
                self.stream.read_until(b'\n', &mut reply).await
            }
        };
        tokio::time::timeout(Duration::from_secs(30), read).await??;
        let reply = String::from_utf8(reply)?;
        Ok(reply.trim_end().rsplit_once('=').ok_or("the reply has no field")?.1.to_owned())
    }
}

async fn rank(process: Process, has_bug: bool) -> Result<(), Box<dyn Error>> {
    let rank = &process.env["PMI_RANK"];
    let mut client = Client { stream: BufReader::new(process.pmi), has_bug };
    client.call("init pmi_version=1 pmi_subversion=1").await?;
    let job = client.call("get_my_kvsname").await?;
    client.call(&format!("put kvsname={job} key=address-{rank} value=port-{rank}")).await?;
    client.call("barrier_in").await?;
    assert_eq!(client.call(&format!("get kvsname={job} key=address-0")).await?, "port-0");
    client.call("finalize").await.map(drop)
}

/// A stream may cut a reply anywhere, so a correct client passes under `split`.
fn test(has_bug: bool) -> Result<(), SweepError> {
    let scenario =
        Scenario::new(4).nodes(2).model("hydra-4.0.3")?.fault("split rank=3 after=get")?;
    sweep(&scenario, 100, |scenario| run_client(scenario, move |process| rank(process, has_bug)))
}

fn main() -> Result<(), SweepError> {
    println!("{}", test(true).expect_err("the sweep finds the bug"));
    test(false)
}

#[test]
fn the_bug_is_found_and_the_fix_holds() {
    assert!(test(true).unwrap_err().to_string().contains("rank 3 failed"));
    test(false).unwrap();
}
