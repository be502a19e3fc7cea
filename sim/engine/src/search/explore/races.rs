//! Finds the races of a run: pairs of steps that use the same thing, and could have come in the
//! other order. This is the analysis of source-set DPOR (Abdulla, Aronis, Jonsson and Sagonas, 2014).
//!
//! It adds one idea. The entries to a barrier commute, but the last one also releases it. So that
//! step has a late part, which follows all entries, and only the late part sends.

use std::collections::BTreeMap;

use pmisim_proto::server::Use;

use crate::Channel;
use crate::network::{Resource, Touch, Walk};

/// The most numbers in a run's clocks.
const MAX_CELLS: usize = 1 << 25;

pub(super) struct Race {
    /// The earlier step.
    pub step: usize,
    /// If one of these has its turn in that step's place, the later step can come first.
    pub starts: Vec<Channel>,
    /// The earlier step is an entry that commutes with the later, and is only to become the last.
    pub wakes_all: bool,
}

/// A step, and whether its late part is meant.
type Access = (usize, bool);

/// The latest uses of one resource, which commute, and the uses before those.
struct History {
    how: Use,
    latest: Vec<Access>,
    before: Vec<Access>,
}

struct Analysis<'w> {
    walk: &'w Walk,
    /// By step: its channel's place in a clock. Steps at rest have the first.
    columns: Vec<usize>,
    width: usize,
    /// For each step's early part and then its late part, and each channel: how many steps the run
    /// had when the last one of that channel which it follows was done.
    clocks: Vec<u32>,
    /// By step: the last step that its early part follows.
    follows: Vec<usize>,
    /// By step that completes something: the other entries.
    entries: BTreeMap<usize, Vec<usize>>,
    histories: BTreeMap<Resource, History>,
    /// Races of earlier steps have been reported for an earlier run.
    from: usize,
    races: Vec<Race>,
}

/// The races whose later step is `from` or after. `None` if the run is too large.
pub(super) fn find(walk: &Walk, from: usize) -> Option<Vec<Race>> {
    let mut known = BTreeMap::from([(None, 0)]);
    let column = |step: &crate::network::Step| {
        let next = known.len();
        *known.entry(step.channel).or_insert(next)
    };
    let columns: Vec<usize> = walk.steps.iter().map(column).collect();
    let width = known.len();
    let cells = Some(2 * width * columns.len()).filter(|&cells| cells <= MAX_CELLS)?;
    let (follows, entries, histories, races) = Default::default();
    let clocks = vec![0; cells];
    let mut analysis =
        Analysis { walk, columns, width, clocks, follows, entries, histories, from, races };
    let mut last = vec![0; width];
    for step in 0..walk.steps.len() {
        analysis.take(step, &mut last);
    }
    Some(analysis.races)
}

impl Analysis<'_> {
    fn row(&self, (step, is_late): Access) -> usize {
        (2 * step + usize::from(is_late)) * self.width
    }

    fn is_after(&self, access: Access, earlier: usize) -> bool {
        self.clocks[self.row(access) + self.columns[earlier]] as usize > earlier
    }

    fn join(&mut self, access: Access, earlier: Access) {
        let (from, to) = (self.row(earlier), self.row(access));
        let (done, own) = self.clocks.split_at_mut(to);
        own.iter_mut()
            .zip(&done[from..][..self.width])
            .for_each(|(own, new)| *own = (*own).max(*new));
    }

    /// `last` has each channel's latest step.
    fn take(&mut self, step: usize, last: &mut [usize]) {
        let (walk, column) = (self.walk, self.columns[step]);
        let (early, late) = ((step, false), (step, true));
        if column == 0 {
            last.iter().filter(|_| step > 0).for_each(|&other| self.join(early, (other, true)));
            self.histories.clear();
            self.follows.push(step);
        } else {
            let cause = walk.steps[step].cause;
            [(last[0], true), (last[column], false), (cause, true)]
                .into_iter()
                .for_each(|earlier| self.join(early, earlier));
            self.follows.push(last[0].max(last[column]).max(cause));
            self.follow(early);
        }
        let own = self.row(early) + column;
        (self.clocks[own], last[column]) = (step as u32 + 1, step);
        self.join(late, early);
        if let Some(entries) = self.entries.get(&step).cloned() {
            entries.iter().for_each(|&entry| self.join(late, (entry, false)));
            self.follow(late);
        }
    }

    /// Puts one part of a step after the steps that it conflicts with.
    fn follow(&mut self, access @ (step, is_late): Access) {
        let (walk, mut earlier) = (self.walk, Vec::new());
        for touch in walk.touches(&walk.steps[step]).iter().filter(|touch| touch.is_late == is_late)
        {
            self.enter(access, touch, &mut earlier);
        }
        earlier.sort_unstable_by(|a, b| b.cmp(a));
        earlier.dedup();
        let entries = self.entries.get(&step).filter(|_| is_late).into_iter().flatten();
        let mut latest = entries.fold(self.follows[step], |latest, &entry| latest.max(entry));
        for other in earlier.into_iter().filter(|other| other.0 != step) {
            let entries = self.entries.get(&other.0).filter(|_| other.1).into_iter().flatten();
            let rival = [&other.0]
                .into_iter()
                .chain(entries.rev())
                .find(|&&rival| rival != step && !self.is_after(access, rival));
            if let Some(&rival) = rival.filter(|_| step >= self.from) {
                let starts = self.starts(rival, step, latest);
                self.races.push(Race { step: rival, starts, wakes_all: rival != other.0 });
            }
            self.join(access, other);
            latest = latest.max(other.0);
        }
        if !is_late {
            self.follows[step] = latest;
        }
    }

    /// Adds a use to its resource's history, and the uses that it conflicts with to `earlier`.
    fn enter(&mut self, access: Access, touch: &Touch, earlier: &mut Vec<Access>) {
        let how = if touch.how == Use::Complete { Use::Add(0) } else { touch.how };
        let new = || History { how, latest: Vec::new(), before: Vec::new() };
        let history = self.histories.entry(touch.resource).or_insert_with(new);
        if how != history.how || how == Use::Write {
            std::mem::swap(&mut history.before, &mut history.latest);
            history.latest.clear();
            history.how = how;
        }
        earlier.extend(&history.before);
        history.latest.push(access);
        if touch.how == Use::Complete {
            let entries = self.entries.entry(access.0).or_default();
            entries
                .extend(history.latest.drain(..).map(|entry| entry.0).filter(|&e| e != access.0));
            (history.how, history.latest) = (Use::Write, vec![(access.0, true)]);
        }
    }

    /// The channels that could start what comes between two steps and does not follow the first,
    /// and then the second. `latest` is the last step that the second follows.
    fn starts(&self, first: usize, second: usize, latest: usize) -> Vec<Channel> {
        let between = (first + 1..second).filter(|&step| self.follows[step] < first);
        let starts = between.chain((latest < first).then_some(second));
        starts.filter_map(|step| self.walk.steps[step].channel).collect()
    }
}
