//! Running again what has not succeeded in a job.

use std::collections::BTreeSet;
use std::sync::Arc;

use leasehold_model::{Cache, JobId, JobState, Refusal, TaskId, TaskState, When, code};
use leasehold_record::outline::{Outline, Step, Trigger};
use leasehold_record::plan::Plan;
use leasehold_record::{Cause, JobProgress, Turn};

use super::{Job, Phase, outline_usage};
use crate::engine::Engine;
use crate::engine::ledger::Usage;
use crate::engine::task::{Scheduling, Task};

/// What becomes of what the tasks that run again have saved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Saves {
    Kept,
    Forgotten,
}

fn conflict(message: String) -> Refusal {
    Refusal::new(code::CONFLICT, message)
}

/// The first way in which an edited outline is a different graph.
fn difference(old: &Outline, new: &Outline) -> Option<String> {
    let changed = |(before, after): &(&Step, &Step)| {
        let same =
            before.needs == after.needs && before.trigger == after.trigger && before.each == after.each;
        let links = |step: &Step| (step.rules.follows, step.rules.is_matrix);
        let same = same && links(before) == links(after);
        let topic = |outline: &Outline, step: &Step| outline.brief(step.brief).receive;
        !same || old.queue(before) != new.queue(after) || topic(old, before) != topic(new, after)
    };
    let serial = |outline: &Outline| outline.policy.series.clone().map(|(value, _)| value);
    if old.tenant() != new.tenant() {
        Some("its tenant has changed".into())
    } else if old.policy.params_digest != new.policy.params_digest {
        Some("its parameters have changed".into())
    } else if serial(old) != serial(new) {
        Some("its serial value has changed".into())
    } else if old.policy.retain != new.policy.retain {
        Some("its `retain` has changed".into())
    } else if !old.steps.iter().map(|step| &step.name).eq(new.steps.iter().map(|step| &step.name)) {
        Some("tasks were added, removed, renamed or reordered".into())
    } else {
        let (step, _) = old.steps.iter().zip(&new.steps).find(changed)?;
        Some(format!("the needs, each, when, receive or queue of {} have changed", step.name))
    }
}

impl Engine {
    pub(in crate::engine) fn retry_job(
        &mut self,
        id: JobId,
        edited: Option<Arc<Plan>>,
        saves: Saves,
    ) -> Result<(), Refusal> {
        let job = self.find_job(id).ok_or_else(|| Refusal::no_such("job", id))?;
        self.check_retry(id)?;
        let outline = job.record.outline.clone();
        if let Some(change) = edited.as_ref().and_then(|edited| difference(&outline, &edited.outline)) {
            return Err(conflict(format!(
                "job {id} cannot be resumed from this file, because {change}: run it anew"
            )));
        }
        let revived = self.admit_revival(id.seq(), |_| true)?;
        if job.progress.state == JobState::Succeeded
            && !revived.iter().any(|&task| self.task(task).state() == TaskState::Failed)
        {
            let has_failure = job.tasks().any(|task| self.task(task).state() == TaskState::Failed);
            let detail = if has_failure { ", and has gone on without what failed" } else { "" };
            return Err(conflict(format!("job {id} has succeeded{detail}: submit it again to run it again")));
        }
        self.check_serials_in_job(job.tasks(), edited.as_ref().map_or(&outline, |it| &it.outline), &revived)?;
        if let Some(edited) = edited.filter(|edited| {
            let edited = &edited.outline;
            (&edited.steps, edited.deadline, &edited.policy)
                != (&outline.steps, outline.deadline, &outline.policy)
                || outline.steps.iter().any(|step| !outline.files(step).eq(edited.files(step)))
        }) {
            let growth = outline_usage(&edited.outline).bytes.saturating_sub(outline_usage(&outline).bytes);
            let schedulings = self.admit_outline(&edited.outline, |_| Usage::bytes(growth as usize))?;
            self.revise(id.seq(), edited, schedulings);
        }
        if saves == Saves::Forgotten {
            revived.iter().for_each(|&task| self.forget_all(task));
        }
        self.revive_job(id.seq(), false, revived);
        Ok(())
    }

    /// Retries some tasks of a job, and with them whatever was skipped for their sake. Gives the outcome for each.
    pub(in crate::engine) fn retry_members(
        &mut self,
        id: JobId,
        tasks: &[TaskId],
    ) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        let job = self
            .find_job(id)
            .ok_or_else(|| conflict(format!("job {id} cannot be read from the store: submit it again")))?;
        self.check_retry(id)?;
        let (settled, mut chosen) = (self.settled_steps(job), BTreeSet::new());
        let mut choose = |&task: &TaskId| {
            let task = self
                .find_task(task)
                .filter(|it| it.job() == Some(id.seq()))
                .ok_or_else(|| Refusal::no_such("task", task))?;
            if matches!(task.state(), TaskState::Failed | TaskState::Cancelled) {
                self.check_member(job, task, &settled)?;
                chosen.insert(task.id.seq());
            }
            Ok(())
        };
        let outcomes = tasks.iter().map(&mut choose).collect();
        if chosen.is_empty() {
            return Ok(outcomes);
        }
        let cleanup = job.hook(Trigger::Cleanup);
        let is_cleanup =
            chosen.iter().all(|&task| self.task(task).member().map(|member| member.step) == cleanup);
        let stays_cancelled = job.progress.cancelled && is_cleanup;
        if stays_cancelled && job.progress.state.is_final() && !self.is_series_free(job) {
            return Err(conflict(format!(
                "another job with the serial value of job {id} is unfinished: retry once that has ended"
            )));
        }
        // With any failure left as it is, the job would stop again at once.
        let has_stopped = matches!(job.progress.cause, Some(Cause::Failure(_)));
        let takes_all =
            !is_cleanup && (has_stopped || job.tasks().any(|task| self.stops_its_job(self.task(task))));
        let is_chosen =
            |task: &Task| takes_all || chosen.contains(&task.id.seq()) || task.state() == TaskState::Skipped;
        let revived = self.admit_revival(id.seq(), is_chosen)?;
        self.check_serials_in_job(job.tasks(), &job.record.outline, &revived)?;
        self.revive_job(id.seq(), stays_cancelled, revived);
        Ok(outcomes)
    }

    /// Refuses a failed or cancelled task that cannot be retried. `settled` is as [`Self::settled_steps`] gives it.
    fn check_member(&self, job: &Job, task: &Task, settled: &[bool]) -> Result<(), Refusal> {
        let (id, job_id) = (task.id, job.record.id);
        let objection = if self.carries_only_an_error(task) {
            format!("task {id} has no list to fan out over: submit its job again")
        } else if task.has_fallen() && task.member().is_some_and(|member| settled[member.step as usize]) {
            format!(
                "task {id} was allowed to fail, and job {job_id} has gone on without it: submit that again"
            )
        } else if job.progress.state == JobState::Succeeded && task.state() != TaskState::Failed {
            format!("job {job_id} has succeeded: submit it again to run it again")
        } else {
            return Ok(());
        };
        Err(conflict(objection))
    }

    fn check_retry(&self, id: JobId) -> Result<(), Refusal> {
        if self.has_begun(id.seq(), Trigger::Cleanup) {
            return Err(conflict(format!("job {id} is running its cleanup: retry once that has ended")));
        }
        Ok(())
    }

    /// For each step, whether its allowed failures must stay, because the job has gone on without them. A later
    /// success would be missing from what has been made of the step, and nothing would show that.
    ///
    /// It goes by the tasks, since the steps of a final job have not been worked out.
    fn settled_steps(&self, job: &Job) -> Vec<bool> {
        let steps = &job.record.outline.steps;
        let has_run = |position: usize| {
            let mut tasks = job.steps[position].tasks.clone().map(|task| self.task(task));
            tasks.any(|task| task.has_passed() || task.has_open_attempt())
        };
        let is_committed = job.hook(Trigger::Commit).is_some_and(|commit| {
            has_run(commit as usize) || self.has_begun(job.record.id.seq(), Trigger::Commit)
        });
        let mut is_used = vec![is_committed; steps.len()];
        for (position, step) in steps.iter().enumerate().rev().filter(|(_, step)| step.is_ordinary()) {
            let counts_on_needs =
                step.trigger == Trigger::Needs(When::Succeeded) && (is_used[position] || has_run(position));
            for &need in step.needs.iter().filter(|_| counts_on_needs) {
                is_used[need as usize] = true;
            }
            if let Some(source) = step.source() {
                is_used[source as usize] |= is_used[position] || !job.steps[position].tasks.is_empty();
            }
            if let Some(earlier) = step.rules.follows {
                is_used[earlier as usize] |= is_used[position];
            }
        }
        is_used
            .into_iter()
            .zip(steps)
            .map(|(is_used, step)| is_used && step.rules.may_fail.is_some())
            .collect()
    }

    /// The tasks that a retry of the chosen ones makes unfinished again, if there is room for them.
    fn admit_revival(&self, seq: u64, is_chosen: impl Fn(&Task) -> bool) -> Result<Vec<u64>, Refusal> {
        let job = self.job(seq);
        let (cleanup, settled) = (job.hook(Trigger::Cleanup), self.settled_steps(job));
        let is_revived = |&seq: &u64| {
            let task = self.task(seq);
            // What a cleanup has undone is about to be done again, so it must be ready to run again.
            let is_cleanup = task.member().map(|member| member.step) == cleanup;
            let is_wanted = !task.has_passed() && is_chosen(task) && !self.carries_only_an_error(task);
            let stays =
                task.has_fallen() && task.member().is_some_and(|member| settled[member.step as usize]);
            task.state().is_final() && (is_cleanup || (is_wanted && !stays))
        };
        let revived: Vec<u64> = job.tasks().filter(is_revived).collect();
        if !revived.is_empty() {
            self.admits(job.tenant(), Usage::ONE_TASK.times(revived.len()), Usage::default())?;
        }
        Ok(revived)
    }

    /// The unfinished tasks that need one of these, directly or not.
    fn waiting_after(&self, seq: u64, tasks: &[u64]) -> Vec<u64> {
        let job = self.job(seq);
        let (mut is_redone, mut after) = (vec![false; job.steps.len()], Vec::new());
        for member in tasks.iter().filter_map(|&task| self.task(task).member()) {
            is_redone[member.step as usize] = true;
        }
        for (position, step) in job.record.outline.steps.iter().enumerate() {
            if step.comes_after().any(|need| is_redone[need as usize]) {
                is_redone[position] = true;
                after.extend(job.steps[position].tasks.clone());
            }
        }
        after.retain(|&task| !self.task(task).state().is_final());
        after
    }

    fn revive_job(&mut self, seq: u64, cancelled: bool, revived: Vec<u64>) {
        for task in self.waiting_after(seq, &revived) {
            self.outdate_approval(task);
            self.outdate_cache_key(task);
        }
        // Its tasks' new spans hang under its own, so that is renewed first.
        let (progress, now) = (self.job(seq).progress, self.clocks.wall());
        let trace =
            progress.trace.map(|trace| if progress.state.is_final() { trace.anew(now) } else { trace });
        self.job_mut(seq).progress.trace = trace;
        revived.into_iter().for_each(|task| self.revive(task));
        let deadline = self.job(seq).record.outline.deadline.map(|span| self.clocks.wall() + span);
        // A job that had ended waits for the one that has the turn, and replaces nobody.
        let progress = self.job(seq).progress;
        let turn = self.join_series(seq, if progress.state.is_final() { Turn::Waits } else { progress.turn });
        self.set_job_progress(seq, JobProgress { cancelled, turn, trace, ..JobProgress::running(deadline) });
        if progress.state.is_final() {
            self.tell_of_job(seq);
        }
        if let Some(run) = self.job(seq).run() {
            self.run_revived(&run);
        }
        self.work_out_steps(seq);
        self.follow_up();
        for position in 0..self.job(seq).steps.len() as u32 {
            self.call_back(seq, position);
        }
    }

    /// After a retry, takes back the tasks of a step that were let go because of a failure which no longer stands as it was.
    /// They are skipped if a need now bars the step, whether or not this retry touched that need.
    fn call_back(&mut self, seq: u64, position: u32) {
        let (job, (step, run)) = (self.job(seq), self.job(seq).step(position));
        // A need may have ended again already, and worse than before.
        let obstacle =
            (step.is_ordinary() && run.phase == Phase::Open).then(|| job.obstacle_to(position)).flatten();
        for task in run.tasks.clone() {
            let known = self.task(task);
            let is_open_approval = known.profile.receive.is_some() && known.suspension().is_some();
            let was_let_go = (known.state() == TaskState::Ready || is_open_approval)
                && known.progress().reclaimable().is_none();
            if was_let_go && obstacle.is_some() {
                self.finish(task, TaskState::Skipped, obstacle.clone());
            } else if was_let_go && !self.needs_are_met(known) {
                self.set_state(task, TaskState::Waiting);
            }
            self.settle(task);
        }
    }

    /// Has the tasks that have not succeeded follow an edited plan.
    fn revise(&mut self, seq: u64, edited: Arc<Plan>, schedulings: Vec<Scheduling>) {
        self.draft.add_weight(edited.weight());
        let job = self.jobs.get_mut(&seq).expect("only a job in memory is revised");
        let old = std::mem::replace(&mut job.record.outline, edited.outline.clone());
        let old_schedulings = std::mem::replace(&mut job.schedulings, schedulings);
        job.record.revision += 1;
        self.ledger.charge(job.tenant(), outline_usage(&edited.outline));
        self.ledger.refund(job.tenant(), outline_usage(&old));
        let (revision, progress) = (job.record.revision, job.progress);
        self.release_all(&old_schedulings);
        self.name_trees_of_plan(seq, revision, &edited);

        for (position, (before, new)) in (0..).zip(old.steps.iter().zip(&edited.outline.steps)) {
            let is_redefined = before.digest != new.digest;
            if !is_redefined && old.files(before).eq(edited.outline.files(new)) {
                continue;
            }
            for task in self.job(seq).step(position).1.tasks.clone() {
                if !self.task(task).has_passed() || new.trigger == Trigger::Cleanup {
                    let scheduling = self.jobs[&seq].scheduling(position).share(&mut self.ledger);
                    self.revise_task(task, scheduling, revision);
                    // What the old definition saved may be wrong for the new. A task that is under way goes on with it.
                    // So does one whose files were mended, unless its result would be cached as that of those alone.
                    let task_now = self.task(task);
                    if task_now.state().is_final() && (is_redefined || task_now.profile.cache != Cache::Off) {
                        self.forget_all(task);
                    }
                }
            }
        }
        self.set_job_progress(seq, progress).plans.push((revision, edited));
    }
}
