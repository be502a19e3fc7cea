//! Tells from its steps whether a correct client could send what a probe does.

use pmisim_proto::wire::{Frame, Wire};
use pmisim_proto::{Maxes, Request, Version};

use crate::probe::{Probe, Role};
use crate::step::{Action, Names, Step};

/// How far a connection has come.
#[derive(Clone, Copy)]
enum Stage {
    New,
    Open(Wire),
    Finalized,
}

/// Whether each rank sends only whole, known requests within the usual limits, between one `init`
/// and one `finalize`. A file can mark further probes as ill-formed.
pub(crate) fn is_well_formed(probe: &Probe) -> bool {
    let names = Names::from([("pmijobid", String::new()), ("rank", "0".into())]);
    let opening = probe.opening();
    let is_sound = |role, rank| {
        let own = probe.steps(role).iter().filter(|step| step.is_for(rank));
        let goes_on = |step: &&Step| !matches!(step.action, Action::Exit(_) | Action::Close);
        let steps = opening.iter().chain(own.take_while(goes_on));
        is_conversation(steps.filter_map(|step| step.bytes(&names)).collect::<String>().as_bytes())
    };
    let ranks = 0..probe.n.max(probe.children);
    ranks.into_iter().all(|rank| Role::ALL.into_iter().all(|role| is_sound(role, rank)))
}

fn is_conversation(mut bytes: &[u8]) -> bool {
    let mut stage = Stage::New;
    while let Some(frame) = Frame::first(bytes) {
        let Ok((_, request)) = Request::decode(frame) else { return false };
        stage = match (stage, &request) {
            (Stage::New, Request::Init(version)) if Version::ALL.contains(version) => {
                Stage::Open(version.wire())
            }
            (_, Request::Init(_)) => return false,
            (Stage::Open(wire), Request::Finalize) if wire == frame.wire => Stage::Finalized,
            (Stage::Open(wire), _) if wire == frame.wire && fits(&request) => stage,
            _ => return false,
        };
        bytes = &bytes[frame.length()..];
    }
    bytes.is_empty()
}

fn fits(request: &Request<'_>) -> bool {
    let maxes = Maxes::default();
    let is_within = |text: &[u8], max: u32| text.len() < max as usize;
    match request {
        Request::Put { key, value, .. }
        | Request::PutNodeAttr { key, value }
        | Request::Publish { service: key, port: value } => {
            is_within(key, maxes.key) && is_within(value, maxes.value)
        }
        Request::Get { key, .. }
        | Request::GetJobAttr { key }
        | Request::GetNodeAttr { key, .. }
        | Request::Lookup { service: key }
        | Request::Unpublish { service: key } => is_within(key, maxes.key),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use crate::Probe;

    fn is_disruptive(steps: &str) -> bool {
        Probe::read_all(&format!("[a]\nwire = 1\nsteps = [{steps}]")).unwrap()[0].is_disruptive()
    }

    #[test]
    fn an_ill_formed_probe_needs_no_mark() {
        for steps in [
            "'v1 cmd=nonsense'",
            "'v1 cmd=get kvsname={job}'",
            "'v1 cmd=put key=k value={x*1024}'",
            "'v2 cmd=job-getid;'",
            "'raw cmd=get_max'",
            "'v1 cmd=init pmi_version=1 pmi_subversion=1'",
            "'v1 cmd=finalize', 'v1 cmd=get_maxes'",
        ] {
            assert!(is_disruptive(steps), "{steps}");
        }
        assert!(!is_disruptive("'v1 cmd=put key={k*63} value={x*1023}', 'v1 cmd=barrier_in'"));
    }
}
