//! A user's own PMI client, as every rank.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;

use pmisim_engine::{Activity, Cluster, Input, Launch, Port, Ranks, Tap};
use pmisim_proto::{ProcessId, Status};
use tokio::io::DuplexStream;
use tokio::task::AbortHandle;

use super::connection::{Act, Inlet, connect, ending};
use super::panics::as_main;
use super::stepper::Stepper;
use crate::{InputError, Outcome, Scenario};

/// What a launcher gives a rank.
#[derive(Debug)]
#[non_exhaustive]
pub struct Process {
    /// The connection that `PMI_FD` would name.
    pub pmi: DuplexStream,
    /// Its variables, such as `PMI_RANK` and `PMI_SIZE`.
    pub env: BTreeMap<String, String>,
}

/// Runs `main` as every rank, spawned ones too, against the scenario's model and under its faults.
///
/// An error ends the rank with status 1, and a panic is a verdict, in a spawned task too. What the
/// ranks read is checked against what they put.
pub fn run_client<F, E>(
    scenario: &Scenario,
    main: impl Fn(Process) -> F + 'static,
) -> Result<Outcome, InputError>
where
    F: Future<Output = Result<(), E>> + 'static,
    E: Display + 'static,
{
    let (cluster, (stepper, inbox)) = (Cluster::simulated(scenario)?, Stepper::new());
    let mut clients = Clients { main: Rc::new(main), stepper: &stepper, ranks: BTreeMap::new() };
    Ok(stepper.run(inbox, cluster, &mut clients, Clients::admit))
}

struct Clients<'s, Main> {
    main: Rc<Main>,
    stepper: &'s Stepper,
    /// The live ones.
    ranks: BTreeMap<ProcessId, Client>,
}

struct Client {
    tap: Tap,
    inlet: Option<Inlet>,
    /// Holds the task back until its first turn.
    start: Option<tokio::sync::oneshot::Sender<()>>,
    task: AbortHandle,
}

impl<Main> Clients<'_, Main> {
    fn admit(&mut self, number: u32, act: Act, port: &mut Port<'_, '_>) {
        let process = ProcessId(number);
        let Some(client) = self.ranks.get_mut(&process) else { return };
        match act {
            Act::Wrote(_) if client.inlet.is_none() => {}
            Act::Wrote(bytes) => client.tap.handle_written(process, &bytes, port),
            Act::Closed => {
                client.tap.flush(process, port);
                client.tap.handle_closed();
                port.close(process);
            }
            Act::Ended(Ok(())) => port.exit(process, Status::SUCCESS),
            Act::Ended(Err((verdict, text))) => port.die(process, verdict, text),
            Act::TaskPanicked(..) => unreachable!("the stepper takes it"),
        }
    }
}

impl<Main, F, E> Ranks for Clients<'_, Main>
where
    Main: Fn(Process) -> F + 'static,
    F: Future<Output = Result<(), E>> + 'static,
    E: Display + 'static,
{
    fn launch(&mut self, launch: &Launch<'_>) -> Result<(), String> {
        let env = launch.environment(BTreeMap::new());
        let (pmi, inlet, pump) = connect(launch.process.0);
        let (main, (start, started)) = (Rc::clone(&self.main), tokio::sync::oneshot::channel());
        let task = self.stepper.tasks.spawn_local(as_main(async move {
            _ = started.await;
            main(Process { pmi, env }).await
        }));
        let is_connected = !launch.close_fd && launch.env.iter().all(|pair| pair.0 != "PMI_FD");
        let (tap, inlet) = (Tap::new(launch), is_connected.then_some(inlet));
        let client = Client { tap, inlet, start: Some(start), task: task.abort_handle() };
        self.stepper.tasks.spawn_local(pump.run(ending(task), self.stepper.deeds.clone()));
        self.ranks.insert(launch.process, client);
        Ok(())
    }

    fn handle(&mut self, process: ProcessId, input: Input<'_>, port: &mut Port<'_, '_>) {
        let client = self.ranks.get_mut(&process).expect("it was launched");
        match input {
            Input::Start => _ = client.start.take().map(|start| start.send(())),
            Input::Bytes(bytes) => {
                client.tap.handle_delivered(process, bytes, port);
                client.inlet.iter().for_each(|inlet| _ = inlet.send(bytes.to_vec()));
            }
            Input::Closed => {
                client.tap.handle_closed();
                client.inlet = None;
            }
            Input::Wake(_) => unreachable!("tokio keeps the timers"),
        }
    }

    fn kill(&mut self, process: ProcessId) -> Status {
        self.ranks.remove(&process).iter().for_each(|client| client.task.abort());
        Status::KILLED
    }

    fn activity(&self, process: ProcessId) -> Activity {
        let calling = self.ranks[&process].tap.activity();
        calling.unwrap_or(Activity::Waiting("waiting, with no request open"))
    }
}
