//! Finds out which process of the cluster each rank's stub stands for, and on which node.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStringExt;

use pmisim_engine::Birth;
use pmisim_proto::server::Jobs;
use pmisim_proto::{JobId, NodeId, ProcessId, Rank};

use super::names::Names;
use super::stub::Stub;
use super::wire::Wire;

/// A rank as its launcher sees it.
#[derive(Debug)]
pub(super) struct Seat {
    pub stub: Stub,
    pub wire: Wire,
    pub job: JobId,
    pub app: u32,
    pub origin: Origin,
    /// Whether the cluster knows that it has ended.
    pub is_buried: bool,
}

/// What has started a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// The proxy of this node.
    Node(NodeId),
    /// The process that has made its socket, if that is known.
    Daemon(Option<i32>),
}

impl Seat {
    pub fn told_rank(&self) -> Option<Rank> {
        self.stub.variable("PMI_RANK")?.parse().ok().map(Rank)
    }

    /// What its launcher has changed in pmisim's own environment.
    fn changes(&self) -> Vec<(String, Option<String>)> {
        let given: BTreeMap<_, _> = self.stub.greeting.env.iter().cloned().collect();
        let own: BTreeMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        let removed = own.keys().filter(|name| !given.contains_key(*name));
        let removed = removed.map(|name| (name.clone(), None));
        // Scripted ranks inherit nothing, and real ones not all.
        let is_new =
            |name: &String, value| name.starts_with("PMI_") || own.get(name) != Some(value);
        let set = given.iter().filter(|(name, value)| is_new(name, value));
        let set = set.map(|(name, value)| (name.clone(), Some(value.clone())));
        removed.chain(set).filter(|change| change.0 != "PMI_FD").collect()
    }
}

/// Seats newcomers of one job, in rank order. One that has been told a rank that is taken, or that
/// its program lacks, gets a free one; it then fails the check of who it takes itself for.
pub(super) fn admit(
    mut newcomers: Vec<Seat>,
    seats: &mut BTreeMap<ProcessId, Seat>,
    ended: &BTreeSet<ProcessId>,
    jobs: &Jobs,
    names: &Names,
) -> Vec<Birth> {
    newcomers.sort_by_key(|seat| (seat.told_rank(), seat.origin));
    let (mut daemons, mut births) = (Vec::new(), Vec::new());
    // A lone daemon may play several nodes, and nothing but its own word says how.
    let is_lone = BTreeSet::from_iter(newcomers.iter().map(|seat| seat.origin)).len() == 1;
    let asked: BTreeSet<_> = newcomers.iter().filter_map(Seat::told_rank).collect();
    for seat in newcomers {
        let job = &jobs[seat.job];
        let is_free = |process: &ProcessId| {
            !seats.contains_key(process)
                && !ended.contains(process)
                && (seat.job == JobId(0) || jobs.identity(*process).appnum == seat.app)
        };
        let told =
            seat.told_rank().filter(|rank| rank.0 < job.size()).map(|rank| job.process(rank));
        let mut spare = job.processes().filter(|&p| !asked.contains(&jobs.identity(p).rank));
        let Some(process) = told.filter(is_free).or_else(|| spare.find(is_free)) else { continue };
        let node = match seat.origin {
            Origin::Node(node) => Some(node),
            _ if is_lone => None,
            daemon => {
                daemons.extend((!daemons.contains(&daemon)).then_some(daemon));
                daemons.iter().position(|&known| known == daemon).map(|at| NodeId(at as u32))
            }
        };
        let greeting = &seat.stub.greeting;
        let args = greeting.argv[1..].iter().cloned().map(OsStringExt::into_vec).collect();
        let directory = names.directory(&greeting.directory);
        births.push(Birth { process, node, env: seat.changes(), args, directory });
        seats.insert(process, seat);
    }
    births
}
