//! The engine's two clocks, and the deadlines that are set on each.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Timestamp, WorkerId};

use crate::ScheduleKey;
use crate::invariant::{Checked, ensure};
use crate::placement::{LeaseKey, WorkerKey};

/// A deadline on the lease clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A worker may have fallen silent or overstayed its grace, or a poll has waited long enough.
    Worker(WorkerKey),
    /// A lease deserves a hedge; or one that stands alone has expired or timed out.
    Lease(LeaseKey),
    /// A retry has waited for another worker for one more spell.
    Retry(u64),
    /// A worker's rest may be over.
    Rest(WorkerId),
    /// It is time to compare memory with the store.
    Sweep,
}

/// A deadline on the wall clock. No lease depends on one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    /// A task's delay, backoff or suspension ends.
    Task(u64),
    /// An unfinished task's `deadline` passes.
    Deadline(u64),
    /// A running job's does.
    Job(u64),
    /// A limit's rate allows another start. It is boxed for the same reason as the next.
    Rate(Box<Arc<str>>),
    /// A schedule's next instant comes, or one that waits may have its turn.
    /// The box keeps deadlines small, of which there may be millions.
    Schedule(Box<ScheduleKey>),
}

/// Whatever has a timer or an alarm knows for when, so that it can move it.
pub(super) struct Clocks {
    now: Duration,
    last_outage: Duration,
    wall: Timestamp,
    timers: BTreeSet<(Duration, Timer)>,
    alarms: BTreeSet<(Timestamp, Alarm)>,
    /// Each [`Alarm::Task`]. There may be millions, and without their tags they take a third less.
    task_alarms: BTreeSet<(Timestamp, u64)>,
}

fn move_in<At: Ord, T: Ord + Clone>(set: &mut BTreeSet<(At, T)>, what: T, from: Option<At>, to: Option<At>) {
    if let Some(at) = from {
        set.remove(&(at, what.clone()));
    }
    if let Some(at) = to {
        set.insert((at, what));
    }
}

impl Clocks {
    pub(super) fn new(wall: Timestamp) -> Self {
        let (now, last_outage) = (Duration::ZERO, Duration::ZERO);
        let (timers, alarms, task_alarms) = Default::default();
        Self { now, last_outage, wall, timers, alarms, task_alarms }
    }

    /// The lease clock: the time for which this server has been able to hear workers. It never runs ahead
    /// of real time.
    pub(super) fn now(&self) -> Duration {
        self.now
    }

    pub(super) fn wall(&self) -> Timestamp {
        self.wall
    }

    pub(super) fn advance(&mut self, step: Duration, wall: Timestamp) {
        self.now += step;
        self.wall = wall;
    }

    pub(super) fn note_outage(&mut self) {
        self.last_outage = self.now;
    }

    /// How long the server has served since it began to, or last stalled.
    pub(super) fn since_outage(&self) -> Duration {
        self.now - self.last_outage
    }

    /// Sets, moves or clears a timer.
    pub(super) fn move_timer(&mut self, timer: Timer, from: Option<Duration>, to: Option<Duration>) {
        move_in(&mut self.timers, timer, from, to);
    }

    /// Sets, moves or clears an alarm.
    pub(super) fn move_alarm(&mut self, alarm: Alarm, from: Option<Timestamp>, to: Option<Timestamp>) {
        match alarm {
            Alarm::Task(seq) => move_in(&mut self.task_alarms, seq, from, to),
            alarm => move_in(&mut self.alarms, alarm, from, to),
        }
    }

    pub(super) fn take_due_timer(&mut self) -> Option<Timer> {
        self.timers.first().filter(|(at, _)| *at <= self.now)?;
        self.timers.pop_first().map(|(_, timer)| timer)
    }

    pub(super) fn take_due_alarm(&mut self) -> Option<Alarm> {
        let due = self.next_alarm().filter(|at| *at <= self.wall)?;
        if self.task_alarms.first().is_some_and(|(at, _)| *at == due) {
            self.task_alarms.pop_first().map(|(_, seq)| Alarm::Task(seq))
        } else {
            self.alarms.pop_first().map(|(_, alarm)| alarm)
        }
    }

    fn next_alarm(&self) -> Option<Timestamp> {
        let of_task = self.task_alarms.first().map(|(at, _)| *at);
        of_task.into_iter().chain(self.alarms.first().map(|(at, _)| *at)).min()
    }

    pub(super) fn until_timer(&self) -> Option<Duration> {
        self.timers.first().map(|(at, _)| at.saturating_sub(self.now))
    }

    pub(super) fn until_alarm(&self) -> Option<Duration> {
        self.next_alarm().map(|at| at.since(self.wall))
    }

    /// Whether any timer but the sweep's is set.
    pub(super) fn times_a_lease(&self) -> bool {
        self.timers.len() > 1
    }

    pub(super) fn has_timer(&self, at: Duration, timer: Timer) -> bool {
        self.timers.contains(&(at, timer))
    }

    /// A copy of them all, for a check.
    pub(super) fn alarms(&self) -> BTreeSet<(Timestamp, Alarm)> {
        let of_tasks = self.task_alarms.iter().map(|&(at, seq)| (at, Alarm::Task(seq)));
        of_tasks.chain(self.alarms.iter().cloned()).collect()
    }

    /// Compares the timers with those that the workers and the leases believe they have.
    pub(super) fn check_timers(&self, expected: &BTreeSet<(Duration, Timer)>) -> Checked {
        let (sweeps, others): (BTreeSet<_>, _) = self.timers.iter().partition(|(_, it)| *it == Timer::Sweep);
        ensure!(sweeps.len() == 1, "{} sweeps are timed", sweeps.len());
        ensure!(others == *expected, "the timers are {others:?}, not {expected:?}");
        Ok(())
    }
}
