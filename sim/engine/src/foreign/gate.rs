//! What a real launcher is kept from.
//!
//! A scenario may come from a stranger, and a launcher runs whatever a spawn names. So requests are
//! looked at as they arrive, after all faults: a spawn is read and written anew, and no other bytes
//! may name a spawn's fields.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use pmisim_proto::wire::{Decoder, Frame};
use pmisim_proto::{Call, ProcessId, Request, Spawn, Version};

use super::hints::confine;
use crate::fault::{Kind, Target};
use crate::{Fault, FaultKinds};

/// The fields that hold a spawn's program and its info, in either wire format.
const SPAWN_FIELDS: [&str; 6] =
    ["execname", "subcmd", "info_key", "info_val", "infokey", "infoval"];
/// It only counts, and a publish has it too.
const INFO_COUNT: &str = "infokeycount";

/// The most real processes that the spawns of one run may ask for.
const MAX_SPAWNED: u64 = 4096;

/// The longest request that every recorded server takes in one piece.
const LONGEST_PLAIN: usize = 1023;

const SMUGGLED: &str = "a real launcher gets the fields of a spawn only in a well-formed spawn";
const TOO_LARGE: &str = "the spawns of a run under a real launcher start 1 to 4096 processes";
const UNUSUAL: &str = "a request is ill-formed or unusual, and pmisim has not started this \
    launcher's daemons; it needs --disruptive";

/// How careful to be with a real launcher.
#[derive(Clone, Copy, Debug)]
pub struct Caution {
    /// The ranks are scripted, and so may be a stranger's.
    pub is_scripted: bool,
    /// Some daemons were there before the run, and serve others too.
    pub is_shared: bool,
    /// The user accepts harm to the launcher.
    pub is_disruptive: bool,
}

impl Caution {
    /// The kinds of fault that it allows on ranks' links. With shared daemons, those are the ones
    /// that leave them only whole requests, one at a time.
    pub fn allowed(self) -> FaultKinds {
        match self.is_shared && !self.is_disruptive {
            true => "delay,hold,exit,kill,drop,fail,partition".parse().expect("they are kinds"),
            false => FaultKinds::ALL,
        }
    }

    /// Why a fault may not be used, if it may not.
    pub(crate) fn objection(self, fault: &Fault) -> Option<&'static str> {
        let is_opaque = !matches!(fault.trigger.target, Target::Ranks(..));
        let garbles = matches!(fault.kind, Kind::Corrupt(..) | Kind::Truncate(_));
        if !FaultKinds::from_iter([&fault.kind]).are_within(self.allowed()) {
            Some("a fault could harm daemons that pmisim has not started; it needs --disruptive")
        } else {
            (is_opaque && garbles && !self.is_disruptive).then_some(
                "a garbled order between real daemons could start any program; it needs --disruptive",
            )
        }
    }
}

pub(crate) struct Gate {
    caution: Caution,
    /// How many nodes a spawn may name.
    nodes: u32,
    links: BTreeMap<ProcessId, Link>,
    spawned: u64,
    /// The version of the first `init`.
    version: Option<Version>,
}

#[derive(Default)]
struct Link {
    /// A spawn that has not come whole yet.
    waiting: Vec<u8>,
    /// The end of what has passed, as a field's name can come in pieces.
    tail: String,
    has_spoken: bool,
}

/// Servers drop backslashes, and some ignore case.
fn plain(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\\', "").to_ascii_lowercase()
}

fn names_spawn_field(text: &str) -> bool {
    let text = text.replace(INFO_COUNT, "");
    SPAWN_FIELDS.iter().any(|field| text.contains(field))
}

impl Gate {
    pub fn new(caution: Caution, nodes: u32) -> Self {
        Self { caution, nodes, links: BTreeMap::new(), spawned: 0, version: None }
    }

    /// The start of a request that the launcher has not been given.
    pub fn waiting(&self, process: ProcessId) -> &[u8] {
        self.links.get(&process).map_or(&[], |link| &link.waiting)
    }

    /// What the launcher gets for some bytes. `disguise` changes each spawn among them.
    pub fn pass(
        &mut self,
        process: ProcessId,
        call: Call,
        bytes: &[u8],
        mut disguise: impl FnMut(&mut Spawn),
    ) -> Result<Vec<u8>, &'static str> {
        let Caution { is_scripted, is_shared, is_disruptive } = self.caution;
        if is_scripted && is_shared && !is_disruptive && !self.is_usual(process, bytes) {
            return Err(UNUSUAL);
        }
        let link = self.links.entry(process).or_default();
        if call != Call::Spawn && link.waiting.is_empty() && !names_spawn_field(&plain(bytes)) {
            return link.screen(bytes, is_scripted).map(Vec::from);
        }
        link.waiting.extend_from_slice(bytes);
        let mut out = Vec::new();
        while let Some(frame) = Frame::first(&link.waiting) {
            let length = frame.length();
            if let Ok((envelope, Request::Spawn(mut spawn))) = Request::decode(frame) {
                self.spawned += spawn.apps.iter().map(|app| u64::from(app.size)).sum::<u64>();
                let is_empty = spawn.apps.is_empty() || spawn.apps.iter().any(|app| app.size == 0);
                if is_empty || self.spawned > MAX_SPAWNED {
                    return Err(TOO_LARGE);
                } else if is_scripted && texts(&spawn).any(|text| names_spawn_field(&plain(text))) {
                    return Err(SMUGGLED);
                }
                spawn.apps.iter_mut().for_each(|app| confine(app, self.nodes, is_scripted));
                disguise(&mut spawn);
                Request::Spawn(spawn).encode(envelope, &mut out);
                link.waiting.drain(..length);
            } else {
                let request: Vec<_> = link.waiting.drain(..length).collect();
                out.extend(link.screen(&request, is_scripted)?);
            }
        }
        if <Decoder>::default().feed(&link.waiting, |_| ControlFlow::Continue(())).is_err() {
            let rest = std::mem::take(&mut link.waiting);
            out.extend(link.screen(&rest, is_scripted)?);
        }
        Ok(out)
    }

    /// Whether the bytes are one request such as MPI libraries make, in its place.
    fn is_usual(&mut self, process: ProcessId, bytes: &[u8]) -> bool {
        let frame = Frame::first(bytes).filter(|frame| frame.length() == bytes.len());
        let Some(Ok((envelope, request))) = frame.map(Request::decode) else { return false };
        let is_first =
            !std::mem::replace(&mut self.links.entry(process).or_default().has_spoken, true);
        let is_plain = |text: &[u8]| {
            !text.is_empty() && text.iter().all(|b| b.is_ascii_graphic() && !b";=\\".contains(b))
        };
        let fits = match &request {
            &Request::Init(version) => {
                return is_first
                    && [Version::V1_1, Version::V2].contains(&version)
                    && *self.version.get_or_insert(version) == version;
            }
            Request::Put { value, .. }
            | Request::PutNodeAttr { value, .. }
            | Request::Publish { port: value, .. } => is_plain(value),
            Request::Spawn(spawn) => texts(spawn).all(is_plain),
            _ => true,
        };
        fits && !is_first
            && self.version.map(Version::wire) == Some(envelope.wire)
            && bytes.len() <= LONGEST_PLAIN
            && request.key().is_none_or(is_plain)
    }
}

impl Link {
    /// Lets bytes by that are no spawn.
    fn screen<'b>(&mut self, bytes: &'b [u8], is_scripted: bool) -> Result<&'b [u8], &'static str> {
        self.tail += &plain(bytes);
        // The rest of the count's name may be still to come.
        let is_begun = |length: &usize| self.tail.ends_with(&INFO_COUNT[..*length]);
        let end = self.tail.len() - (1..INFO_COUNT.len()).rfind(is_begun).unwrap_or(0);
        if is_scripted && names_spawn_field(&self.tail[..end]) {
            return Err(SMUGGLED);
        }
        self.tail = self.tail.replace(INFO_COUNT, "");
        self.tail.drain(..self.tail.floor_char_boundary(self.tail.len().saturating_sub(16)));
        Ok(bytes)
    }
}

/// All that a spawn says, but for its programs.
fn texts(spawn: &Spawn) -> impl Iterator<Item = &[u8]> {
    let pairs = spawn.apps.iter().flat_map(|app| &app.info).chain(&spawn.preput);
    let args = spawn.apps.iter().flat_map(|app| &app.args);
    pairs.flat_map(|(key, value)| [key, value]).chain(args).map(Vec::as_slice)
}
