//! Deleting work: at the end of the server's `retain` or of its own, or because a user has asked.
//!
//! A key goes on naming what has been deleted, and parents and children stay.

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
        let is_old = |end: Option<Timestamp>, retain: Option<Duration>| {
            retain.is_none() && end.is_some_and(|end| end < rule.finished_before)
        };
        let alone = self.tasks.iter().filter(|(_, row)| row.job().is_none() && row.parent.is_none());
        let tasks = alone.filter(|(_, row)| is_old(row.progress.finished_at, row.spec().retain));
        let jobs = self
            .jobs
            .iter()
            .filter(|(_, row)| is_old(row.progress.finished_at, row.record.outline.policy.retain));
        let old = tasks.map(|(&seq, _)| (seq, false)).chain(jobs.map(|(&seq, _)| (seq, true)));
        for (seq, is_job) in Vec::from_iter(old) {
            if !self.must_wait(Expiry { at: rule.now, seq, is_job }, rule) {
                let deleted = if is_job { &mut self.deleted_jobs } else { &mut self.deleted_tasks };
                self.aged_out += u64::from(deleted.insert(seq));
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
