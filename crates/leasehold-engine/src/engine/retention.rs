//! What may be deleted from the store now.

use std::time::Duration;

use leasehold_model::Timestamp;
use leasehold_record::Retention;

use super::{Engine, UnitKey};

/// How long a submit can be repeated without creating anything twice.
pub(super) const REQUESTS_LAST: Duration = Duration::from_secs(3600);

impl Engine {
    /// The rule for a step of retention that is to run before the next commit.
    ///
    /// Whatever is final in the store but may be revived by that commit is spared: what has changed
    /// since the last, what has been fetched, and what is being fetched. Anything else must first be
    /// looked up, and that waits for the step to end.
    pub(crate) fn retention(&self) -> Retention {
        let ago = |span: Duration| {
            Timestamp::from_millis(self.wall.as_millis().saturating_sub_unsigned(span.as_millis() as u64))
        };
        let was_finished = |seq: &&u64| {
            let before = self.task(**seq).unsaved.as_ref().and_then(|unsaved| unsaved.before);
            before.is_some_and(|before| !before.is_live())
        };
        let mut rule = Retention {
            finished_before: ago(self.settings.retain),
            requests_before: ago(REQUESTS_LAST),
            spare_tasks: self.changed_tasks.iter().filter(was_finished).copied().collect(),
            spare_jobs: self.changed_jobs.clone(),
        };
        for unit in self.passing.iter().copied().chain(self.lookups.targets_under_way()) {
            match unit {
                UnitKey::Task(seq) => rule.spare_tasks.push(seq),
                UnitKey::Job(seq) => rule.spare_jobs.push(seq),
            }
        }
        rule
    }

    /// How long to rest after a sweep of retention has found no more to delete.
    pub(crate) fn retention_period(&self) -> Duration {
        (self.settings.retain / 10).clamp(Duration::from_millis(200), Duration::from_secs(60))
    }
}
