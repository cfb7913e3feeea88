//! How many of a queue's tasks a new worker could start, which is what a fleet grows by.
//!
//! Tasks that wait for a time, a need or their series are in no line. Of the others, each lane counts for as many as its
//! limits have room for. What a task asks of a worker is left aside, since nobody knows what a new one will have.

use std::collections::BTreeMap;

use super::Engine;
use crate::placement::{Profile, Shape};

/// How many lanes one request looks at, among all its queues, and how many of each queue at the least.
const LANES: usize = 20_000;
const LEAST_LANES: usize = 16;

/// How many cold tasks each lane has, by its queue, its tenant and its demand.
type Cold<'a> = BTreeMap<(&'a str, &'a str, u64), u64>;

fn lane_of(profile: &Profile) -> (&str, &str, u64) {
    (&profile.queue, &profile.tenant, profile.demand_id)
}

impl Engine {
    /// The count for each of these queues, of one tenant's tasks or of all.
    pub(super) fn startable(&self, queues: &[String], tenant: Option<&str>) -> Vec<u64> {
        let with_lines = queues.iter().filter(|queue| self.lines.get(queue).is_some()).count();
        let most = (LANES / with_lines.max(1)).max(LEAST_LANES);
        let mut cold = Cold::new();
        for (profile, count) in self.tails.counts() {
            *cold.entry(lane_of(profile)).or_default() += count;
        }
        queues.iter().map(|queue| self.startable_in(queue, tenant, most, &cold)).collect()
    }

    fn startable_in(&self, queue: &str, tenant: Option<&str>, most_lanes: usize, cold: &Cold<'_>) -> u64 {
        let Some(line) = self.lines.get(queue).filter(|_| !self.lines.is_paused(queue)) else { return 0 };
        let mut all = line.lanes(tenant);
        let mut lanes = Vec::from_iter(all.by_ref().take(most_lanes));
        lanes.sort_unstable();
        let (mut rooms, mut total) = (BTreeMap::<&str, u64>::new(), 0);
        for (seq, tasks) in lanes {
            let task = self.task(seq);
            let is_plain = task.spot().is_some_and(|spot| spot.shape == Shape::plain(&task.profile));
            let cold = cold.get(&lane_of(&task.profile)).filter(|_| is_plain).copied().unwrap_or(0);
            let limits = &task.profile.demand.limits;
            let room =
                |name| *rooms.entry(name).or_insert_with(|| self.limits.room(name, self.clocks.wall()));
            let count = limits.iter().map(|name| &**name).map(room).fold(tasks as u64 + cold, u64::min);
            limits.iter().for_each(|name| _ = rooms.entry(name).and_modify(|room| *room -= count));
            total += count;
        }
        // A lane that was not looked at may have one, and a fleet of none must learn of that.
        total.max(all.next().is_some().into())
    }
}
