//! How many workers to start, from what a server says and from what has been started. It does no I/O and reads no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leasehold_client::{WorkerId, WorkerInfo, WorkerState};

/// The pause after a failure doubles from the first of these to the second, until a worker joins.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A worker that is listed again within this many looks, as after a server's restart, has not just joined.
const REMEMBERED_LOOKS: u64 = 60;
/// The most that are started at one look, so that a command which fails is not run a thousand times.
const MOST_AT_ONCE: u64 = 8;

pub struct Plan {
    pub most: u64,
    /// The slots of a worker that is started, once that is known.
    pub slots: Option<u64>,
    pub join_timeout: Duration,
    /// The starts whose workers have not joined, each with its name and its time.
    pending: Vec<(String, Duration)>,
    /// The workers of the queue, each with the last look that has shown it.
    seen: BTreeMap<(WorkerId, String), u64>,
    /// Those of them that have come of a start.
    own: BTreeSet<WorkerId>,
    /// Whether one has joined under the name that it was given.
    are_named: bool,
    looks: u64,
    pause: Duration,
    paused_until: Duration,
}

/// What a look has shown.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Finding {
    /// The names of the workers that have joined, and of the starts that are given up.
    pub joined: Vec<String>,
    pub overdue: Vec<String>,
    pub wanted: u64,
}

impl Plan {
    pub fn new(most: u64, slots: Option<u64>, join_timeout: Duration) -> Self {
        let (pending, seen, own, pause, paused_until) = Default::default();
        Self {
            most,
            slots,
            join_timeout,
            pending,
            seen,
            own,
            are_named: false,
            looks: 0,
            pause,
            paused_until,
        }
    }

    pub fn note_start(&mut self, name: String, now: Duration) {
        self.pending.push((name, now));
    }

    pub fn awaits(&self, name: &str) -> bool {
        self.pending.iter().any(|(other, _)| other == name)
    }

    /// The command of a start has failed. Gives the pause before the next.
    pub fn note_failure(&mut self, name: &str, now: Duration) -> Duration {
        self.pending.retain(|(other, _)| other != name);
        // Those that were started together fail together, and count as one.
        if now >= self.paused_until {
            self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            self.paused_until = now + self.pause;
        }
        self.paused_until - now
    }

    /// `workers` are those that serve the queue.
    pub fn look(&mut self, workers: &[WorkerInfo], startable: u64, now: Duration) -> Finding {
        let joined = self.note_joins(workers);
        let overdue = self.pending.iter().filter(|(_, at)| now >= *at + self.join_timeout);
        let overdue = Vec::from_iter(overdue.map(|(name, _)| name.clone()));
        overdue.iter().for_each(|name| _ = self.note_failure(name, now));

        // If one like those that are started has nothing to do, what is left needs something else.
        let is_idle =
            |it: &WorkerInfo| it.state == WorkerState::Connected && it.running == 0 && it.problem.is_none();
        let is_of_no_use = workers.iter().any(|worker| self.own.contains(&worker.id) && is_idle(worker));
        let pending = self.pending.len() as u64;
        let needed = self.slots.map_or(startable.min(1), |slots| startable.div_ceil(slots.max(1)));
        let room = self.most.saturating_sub(workers.len() as u64 + pending);
        let at_once = if self.pause.is_zero() { MOST_AT_ONCE } else { 1 };
        let wanted = needed.saturating_sub(pending).min(room).min(at_once);
        Finding { joined, overdue, wanted: if is_of_no_use || now < self.paused_until { 0 } else { wanted } }
    }

    fn note_joins(&mut self, workers: &[WorkerInfo]) -> Vec<String> {
        self.looks += 1;
        let mut new = Vec::from_iter(
            workers.iter().filter(|it| self.seen.insert((it.id, it.name.clone()), self.looks).is_none()),
        );
        self.seen.retain(|_, look| *look + REMEMBERED_LOOKS > self.looks);
        self.own.retain(|id| self.seen.keys().any(|(seen, _)| seen == id));
        // Until a command is seen to pass the name on, any new worker stands for the oldest start that is left.
        new.sort_by_key(|worker| !self.awaits(&worker.name));
        new.retain(|worker| {
            let named = self.pending.iter().position(|(name, _)| *name == worker.name);
            if named.is_some() {
                self.are_named = true;
                self.own.insert(worker.id);
                self.slots.get_or_insert(worker.slots.into());
            }
            let start = named.or((!self.are_named && !self.pending.is_empty()).then_some(0));
            start.map(|start| self.pending.remove(start)).is_some()
        });
        if !new.is_empty() {
            (self.pause, self.paused_until) = Default::default();
        }
        new.into_iter().map(|worker| worker.name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn worker(number: u8, name: &str, running: u32) -> WorkerInfo {
        let mut worker = WorkerInfo::new(WorkerId::from_bytes([number; 16]), WorkerState::Connected);
        (worker.name, worker.slots, worker.running) = (name.into(), 4, running);
        worker
    }

    #[test]
    fn it_learns_the_slots_from_the_first_worker_and_counts_those_that_have_not_joined() {
        let mut plan = Plan::new(4, None, 600 * SECOND);
        assert_eq!(plan.look(&[], 0, SECOND).wanted, 0);
        assert_eq!(plan.look(&[], 100, SECOND).wanted, 1);
        plan.note_start("a".into(), SECOND);
        assert_eq!(plan.look(&[], 100, 2 * SECOND).wanted, 0);
        let first = [worker(1, "a", 4)];
        assert_eq!(
            plan.look(&first, 5, 3 * SECOND),
            Finding { joined: vec!["a".into()], overdue: vec![], wanted: 2 }
        );
        ["b", "c"].into_iter().for_each(|name| plan.note_start(name.into(), 3 * SECOND));
        // The server restarts, and the same worker is no new one.
        assert_eq!(plan.look(&[], 8, 4 * SECOND), Finding::default());
        assert_eq!(plan.look(&first, 100, 5 * SECOND), Finding { wanted: 1, ..Finding::default() });
    }

    #[test]
    fn an_idle_stranger_stops_no_start_and_teaches_no_slots() {
        let mut plan = Plan::new(5, None, 600 * SECOND);
        plan.note_start("a".into(), SECOND);
        let workers = [worker(1, "stranger", 0)];
        assert_eq!((plan.look(&workers, 9, SECOND).wanted, plan.slots), (1, None));
    }

    #[test]
    fn failures_and_starts_that_never_join_make_it_pause_for_longer_and_longer() {
        let mut plan = Plan::new(100, Some(1), 10 * SECOND);
        assert_eq!(plan.look(&[], 100, SECOND).wanted, MOST_AT_ONCE);
        ["a", "b", "c"].into_iter().for_each(|name| plan.note_start(name.into(), SECOND));
        assert_eq!(["a", "b"].map(|name| plan.note_failure(name, SECOND)), [2 * SECOND; 2]);
        assert_eq!([2, 3].map(|at| plan.look(&[], 100, at * SECOND).wanted), [0, 1]);
        assert_eq!(
            plan.look(&[], 100, 11 * SECOND),
            Finding { overdue: vec!["c".into()], ..Finding::default() }
        );
        assert_eq!([14, 15].map(|at| plan.look(&[], 100, at * SECOND).wanted), [0, 1]);
    }

    #[test]
    fn it_starts_no_more_for_tasks_that_its_own_idle_worker_cannot_take() {
        let mut plan = Plan::new(10, Some(4), 600 * SECOND);
        let stranger = worker(1, "stranger", 0);
        assert_eq!(plan.look(std::slice::from_ref(&stranger), 1, SECOND).wanted, 1);
        plan.note_start("a".into(), SECOND);
        assert_eq!(plan.look(&[stranger, worker(2, "a", 0)], 1, 2 * SECOND).wanted, 0);
    }
}
