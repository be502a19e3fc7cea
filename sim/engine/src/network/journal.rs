//! Notes the order in which messages arrive, in the terms that a fault would name them by.

use std::collections::{BTreeMap, VecDeque};

use pmisim_proto::server::{Jobs, Lane, Party};
use pmisim_proto::{JobId, NodeId};

use super::What;
use crate::export::Deed;
use crate::fault::{Target, Topic, Trigger};

/// One message of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Site {
    pub link: Link,
    pub after: bool,
    pub topic: Topic,
    pub nth: u32,
    pub length: u32,
    /// Whether its end came with its start.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Link {
    Rank(JobId, u32),
    Node(NodeId),
}

impl Site {
    /// The trigger that picks it alone.
    pub fn trigger(self) -> Trigger {
        let target = match self.link {
            Link::Rank(job, rank) => Target::Ranks(job, Some(rank.into())),
            Link::Node(node) => Target::Node(node),
        };
        Trigger { target, after: self.after, topic: self.topic, nth: Some(self.nth), key: None }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// Kept only for an export.
    pub deeds: Option<Vec<Deed>>,
    sites: Vec<Site>,
    counts: BTreeMap<(Lane, Topic), u32>,
    /// Faults cut and join messages, so each is followed by how many of its bytes are to come.
    underway: BTreeMap<Lane, VecDeque<(Option<Site>, usize)>>,
}

impl Journal {
    pub fn new(transcribes: bool) -> Self {
        Self { deeds: transcribes.then(Vec::new), ..Self::default() }
    }

    /// Takes a message of which faults have left `arriving` bytes. Mere news counts as one.
    pub fn sent(&mut self, lane: Lane, topic: Topic, length: usize, arriving: usize, jobs: &Jobs) {
        let count = self.counts.entry((lane, topic)).or_default();
        *count += 1;
        let link = match lane {
            Lane::Request(process) | Lane::Reply(process) => {
                Link::Rank(jobs.seat(process).job, jobs.identity(process).rank.0)
            }
            Lane::Up(link) | Lane::Down(link) => Link::Node(jobs.node_of_link(link)),
        };
        let (after, nth, length) = (!lane.is_inward(), *count, length as u32);
        let site = Site { link, after, topic, nth, length, is_whole: true };
        self.underway
            .entry(lane)
            .or_default()
            .extend((arriving > 0).then_some((Some(site), arriving)));
    }

    /// Takes bytes that a fault has made up, and that no trigger counts.
    pub fn inserted(&mut self, lane: Lane, length: usize) {
        self.underway.entry(lane).or_default().push_back((None, length));
    }

    /// The messages that have arrived, in order, and then those that have not.
    pub fn sites(&self) -> Vec<Site> {
        let underway = self.underway.values().flatten().filter_map(|message| message.0);
        self.sites.iter().copied().chain(underway).collect()
    }

    pub fn delivered(&mut self, what: What, bytes: &[u8]) {
        let (lane, mut left) = match what {
            What::Bytes(lane, _) => (lane, bytes.len()),
            What::Close(lane) => (lane, 1),
            What::Exit(process) => (Lane::Request(process), 1),
            What::Die(Party::Process(process)) => (Lane::Reply(process), 1),
            What::Die(Party::Proxy(node)) => (Lane::Down(node), 1),
            _ => return,
        };
        let underway = self.underway.entry(lane).or_default();
        while let Some((site, arriving)) = underway.front_mut().filter(|_| left > 0) {
            self.sites.extend(site.take().map(|site| Site { is_whole: *arriving <= left, ..site }));
            let taken = left.min(*arriving);
            (left, *arriving) = (left - taken, *arriving - taken);
            underway.pop_front_if(|front| front.1 == 0);
        }
    }
}
