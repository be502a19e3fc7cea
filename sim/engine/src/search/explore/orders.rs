//! Every order of one scenario, depth first. Each run starts again from the beginning.

use std::sync::Arc;

use super::races;
use crate::Channel;
use crate::network::{Fork, Route, Walk};

/// The choices at one turn of the route. A channel may be taken twice, once waking all others.
struct Turn {
    step: usize,
    taken: Vec<(Channel, bool)>,
    to_take: Vec<(Channel, bool)>,
}

pub(super) struct Orders {
    route: Arc<Route>,
    turns: Vec<Turn>,
}

impl Orders {
    pub fn new(reduces: bool) -> Self {
        let route = Route { forks: Vec::new(), lists_ready: !reduces }.into();
        Self { route, turns: Vec::new() }
    }

    pub fn route(&self) -> Arc<Route> {
        Arc::clone(&self.route)
    }

    /// Learns from the run along the route, and moves on to the next. False if there is none.
    pub fn advance(&mut self, walk: &mut Walk) -> Result<bool, &'static str> {
        walk.flaw.map_or(Ok(()), Err)?;
        walk.forget_route();
        let (route, from) =
            (Arc::make_mut(&mut self.route), self.turns.last().map_or(0, |t| t.step));
        let steps = walk.steps[..walk.end.unwrap_or(walk.steps.len())].iter().enumerate();
        let turns = steps.filter_map(|(at, step)| Some((at, step, step.channel?)));
        for (at, step, channel) in turns.skip(self.turns.len()) {
            let others =
                walk.listed(step).iter().filter(|&&other| route.lists_ready && other != channel);
            let to_take = others.map(|&other| (other, true)).collect();
            self.turns.push(Turn { step: at, taken: vec![(channel, false)], to_take });
            route.forks.push(Fork { channel, tried: Vec::new(), wakes_all: false });
        }
        if !route.lists_ready {
            for race in races::find(walk, from).ok_or("the job is too large")? {
                if let Ok(at) = self.turns.binary_search_by_key(&race.step, |turn| turn.step) {
                    self.turns[at].plan(&race, walk.listed(&walk.steps[race.step]));
                }
            }
        }
        while let Some((turn, fork)) = self.turns.last_mut().zip(route.forks.last_mut()) {
            if let Some(choice) = turn.to_take.pop() {
                fork.tried.retain(|tried| tried.0 != fork.channel);
                fork.tried.push((fork.channel, walk.touches(&walk.steps[turn.step]).into()));
                (fork.channel, fork.wakes_all) = choice;
                turn.taken.push(choice);
                return Ok(true);
            }
            self.turns.pop();
            route.forks.pop();
        }
        Ok(false)
    }
}

impl Turn {
    /// Sees to it that some run reverses the race.
    fn plan(&mut self, race: &races::Race, asleep: &[Channel]) {
        let planned = || self.taken.iter().chain(&self.to_take);
        let is_covered = |start: &Channel| {
            planned().any(|choice| choice.0 == *start && choice.1 >= race.wakes_all)
                || !race.wakes_all && asleep.contains(start)
        };
        if !race.starts.iter().any(is_covered) {
            self.to_take.extend(race.starts.last().map(|&start| (start, race.wakes_all)));
        }
    }
}
