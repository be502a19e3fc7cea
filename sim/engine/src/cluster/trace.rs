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
        Lane::Up(link) => format!("node {} -> root", jobs.node_of_link(link)),
        Lane::Down(link) => format!("node {} <- root", jobs.node_of_link(link)),
    };
    match what {
        // The order to start a job holds the user's whole environment.
        What::Bytes(lane, call) if jobs.is_observed() && lane.process().is_none() => {
            format!("{}  ({call})", route(lane))
        }
        What::Bytes(lane, _) => format!("{}  {}", route(lane), bytes.escape_ascii()),
        What::Close(lane) => format!("{}  (closed)", route(lane)),
        What::Exit(process) => format!("{}  (ended)", route(Lane::Request(process))),
        What::Start(process) => {
            format!("{} starts on node {}", rank(process), jobs.seat(process).node)
        }
        What::Wake(process) => format!("{} wakes", rank(process)),
        What::Die(party) => format!("a fault ends {}", name(party, jobs)),
        What::Release(_) => "the event that a hold waits for has happened".to_owned(),
        What::Stranger(stray, _) => match stray.greeting() {
            None => "stranger -> root  (closed)".to_owned(),
            Some([]) => "stranger -> root  (idle)".to_owned(),
            Some(bytes) => format!("stranger -> root  {}", bytes.escape_ascii()),
        },
    }
}
