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

use leasehold_model::Timestamp;
use leasehold_record::Retention;

use super::repeats::REQUESTS_LAST;
use super::{Engine, UnitKey};

impl Engine {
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
