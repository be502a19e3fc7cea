//! A rank's place on its node, by which MPI libraries divide the work of start-up.

use std::ops::Range;

use pmisim_proto::server::Jobs;
use pmisim_proto::{NodeId, ProcessId, Rank};

#[derive(Clone, Copy, Debug)]
pub(super) struct Place<'a> {
    pub jobs: &'a Jobs,
    pub process: ProcessId,
}

impl Place<'_> {
    pub fn node(self) -> NodeId {
        self.jobs.seat(self.process).node
    }

    fn neighbours(&self) -> &[ProcessId] {
        self.jobs.job_of(self.process).on_node(self.node())
    }

    pub fn is_leader(self) -> bool {
        self.neighbours()[0] == self.process
    }

    /// The lowest rank on its node.
    pub fn leader(self) -> Rank {
        self.jobs.identity(self.neighbours()[0]).rank
    }

    /// The lowest rank on the job's `nth` node. The count wraps round.
    pub fn leader_of(self, nth: u32) -> Rank {
        let job = self.jobs.job_of(self.process);
        let node = job.node(nth as usize % job.nodes().len()).expect("a job has a node");
        self.jobs.identity(job.on_node(node)[0]).rank
    }

    pub fn is_remote(self) -> bool {
        self.node() != self.jobs.seat(self.jobs.job_of(self.process).process(Rank(0))).node
    }

    /// How many other ranks its node has.
    pub fn neighbour_count(self) -> u32 {
        self.neighbours().len() as u32 - 1
    }

    /// The `nth` of those. The count wraps round, and a rank that is alone gets itself.
    pub fn neighbour(self, nth: u32) -> Rank {
        let (all, nth) = (self.neighbours(), (nth % self.neighbour_count().max(1)) as usize);
        let other = all.get(nth + usize::from(all[nth] >= self.process));
        self.jobs.identity(*other.unwrap_or(&self.process)).rank
    }

    pub fn rank_share(self) -> Range<u32> {
        self.share(self.jobs.job_of(self.process).size())
    }

    pub fn node_share(self) -> Range<u32> {
        self.share(self.jobs.job_of(self.process).nodes().len() as u32)
    }

    /// The node's ranks take equal runs of `count` items in turn, so the last may get none.
    fn share(self, count: u32) -> Range<u32> {
        let neighbours = self.neighbours();
        let each = count.div_ceil(neighbours.len() as u32);
        let start = each * neighbours.partition_point(|&other| other < self.process) as u32;
        start..count.min(start + each)
    }
}
