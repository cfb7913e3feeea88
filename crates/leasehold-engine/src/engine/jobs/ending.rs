//! The end of a job: what cuts it short, its commit or cleanup, and its final state.

use leasehold_model::{Failure, JobId, JobState, Outcome, Refusal, TaskId, TaskState, When, code};
use leasehold_record::outline::Trigger;
use leasehold_record::{Cause, JobProgress, Turn};

use super::{Job, Phase};
use crate::engine::Engine;
use crate::engine::task::Task;

impl Engine {
    /// Starts the commit or the cleanup, or ends the job, once all before that has ended and stopped.
    pub(in crate::engine) fn review_job(&mut self, seq: u64) {
        let job = self.job(seq);
        if job.progress.state.is_final() || job.steps_left > 0 || self.is_stopping(seq) {
            return;
        }
        let (commit, cleanup, cancelled) =
            (job.hook(Trigger::Commit), job.hook(Trigger::Cleanup), job.progress.cancelled);
        let is_halted = job.is_halted();
        // A job that never had its turn has done nothing, and its cleanup could undo the work of the one that has.
        let has_turn = job.progress.turn == Turn::Has;
        let mut ordinary = (0..job.steps.len() as u32).filter(|&position| job.step(position).0.is_ordinary());
        let all_succeeded =
            ordinary.all(|position| job.step(position).1.has_passed && !job.is_past_allowance(position));
        let succeeded = match commit {
            None => all_succeeded && !is_halted,
            Some(commit) => match self.run_hook(seq, commit, all_succeeded && !is_halted) {
                Some(has_passed) => has_passed,
                None => return,
            },
        };
        if cleanup.is_some_and(|cleanup| self.run_hook(seq, cleanup, !succeeded && has_turn).is_none()) {
            return;
        }
        let state = match (succeeded, cancelled) {
            (true, _) => JobState::Succeeded,
            (false, true) => JobState::Cancelled,
            (false, false) => JobState::Failed,
        };
        self.set_job_progress(
            seq,
            JobProgress { state, finished_at: Some(self.clocks.wall()), ..self.job(seq).progress },
        );
        self.leave_job_series(seq);
        self.tell_of_job(seq);
        if let Some(run) = self.job(seq).run() {
            self.job_run_ended(&run, state);
        }
    }

    /// Whether some of a job's attempts are open, or the end of one of its tasks is still passing down.
    pub(super) fn is_stopping(&self, seq: u64) -> bool {
        self.leases.any_of_job(seq) || self.families.holds_up(seq)
    }

    /// Runs the commit or the cleanup if it is called for, and says once it is done whether it has passed.
    fn run_hook(&mut self, seq: u64, position: u32, called_for: bool) -> Option<bool> {
        let run = self.job(seq).step(position).1;
        match run.phase {
            Phase::Done(_) => return Some(run.has_passed),
            Phase::Open | Phase::Expanding(_) => return None,
            Phase::Closed if run.tasks.is_empty() && !called_for => {
                self.end_step(seq, position, TaskState::Skipped, false);
                return None;
            }
            Phase::Closed if run.tasks.is_empty() => self.make_tasks(seq, position, None),
            Phase::Closed if !called_for => self.stand_down(run.tasks.start),
            Phase::Closed => {}
        }
        self.let_run(seq, position);
        None
    }

    /// A retry of the job made its commit or cleanup wait again, and this time it is not called for.
    fn stand_down(&mut self, task: u64) {
        let progress = self.task(task).progress();
        let had_succeeded =
            progress.attempts.iter().any(|attempt| attempt.outcome() == Some(Outcome::Succeeded));
        if had_succeeded && progress.state == TaskState::Waiting {
            self.leave_unspanned(task);
            self.finish(task, TaskState::Succeeded, None);
        } else {
            self.skip_if_waiting(
                task,
                &Failure::new(code::NEED_FAILED, "the job's outcome did not call for it"),
            );
        }
    }

    /// Whether a job that is not final has begun its commit, or its cleanup. From the second on its outcome is fixed.
    pub(in crate::engine) fn has_begun(&self, seq: u64, hook: Trigger) -> bool {
        let job = self.job(seq);
        // After a restart the step stays closed for as long as its attempt is open.
        let has_begun = |task| {
            let task = self.task(task);
            let progress = task.progress();
            let is_between_attempts = task.state() == TaskState::Waiting && progress.failures > 0;
            // A hedge may outlast the attempt that won, and any attempt of a cleanup may still be undoing things.
            let is_stopping = task.has_open_attempt() && (hook == Trigger::Cleanup || task.has_passed());
            matches!(task.state(), TaskState::Ready | TaskState::Running)
                || is_stopping
                || progress.course.keeps_turn
                || is_between_attempts
        };
        // A commit that is done has failed or was not called for, or else the job would be final.
        let is_under_way =
            |phase| phase == Phase::Open || (hook == Trigger::Cleanup && phase != Phase::Closed);
        let run = job.hook(hook).map(|position| job.step(position).1);
        !job.progress.state.is_final()
            && run.is_some_and(|run| is_under_way(run.phase) || run.tasks.clone().any(has_begun))
    }

    pub(in crate::engine) fn cancel_job(&mut self, id: JobId) -> Result<(), Refusal> {
        self.find_job(id).ok_or_else(|| Refusal::no_such("job", id))?;
        self.call_off(id.seq(), None);
        Ok(())
    }

    /// Cancels a job, unless its outcome is fixed. Without a cause, a user has asked for that.
    pub(super) fn call_off(&mut self, seq: u64, cause: Option<Cause>) {
        let progress = self.job(seq).progress;
        if progress.state.is_final() || progress.expired || self.has_begun(seq, Trigger::Cleanup) {
            return;
        }
        self.set_job_progress(
            seq,
            JobProgress { cancelled: true, cause: cause.or(progress.cause), ..progress },
        );
        let error = match cause {
            Some(Cause::Replaced(by)) => {
                Failure::new(code::REPLACED, format!("its job was replaced by job {by}"))
            }
            Some(Cause::Overlap(by)) => {
                Failure::new(code::OVERLAP, format!("its job was skipped, since job {by} was unfinished"))
            }
            _ => Failure::new(code::CANCELLED, "its job was cancelled"),
        };
        self.halt(seq, |engine, task| engine.cancel_for(task, &error));
    }

    /// Whether a task's failure is one at which its job is to stop.
    pub(super) fn stops_its_job(&self, task: &Task) -> bool {
        let Some(member) = task.member().filter(|_| task.state() == TaskState::Failed) else { return false };
        let job = self.job(member.job.seq());
        let step = job.step(member.step).0;
        job.record.outline.policy.stops_on_failure
            && step.is_ordinary()
            && !self.is_allowed_to_fail(job, member.step, task)
    }

    /// Whether `may_fail` covers the failure of a task of this step.
    pub(super) fn is_allowed_to_fail(&self, job: &Job, position: u32, task: &Task) -> bool {
        job.step(position).0.rules.may_fail.is_some()
            && !job.is_past_allowance(position)
            && !self.carries_only_an_error(task)
    }

    /// Cancels all but the tasks with `when: always` and the cleanup, because this task has failed.
    pub(in crate::engine) fn stop_job(&mut self, seq: u64, failed: TaskId) {
        let job = self.job(seq);
        if job.is_halted() || job.progress.cause.is_some() {
            return;
        }
        let error = self.stopped_by(failed);
        self.set_job_progress(seq, JobProgress { cause: Some(Cause::Failure(failed)), ..job.progress });
        let is_stopped = |trigger| trigger == Trigger::Needs(When::Succeeded);
        self.end_tasks(seq, is_stopped, |engine, task| engine.cancel_for(task, &error));
    }

    fn stopped_by(&self, failed: TaskId) -> Failure {
        let message = format!("its job was stopped because {} failed", self.label(self.task(failed.seq())));
        Failure::new(code::STOPPED, message)
    }

    /// Cancels the tasks that a step has got after its job was stopped.
    pub(super) fn stop_late_tasks(&mut self, seq: u64, position: u32) {
        let (job, (step, run)) = (self.job(seq), self.job(seq).step(position));
        if let (Some(Cause::Failure(failed)), Trigger::Needs(When::Succeeded)) =
            (job.progress.cause, step.trigger)
        {
            let error = self.stopped_by(failed);
            run.tasks.clone().for_each(|task| self.cancel_for(task, &error));
        }
    }

    /// The job's deadline has passed.
    pub(in crate::engine) fn expire_job(&mut self, seq: u64) {
        let progress = self.job(seq).progress;
        if self.has_begun(seq, Trigger::Cleanup) {
            // It has failed for another reason, and its cleanup is never cut short.
            self.set_job_progress(seq, JobProgress { deadline: None, ..progress });
            return;
        }
        self.set_job_progress(seq, JobProgress { expired: true, ..progress });
        self.halt(seq, |engine, task| engine.expire(task, "its job had not ended by its deadline".into()));
    }

    /// Ends every task of a job but its cleanup.
    fn halt(&mut self, seq: u64, end: impl Fn(&mut Self, u64)) {
        self.end_tasks(seq, |trigger| trigger != Trigger::Cleanup, end);
        if self.job(seq).progress.turn != Turn::Has {
            self.work_out_steps(seq);
        }
    }

    /// Ends the tasks of the chosen steps, and those steps that have yet to get theirs from a list.
    fn end_tasks(&mut self, seq: u64, is_chosen: impl Fn(Trigger) -> bool, end: impl Fn(&mut Self, u64)) {
        let outline = self.job(seq).record.outline.clone();
        for (position, _) in (0..).zip(&outline.steps).filter(|(_, step)| is_chosen(step.trigger)) {
            let run = self.job(seq).step(position).1;
            let tasks = run.tasks.clone();
            if matches!(run.phase, Phase::Expanding(_)) && !self.hands_items_on(self.job(seq), position) {
                self.end_step(seq, position, TaskState::Cancelled, false);
            }
            for task in tasks {
                end(self, task);
            }
        }
    }
}
