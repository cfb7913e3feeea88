//! What happens with no input: on the lease clock, and on the wall clock.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::ScheduleKey;
use crate::placement::{LeaseKey, WorkerKey};

/// A deadline on the lease clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A worker may have fallen silent or overstayed its grace, or a poll has waited long enough.
    Worker(WorkerKey),
    /// A lease deserves a hedge; or one that stands alone has expired or timed out.
    Lease(LeaseKey),
    /// It is time to compare memory with the store.
    Sweep,
}

/// A deadline on the wall clock. No lease depends on one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    /// A task's delay or backoff ends.
    Task(u64),
    /// A limit's rate allows another start.
    Rate(Arc<str>),
    /// A schedule's next instant comes, or one that waits may have its turn.
    Schedule(ScheduleKey),
}

/// A million tasks may be due at one instant. They are made, or made ready, a part at a time, so that
/// heartbeats are answered in between.
const ALARMS_PER_STEP: usize = 10_000;
/// A schedule's alarm costs many times a task's, above all its first, which reads the schedule.
const SCHEDULES_PER_STEP: usize = 500;

impl Engine {
    pub(super) fn fire_timers(&mut self) {
        while let Some(&(at, timer)) = self.timers.first().filter(|(at, _)| *at <= self.clock) {
            self.timers.remove(&(at, timer));
            match timer {
                Timer::Worker(key) => self.worker_timer(key),
                Timer::Lease(key) => self.lease_timer(key),
                Timer::Sweep => self.sweep(),
            }
            self.follow_up();
        }
        let most_tasks = self.last_task + ALARMS_PER_STEP as u64;
        let mut schedules = 0;
        for _ in 0..ALARMS_PER_STEP {
            let is_spent =
                self.last_task >= most_tasks || schedules == SCHEDULES_PER_STEP || self.is_batch_full();
            if is_spent || self.alarms.first().is_none_or(|(at, _)| *at > self.wall) {
                break;
            }
            match self.alarms.pop_first() {
                Some((_, Alarm::Task(seq))) => self.settle(seq),
                Some((_, Alarm::Rate(name))) => self.stir_limit(&name),
                Some((_, Alarm::Schedule(key))) => {
                    schedules += 1;
                    self.review_schedule(&key);
                }
                None => {}
            }
            self.follow_up();
        }
    }

    /// Whether any timer but the sweep's is set.
    pub(crate) fn times_a_lease(&self) -> bool {
        self.timers.len() > 1
    }

    /// How long until the first timer or alarm.
    pub(crate) fn next_timer(&self) -> Option<Duration> {
        let timer = self.timers.first().map(|(at, _)| at.saturating_sub(self.clock));
        let alarm = self.alarms.first().filter(|_| !self.is_batch_full());
        timer.into_iter().chain(alarm.map(|(at, _)| at.since(self.wall))).min()
    }
}
