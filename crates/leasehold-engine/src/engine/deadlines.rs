//! A task's `deadline`, which fails it on the wall clock wherever it stands, and needs no worker.

use leasehold_model::{Failure, TaskState, code, format_duration};
use leasehold_wire::StopReason;

use super::Engine;
use super::clocks::Alarm;

impl Engine {
    /// Starts the time of a task that is being retried.
    pub(super) fn restart_deadline(&mut self, seq: u64) {
        let deadline = self.task(seq).profile.deadline.map(|span| self.clocks.wall() + span);
        self.edit(seq).0.course.deadline = deadline;
        self.clocks.move_alarm(Alarm::Deadline(seq), None, deadline);
    }

    pub(super) fn pass_deadline(&mut self, seq: u64) {
        let span = self.task(seq).profile.deadline.map(|span| format!(" of {}", format_duration(span)));
        self.expire(seq, format!("it had not ended by its deadline{}", span.unwrap_or_default()));
    }

    /// The task is final at once. Its attempts hold their slots and limits until they have stopped.
    pub(super) fn expire(&mut self, seq: u64, message: String) {
        if !self.task(seq).state().is_final() {
            self.stop_attempts(seq, StopReason::TimedOut);
            self.finish(seq, TaskState::Failed, Some(Failure::new(code::DEADLINE, message)));
        }
    }
}
