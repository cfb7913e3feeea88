//! What may be deleted from the store now.
//!
//! The store deletes by what it has, and memory may be ahead of that. A step of retention never runs beside
//! a commit, but the engine goes on taking requests during it:
//!
//! 1. Task 5 failed eight days ago. A user retries it, so it is looked up, and the store's answer is on its way.
//! 2. A step of retention begins. In the store task 5 is final and old.
//! 3. The answer comes, the task is revived, and the next commit writes its new progress.
//!
//! Had step 2 deleted the task, that commit would write to a task with no head and no spec. So each step is
//! given a list of what to **spare**, and task 5 is on it. A retry that comes only after the step has begun
//! needs no place there: its lookup is an effect, so it waits for the step, and then finds nothing.

use std::time::Duration;

use leasehold_model::{JobId, TaskId, Timestamp};
use leasehold_record::{Expiry, Retention};

use super::repeats::REQUESTS_LAST;
use super::{Engine, UnitKey};

/// The events that a hook has yet to deliver are kept for at least this long.
const HOOKS_PATIENCE: Duration = Duration::from_secs(7 * 86_400);
/// An expiry that is further off than this is left to a periodic tour.
const SOON: Duration = Duration::from_secs(3600);

impl Engine {
    /// Has retention look at work that has just become final, once its own `retain` has ended.
    pub(super) fn expire_after(&mut self, unit: UnitKey, retain: Duration) {
        // In whole seconds, so that a stream of these takes one step a second, and leaves the others to the tour.
        let seconds = (self.clocks.wall() + retain).as_millis() / 1000 + 1;
        let (seq, is_job) = match unit {
            UnitKey::Task(seq) => (seq, false),
            UnitKey::Job(seq) => (seq, true),
        };
        self.draft.expiries.push(Expiry { at: Timestamp::from_millis(seconds * 1000), seq, is_job });
    }

    pub(super) fn delete(&mut self, tasks: &[TaskId], jobs: &[JobId]) {
        let units = tasks.iter().map(|id| (id.seq(), false)).chain(jobs.iter().map(|id| (id.seq(), true)));
        self.draft.expiries.extend(units.map(|(seq, is_job)| Expiry { at: Expiry::AT_ONCE, seq, is_job }));
    }

    /// These are being stored.
    pub(super) fn note_expiries(&mut self, expiries: &[Expiry]) {
        let horizon = self.clocks.wall() + SOON;
        self.expiries.extend(expiries.iter().map(|expiry| expiry.at).filter(|at| *at < horizon));
    }

    /// How long until an expiry calls for a step of retention.
    pub(crate) fn until_expiry(&self) -> Option<Duration> {
        Some(self.expiries.first()?.since(self.clocks.wall()))
    }

    /// A step of retention begins, which sees to all that have come.
    pub(crate) fn forget_due_expiries(&mut self) {
        let now = self.clocks.wall();
        self.expiries.retain(|at| *at > now);
    }

    /// The rule for a step of retention that is to run before the next commit.
    ///
    /// Whatever is final in the store but may be revived by that commit is spared: what has changed
    /// since the last, what has been fetched, and what is being fetched.
    pub(crate) fn retention(&self) -> Retention {
        let ago = |span: Duration| {
            Timestamp::from_millis(
                self.clocks.wall().as_millis().saturating_sub_unsigned(span.as_millis() as u64),
            )
        };
        let was_finished = |seq: &&u64| {
            let before = self.task(**seq).unsaved.as_ref().and_then(|unsaved| unsaved.before);
            before.is_some_and(|before| !before.is_live())
        };
        let mut rule = Retention {
            now: self.clocks.wall(),
            spare_events: self.hooks.slowest().map(|cursor| (cursor, ago(HOOKS_PATIENCE))),
            finished_before: ago(self.settings.retain),
            requests_before: ago(REQUESTS_LAST),
            cache_before: ago(self.settings.cache_retain),
            spare_tasks: self.draft.tasks.iter().filter(was_finished).copied().collect(),
            spare_jobs: self.draft.jobs.clone(),
        };
        for unit in self.draft.passing.iter().copied().chain(self.lookups.targets_under_way()) {
            match unit {
                UnitKey::Task(seq) => rule.spare_tasks.push(seq),
                UnitKey::Job(seq) => rule.spare_jobs.push(seq),
            }
        }
        rule
    }

    /// How long to rest after retention has found no more to delete.
    pub(crate) fn retention_period(&self) -> Duration {
        (self.settings.retain.min(self.settings.cache_retain) / 10)
            .clamp(Duration::from_millis(200), Duration::from_secs(60))
    }
}
