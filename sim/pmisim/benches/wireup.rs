//! Runs a second of the `wireup` scenario through the library, each with a new seed.

use criterion::{BenchmarkId, Criterion, Throughput};
use pmisim::Verdict;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("wireup");
    group.throughput(Throughput::Elements(1));
    for (ranks, ppn, samples) in [(16, 4, 100), (1024, 64, 100), (131_072, 64, 10)] {
        let mut scenario = pmisim::built_in("wireup").expect("it is built in");
        (scenario.n, scenario.ppn) = (ranks, Some(ppn));
        group.sample_size(samples).bench_function(BenchmarkId::from_parameter(ranks), |bencher| {
            bencher.iter(|| {
                scenario.seed += 1;
                assert_eq!(scenario.run().expect("its sizes are valid").verdict, Verdict::Pass);
            });
        });
    }
    group.finish();
    criterion.final_summary();
}
