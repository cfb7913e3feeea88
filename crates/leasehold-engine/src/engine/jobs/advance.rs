//! Moving a job along: opening and closing its steps, then its commit or cleanup, then its end.

use leasehold_model::{Failure, JobId, JobState, Outcome, Refusal, TaskState, When, code};
use leasehold_record::outline::Trigger;
use leasehold_record::{JobProgress, Member};

use super::Phase;
use crate::engine::{Chore, Engine};

impl Engine {
    /// All of a step's needs are done.
    pub(in crate::engine) fn open_step(&mut self, seq: u64, position: u32) {
        let job = self.job(seq);
        let (step, run) = job.step(position);
        let tasks = run.tasks.clone();
        let has_succeeded = |need: u32| job.step(need).1.phase == Phase::Done(TaskState::Succeeded);
        let source = step.source();
        // Even with `when: always` a fan-out needs its list.
        let required = step
            .waits_for()
            .filter(|&need| step.trigger != Trigger::Needs(When::Always) || Some(need) == source);
        let obstacle =
            required.into_iter().find(|&need| !has_succeeded(need)).map(|need| job.step(need).0.name.clone());

        if tasks.is_empty() {
            return match (source, obstacle) {
                _ if job.is_halted() => self.end_step(seq, position, TaskState::Cancelled),
                (_, Some(_)) => self.end_step(seq, position, TaskState::Skipped),
                (Some(_), None) => self.read_list(seq, position, None),
                (None, None) => self.end_step(seq, position, TaskState::Succeeded),
            };
        }
        if let Some(name) = obstacle {
            let error = Failure::new(code::NEED_FAILED, format!("it needs {name}, which did not succeed"));
            for task in tasks.clone() {
                self.skip_if_waiting(task, &error);
            }
        }
        self.let_run(seq, position);
    }

    /// Opens a step that has its tasks.
    pub(super) fn let_run(&mut self, seq: u64, position: u32) {
        self.set_phase(seq, position, Phase::Open);
        let run = &mut self.job_mut(seq).steps[position as usize];
        run.needs = None;
        let (tasks, is_over) = (run.tasks.clone(), run.unfinished == 0);
        if is_over {
            self.chores.push_back(Chore::CloseStep(seq, position));
        }
        for task in tasks {
            self.settle(task);
        }
    }

    fn skip_if_waiting(&mut self, task: u64, error: &Failure) {
        if self.task(task).state() == TaskState::Waiting {
            self.finish(task, TaskState::Skipped, Some(error.clone()));
        }
    }

    pub(in crate::engine) fn member_finished(&mut self, member: Member, task: u64) {
        let seq = member.job.seq();
        // A job that is loaded later counts its tasks then.
        let Some(job) = self.jobs.get_mut(&seq) else { return };
        let run = &mut job.steps[member.step as usize];
        run.unfinished -= 1;
        run.output_weight += u64::from(self.tasks[&task].progress().output_weight);
        let rest = run.tasks.start + u64::from(run.finished_prefix)..run.tasks.end;
        run.finished_prefix += rest.take_while(|task| self.tasks[task].state().is_final()).count() as u32;
        if run.unfinished == 0 && run.phase == Phase::Open {
            self.chores.push_back(Chore::CloseStep(seq, member.step));
        }
    }

    /// All the tasks of an open step are final.
    pub(in crate::engine) fn close_step(&mut self, seq: u64, position: u32) {
        let severity = |state: &TaskState| {
            [TaskState::Skipped, TaskState::Cancelled, TaskState::Failed].iter().position(|bad| bad == state)
        };
        let states = self.job(seq).step(position).1.tasks.clone().map(|task| self.task(task).state());
        self.end_step(seq, position, states.max_by_key(severity).unwrap_or(TaskState::Succeeded));
    }

    fn end_step(&mut self, seq: u64, position: u32, state: TaskState) {
        self.set_phase(seq, position, Phase::Done(state));
        let job = self.jobs.get_mut(&seq).expect("a step's job is in memory");
        job.steps_left -= usize::from(job.step(position).0.is_ordinary());
        for index in 0..job.steps[position as usize].dependants.len() {
            let dependant = job.steps[position as usize].dependants[index];
            let run = &mut job.steps[dependant as usize];
            run.needs_left -= 1;
            if run.needs_left == 0 {
                self.chores.push_back(Chore::OpenStep(seq, dependant));
            }
        }
        if job.steps_left == 0 {
            self.chores.push_back(Chore::ReviewJob(seq));
        }
    }

    /// Starts the commit or the cleanup, or ends the job, once all before that has ended and stopped.
    pub(in crate::engine) fn review_job(&mut self, seq: u64) {
        let job = self.job(seq);
        if job.progress.state.is_final() || job.steps_left > 0 || self.is_stopping(seq) {
            return;
        }
        let (commit, cleanup, cancelled) =
            (job.hook(Trigger::Commit), job.hook(Trigger::Cleanup), job.progress.cancelled);
        let is_halted = job.is_halted();
        let ordinary = job.record.outline.steps.iter().zip(&job.steps).filter(|(step, _)| step.is_ordinary());
        let all_succeeded =
            ordinary.into_iter().all(|(_, run)| run.phase == Phase::Done(TaskState::Succeeded));

        let succeeded = match commit {
            None => all_succeeded && !is_halted,
            Some(commit) => match self.run_hook(seq, commit, all_succeeded && !is_halted) {
                Some(state) => state == TaskState::Succeeded,
                None => return,
            },
        };
        if cleanup.is_some_and(|cleanup| self.run_hook(seq, cleanup, !succeeded).is_none()) {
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
        if let Some(run) = self.job(seq).run() {
            self.job_run_ended(&run, state);
        }
    }

    /// Whether some of a job's attempts are open, or the end of one of its tasks is still passing down.
    pub(super) fn is_stopping(&self, seq: u64) -> bool {
        self.leases.any_of_job(seq) || self.families.holds_up(seq)
    }

    /// Runs the commit or the cleanup if it is called for, and returns its state once it is done.
    fn run_hook(&mut self, seq: u64, position: u32, called_for: bool) -> Option<TaskState> {
        let run = self.job(seq).step(position).1;
        match run.phase {
            Phase::Done(state) => return Some(state),
            Phase::Open | Phase::Expanding(_) => return None,
            Phase::Closed if run.tasks.is_empty() && !called_for => {
                self.end_step(seq, position, TaskState::Skipped);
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
            self.finish(task, TaskState::Succeeded, None);
        } else {
            self.skip_if_waiting(
                task,
                &Failure::new(code::NEED_FAILED, "the job's outcome did not call for it"),
            );
        }
    }

    /// Whether a job that is not final has begun to clean up. From then on its outcome is fixed.
    pub(super) fn is_cleaning_up(&self, seq: u64) -> bool {
        let job = self.job(seq);
        let cleanup = job.hook(Trigger::Cleanup).map(|position| job.step(position).1);
        // After a restart the step stays closed for as long as its attempt is open.
        let has_begun = |task| {
            let task = self.task(task);
            matches!(task.state(), TaskState::Ready | TaskState::Running) || task.progress().course.keeps_turn
        };
        !job.progress.state.is_final()
            && cleanup.is_some_and(|run| run.phase != Phase::Closed || run.tasks.clone().any(has_begun))
    }

    pub(in crate::engine) fn cancel_job(&mut self, id: JobId) -> Result<(), Refusal> {
        let (job, seq) = (self.find_job(id).ok_or_else(|| Refusal::no_such("job", id))?, id.seq());
        if job.progress.state.is_final() || job.progress.expired || self.is_cleaning_up(seq) {
            return Ok(());
        }
        self.set_job_progress(seq, JobProgress { cancelled: true, ..job.progress });
        self.halt(seq, |engine, task| engine.cancel_task(task, "its job was cancelled"));
        Ok(())
    }

    /// The job's deadline has passed.
    pub(in crate::engine) fn expire_job(&mut self, seq: u64) {
        let progress = self.job(seq).progress;
        if self.is_cleaning_up(seq) {
            // It has failed for another reason, and its cleanup is never cut short.
            self.set_job_progress(seq, JobProgress { deadline: None, ..progress });
            return;
        }
        self.set_job_progress(seq, JobProgress { expired: true, ..progress });
        self.halt(seq, |engine, task| engine.expire(task, "its job had not ended by its deadline".into()));
    }

    /// Ends every task of a job but its cleanup.
    fn halt(&mut self, seq: u64, end: impl Fn(&mut Self, u64)) {
        let job = self.job(seq);
        let (cleanup, steps) = (job.hook(Trigger::Cleanup), job.steps.len() as u32);
        for position in (0..steps).filter(|position| Some(*position) != cleanup) {
            let run = self.job(seq).step(position).1;
            let tasks = run.tasks.clone();
            if matches!(run.phase, Phase::Expanding(_)) {
                self.end_step(seq, position, TaskState::Cancelled);
            }
            for task in tasks {
                end(self, task);
            }
        }
    }
}
