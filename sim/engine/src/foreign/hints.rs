//! The info keys that say where a spawn runs, and the names that a real launcher knows nodes by.

use std::net::Ipv4Addr;

use pmisim_proto::{App, NodeId};

/// The keys that MPI reserves for where a spawn runs, and what.
const HINTS: [&str; 8] = ["arch", "file", "host", "hostfile", "hosts", "path", "soft", "wdir"];

/// The address of node 0. No interface has it, so Hydra takes it for another machine's, but it
/// still is loopback's and needs no name server.
const FIRST_HOST: u32 = Ipv4Addr::new(127, 1, 0, 1).to_bits();

/// The name that a real launcher knows a node by.
pub fn host_name(node: NodeId) -> String {
    Ipv4Addr::from_bits(FIRST_HOST + node.0).to_string()
}

/// The node that has this [`host_name`].
pub fn node_named(host: &str) -> Option<NodeId> {
    host.parse::<Ipv4Addr>().ok()?.to_bits().checked_sub(FIRST_HOST).map(NodeId)
}

/// Leaves a program only hosts among the first `nodes`. If it is a script's, it keeps no other hint
/// but `wdir`, which the caller must replace.
pub(super) fn confine(app: &mut App, nodes: u32, is_scripted: bool) {
    app.info.retain_mut(|(key, value)| match &**key {
        b"host" | b"hosts" => {
            *value = hosts(&String::from_utf8_lossy(value), nodes).into();
            !value.is_empty()
        }
        b"wdir" => true,
        _ => !is_scripted || !could_be_hint(&String::from_utf8_lossy(key).to_ascii_lowercase()),
    });
}

fn hosts(list: &str, count: u32) -> String {
    let nodes = list.split(',').filter_map(|name| {
        let number = name.strip_prefix("node").and_then(|number| number.parse().ok());
        number.map(NodeId).or(node_named(name))
    });
    Vec::from_iter(nodes.filter(|node| node.0 < count).map(host_name)).join(",")
}

/// A server may cut a key short, or skip some of its characters.
fn could_be_hint(key: &str) -> bool {
    let letters: String = key.matches(char::is_alphabetic).collect();
    let mut words = key.split(|c: char| !c.is_alphanumeric() && c != '_');
    HINTS.contains(&&*letters) || words.any(|word| HINTS.contains(&word))
}
