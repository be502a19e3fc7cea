//! A user's own PMI server, for scripted ranks.

use std::fmt::Display;

use pmisim_engine::{Cluster, Served, scripted};
use tokio::io::DuplexStream;

use super::connection::{Act, Inlet, connect, ending};
use super::panics::as_main;
use super::stepper::Stepper;
use crate::{InputError, Links, Outcome, Rank, Scenario, Server};

/// Runs the scenario's steps against `main`, which gets each rank's connection, in rank order.
///
/// An error or a panic is the verdict. `main` may return while tasks that it has spawned serve on,
/// and their panics count too.
pub fn run_server<F, E>(
    scenario: &Scenario,
    main: impl FnOnce(Vec<DuplexStream>) -> F + 'static,
) -> Result<Outcome, InputError>
where
    F: Future<Output = Result<(), E>> + 'static,
    E: Display + 'static,
{
    let (cluster, ranks) = (Cluster::simulated(scenario)?, scripted(scenario)?);
    let (stepper, inbox) = Stepper::new();
    let open = |rank| {
        let (theirs, inlet, pump) = connect(rank);
        stepper.tasks.spawn_local(pump.run(std::future::pending(), stepper.deeds.clone()));
        (theirs, Some(inlet))
    };
    let (connections, inlets) = (0..scenario.n).map(open).unzip();
    let task = stepper.tasks.spawn_local(as_main(async move { main(connections).await }));
    let deeds = stepper.deeds.clone();
    stepper.tasks.spawn_local(async move { _ = deeds.send((0, ending(task).await)) });

    let mut served = Served::new(ranks, Inlets(inlets));
    Ok(stepper.run(inbox, cluster, &mut served, |_, rank, act, port| match act {
        Act::Wrote(bytes) => port.links().send(Rank(rank), &bytes),
        Act::Closed => port.links().close(Rank(rank)),
        Act::Ended(Ok(())) => {}
        Act::Ended(Err((verdict, text))) => port.fail_server(verdict, text),
        Act::TaskPanicked(..) => unreachable!("the stepper takes it"),
    }))
}

/// By rank.
struct Inlets(Vec<Option<Inlet>>);

impl Server for Inlets {
    fn handle_bytes(&mut self, rank: Rank, bytes: &[u8], _: &mut Links<'_, '_, '_>) {
        self.0[rank.index()].iter().for_each(|inlet| _ = inlet.send(bytes.to_vec()));
    }

    fn handle_close(&mut self, rank: Rank, _: &mut Links<'_, '_, '_>) {
        self.0[rank.index()] = None;
    }
}
