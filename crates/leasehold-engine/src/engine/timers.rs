//! What happens with no input: on the lease clock, and on the wall clock.

use std::time::Duration;

use super::Engine;
use super::clocks::{Alarm, Timer};

/// A million tasks may be due at one instant. They are made, or made ready, a part at a time, so that
/// heartbeats are answered in between.
const ALARMS_PER_STEP: usize = 10_000;
/// A schedule's alarm costs many times a task's, above all its first, which reads the schedule.
const SCHEDULES_PER_STEP: usize = 500;

impl Engine {
    pub(super) fn fire_timers(&mut self) {
        while let Some(timer) = self.clocks.take_due_timer() {
            match timer {
                Timer::Worker(key) => self.worker_timer(key),
                Timer::Lease(key) => self.lease_timer(key),
                Timer::Retry(seq) => self.retry_timer(seq),
                Timer::Rest(worker) => self.rest_timer(worker),
                Timer::Sweep => self.sweep(),
            }
            self.follow_up();
        }
        let most_tasks = self.ids.last_task() + ALARMS_PER_STEP as u64;
        let mut schedules = 0;
        for _ in 0..ALARMS_PER_STEP {
            if self.ids.last_task() >= most_tasks || schedules == SCHEDULES_PER_STEP || self.draft.is_heavy()
            {
                break;
            }
            match self.clocks.take_due_alarm() {
                Some(Alarm::Task(seq)) => self.settle(seq),
                Some(Alarm::Deadline(seq)) => self.pass_deadline(seq),
                Some(Alarm::Job(seq)) => self.expire_job(seq),
                Some(Alarm::Rate(name)) => self.stir_limit(&name),
                Some(Alarm::Schedule(key)) => {
                    schedules += 1;
                    self.review_schedule(&key);
                }
                None => break,
            }
            self.follow_up();
        }
    }

    pub(crate) fn times_a_lease(&self) -> bool {
        self.clocks.times_a_lease()
    }

    /// How long until there is something to decide, if no input comes.
    pub(crate) fn next_timer(&self) -> Option<Duration> {
        let has_cancels = self.families.is_behind() || self.next_to_judge().is_some();
        if self.lines.is_behind() || (has_cancels && !self.draft.is_heavy()) {
            return Some(Duration::ZERO);
        }
        let alarm = self.clocks.until_alarm().filter(|_| !self.draft.is_heavy());
        self.clocks.until_timer().into_iter().chain(alarm).chain(self.until_limits_need_tending()).min()
    }
}
