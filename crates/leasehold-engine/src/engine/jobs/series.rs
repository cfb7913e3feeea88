//! Jobs that run one at a time because they share a `serial` value, and what their `overlap` does.
//!
//! A job keeps its turn until it is final, which is after its cleanup. Whether it has the turn is stored with it. A
//! new server gives no turn and applies no `overlap` until it has reloaded every job. Backfills have the same standing as in
//! [`overlap`](crate::engine::overlap).

use std::collections::BTreeSet;

use leasehold_model::wording::plural;
use leasehold_model::{Overlap, WaitReason, Why};
use leasehold_record::outline::Trigger;
use leasehold_record::{Cause, JobProgress, Turn};

use super::Job;
use crate::engine::{Chore, Engine};
use crate::invariant::{Checked, ensure};
use crate::placement::{SerialKey, Serials};

/// `why` counts no more jobs than this.
const COUNTED: usize = 1000;

#[derive(Default)]
pub(in crate::engine) struct JobSeries {
    /// The jobs that are not final.
    serials: Serials,
    /// Those whose `overlap` waits for the reload.
    unjudged: BTreeSet<u64>,
}

impl Job {
    fn series(&self) -> Option<(SerialKey, Overlap)> {
        let (value, overlap) = self.record.outline.policy.series.clone()?;
        Some(((self.tenant().clone(), value), overlap))
    }
}

impl Engine {
    /// Adds a job that is not final to its series, if it has one. Gives the turn that it then has, from this one.
    pub(super) fn join_series(&mut self, seq: u64, turn: Turn) -> Turn {
        let Some((key, _)) = self.job(seq).series() else { return Turn::Has };
        let serials = &mut self.job_series.serials;
        serials.join(key.clone(), seq, turn == Turn::Has);
        if serials.first(&key) == Some(seq) {
            return Turn::Has;
        }
        self.chores.extend((turn == Turn::Unjudged).then_some(Chore::ReviewTurn(seq)));
        turn
    }

    /// Whether a job that is final would have the turn at once.
    pub(super) fn is_series_free(&self, job: &Job) -> bool {
        let serials = &self.job_series.serials;
        job.series().is_none_or(|(key, _)| serials.is_complete() && serials.first(&key).is_none())
    }

    /// A job has become final.
    pub(super) fn leave_job_series(&mut self, seq: u64) {
        self.job_series.unjudged.remove(&seq);
        let next = self.job(seq).series().and_then(|(key, _)| self.job_series.serials.leave(&key, seq));
        self.chores.extend(next.map(Chore::ReviewTurn));
    }

    /// Every job has been reloaded.
    pub(in crate::engine) fn complete_job_series(&mut self) {
        let firsts = self.job_series.serials.complete();
        for seq in std::mem::take(&mut self.job_series.unjudged).into_iter().chain(firsts) {
            self.review_turn(seq);
            self.follow_up();
        }
    }

    /// Applies a job's `overlap` if that is still to do, and opens its steps if its turn has come.
    pub(in crate::engine) fn review_turn(&mut self, seq: u64) {
        let job = self.job(seq);
        let Some((key, overlap)) = job.series().filter(|_| job.is_held()) else { return };
        if job.progress.turn == Turn::Unjudged {
            if !self.job_series.serials.is_complete() {
                self.job_series.unjudged.insert(seq);
                return;
            }
            self.set_job_progress(seq, JobProgress { turn: Turn::Waits, ..job.progress });
            self.judge_job(seq, &key, overlap);
        }
        let job = self.job(seq);
        if job.is_held() && self.job_series.serials.first(&key) == Some(seq) {
            self.set_job_progress(seq, JobProgress { turn: Turn::Has, ..job.progress });
            self.work_out_steps(seq);
        }
    }

    fn judge_job(&mut self, seq: u64, key: &SerialKey, overlap: Overlap) {
        let id = self.job(seq).record.id;
        let overlap = if self.job(seq).is_backfilled() { Overlap::Queue } else { overlap };
        let is_rival = |job: &Job| !job.is_halted() && !job.is_backfilled();
        let mut rivals = self.job_series.serials.members(key, seq).filter(|&other| is_rival(self.job(other)));
        if overlap == Overlap::Replace {
            // A commit that is cut short could leave its work half published.
            for other in Vec::from_iter(rivals.filter(|&other| !self.has_begun(other, Trigger::Commit))) {
                self.call_off(other, Some(Cause::Replaced(id)));
            }
        } else if let Some(other) = rivals.next().filter(|_| overlap == Overlap::Skip) {
            drop(rivals);
            self.call_off(seq, Some(Cause::Overlap(self.job(other).record.id)));
        }
    }

    /// What a job waits for, if that is its turn.
    pub(in crate::engine) fn explain_turn(&self, job: &Job) -> Option<Why> {
        let ((key, _), seq) = (job.series().filter(|_| job.is_held())?, job.record.id.seq());
        let Some(first) = self.job_series.serials.first(&key) else {
            let message = "the server has just started, and an earlier job with its serial value may not be reloaded yet";
            return Some(Why::new(WaitReason::Recovering, message));
        };
        let between = self.job_series.serials.waiting_before(&key, seq, COUNTED);
        let doing = match first {
            _ if self.has_begun(first, Trigger::Cleanup) => "running its cleanup",
            _ if self.has_begun(first, Trigger::Commit) => "running its commit",
            _ if self.job(first).is_halted() => "stopping",
            _ => "running",
        };
        let (least, jobs) =
            (if between == COUNTED { "at least " } else { "" }, plural(between as u64 + 1, "job"));
        let first = self.job(first).record.id;
        let message = format!(
            "the job is behind {least}{jobs} with serial {:?}; the first is {first}, which is {doing}",
            key.1
        );
        Some(Why::new(WaitReason::Serial, message))
    }

    pub(super) fn check_job_series(&self) -> Checked {
        let mut expected = BTreeSet::new();
        for (&seq, job) in self.jobs.iter().filter(|(_, job)| !job.progress.state.is_final()) {
            let Some((key, _)) = job.series() else { continue };
            let (id, is_first) = (job.record.id, self.job_series.serials.first(&key) == Some(seq));
            // One that was cancelled as it waited may come first before it is final, and takes no turn.
            let has_turn = job.progress.turn == Turn::Has;
            ensure!(is_first == has_turn || (is_first && job.is_halted()), "{id} is wrong about its turn");
            let is_listed = self.job_series.unjudged.contains(&seq);
            ensure!(
                is_listed == (job.progress.turn == Turn::Unjudged),
                "the overlap of {id} would never be applied"
            );
            expected.insert((key, seq));
        }
        self.job_series.serials.check(&expected)
    }
}
