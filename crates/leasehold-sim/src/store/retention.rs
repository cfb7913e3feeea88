//! Deleting the work that goes out of its turn: by its own `retain`, or because a user has asked.
//!
//! No simulation lasts as long as other history is kept. A key goes on naming what has been deleted, and a task that has
//! children stays.

use std::time::Duration;

use leasehold_model::Timestamp;
use leasehold_record::{Expiry, Retention};

use super::{Store, TaskRow};

impl Store {
    pub fn is_deleted(&self, row: &TaskRow) -> bool {
        self.deleted_tasks.contains(&row.id().seq())
            || row.job().is_some_and(|job| self.is_job_deleted(job.seq()))
    }

    pub fn is_job_deleted(&self, seq: u64) -> bool {
        self.deleted_jobs.contains(&seq)
    }

    pub(super) fn prune(&mut self, rule: &Retention) {
        for expiry in std::mem::take(&mut self.expiries) {
            if expiry.at > rule.now || self.must_wait(expiry, rule) {
                self.expiries.push(expiry);
            } else if self.goes(expiry, rule) {
                let deleted = if expiry.is_job { &mut self.deleted_jobs } else { &mut self.deleted_tasks };
                deleted.insert(expiry.seq);
            }
        }
    }

    fn must_wait(&self, Expiry { seq, is_job, .. }: Expiry, rule: &Retention) -> bool {
        let is_held = |row: &TaskRow| {
            row.progress.standing().claimed
                || row.progress.course.has_children
                || rule.spare_tasks.contains(&row.id().seq())
        };
        match is_job {
            true => rule.spare_jobs.contains(&seq) || self.members(&self.jobs[&seq]).any(is_held),
            false => is_held(&self.tasks[&seq]),
        }
    }

    /// The work may have been retried since, so it is judged as it is now.
    fn goes(&self, Expiry { at, seq, is_job }: Expiry, rule: &Retention) -> bool {
        let has_outlived = |finished_at: Option<Timestamp>, retain: Option<Duration>| {
            finished_at.is_some_and(|end| {
                at == Expiry::AT_ONCE || retain.is_some_and(|retain| end + retain <= rule.now)
            })
        };
        match is_job {
            true => has_outlived(
                self.jobs[&seq].progress.finished_at,
                self.jobs[&seq].record.outline.policy.retain,
            ),
            false => has_outlived(self.tasks[&seq].progress.finished_at, self.tasks[&seq].spec().retain),
        }
    }
}
