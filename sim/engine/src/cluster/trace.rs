//! An event as a line of the trace.

use pmisim_proto::server::{Jobs, Lane, Party};

use crate::network::What;
use crate::ranges::name;

#[cold]
pub(super) fn describe(what: What, bytes: &[u8], jobs: &Jobs) -> String {
    let rank = |process| name(Party::Process(process), jobs);
    let route = |lane| match lane {
        Lane::Request(process) => format!("{} -> node {}", rank(process), jobs.seat(process).node),
        Lane::Reply(process) => format!("{} <- node {}", rank(process), jobs.seat(process).node),
        Lane::Up(node) => format!("node {node} -> root"),
        Lane::Down(node) => format!("node {node} <- root"),
    };
    match what {
        What::Bytes(lane, _) => format!("{}  {}", route(lane), bytes.escape_ascii()),
        What::Close(lane) => format!("{}  (closed)", route(lane)),
        What::Exit(process) => format!("{}  (ended)", route(Lane::Request(process))),
        What::Start(process) => {
            format!("{} starts on node {}", rank(process), jobs.seat(process).node)
        }
        What::Wake(process) => format!("{} wakes", rank(process)),
        What::Die(party) => format!("a fault ends {}", name(party, jobs)),
        What::Release(_) => "the event that a hold waits for has happened".to_owned(),
        What::Stranger if bytes.is_empty() => "stranger -> root  (closed)".to_owned(),
        What::Stranger => format!("stranger -> root  {}", bytes.escape_ascii()),
    }
}
