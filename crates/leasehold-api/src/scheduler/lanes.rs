//! The order in which the loop takes requests: by the time that each party has had of it.
//!
//! A party's requests keep their order. Among parties, the one that has had the least time goes next. So
//! behind a thousand requests that take 50 ms each, another party waits for one of them, and then has
//! 50 ms for its own. No request needs a price for that, since the loop measures what each one took.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use foldhash::HashMap;

use crate::shares::Party;

/// A party's workers have a lane apart from its clients.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lane {
    pub party: Party,
    pub is_workers: bool,
}

pub(super) struct Lanes<T> {
    /// No queue is empty.
    waiting: HashMap<Lane, VecDeque<T>>,
    /// Those lanes by the time that they have had, and then by arrival.
    order: BTreeMap<(Duration, u64), Lane>,
    /// The time of the lane that was served last. A new lane starts there, so idleness earns nothing.
    level: Duration,
    arrivals: u64,
}

impl<T> Lanes<T> {
    pub(super) fn new() -> Self {
        Self { waiting: HashMap::default(), order: BTreeMap::new(), level: Duration::ZERO, arrivals: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub(super) fn push(&mut self, lane: Lane, item: T) {
        match self.waiting.get_mut(&lane) {
            Some(queue) => queue.push_back(item),
            None => {
                self.waiting.insert(lane.clone(), [item].into());
                self.enlist(lane, self.level);
            }
        }
    }

    fn enlist(&mut self, lane: Lane, had: Duration) {
        self.arrivals += 1;
        self.order.insert((had, self.arrivals), lane);
    }

    /// Gives the next item, if there is one, to `serve`, which says how long it took.
    pub(super) fn serve_next(&mut self, serve: impl FnOnce(T) -> Duration) {
        let Some(((had, _), lane)) = self.order.pop_first() else { return };
        let queue = self.waiting.get_mut(&lane).expect("a lane is in the order only while it has items");
        let took = queue.pop_front().map_or(Duration::ZERO, serve);
        self.level = had;
        if queue.is_empty() {
            self.waiting.remove(&lane);
        } else {
            self.enlist(lane, had + took);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cheap_requests_get_as_much_time_as_a_backlog_of_costly_ones() {
        let lane = |name: &str| Lane { party: Party::Tenant(name.into()), is_workers: false };
        let (mut lanes, mut served) = (Lanes::new(), String::new());
        let mut serve = |lanes: &mut Lanes<(char, u64)>| {
            lanes.serve_next(|(letter, millis)| {
                served.push(letter);
                Duration::from_millis(millis)
            });
        };
        "ABCD".chars().for_each(|letter| lanes.push(lane("costly"), (letter, 50)));
        serve(&mut lanes);
        "abcdefg".chars().for_each(|letter| lanes.push(lane("cheap"), (letter, 10)));
        while !lanes.is_empty() {
            serve(&mut lanes);
        }
        assert_eq!(served, "AabcdeBfgCD");
        assert!(lanes.waiting.is_empty());
    }
}
