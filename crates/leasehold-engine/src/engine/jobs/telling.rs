//! What follows outside a job when it ends or is retried: its event and span, its `on_failure` and its `retain`.

use leasehold_model::{EventType, Failure, JobState, TaskState, TraceParent, code};
use leasehold_record::{About, Cause, Member, SpanEnding, Spanned, is_called_off};

use crate::engine::on_failure::Fallen;
use crate::engine::task::Task;
use crate::engine::{Chore, Engine, UnitKey};

impl Engine {
    /// A job has just become final, or has just stopped being so.
    pub(super) fn tell_of_job(&mut self, seq: u64) {
        let job = self.job(seq);
        let progress = job.progress;
        let (kind, error) = match progress.state {
            JobState::Succeeded => (EventType::JobSucceeded, None),
            JobState::Failed => (EventType::JobFailed, self.cause_of_failure(seq)),
            JobState::Cancelled => (EventType::JobCancelled, job.progress.error()),
            _ => (EventType::JobRetried, None),
        };
        let (id, tenant, outline) = (job.record.id, job.tenant().clone(), job.record.outline.clone());
        let has_fallen = kind == EventType::JobFailed && !error.as_ref().is_some_and(is_called_off);
        if let Some(on_failure) = outline.policy.on_failure.clone().filter(|_| has_fallen) {
            let fallen = Fallen {
                id: id.to_string(),
                unit: id.to_string(),
                name: on_failure.work.clone(),
                tenant: tenant.clone(),
                queue: outline.defaults.queue_or_default().into(),
                firing: job.record.firing.clone(),
                error: error.clone(),
                span: self.context_of_job(seq),
                on_failure,
            };
            self.chores.push_back(Chore::OnFailure(Box::new(fallen)));
        }
        if let Some(retain) = outline.policy.retain.filter(|_| kind != EventType::JobRetried) {
            self.expire_after(UnitKey::Job(seq), retain);
        }
        if let Some(trace) = progress.trace.filter(|_| kind != EventType::JobRetried) {
            let subject = (trace, Spanned::Job(id), tenant.clone());
            self.export(subject, trace.began, SpanEnding::Job(progress.state), error.clone());
        }
        self.announce(kind, Some(tenant), About::Job(id), error);
    }

    /// Its deadline, or else the error of the first task whose end was not allowed. A failure goes before a cancel.
    fn cause_of_failure(&self, seq: u64) -> Option<Failure> {
        let job = self.job(seq);
        let culprit = match job.progress.cause {
            Some(Cause::Failure(task)) => self.find_task(task),
            _ if job.progress.expired => None,
            _ => {
                let positions = 0..job.steps.len() as u32;
                let fallen = positions
                    .filter(|&position| !job.step(position).1.has_passed || job.is_past_allowance(position));
                let tasks = fallen
                    .flat_map(|position| job.step(position).1.tasks.clone())
                    .map(|task| self.task(task));
                let ended_badly =
                    tasks.filter(|task| matches!(task.state(), TaskState::Failed | TaskState::Cancelled));
                let rank = |task: &Task| match (task.state(), task.member()) {
                    (TaskState::Cancelled, _) => 1,
                    (_, Some(Member { step, .. })) if self.is_allowed_to_fail(job, step, task) => 2,
                    _ => 0,
                };
                ended_badly.min_by_key(|task| (rank(task), task.progress().finished_at))
            }
        };
        let blame = |task: &Task| {
            let error = task.progress().error.as_ref()?;
            // A worker chooses its own codes, and must not make a failure pass for a cancel.
            let is_misleading = task.state() == TaskState::Failed && is_called_off(error);
            let code = if is_misleading { code::NEED_FAILED } else { &error.code };
            Some(Failure::new(code, format!("{}: {}", self.label(task), error.message)))
        };
        culprit.and_then(blame).or_else(|| job.progress.error())
    }

    /// What is handed to whatever hangs under the span of a job, if that is loaded.
    pub(in crate::engine) fn context_of_job(&self, seq: u64) -> Option<TraceParent> {
        let job = self.jobs.get(&seq)?;
        self.context_of(job.progress.trace.as_ref(), Spanned::Job(job.record.id))
    }

    /// The name of a task's step, if it is in a job that is loaded.
    pub(in crate::engine) fn step_name(&self, task: &Task) -> Option<String> {
        let member = task.member()?;
        Some(self.jobs.get(&member.job.seq())?.step(member.step).0.name.clone())
    }
}
