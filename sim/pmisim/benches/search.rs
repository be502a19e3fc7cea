//! Campaigns on one core, shrinking and exploration, through the library.

use criterion::{Criterion, Throughput};
use pmisim::Scenario;
use pmisim::search::{Campaign, Exploration, FaultKinds};

const SEEDS: u64 = 4000;

fn main() -> Result<(), pmisim::InputError> {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let (wireup, mut exchange) = (pmisim::built_in("wireup")?, pmisim::built_in("exchange")?);

    let mut group = criterion.benchmark_group("campaign");
    group.throughput(Throughput::Elements(SEEDS));
    for (name, campaign) in [
        ("wireup-none", Campaign::new(&wireup).inject(FaultKinds::NONE)),
        ("wireup-legal", Campaign::new(&wireup)),
        ("generated-all", Campaign::generated(&Scenario::new(1)).inject(FaultKinds::ALL)),
    ] {
        let campaign = campaign.jobs(1).seeds(SEEDS);
        group.bench_function(name, |bencher| {
            bencher.iter(|| campaign.run(Scenario::run).expect("it can run").assert_clean());
        });
    }
    group.finish();

    let mut race = pmisim::built_in("mpich-fence-not-barrier")?;
    race.n = 64;
    let campaign = Campaign::new(&race.expect(pmisim::Verdict::Pass, "")).jobs(1).seeds(1);
    criterion.bench_function("shrink-64", |bencher| {
        bencher.iter(|| {
            assert!(campaign.run(Scenario::run).expect("it can run").findings[0].is_shrunk)
        });
    });

    (exchange.n, exchange.nodes) = (64, Some(8));
    let exploration = Exploration::new(&exchange);
    criterion.bench_function("explore-8x8", |bencher| {
        bencher.iter(|| assert!(exploration.run(Scenario::run).expect("it can run").is_complete()));
    });
    criterion.final_summary();
    Ok(())
}
