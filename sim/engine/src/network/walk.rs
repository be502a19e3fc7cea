//! One run of an exhaustive search: it gives turns along a route, and notes what each step uses.
//!
//! Past the route's end it goes on by itself, but leaves out channels that are asleep: taking one
//! of those now would only repeat a run that has been made, with commuting steps swapped.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use pmisim_proto::JobId;
use pmisim_proto::server::{Lane, Part, Party, Use};

use crate::{Channel, Chooser};

pub(super) const GIVEN_UP: &str = "the search has given this order up";
pub(crate) const NOT_DETERMINISTIC: &str =
    "the same choices gave another run, so the code is not deterministic";

/// The most steps in one run. Only a large job, or ranks that poll, get this far.
const MAX_STEPS: usize = 200_000;

/// Something that events in different channels can both use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    /// The launcher's exit ends it.
    Run,
    /// The first failure.
    Ledger,
    /// The waits that faults have caused.
    Holds,
    OwnServer,
    /// All that a party has. An event that uses only parts of a daemon reads this.
    Party(Party),
    Server(Part),
    /// The order of what is sent on it.
    Lane(Lane),
    /// What the oracle knows of a key.
    Truth(u64),
    Meeting(JobId, bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Touch {
    pub resource: Resource,
    pub how: Use,
    /// Whether it follows a [`Use::Complete`].
    pub is_late: bool,
}

/// One turn of a route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fork {
    pub channel: Channel,
    /// The channels whose turns have been tried here, with what each then used. They fall asleep.
    pub tried: Vec<(Channel, Arc<[Touch]>)>,
    /// Wakes every channel instead.
    pub wakes_all: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Route {
    pub forks: Vec<Fork>,
    /// Whether to list every channel that could have had a turn, and not those that are asleep.
    pub lists_ready: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    /// `None` for what happens when all is at rest, and so follows every earlier step.
    pub channel: Option<Channel>,
    /// The step that has sent its message.
    pub cause: usize,
    touches: Range<usize>,
    listed: Range<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Walk {
    pub steps: Vec<Step>,
    /// The number of steps before the launcher's exit. Later ones had no effect.
    pub end: Option<usize>,
    /// It has stopped early: with only sleeping channels left, or for its flaw.
    pub is_cut_short: bool,
    /// Why it cannot stand for all runs like it.
    pub flaw: Option<&'static str>,
    touches: Vec<Touch>,
    listed: Vec<Channel>,
    route: Arc<Route>,
    turns: usize,
    ready: VecDeque<Channel>,
    asleep: Vec<(Channel, Arc<[Touch]>)>,
    /// By channel: the steps that have sent its waiting messages.
    senders: Vec<VecDeque<usize>>,
    timers: u32,
    receiver: Option<Party>,
    is_late: bool,
    is_idle: bool,
}

/// Whether the order of two steps can matter.
fn conflict(one: &[Touch], other: &[Touch]) -> bool {
    let plain = |how| if how == Use::Complete { Use::Add(0) } else { how };
    let clash = |a: &Touch, b: &Touch| {
        a.resource == b.resource && (a.how == Use::Write || plain(a.how) != plain(b.how))
    };
    one.iter().any(|a| other.iter().any(|b| clash(a, b)))
}

impl Walk {
    pub fn new(route: Arc<Route>) -> Self {
        let mut walk = Self { route, ..Self::default() };
        walk.come_to_rest();
        walk
    }

    pub fn touches(&self, step: &Step) -> &[Touch] {
        &self.touches[step.touches.clone()]
    }

    /// The channels that were asleep before a step, or ready if the route asks for those.
    pub fn listed(&self, step: &Step) -> &[Channel] {
        &self.listed[step.listed.clone()]
    }

    /// Lets its owner change the route without a copy.
    pub fn forget_route(&mut self) {
        self.route = Arc::default();
    }

    pub fn come_to_rest(&mut self) {
        self.begin_step(None, 0, self.listed.len());
    }

    pub fn begin_event(&mut self, receiver: Option<Party>) {
        (self.receiver, self.is_late) = (receiver, false);
    }

    pub fn end(&mut self) {
        self.end.get_or_insert(self.steps.len());
        self.asleep.clear();
    }

    pub fn touch(&mut self, resource: Resource, how: Use) {
        self.note(Touch { resource, how, is_late: self.is_late });
        self.is_late |= how == Use::Complete;
    }

    /// For what the event would have used even if it had completed nothing.
    pub fn touch_early(&mut self, resource: Resource, how: Use) {
        self.note(Touch { resource, how, is_late: false });
    }

    /// Notes that the event may have changed all that its receiver has.
    pub fn widen(&mut self) {
        if let Some(receiver) = self.receiver {
            self.touch_early(Resource::Party(receiver), Use::Write);
        }
    }

    pub(super) fn send(&mut self, lane: Lane) -> Channel {
        self.touch(Resource::Lane(lane), Use::Write);
        self.note_sender(lane.into())
    }

    pub(super) fn new_timer(&mut self) -> Channel {
        self.timers += 1;
        self.note_sender(Channel::timer(self.timers - 1))
    }

    fn note_sender(&mut self, channel: Channel) -> Channel {
        if self.is_idle {
            self.flaw = Some("code with a runtime of its own acts only when no message waits");
            self.come_to_rest();
        }
        if self.senders.len() <= channel.index() {
            self.senders.resize(channel.index() + 1, VecDeque::new());
        }
        self.senders[channel.index()].push_back(self.steps.len() - 1);
        channel
    }

    fn note(&mut self, touch: Touch) {
        self.touches.push(touch);
        self.steps.last_mut().expect("a walk starts at rest").touches.end += 1;
    }

    fn begin_step(&mut self, channel: Option<Channel>, cause: usize, listed_from: usize) {
        let (touches, listed) =
            (self.touches.len()..self.touches.len(), listed_from..self.listed.len());
        self.steps.push(Step { channel, cause, touches, listed });
        (self.receiver, self.is_late, self.is_idle) = (None, false, false);
    }

    /// Where in `ready` the next turn is.
    fn choose(&mut self) -> Option<usize> {
        let Some(fork) = self.route.forks.get(self.turns).filter(|_| self.end.is_none()) else {
            let is_awake =
                |channel: &Channel| self.asleep.iter().all(|asleep| asleep.0 != *channel);
            return self.ready.iter().position(is_awake);
        };
        if fork.wakes_all {
            self.asleep.clear();
        } else {
            self.asleep.extend(fork.tried.iter().cloned());
        }
        let at = self.ready.iter().position(|&channel| channel == fork.channel);
        self.flaw = self.flaw.or(at.is_none().then_some(NOT_DETERMINISTIC));
        at
    }
}

impl Chooser for Walk {
    fn below(&mut self, _: u32) -> u32 {
        0
    }

    fn picks(&self) -> bool {
        true
    }

    fn offer(&mut self, channel: Channel) {
        self.ready.push_back(channel);
    }

    fn pick(&mut self) -> Option<Channel> {
        self.is_idle = self.ready.is_empty();
        self.is_cut_short = !self.is_idle;
        if self.is_idle {
            return None;
        } else if self.steps.len() >= MAX_STEPS {
            self.flaw = Some("a run has over 200,000 events");
            return None;
        }
        let last = &self.touches[self.steps.last()?.touches.clone()];
        self.asleep.retain(|asleep| !conflict(&asleep.1, last));
        let listed_from = self.listed.len();
        match self.route.lists_ready {
            true => self.listed.extend(&self.ready),
            false => self.listed.extend(self.asleep.iter().map(|asleep| asleep.0)),
        }
        let at = self.choose()?;
        let channel = self.ready.remove(at)?;
        let cause = self.senders[channel.index()].pop_front()?;
        (self.turns, self.is_cut_short) = (self.turns + 1, false);
        self.begin_step(Some(channel), cause, listed_from);
        Some(channel)
    }
}
