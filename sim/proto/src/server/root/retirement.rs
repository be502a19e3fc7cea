//! Proxies that leave with their last rank, and the spawns that still go to them.

use std::collections::BTreeSet;

use super::Root;
use crate::server::{Alarm, Output, Party, Shared};
use crate::settings::IdleProxy;
use crate::{JobId, NodeId};

impl Root {
    /// Takes a proxy's word that one of its jobs is done. A link keeps its order, so the proxy had
    /// not heard of any job whose start it has not reported by now.
    pub(super) fn retire(&mut self, node: NodeId, shared: &mut Shared) {
        if shared.settings.idle_proxy == IdleProxy::Stays || self.ending {
            return;
        }
        let mut jobs = self.jobs.iter().filter(|job| job.running.contains(&node)).peekable();
        if jobs.peek().is_none() {
            self.links[node.index()].has_retired = true;
        } else if jobs.all(|job| job.starting.contains(&node)) {
            let text = format!(
                "failed an assertion, as the proxy of node {node} left with its last rank while a \
                 spawn was on its way there"
            );
            shared.outbox.alarm(Alarm::Assertion, Party::Root, text);
            shared.outbox.push(Output::Finished(shared.settings.teardown_status));
        }
    }

    /// Meets the proxies that have left, among those of a new job.
    pub(super) fn miss_retired(
        &mut self,
        job: JobId,
        nodes: &BTreeSet<NodeId>,
        shared: &mut Shared,
    ) {
        for &node in nodes {
            let link = &mut self.links[node.index()];
            if link.has_retired {
                link.lost = true;
                let text = format!(
                    "cannot start job {job} on node {node}, whose proxy has left with its last rank"
                );
                shared.outbox.alarm(Alarm::Error, Party::Root, text);
                shared.outbox.push(match nodes.last() == Some(&node) {
                    true => Output::Finished(shared.settings.teardown_status),
                    false => Output::Died(node),
                });
            }
        }
    }
}
