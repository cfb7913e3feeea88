//! Keeping a schedule's list of runs true to the tasks and jobs that they are.

use std::time::Duration;

use leasehold_model::{JobState, Overlap, ScheduleOutcome, TaskState, Timestamp};
use leasehold_record::{Firing, Unit};

use super::RunId;
use crate::ScheduleKey;
use crate::engine::Engine;

/// Workers dial at most a second apart, so this is enough to hear what has ended during an outage.
pub(super) const NEWS_WITHIN: Duration = Duration::from_secs(3);

/// A task or a job that a schedule has started.
pub(in crate::engine) struct Run {
    key: ScheduleKey,
    id: RunId,
    at: Timestamp,
    is_backfill: bool,
}

impl Run {
    pub(in crate::engine) fn new(id: RunId, tenant: &str, firing: &Firing) -> Self {
        Self {
            key: ScheduleKey::new(tenant, &firing.schedule),
            id,
            at: firing.at,
            is_backfill: firing.is_backfill,
        }
    }

    pub(in crate::engine) fn of(unit: &Unit) -> Option<Self> {
        Some(match unit {
            Unit::Task(head, spec, _) => {
                let firing = head.firing.as_ref().filter(|_| head.member.is_none())?;
                Self::new(RunId::Task(head.id), spec.tenant_or_default(), firing)
            }
            Unit::Job(job, ..) => Self::new(RunId::Job(job.id), job.outline.tenant(), job.firing.as_ref()?),
        })
    }
}

impl Engine {
    /// A run's task is final, and its attempts have stopped.
    pub(in crate::engine) fn task_run_ended(&mut self, run: &Run, state: TaskState) {
        let outcome = match state {
            TaskState::Succeeded => ScheduleOutcome::Succeeded,
            TaskState::Cancelled => ScheduleOutcome::Cancelled,
            _ => ScheduleOutcome::Failed,
        };
        self.run_ended(run, outcome);
    }

    /// A run's job is final, which it is only after its cleanup.
    pub(in crate::engine) fn job_run_ended(&mut self, run: &Run, state: JobState) {
        let outcome = match state {
            JobState::Succeeded => ScheduleOutcome::Succeeded,
            JobState::Cancelled => ScheduleOutcome::Cancelled,
            _ => ScheduleOutcome::Failed,
        };
        self.run_ended(run, outcome);
    }

    /// Whether its schedule has the run down as going, if that schedule is still there.
    fn is_listed(&self, run: &Run) -> Option<bool> {
        let state = &self.schedules.all.get(&run.key)?.state;
        // A run of a backfill is listed once, so that a retry holds up neither that nor the regular runs.
        if run.is_backfill {
            return state.backfill.as_ref()?.runs.iter().any(|(id, _)| *id == run.id).then_some(true);
        }
        Some(state.has_run(run.id))
    }

    fn run_ended(&mut self, run: &Run, outcome: ScheduleOutcome) {
        if self.is_listed(run) == Some(true) {
            let replaces = self.schedules.get(&run.key).definition.overlap() == Overlap::Replace;
            let state = self.schedules.edit(&run.key);
            state.end_run(run.id, run.at, outcome);
            if !run.is_backfill {
                state.succeeded_at = (outcome == ScheduleOutcome::Succeeded)
                    .then(|| self.clocks.wall())
                    .or(state.succeeded_at);
                // The run that replaces a stuck one is no news.
                state.stuck.take_if(|_| !replaces || outcome != ScheduleOutcome::Cancelled);
            }
            self.wake_schedule(&run.key);
        }
    }

    /// A user has retried a run, so it is going again.
    pub(in crate::engine) fn run_revived(&mut self, run: &Run) {
        if self.is_listed(run) == Some(false) {
            self.schedules.edit(&run.key).begin_run(run.id, run.at);
        }
    }

    /// A run has come into memory, where an instant that replaces it can cancel it.
    pub(in crate::engine) fn run_loaded(&mut self, run: &Run) {
        if self.is_listed(run) == Some(true) {
            self.wake_schedule(&run.key);
        }
    }

    /// How much longer a worker may take to say that a run has ended during an outage. Until then that run
    /// is neither a reason to skip an instant nor one to be replaced.
    pub(super) fn awaits_news(&self, key: &ScheduleKey) -> Option<Duration> {
        let left = NEWS_WITHIN.checked_sub(self.clocks.since_outage()).filter(|left| !left.is_zero())?;
        let is_on_a_worker = |(id, _): &(RunId, Timestamp)| match *id {
            RunId::Task(id) => self.find_task(id).is_some_and(|task| task.has_open_attempt()),
            // Its last task may have ended while the job itself is still to be reloaded.
            RunId::Job(id) if self.find_job(id).is_none() => self.is_reloading(),
            RunId::Job(id) => self.leases.any_of_job(id.seq()),
        };
        self.schedules.get(key).state.runs.iter().any(is_on_a_worker).then_some(left)
    }

    /// Memory has all unfinished work once the reload is over. A run that it lacks was taken out of the
    /// store by hand, and must not block its schedule for ever.
    pub(super) fn forget_vanished_runs(&mut self, key: &ScheduleKey) {
        if self.is_reloading() {
            return;
        }
        let has_vanished = |(id, _): &(RunId, Timestamp)| match *id {
            RunId::Task(id) => self.find_task(id).is_none(),
            RunId::Job(id) => self.find_job(id).is_none(),
        };
        let state = &self.schedules.get(key).state;
        let runs = state.runs.iter().chain(state.backfill.iter().flat_map(|backfill| &backfill.runs));
        let vanished: Vec<_> = runs.copied().filter(has_vanished).collect();
        for (id, at) in vanished {
            self.schedules.edit(key).end_run(id, at, ScheduleOutcome::Failed);
        }
    }
}
