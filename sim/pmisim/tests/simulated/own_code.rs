//! Users' own clients and servers.

use std::io;
use std::time::Duration;

use pmisim::tokio::{Process, run_client, run_server};
use pmisim::{Links, Outcome, Rank, Scenario, Server, SweepError, Verdict, sweep};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::{sleep, timeout};

use crate::scenario;

const INIT: &str = "init pmi_version=1 pmi_subversion=1";

async fn call(stream: &mut BufReader<DuplexStream>, request: &str) -> io::Result<()> {
    stream.write_all(format!("cmd={request}\n").as_bytes()).await?;
    match stream.read_line(&mut String::new()).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

async fn meet(process: Process) -> io::Result<()> {
    let mut stream = BufReader::new(process.pmi);
    for request in [INIT, "barrier_in", "finalize"] {
        call(&mut stream, request).await?;
    }
    Ok(())
}

fn under(fault: &str) -> Scenario {
    Scenario::new(3).nodes(2).fault(fault).unwrap()
}

#[test]
fn a_client_meets_faults_and_explanations_as_a_script_does() {
    for (fault, verdict, cause) in [
        ("drop rank=2 before=barrier", Verdict::Hang, "request of rank 2 was dropped"),
        ("kill rank=1 before=barrier", Verdict::Crash, "rank 1"),
        ("close-fd rank=1", Verdict::Error, "rank 1"),
        ("hold rank=0 before=barrier until='rank=1 before=finalize'", Verdict::Pass, "3 ranks"),
    ] {
        sweep(&under(fault).expect(verdict, cause), 20, |run| run_client(run, meet)).unwrap();
    }
}

#[test]
fn a_clients_timers_run_on_the_clusters_clock() {
    let impatient = |process| async { timeout(Duration::from_secs(60), meet(process)).await? };
    let run = |fault| run_client(&under(fault), impatient).unwrap();

    run("delay rank=2 before=barrier by=59s").assert(Verdict::Pass, "");
    run("delay rank=2 before=barrier by=61s").assert(Verdict::Error, "timed out");
    run("drop rank=2 before=barrier").assert(Verdict::Error, "timed out");
}

#[test]
fn a_heartbeat_leaves_a_hang_unproved() {
    let beating = |process| async {
        tokio::spawn(async {
            loop {
                sleep(Duration::from_millis(1)).await;
            }
        });
        meet(process).await
    };
    let run = |fault| run_client(&under(fault), beating).unwrap();

    run("delay rank=2").assert(Verdict::Pass, "");
    run("drop rank=2 before=barrier").assert(Verdict::Unknown, "rank 2 was dropped");
}

#[test]
fn an_unbiased_select_is_caught_and_named() {
    let fickle = |process: Process| async {
        for _ in 0..32 {
            let pause = tokio::select! { () = async {} => 1, () = async {} => 50 };
            sleep(Duration::from_millis(pause)).await;
        }
        meet(process).await
    };

    let error = sweep(&Scenario::new(16), 1, |run| run_client(run, fickle)).unwrap_err();

    assert!(matches!(error, SweepError::NotDeterministic { .. }), "{error}");
    assert!(error.to_string().contains("`biased;`"), "{error}");
}

/// Answers each line with this, whatever it asks.
struct Parrot(&'static str);

impl Server for Parrot {
    fn handle_bytes(&mut self, rank: Rank, bytes: &[u8], links: &mut Links<'_, '_, '_>) {
        assert_ne!(bytes, b"cmd=poison\n");
        if bytes != b"cmd=barrier_in\n" {
            links.send(rank, self.0.as_bytes());
        }
    }
}

fn against_parrot(steps: &str) -> Outcome {
    scenario(&format!("n = 2\nsteps = [{steps}]"))
        .run_against(Parrot("cmd=finalize_ack\n"))
        .unwrap()
}

#[test]
fn a_state_machine_serves_scripted_ranks() {
    against_parrot("'v1 cmd=finalize', 'expect finalize_ack'").assert(Verdict::Pass, "2 ranks");
    against_parrot("'init'").assert(Verdict::Error, "failed in `init`");
    against_parrot("'v1 cmd=poison'").assert(Verdict::Assertion, "the root failed an assertion");
    against_parrot("'v1 cmd=barrier_in'").assert(Verdict::Hang, "the server has not answered");
}

#[test]
fn a_tokio_server_that_fails_is_blamed_and_not_its_ranks() {
    let server = |connections: Vec<DuplexStream>| async move {
        sleep(Duration::from_secs(1)).await;
        drop(connections);
        Err("out of memory")
    };

    let outcome = run_server(&pmisim::built_in("exchange").unwrap(), server).unwrap();

    outcome.assert(Verdict::Error, "the root failed: out of memory");
}

#[test]
fn a_scenario_without_steps_tests_no_server() {
    assert!(Scenario::new(2).run_against(Parrot("")).is_err());
}

#[test]
fn a_server_may_write_or_fail_before_the_ranks_start() {
    let greeter = |mut connections: Vec<DuplexStream>| async move {
        for connection in &mut connections {
            connection.write_all(b"cmd=hello\n").await?;
        }
        io::Result::Ok(())
    };
    let readers = scenario("n = 4\nnodes = 4\nsteps = ['read', 'expect hello']");

    sweep(&readers, 20, |run| run_server(run, greeter)).unwrap();
    run_server(&readers, |_| async { Err("no port") }).unwrap().assert(Verdict::Error, "no port");
}

#[test]
fn a_server_sees_ranks_end_and_a_failure_in_its_clean_up_counts() {
    let server = |connections: Vec<DuplexStream>| async move {
        for connection in connections {
            BufReader::new(connection).read_line(&mut String::new()).await?;
        }
        sleep(Duration::from_secs(1)).await;
        Err(io::Error::other("a leak"))
    };

    let outcome = run_server(&scenario("n = 2\nsteps = ['sleep 1']"), server).unwrap();

    outcome.assert(Verdict::Wrong, "the root failed: a leak");
}

#[test]
fn a_client_that_polls_for_ever_is_stopped() {
    let poller = |process: Process| async {
        let mut stream = BufReader::new(process.pmi);
        while call(&mut stream, "get_maxes").await.is_ok() {}
        io::Result::Ok(())
    };

    run_client(&Scenario::new(1), poller).unwrap().assert(Verdict::Unknown, "250000 writes");
}

#[test]
fn a_panic_in_a_clients_task_counts_although_nobody_awaits_it() {
    let careless = |process| async {
        tokio::spawn(async { panic!("no address") });
        meet(process).await
    };
    let expected = Scenario::new(2).expect(Verdict::Crash, "a rank spawned panicked: no address");

    sweep(&expected, 5, |run| run_client(run, careless)).unwrap();
    run_client(&Scenario::new(2), meet).unwrap().assert(Verdict::Pass, "2 ranks");
}

#[test]
fn a_panic_in_a_servers_task_counts_even_after_the_last_rank() {
    let server = |connections: Vec<DuplexStream>| async move {
        tokio::spawn(async move {
            sleep(Duration::from_secs(3)).await;
            assert!(connections.is_empty());
        });
        io::Result::Ok(())
    };

    let outcome = run_server(&scenario("n = 2\nsteps = ['sleep 1']"), server).unwrap();

    outcome.assert(Verdict::Assertion, "a task that the server spawned failed an assertion");
}

#[test]
fn a_tasks_panic_does_not_hide_the_failure_that_it_follows() {
    let client = |process: Process| async {
        let (alive, gone) = tokio::sync::oneshot::channel::<()>();
        tokio::spawn(async { gone.await.unwrap() });
        let _alive = alive;
        meet(process).await
    };
    let direct = |_| async {
        tokio::task::yield_now().await;
        assert_eq!(1 + 1, 3);
        io::Result::Ok(())
    };

    let killed = run_client(&under("kill rank=1 before=barrier"), client).unwrap();

    killed.assert(Verdict::Crash, "rank 1");
    run_client(&Scenario::new(1), direct).unwrap().assert(Verdict::Assertion, "rank 0 failed");
}
