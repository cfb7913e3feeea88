//! Running again what has not succeeded in a job.

use std::sync::Arc;

use leasehold_model::{JobId, JobState, Refusal, TaskId, TaskSpec, TaskState, code};
use leasehold_record::plan::{Plan, Step, Trigger};
use leasehold_record::{JobProgress, Member};

use crate::engine::Engine;
use crate::engine::task::Task;

fn conflict(message: String) -> Refusal {
    Refusal::new(code::CONFLICT, message)
}

/// The first way in which an edited plan is a different graph.
fn difference(old: &Plan, new: &Plan) -> Option<String> {
    let changed = |old: &Step, new: &Step| {
        let same = old.needs == new.needs && old.trigger == new.trigger && old.each == new.each;
        !same || old.spec.queue_or_default() != new.spec.queue_or_default()
    };
    if old.tenant != new.tenant {
        Some("its tenant has changed".into())
    } else if !old.steps.iter().map(Step::name).eq(new.steps.iter().map(Step::name)) {
        Some("tasks were added, removed, renamed or reordered".into())
    } else {
        let (step, _) = old.steps.iter().zip(&new.steps).find(|(old, new)| changed(old, new))?;
        Some(format!("the needs, each, when or queue of {} have changed", step.name()))
    }
}

impl Engine {
    pub(in crate::engine) fn retry_job(
        &mut self,
        id: JobId,
        edited: Option<Arc<Plan>>,
    ) -> Result<(), Refusal> {
        let job = self.find_job(id).ok_or_else(|| Refusal::no_such("job", id))?;
        self.check_retry(id)?;
        let plan = job.record.plan.clone();
        if let Some(change) = edited.as_ref().and_then(|edited| difference(&plan, edited)) {
            return Err(conflict(format!(
                "job {id} cannot be resumed from this file, because {change}: run it anew"
            )));
        }
        if let Some(edited) = edited.filter(|edited| edited.steps != plan.steps) {
            self.revise(id.seq(), &plan, &edited);
        }
        self.revive_job(id.seq(), false, |_| true);
        Ok(())
    }

    /// Retries one task, and with it whatever was skipped for its sake.
    pub(in crate::engine) fn retry_member(&mut self, id: TaskId, member: Member) -> Result<(), Refusal> {
        self.check_retry(member.job)?;
        let job = self.job(member.job.seq());
        if self.carries_only_an_error(self.task(id.seq())) {
            return Err(conflict(format!("task {id} has no list to fan out over: submit its job again")));
        }
        let stays_cancelled = job.progress.cancelled && job.hook(Trigger::Cleanup) == Some(member.step);
        self.revive_job(member.job.seq(), stays_cancelled, |task| {
            task.id == id || task.state() == TaskState::Skipped
        });
        Ok(())
    }

    fn check_retry(&self, id: JobId) -> Result<(), Refusal> {
        if self.job(id.seq()).progress.state == JobState::Succeeded {
            Err(conflict(format!("job {id} has succeeded: submit it again to run it again")))
        } else if self.is_cleaning_up(id.seq()) {
            Err(conflict(format!("job {id} is running its cleanup: retry once that has ended")))
        } else {
            Ok(())
        }
    }

    /// Whether a task stands for a fan-out whose list was unusable. That list can never change.
    fn carries_only_an_error(&self, task: &Task) -> bool {
        let fans_out = |member: Member| self.job(member.job.seq()).step(member.step).0.each.is_some();
        task.member().is_some_and(|member| member.index.is_none() && fans_out(member))
    }

    fn revive_job(&mut self, seq: u64, cancelled: bool, is_chosen: impl Fn(&Task) -> bool) {
        let job = self.job(seq);
        let cleanup = job.hook(Trigger::Cleanup);
        let tasks: Vec<u64> = job.tasks().collect();
        for &seq in &tasks {
            let task = self.task(seq);
            // What a cleanup has undone is about to be done again, so it must be ready to run again.
            let is_cleanup = task.member().map(|member| member.step) == cleanup;
            let is_wanted =
                task.state() != TaskState::Succeeded && is_chosen(task) && !self.carries_only_an_error(task);
            if task.state().is_final() && (is_cleanup || is_wanted) {
                self.revive(seq);
            }
        }
        self.set_job_progress(seq, JobProgress { state: JobState::Running, cancelled, finished_at: None });
        if let Some(run) = self.job(seq).run() {
            self.run_revived(&run);
        }
        self.work_out_steps(seq);
        self.follow_up();
        for task in tasks {
            // An `always` task may have been ready because of a failure that is now being retried.
            let known = self.task(task);
            if known.state() == TaskState::Ready
                && known.progress().reclaimable().is_none()
                && !self.needs_are_met(known)
            {
                self.set_state(task, TaskState::Waiting);
            }
            self.settle(task);
        }
    }

    /// Gives the tasks that have not succeeded the definitions of an edited plan.
    fn revise(&mut self, seq: u64, old: &Plan, edited: &Plan) {
        let plan = Arc::new(Plan { steps: edited.steps.clone(), ..old.clone() });
        for (position, (old, new)) in (0..).zip(old.steps.iter().zip(&plan.steps)) {
            if old.spec != new.spec {
                for task in self.job(seq).step(position).1.tasks.clone() {
                    self.revise_task(task, &new.spec, new.trigger == Trigger::Cleanup);
                }
            }
        }
        // Once as the plan, and at most once more in its tasks.
        self.unsealed_bytes += 2 * plan.weight();
        self.job_mut(seq).record.plan = plan.clone();
        let write = self.set_job_progress(seq, self.job(seq).progress);
        match &mut write.created {
            Some(record) => record.plan = plan,
            None => write.revised = Some(plan),
        }
    }

    fn revise_task(&mut self, seq: u64, spec: &Arc<TaskSpec>, runs_again: bool) {
        let task = self.task(seq);
        if task.state() == TaskState::Succeeded && !runs_again {
            return;
        }
        if let Some(key) = task.serial().filter(|(_, value)| spec.serial.as_deref() != Some(value)) {
            self.leave_series(&key, seq);
        }
        self.leave_line(seq, false);
        let profile = self.profiles.of(spec);
        let task = self.task_mut(seq);
        task.profile = profile;
        task.tie(task.member(), spec);
        let (_, unsaved) = self.edit(seq);
        match &mut unsaved.created {
            Some(record) => record.spec = spec.clone(),
            None => unsaved.revised = Some(spec.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use leasehold_model::{Failure, JobSpec, StepSpec, Timestamp, Token, When};
    use leasehold_record::Recovery;
    use leasehold_wire::{Ending, Offer, Report};
    use rand::SeedableRng;

    use super::*;
    use crate::engine::Effect;
    use crate::{Action, Caller, Reply, Request, Settings, Tally};

    /// Gives the leases that the request is answered with.
    fn ask(engine: &mut Engine, request: Request) -> Vec<Token> {
        engine.request(Caller(1), request);
        engine.follow_up();
        engine.decide();
        let grants = engine.seal().1.into_iter().flat_map(|effect| match effect {
            Effect::Act(Action::Reply(_, Ok(Reply::Grants(grants)))) => grants,
            _ => Vec::new(),
        });
        grants.map(|grant| grant.terms.token).collect()
    }

    /// A task runs after its need has failed, and is cancelled. Both are retried before it has stopped.
    #[test]
    fn a_retried_task_waits_for_its_retried_need_though_its_last_attempt_was_still_stopping() {
        let (rng, wall) = (SeedableRng::seed_from_u64(0), Timestamp::default());
        let engine = &mut Engine::new(Settings::default(), rng, Tally::default(), wall, Recovery::default());
        let mut step = StepSpec::default();
        step.task = TaskSpec::shell("true");
        let mut job = JobSpec::default();
        job.tasks.push(("build".into(), step.clone()));
        (step.needs, step.when) = (vec!["build".into()], When::Always);
        job.tasks.push(("report".into(), step));
        let offer = Offer { slots: 2, queues: vec!["default".into()], commands: true, ..Offer::default() };
        let lease = || Request::Lease(Box::new(offer.clone()), Duration::ZERO);

        ask(engine, Request::SubmitJob(Arc::new(Plan::of(&job).unwrap()), None));
        let build = ask(engine, lease())[0];
        let ending = Ending::Failed { error: Failure::new("no", "no"), exit_code: None, retry: true };
        ask(engine, Request::Report(Report { token: build, ending }));
        let report = ask(engine, lease())[0];
        ask(engine, Request::Cancel(report.task));
        ask(engine, Request::Retry(report.task));
        ask(engine, Request::Retry(build.task));
        ask(engine, Request::Report(Report { token: report, ending: Ending::Released { started: true } }));
        let started: Vec<_> = ask(engine, lease()).iter().map(|token| token.task).collect();
        assert_eq!(started, [build.task]);
    }
}
