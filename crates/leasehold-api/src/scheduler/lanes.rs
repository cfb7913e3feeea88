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
    /// The time of each lane that has run empty while others waited. If it came back as new, a party whose
    /// next request always arrives during its last would never be charged, and the level would never rise.
    emptied: HashMap<Lane, Duration>,
    arrivals: u64,
}

impl<T> Lanes<T> {
    pub(super) fn new() -> Self {
        let (waiting, emptied) = Default::default();
        Self { waiting, order: BTreeMap::new(), level: Duration::ZERO, emptied, arrivals: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub(super) fn push(&mut self, lane: Lane, item: T) {
        match self.waiting.get_mut(&lane) {
            Some(queue) => queue.push_back(item),
            None => {
                self.waiting.insert(lane.clone(), [item].into());
                let had = self.emptied.remove(&lane).unwrap_or_default();
                self.enlist(lane, had.max(self.level));
            }
        }
    }

    fn enlist(&mut self, lane: Lane, had: Duration) {
        self.arrivals += 1;
        self.order.insert((had, self.arrivals), lane);
    }

    pub(super) fn peek(&self) -> Option<&T> {
        self.waiting[self.order.values().next()?].front()
    }

    /// Gives the next item, if there is one, to `serve`, which says how long it took.
    pub(super) fn serve_next(&mut self, serve: impl FnOnce(T) -> Duration) {
        let Some(((had, _), lane)) = self.order.pop_first() else { return };
        let queue = self.waiting.get_mut(&lane).expect("a lane is in the order only while it has items");
        let took = queue.pop_front().map_or(Duration::ZERO, serve);
        self.level = had;
        if !queue.is_empty() {
            return self.enlist(lane, had + took);
        }
        self.waiting.remove(&lane);
        if self.order.is_empty() {
            self.emptied.clear();
        } else {
            self.emptied.insert(lane, had + took);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lane(name: &str) -> Lane {
        Lane { party: Party::Tenant(name.into()), is_workers: false }
    }

    #[test]
    fn a_party_with_one_request_at_a_time_is_charged_for_each() {
        let (mut lanes, mut served) = (Lanes::new(), String::new());
        "abc".chars().for_each(|letter| lanes.push(lane("cheap"), (letter, 1)));
        let mut costly = "BCD".chars();
        lanes.push(lane("costly"), ('A', 50));
        while let Some(&(letter, millis)) = lanes.peek() {
            lanes.serve_next(|_| Duration::from_millis(millis));
            served.push(letter);
            if let Some(next) = letter.is_uppercase().then(|| costly.next()).flatten() {
                lanes.push(lane("costly"), (next, 50));
            }
        }
        assert_eq!(served, "aAbcBCD");
        assert!(lanes.emptied.is_empty());
    }

    #[test]
    fn cheap_requests_get_as_much_time_as_a_backlog_of_costly_ones() {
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
