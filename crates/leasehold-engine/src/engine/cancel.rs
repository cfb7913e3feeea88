//! Cancelling a task, and running a finished one again.

use leasehold_model::{Failure, Overlap, Refusal, TaskId, TaskState, code};
use leasehold_wire::StopReason;

use super::Engine;
use super::ledger::Usage;

impl Engine {
    pub(super) fn cancel(&mut self, id: TaskId) -> Result<(), Refusal> {
        self.find_task(id).ok_or_else(|| Refusal::no_such("task", id))?;
        self.cancel_task(id.seq(), "the task was cancelled");
        Ok(())
    }

    pub(super) fn cancel_task(&mut self, seq: u64, message: &str) {
        self.cancel_for(seq, &Failure::new(code::CANCELLED, message));
    }

    /// The task is final at once. Its attempts hold their slots and limits until they have stopped.
    pub(super) fn cancel_for(&mut self, seq: u64, error: &Failure) {
        if !self.task(seq).state().is_final() {
            self.stop_attempts(seq, StopReason::Cancelled);
            self.finish(seq, TaskState::Cancelled, Some(error.clone()));
        }
    }

    pub(super) fn retry(&mut self, id: TaskId) -> Result<(), Refusal> {
        let task = self.find_task(id).ok_or_else(|| Refusal::no_such("task", id))?;
        let objection = match (task.state(), task.member()) {
            (TaskState::Failed | TaskState::Cancelled, Some(member)) => {
                return self.retry_members(member.job, &[id])?.remove(0);
            }
            (TaskState::Failed | TaskState::Cancelled, None) => {
                self.check_serials_of_kin(task)?;
                self.admits(&task.profile.tenant, Usage::ONE_TASK, Usage::default())?;
                self.revive(id.seq());
                self.settle(id.seq());
                return Ok(());
            }
            _ if task.is_left_out() => "was left out by its `if`: submit its job again".to_owned(),
            (TaskState::Skipped, None) => "was skipped for its `overlap`: submit it again".to_owned(),
            (TaskState::Skipped, _) => "was skipped: retry the task that it needs, or its job".to_owned(),
            (TaskState::Succeeded, _) => "has succeeded: submit it again to run it again".to_owned(),
            (state, _) => format!("is {state}: only a task that has failed or was cancelled can be retried"),
        };
        Err(Refusal::new(code::CONFLICT, format!("task {id} {objection}")))
    }

    /// Gives a final task all its retries and its time again. Its attempts stay, and their numbers go on growing.
    pub(super) fn revive(&mut self, seq: u64) {
        // Only a job's cleanup runs again after a success, and it must then do all its steps.
        if self.task(seq).state() == TaskState::Succeeded {
            self.forget_all(seq);
        }
        self.outdate_approval(seq);
        self.outdate_cache_key(seq);
        let task = self.task(seq);
        let is_unjudged = task.job().is_some()
            && task.progress().last_number() == 0
            && task.profile.overlap != Overlap::Queue;
        let progress = self.set_state(seq, TaskState::Waiting);
        (progress.course.passes_down, progress.course.is_unjudged) = (false, is_unjudged);
        (progress.failures, progress.losses, progress.error, progress.output_weight) = (0, 0, None, 0);
        self.announce_task(seq);
        self.restart_deadline(seq);
        self.restart_trace(seq);
        self.settle_family(seq);
        if let Some(run) = self.task(seq).run() {
            self.run_revived(&run);
        }
    }
}
