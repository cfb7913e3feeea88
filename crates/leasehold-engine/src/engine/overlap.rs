//! What a task with `overlap` does about the others of its series.
//!
//! That is decided once: as it is made, or in a job when its needs are met. Until then the task is marked, and cannot
//! start. It stays so while a server is reloading, and does not know the others yet, and while it replaces more tasks
//! than one step has time for.
//!
//! A run of a backfill only queues, and is waited for, so that neither it nor a regular run is lost.

use leasehold_model::{Failure, Overlap, TaskState, code};

use super::jobs::Job;
use super::task::Task;
use super::{Chore, Engine};

/// How many tasks are replaced at once, before heartbeats have their turn.
pub(super) const REPLACED_PER_STEP: usize = 10_000;

impl Engine {
    /// Sees to it that a task is judged, if it is time.
    pub(super) fn settle_overlap(&mut self, seq: u64) {
        if self.awaits_judgement(self.task(seq)) {
            self.chores.push_back(Chore::Judge(seq));
        }
    }

    fn awaits_judgement(&self, task: &Task) -> bool {
        task.progress().course.is_unjudged && self.needs_are_met(task)
    }

    /// Judges a task now, unless it has to wait for the reload, or behind one that has more to replace.
    pub(super) fn judge_overlap(&mut self, seq: u64) {
        let upcoming = self.ids.upcoming_task().seq();
        if self.is_reloading() || !self.unjudged.is_empty() || !self.try_to_judge(seq, upcoming) {
            self.unjudged.entry(seq).or_insert(upcoming);
        }
    }

    /// The first task whose judgement was put off, if that can now go on.
    pub(super) fn next_to_judge(&self) -> Option<u64> {
        self.unjudged.keys().next().copied().filter(|_| !self.is_reloading())
    }

    /// Goes on with the judgements that were put off, in order of submission.
    pub(super) fn resume_judging(&mut self) {
        let mut left = REPLACED_PER_STEP;
        while let Some(seq) = self.next_to_judge().filter(|_| left > 0 && !self.draft.is_heavy()) {
            let is_done = self.try_to_judge(seq, self.unjudged[&seq]) && self.unjudged.remove(&seq).is_some();
            left = if is_done { left - 1 } else { 0 };
            self.follow_up();
        }
    }

    fn is_backfilled(&self, task: &Task) -> bool {
        let job = task.job().and_then(|job| self.jobs.get(&job));
        job.map_or(task.firing().is_some_and(|firing| firing.is_backfill), Job::is_backfilled)
    }

    /// Says whether that is done, or there are more tasks to replace.
    fn try_to_judge(&mut self, seq: u64, upcoming: u64) -> bool {
        let Some(task) = self.tasks.get(&seq).filter(|task| self.awaits_judgement(task)) else { return true };
        let (id, key) = (task.id, task.serial());
        let overlap = if self.is_backfilled(task) { Overlap::Queue } else { task.profile.overlap };
        // However late this is done, a single task is judged as of its submission, and a job's as of its needs' end.
        let end = if task.job().is_some() { upcoming } else { seq };
        let members =
            || key.iter().flat_map(|key| self.serials.members(key, end)).map(|other| self.task(other));
        let comes_later = |other: &Task| other.id > id && other.progress().course.is_unjudged;
        let is_rival =
            |other: &&Task| !other.state().is_final() && !comes_later(other) && !self.is_backfilled(other);
        let rivals = || members().filter(is_rival);
        let (mut obstacle, mut replaced) = (None, Vec::new());
        match overlap {
            // A job's commit or cleanup that was left out or cut short could leave its work half done.
            Overlap::Skip if !self.is_hook(task) => obstacle = rivals().next().map(|other| other.id),
            // The last go first, so that none gets the turn only to be cancelled.
            Overlap::Replace => {
                let ordinary = rivals().rev().filter(|other| !self.is_hook(other));
                replaced.extend(ordinary.take(REPLACED_PER_STEP).map(|other| other.id.seq()))
            }
            _ => {}
        }
        if let Some(other) = obstacle {
            let message =
                format!("it has `overlap: skip`, and task {other} with the same serial value was unfinished");
            self.finish(seq, TaskState::Skipped, Some(Failure::new(code::OVERLAP, message)));
            return true;
        }
        let is_done = replaced.len() < REPLACED_PER_STEP;
        for other in replaced {
            self.cancel_for(other, &Failure::new(code::REPLACED, format!("task {id} has replaced it")));
        }
        if is_done {
            self.edit(seq).0.course.is_unjudged = false;
            self.settle(seq);
        }
        is_done
    }
}
