//! Ranks written as async Rust.

use std::time::Duration;

use pmisim::{App, CallError, JobId, Pmi, Rank, Spawn, Verdict, Version};

use crate::exchange;

async fn swap_addresses(pmi: Pmi) -> Result<(), CallError> {
    let (rank, size) = (pmi.rank().0, pmi.size());
    let address = |rank: u32| [[0; 700], [rank as u8; 700]].concat();
    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
    pmi.init(Version::V2).await?;
    pmi.put_binary(format!("bc-{rank}"), address(rank)).await?;
    pmi.barrier().await?;
    let both = tokio::try_join!(
        pmi.get_binary(format!("bc-{left}")),
        pmi.get_binary(format!("bc-{right}"))
    )?;
    assert_eq!(both, (address(left), address(right)));
    pmi.finalize().await
}

#[test]
fn joined_calls_run_as_threads_on_one_connection() {
    let outcome = exchange(&["split after=get"]).run_async(swap_addresses).unwrap();

    assert_eq!(outcome.verdict, Verdict::Pass, "{outcome}");
}

#[test]
fn async_ranks_meet_the_same_faults_and_get_the_same_explanation() {
    let hang = exchange(&["drop rank=2 before=barrier"]).run_async(swap_addresses).unwrap();
    let error = exchange(&["disconnect rank=1 after=barrier"]).run_async(swap_addresses).unwrap();

    assert_eq!(hang.summary, exchange(&["drop rank=2 before=barrier"]).run().unwrap().summary);
    assert_eq!((error.verdict, error.culprits), (Verdict::Error, vec![Rank(1)]));
}

#[test]
fn a_panic_is_a_verdict() {
    let run = |fail: fn(u32)| {
        exchange(&[]).run_async(|pmi| async move { Ok(()).map(|()| fail(pmi.rank().0)) }).unwrap()
    };

    let (assertion, crash) =
        (run(|rank| assert_ne!(rank, 2)), run(|rank| _ = [0; 3].as_slice()[rank as usize]));

    assert_eq!((assertion.verdict, assertion.culprits), (Verdict::Assertion, vec![Rank(2)]));
    assert_eq!((crash.verdict, crash.culprits), (Verdict::Crash, vec![Rank(3)]));
}

#[test]
fn spawned_ranks_run_the_same_function() {
    let outcome = exchange(&[]).run_async(|pmi| async move {
        pmi.init(Version::V1_1).await?;
        if pmi.job() != JobId(0) {
            assert_eq!(pmi.get("port").await?, b"p");
        } else if pmi.rank() == Rank(0) {
            let apps = vec![App { size: 3, ..App::default() }];
            pmi.spawn(Spawn { apps, preput: vec![("port".into(), "p".into())] }).await?;
        }
        pmi.finalize().await
    });

    assert_eq!(outcome.unwrap().summary, "7 ranks in 2 jobs finished");
}

#[test]
fn a_rank_that_never_stops_is_unknown_not_hung() {
    let outcome = exchange(&[]).run_async(|pmi| async move {
        loop {
            pmi.sleep(Duration::from_secs(3600)).await;
        }
    });

    assert_eq!(outcome.unwrap().verdict, Verdict::Unknown);
}
