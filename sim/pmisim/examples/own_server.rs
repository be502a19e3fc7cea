//! Finds a planted bug in a PMI-1 server: it commits puts on a timer, which a barrier can overtake.
//!
//! Run it with `cargo run --example own_server`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use pmisim::tokio::run_server;
use pmisim::{SweepError, sweep};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::Barrier;
use tokio::task::{JoinSet, spawn_local};

const COMMIT_DELAY: Duration = Duration::from_millis(8);

struct Job {
    keys: RefCell<BTreeMap<String, String>>,
    barrier: Barrier,
    has_bug: bool,
}

async fn answer(request: &str, job: &Rc<Job>) -> String {
    let fields: BTreeMap<_, _> = request.split(' ').filter_map(|f| f.split_once('=')).collect();
    match fields["cmd"] {
        "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
        "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
        "get_appnum" => "appnum appnum=0".into(),
        "get_my_kvsname" => "my_kvsname kvsname=job".into(),
        "put" => {
            let (key, value, shared) = (fields["key"].into(), fields["value"].into(), job.clone());
            let commit = spawn_local(async move {
                tokio::time::sleep(COMMIT_DELAY).await;
                shared.keys.borrow_mut().insert(key, value);
            });
            if !job.has_bug {
                commit.await.expect("a commit does not panic");
            }
            "put_result rc=0".into()
        }
        "barrier_in" => {
            job.barrier.wait().await;
            "barrier_out".into()
        }
        "get" => match job.keys.borrow().get(fields["key"]) {
            Some(value) => format!("get_result rc=0 value={value}"),
            None => "get_result rc=-1 msg=not_found".into(),
        },
        "finalize" => "finalize_ack".into(),
        other => panic!("unknown command {other}"),
    }
}

async fn serve(connections: Vec<DuplexStream>, has_bug: bool) -> io::Result<()> {
    let barrier = Barrier::new(connections.len());
    let (job, mut tasks) =
        (Rc::new(Job { keys: RefCell::default(), barrier, has_bug }), JoinSet::new());
    for connection in connections {
        let (job, mut lines) = (job.clone(), BufReader::new(connection).lines());
        tasks.spawn_local(async move {
            while let Some(request) = lines.next_line().await? {
                let reply = format!("cmd={}\n", answer(&request, &job).await);
                lines.get_mut().write_all(reply.as_bytes()).await?;
            }
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect()
}

fn test(has_bug: bool) -> Result<(), SweepError> {
    let scenario = pmisim::built_in("exchange")?;
    sweep(&scenario, 300, |scenario| run_server(scenario, move |ranks| serve(ranks, has_bug)))
}

fn main() -> Result<(), SweepError> {
    println!("{}", test(true).expect_err("the sweep finds the bug"));
    test(false)
}

#[test]
fn the_bug_is_found_and_the_fix_holds() {
    assert!(test(true).unwrap_err().to_string().contains("not_found"));
    test(false).unwrap();
}
