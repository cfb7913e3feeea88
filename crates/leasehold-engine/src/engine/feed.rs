//! The events of the feed. Each goes into the batch that makes it true, so it is stored exactly if that is.

use std::sync::Arc;

use leasehold_model::{EventType, Failure, Outcome, TaskState, WorkerId, wording};
use leasehold_record::{About, EventRecord};

use super::Engine;
use crate::placement::{LeaseKey, WorkerKey};

impl Engine {
    pub(super) fn announce(
        &mut self,
        kind: EventType,
        tenant: Option<Arc<str>>,
        about: About,
        error: Option<Failure>,
    ) {
        let (at, error) = (self.clocks.wall(), error.map(Box::new));
        self.draft.events.push(EventRecord { kind, at, tenant, about, error });
    }

    /// The cursor of the last event, stored or not.
    pub(super) fn last_event(&self) -> u64 {
        self.sealed_events + self.draft.events.len() as u64
    }

    /// Tells of a task that has just become final, or has just stopped being so.
    pub(super) fn announce_task(&mut self, seq: u64) {
        let task = self.task(seq);
        let kind = match task.state() {
            TaskState::Succeeded => EventType::TaskSucceeded,
            TaskState::Failed => EventType::TaskFailed,
            TaskState::Cancelled => EventType::TaskCancelled,
            TaskState::Skipped => EventType::TaskSkipped,
            _ => EventType::TaskRetried,
        };
        let about = About::Task(task.id, task.member().map(|member| member.job));
        self.announce(
            kind,
            Some(task.profile.tenant.clone()),
            about,
            task.progress().error.as_deref().cloned(),
        );
    }

    /// Tells of a worker that is about to lose these attempts, if there are any. `what` says what it has done.
    pub(super) fn announce_death(
        &mut self,
        id: WorkerId,
        key: WorkerKey,
        leases: &[LeaseKey],
        code: &str,
        what: &str,
    ) {
        let mut tenants = leases.iter().map(|lease| &self.task(lease.seq).profile.tenant);
        let (worker, Some(first)) = (&self.fleet[key], tenants.next()) else { return };
        // Of a worker that has not come back since a restart, only its attempts tell whom it served.
        let tenant = match worker.offer().slots {
            0 => tenants.all(|tenant| tenant == first).then(|| first.clone()),
            _ => worker.offer().tenant.as_deref().map(Into::into),
        };
        let error = Failure::new(
            code,
            format!("it {what}, with {} open", wording::plural(leases.len() as u64, "attempt")),
        );
        self.announce(EventType::WorkerDied, tenant, About::Worker(id, worker.name.clone()), Some(error));
    }

    /// Tells of an attempt that has just ended, if that went wrong.
    pub(super) fn announce_attempt(&mut self, key: LeaseKey, outcome: Outcome, error: Option<&Failure>) {
        let kind = match outcome {
            Outcome::Failed | Outcome::TimedOut => EventType::AttemptFailed,
            Outcome::Lost => EventType::AttemptLost,
            _ => return,
        };
        let task = self.task(key.seq);
        let (job, worker) =
            (task.member().map(|member| member.job), task.attempt(key.attempt).worker.clone());
        let about = About::Attempt(task.id, job, key.attempt, worker);
        self.announce(kind, Some(task.profile.tenant.clone()), about, error.cloned());
    }
}
