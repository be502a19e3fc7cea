//! The built-in workloads make the calls that the real clients were seen to make.

use pmisim::{Scenario, Verdict, sweep};

use crate::trace;

/// A request's command and key. Some clients ask twice for their job's name.
fn calls<'a>(requests: impl Iterator<Item = &'a str>) -> Vec<String> {
    let call = |request: &str| {
        let fields = request[request.find("cmd=").unwrap()..].split([' ', ';', '\\']);
        let kept = fields.filter(|field| field.starts_with("cmd=") || field.starts_with("key="));
        kept.collect::<Vec<_>>().join(" ")
    };
    let mut calls: Vec<_> = requests.map(call).collect();
    calls.dedup_by(|call, last| call == last && call == "cmd=get_my_kvsname");
    calls
}

#[test]
fn each_rank_makes_the_calls_of_its_transcript() {
    for (workload, transcript) in [
        ("mpich-ch3", "mpich-3.2.1.pmi1.hello"),
        ("mpich-ch4", "mpich-4.3.2.pmi1.hello"),
        ("mpich-ch4-pmi2", "mpich-4.2.3.pmi2.hello-hydra403"),
        ("intel-mpi", "impi.pmi1.hello"),
        ("openmpi-pmi1", "openmpi-4.1.6.pmi1.hello"),
    ] {
        let real = std::fs::read_to_string(format!("../proto/tests/transcripts/{transcript}.txt"));
        let (real, ours) = (real.unwrap(), trace(&pmisim::built_in(workload).unwrap()));
        for rank in 0..4 {
            let written = real.lines().filter_map(|line| line.strip_prefix(&format!("r{rank} > ")));
            let sent = ours.iter().filter(|line| line.contains(&format!("rank {rank} -> ")));
            let sent = sent.filter(|line| line.contains("cmd=")).map(String::as_str);
            let [mut real, mut ours] = [calls(written), calls(sent)];
            // Whose card ch3 reads is up to the program.
            for call in real.iter_mut().chain(&mut ours).filter(|c| c.starts_with("cmd=get key=P"))
            {
                call.retain(|c| !c.is_ascii_digit());
            }

            assert_eq!(ours, real, "rank {rank} of {workload}");
        }
    }
}

#[test]
fn workloads_pass_on_uneven_and_wrapped_layouts() {
    for workload in
        ["mpich-ch3", "mpich-ch3-pmi2", "mpich-ch4", "mpich-ch4-pmi2", "intel-mpi", "openmpi-pmi1"]
    {
        for (n, nodes, ppn) in [(1, 1, 1), (7, 3, 3), (11, 2, 2), (5, 5, 1)] {
            let mut scenario = pmisim::built_in(workload).unwrap().nodes(nodes).ppn(ppn);
            scenario.n = n;

            sweep(&scenario, 10, Scenario::run).unwrap();
        }
    }
}

#[test]
fn a_nodes_ranks_share_out_every_rank_once() {
    let steps = "['init', 'repeat rank-share get key=k{i} result=error', 'finalize']";
    let lines = trace(&crate::scenario(&format!("n = 7\nppn = 5\nsteps = {steps}")));

    for (node, key) in (0..2).flat_map(|node| (0..8).map(move |key| (node, key))) {
        let asks = |line: &&String| {
            line.contains(&format!("-> node {node} ")) && line.contains(&format!("key=k{key}"))
        };
        assert_eq!(lines.iter().filter(asks).count(), usize::from(key < 7), "{node} {key}");
    }
}

#[test]
fn a_rank_meets_each_of_its_neighbours_and_knows_if_it_is_remote() {
    let steps = "['init', 'repeat neighbours get key=n{neighbour:i} result=error',
        'remote: get key=far result=error', 'finalize']";
    let lines = trace(&crate::scenario(&format!("n = 5\nnodes = 2\nppn = 1\nsteps = {steps}")));

    for (rank, keys) in ["n2 n4", "n3 far", "n0 n4", "n1 far", "n0 n2"].into_iter().enumerate() {
        let sent = lines.iter().filter(|line| line.contains(&format!("rank {rank} -> ")));
        let asked = sent.filter_map(|line| line.split_once(" key=")?.1.strip_suffix("\\n"));
        assert_eq!(asked.collect::<Vec<_>>().join(" "), keys, "rank {rank}");
    }
}

/// Real MPICH 4.2.3 fails so under real Slurm 22.05.8.
#[test]
fn slurm_refuses_a_fullinit_that_names_no_job() {
    let scenario = pmisim::built_in("mpich-ch4-pmi2").unwrap().model("slurm-22.05.8").unwrap();

    scenario.run().unwrap().assert(Verdict::Error, "failed in `init");
}
