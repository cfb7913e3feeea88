//! What a task with `overlap` does about the others of its series.
//!
//! That is decided once, when it would join the series: as it is made, or in a job when its needs are met. A server
//! that is reloading does not know the others yet, so the task stays out of its series, marked, until it does.

use leasehold_model::{Failure, Overlap, TaskState, code};
use leasehold_wire::StopReason;

use super::task::Task;
use super::{Chore, Engine};

impl Engine {
    /// Sees to it that a task is judged, if it is time.
    pub(super) fn settle_overlap(&mut self, seq: u64) {
        if !self.awaits_judgement(self.task(seq)) {
            return;
        }
        match &mut self.reload {
            Some(reload) => _ = reload.unjudged.insert(seq),
            None => self.chores.push_back(Chore::Judge(seq)),
        }
    }

    fn awaits_judgement(&self, task: &Task) -> bool {
        task.progress().course.is_unjudged && self.needs_are_met(task)
    }

    pub(super) fn judge_overlap(&mut self, seq: u64) {
        let Some(task) = self.tasks.get(&seq).filter(|task| self.awaits_judgement(task)) else { return };
        let (id, overlap, key) = (task.id, task.profile.overlap, task.serial());
        let members = || key.iter().flat_map(|key| self.serials.members(key)).map(|other| self.task(other));
        let rivals = || members().filter(|other| !other.state().is_final());
        let (mut obstacle, mut replaced) = (None, Vec::new());
        match overlap {
            // A job's commit or cleanup that was left out or cut short could leave its work half done.
            Overlap::Skip if !self.is_hook(task) => obstacle = rivals().next().map(|other| other.id),
            Overlap::Replace => {
                replaced.extend(rivals().filter(|other| !self.is_hook(other)).map(|other| other.id.seq()))
            }
            _ => {}
        }
        if let Some(other) = obstacle {
            let message =
                format!("it has `overlap: skip`, and task {other} with the same serial value was unfinished");
            return self.finish(seq, TaskState::Skipped, Some(Failure::new(code::OVERLAP, message)));
        }
        for other in replaced {
            self.stop_attempts(other, StopReason::Cancelled);
            let error = Failure::new(code::REPLACED, format!("task {id} has replaced it"));
            self.finish(other, TaskState::Cancelled, Some(error));
        }
        self.edit(seq).0.course.is_unjudged = false;
        self.settle(seq);
    }
}
