//! Makes up jobs that a correct server passes in any order, or ends as they ask.
//!
//! A program is a few phases between `init` and `finalize`. Each phase has keys of its own, and has
//! the barriers that it needs, so phases can follow each other freely.

use std::collections::BTreeMap;

use pmisim_proto::wire::Wire;
use pmisim_proto::{Settings, Version};

use crate::script::Script;
use crate::{Chooser, Scenario};

const MAX_PHASES: u32 = 4;
const MAX_DEPTH: u32 = 2;

/// Stand for the middle of every value and the end of a key until an oddity is chosen.
const FILLING: &str = "<filling>";
const TAIL: &str = "<tail>";
/// The bytes of a value beside its filling, and of a key beside its tail, at most.
const VALUE_FRAME: u32 = 4;
const KEY_FRAME: u32 = 3;

/// What values can hold, and the wire that can carry it if not both can.
const CHARACTERS: [(&str, &str, Option<Wire>); 11] = [
    ("a space", "{0x20}", None),
    ("an equals sign", "=", None),
    ("a semicolon", ";", None),
    ("what looks like a field", ";f=", Some(Wire::Two)),
    ("a backslash", "{0x5c}", None),
    ("quotes", "{0x2227}", None),
    ("a comma and a colon", ",:", None),
    ("a tab", "{0x09}", None),
    ("a percent sign", "%s", None),
    ("bytes past ASCII", "{0xc3a9ff}", None),
    ("a newline", "{0x0a}", Some(Wire::Two)),
];

const KEY_TAILS: [(&str, &str); 3] = [
    ("an equals sign in a key", "{0x3d}z"),
    ("a semicolon in a key", ";z"),
    ("brackets in a key", "[0]"),
];

pub(super) struct Workload {
    pub script: Script,
    /// What is awkward about its keys or values, and the same script without that.
    pub oddity: Option<(&'static str, Script)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Exchange,
    Broadcast,
    Rewrite,
    Binary,
    Questions,
    Names,
    Spawn,
    NodeAttr,
    NodeAttrAgain,
    Threads,
    Ring,
    Groups,
    Abort,
}

struct Author<'d> {
    dice: &'d mut dyn Chooser,
    version: Version,
    threaded: bool,
    /// The kinds of phase that this workload has.
    phases: Vec<Phase>,
    /// Counts phases, to tell their keys apart.
    count: u32,
    programs: BTreeMap<String, Vec<String>>,
}

impl Workload {
    /// Draws a script for the scenario's model, and sets the layout unless that is kept.
    pub fn draw(scenario: &mut Scenario, keeps_layout: bool, dice: &mut dyn Chooser) -> Self {
        if !keeps_layout {
            let most = *dice.one_of(&[4, 4, 4, 4, 8, 8, 8, 24]);
            scenario.n = 1 + dice.below(most);
            scenario.nodes = Some(1 + dice.below(4)).filter(|&nodes| nodes > 1);
            scenario.ppn = dice.one_in(3).then(|| 1 + dice.below(4));
        }
        let settings = &scenario.model.settings;
        let mut author = Author::new(settings, dice);
        let steps = author.program(scenario.n, 0, Vec::new());
        let oddity = author.oddity(settings);
        let script = |filling: &str, tail: &str| {
            let fill = |steps: &Vec<String>| {
                steps
                    .iter()
                    .map(|step| step.replace(FILLING, filling).replace(TAIL, tail))
                    .collect()
            };
            let programs = author.programs.iter().map(|(name, steps)| (name.clone(), fill(steps)));
            let script =
                scenario.script.rewritten(author.version, fill(&steps), programs.collect());
            script.expect("generated steps are well formed")
        };
        match oddity {
            Some((name, filling, tail)) => {
                Self { script: script(&filling, &tail), oddity: Some((name, script("", ""))) }
            }
            None => Self { script: script("", ""), oddity: None },
        }
    }
}

impl<'d> Author<'d> {
    fn new(settings: &Settings, dice: &'d mut dyn Chooser) -> Self {
        use Phase::*;
        let spoken = |wire| -> Vec<_> {
            settings.versions.0.iter().copied().filter(|version| version.wire() == wire).collect()
        };
        let mut wires = vec![spoken(Wire::One), spoken(Wire::Two)];
        wires.retain(|versions| !versions.is_empty());
        let versions = dice.one_of(&wires);
        let version = *dice.one_of(versions);
        let threaded = version == Version::V2 && dice.one_in(4);
        let mut phases = vec![Exchange, Broadcast, Rewrite, Binary, Questions, Names, Spawn];
        match version {
            Version::V2 => phases.extend([NodeAttr, NodeAttrAgain, Ring]),
            Version::V1_2 => phases.push(Groups),
            _ => {}
        }
        phases.extend(threaded.then_some(Threads));
        let mut phases = dice.some_of(&phases);
        // It cuts a job short, so few have it.
        phases.extend(dice.one_in(12).then_some(Abort));
        Self { dice, version, threaded, phases, count: 0, programs: BTreeMap::new() }
    }

    /// A name, a filling for values and a tail for keys.
    fn oddity(&mut self, settings: &Settings) -> Option<(&'static str, String, String)> {
        let long = |max: u32, frame| format!("{{x*{}}}", max.saturating_sub(1 + frame));
        match self.dice.below(10) {
            0..5 => None,
            7 => Some(*self.dice.one_of(&KEY_TAILS))
                .map(|(name, tail)| (name, String::new(), tail.into())),
            6 => Some(("the longest value", long(settings.value_max, VALUE_FRAME), String::new())),
            5 => Some(("the longest key", String::new(), long(settings.key_max, KEY_FRAME))),
            _ => {
                let &(name, text, wire) = self.dice.one_of(&CHARACTERS);
                let fits = wire.is_none_or(|wire| wire == self.version.wire());
                fits.then(|| (name, text.to_owned(), String::new()))
            }
        }
    }

    fn program(&mut self, size: u32, depth: u32, opening: Vec<String>) -> Vec<String> {
        let mut steps = vec![if self.threaded { "init threaded=true" } else { "init" }.to_owned()];
        steps.extend(opening);
        for _ in 0..=self.dice.below(MAX_PHASES >> depth) {
            let phase = *self.dice.one_of(&self.phases);
            self.count += 1;
            steps.extend(self.phase(phase, size, depth));
        }
        steps.push("finalize".to_owned());
        steps
    }

    fn phase(&mut self, phase: Phase, size: u32, depth: u32) -> Vec<String> {
        let (id, one) = (self.count, self.dice.below(size));
        let barrier = if self.version == Version::V2 { "fence" } else { "barrier" };
        // Of fixed lengths, so that an oddity can bring them to a limit exactly.
        let key = format!("k{id:02}{TAIL}");
        let [first, second] = ["a", "b"].map(|round| format!("{round}{FILLING}z{id:02}"));
        let text = match phase {
            Phase::Exchange => {
                let (repeat, who) =
                    self.dice.one_of(&[("", "next"), ("", "prev"), ("repeat size ", "i")]);
                format!(
                    "put key=k{id}-{{rank}} value={{address}}\n{barrier}\n\
                     {repeat}get key=k{id}-{{{who}}} expect={{address:{who}}}"
                )
            }
            Phase::Broadcast => {
                format!(
                    "{one}: put key={key} value={first}\n{barrier}\nget key={key} expect={first}"
                )
            }
            Phase::Rewrite => format!(
                "{one}: put key={key} value={first}\n{barrier}\n\
                 {}: put key={key} value={second}\n{barrier}\nget key={key} expect={second}",
                self.dice.below(size),
            ),
            Phase::Binary => {
                let length = self.dice.one_of(&[1, 200, 1500]);
                let data = format!("{{0x0000ff200a3b}}{{x*{length}}}");
                format!(
                    "{one}: put key=k{id} value={data} binary=true\n{barrier}\n\
                     get key=k{id} binary=true expect={data}"
                )
            }
            Phase::Questions => self.question(id, one, barrier),
            Phase::Names => format!(
                "{one}: publish service=s{id} port=p{id}\nsync\nlookup service=s{id} expect=p{id}\n\
                 sync\n{one}: unpublish service=s{id}\n{one}: lookup service=s{id} result=error"
            ),
            Phase::Spawn if depth < MAX_DEPTH => self.spawn(one, depth, &key, &first),
            Phase::Spawn => barrier.to_owned(),
            Phase::NodeAttr => format!(
                "leaders: put-node-attr key={key} value={first}\n\
                 get-node-attr key={key} wait=true expect={first}"
            ),
            Phase::NodeAttrAgain => format!(
                "leaders: put-node-attr key={key} value={first}\n\
                 leaders: put-node-attr key={key} value={second}\n\
                 sync\nget-node-attr key={key} wait=true expect={second}"
            ),
            Phase::Threads => {
                // The answer for another node's key takes longer, so replies overtake each other.
                let pair = |who, name| {
                    format!("key=k{id}-{{{who}}}-{{thread}} {name}=v{{{who}}}-{{thread}}")
                };
                self.define(format!("writer{id}"), &format!("put {}", pair("rank", "value")));
                self.define(format!("far{id}"), &format!("get {}", pair("next", "expect")));
                self.define(format!("near{id}"), &format!("get {}", pair("rank", "expect")));
                format!("threads writer{id} writer{id}\n{barrier}\nthreads far{id} near{id}")
            }
            Phase::Abort => format!("{one}: abort code=7\n{barrier}"),
            Phase::Ring => "ring value=r{rank} expect=r{prev},r{next}".to_owned(),
            Phase::Groups if self.dice.one_in(2) => format!("barrier group=node tag={id}"),
            Phase::Groups => format!("0-{one}: barrier group=0-{one} tag={id}"),
        };
        text.lines().map(str::to_owned).collect()
    }

    /// The cluster checks a mapping that it is given, but a server need not have one.
    fn question(&mut self, id: u32, one: u32, barrier: &str) -> String {
        match self.dice.below(5) {
            0 => "get-job-attr key=PMI_process_mapping result=any".to_owned(),
            1 => "get-universe-size result=any".to_owned(),
            2 => format!("get-job-attr key=k{id} result=error"),
            3 => format!("{barrier}\nget key=k{id} result=error"),
            _ => format!("{one}: put key=k{id} value=\n{barrier}\nget key=k{id} expect="),
        }
    }

    fn spawn(&mut self, parent: u32, depth: u32, key: &str, value: &str) -> String {
        let (name, size) = (format!("child{}", self.count), 1 + self.dice.below(4));
        let (mut step, mut opening) =
            (format!("{parent}: spawn program={name} n={size}"), Vec::new());
        if self.dice.one_in(2) {
            step += &format!(" preput.{key}={value}");
            opening.push(format!("get key={key} expect={value}"));
        }
        if self.dice.one_in(2) {
            step += &format!(" arg={value} info.wdir=/w");
            opening.extend([format!("args expect={value}"), "cwd expect=/w".to_owned()]);
        }
        let mut steps = self.program(size, depth + 1, opening);
        if self.version == Version::V2 && self.dice.one_in(4) {
            step += &format!("\n{parent}: job-connect job={{spawned}}");
            step += &format!("\n{parent}: job-disconnect job={{spawned}}");
        }
        // MPI's children meet their parent, but PMI's need not.
        if self.dice.one_in(2) {
            steps.insert(steps.len() - 1, "sync parent".to_owned());
            step += &format!("\n{parent}: sync spawned");
        }
        self.programs.insert(name, steps);
        step
    }

    fn define(&mut self, name: String, step: &str) {
        self.programs.insert(name, vec![step.to_owned()]);
    }
}
