//! What went wrong in a job, which is what the reader of a failed one came for.

use leasehold_api::{JobStanding, Paging, TaskQuery, Trigger};
use leasehold_model::{Job, JobState, Refusal, Task, TaskState, code};
use maud::{Markup, html};

use super::tasks;
use crate::address;
use crate::steps::StepView;
use crate::visit::Visit;
use crate::widgets::notice;
use crate::words::counted;

/// How many tasks the first to go wrong is sought among.
const LOOKED_AT: usize = 200;

pub(super) struct Cause {
    /// The task that went wrong first. A failure of the cleanup is never the cause.
    pub first: Option<Task>,
    /// Whether all that went wrong were looked at.
    is_certain: bool,
    /// The cleanup, if it has failed.
    cleanup: Option<Task>,
}

pub(super) async fn find(
    visit: &Visit<'_>,
    JobStanding { job, is_cancelled }: &JobStanding,
    steps: &[StepView<'_>],
) -> Result<Cause, Refusal> {
    let (mut wrong, mut is_certain) = (Vec::new(), true);
    // A task that is cancelled by itself fails its job too.
    let is_cancelled = *is_cancelled || job.error.as_ref().is_some_and(|error| error.code == code::STOPPED);
    for state in [TaskState::Failed].into_iter().chain((!is_cancelled).then_some(TaskState::Cancelled)) {
        if job.counts[state] > 0 {
            let query = TaskQuery { job: Some(job.id), states: vec![state], ..TaskQuery::default() };
            let listed = visit.api.list_tasks(visit.principal, query, Paging::first(LOOKED_AT)).await?;
            is_certain &= listed.items.len() as u64 >= job.counts[state];
            wrong.extend(listed.items);
        }
    }
    let hook = steps.iter().find(|view| view.step.trigger == Trigger::Cleanup);
    let (mut cleanup, others): (Vec<Task>, _) =
        wrong.into_iter().partition(|task| hook.is_some_and(|hook| hook.has(task.id)));
    let first = others.into_iter().min_by_key(|task| (task.finished_at, task.id.seq()));
    Ok(Cause { first, is_certain, cleanup: cleanup.pop().filter(|task| task.state == TaskState::Failed) })
}

impl Cause {
    pub(super) fn render(&self, job: &Job) -> Markup {
        html! {
            @if let Some(task) = &self.first { div #failure { (line(job, task, &self.label(job, task))) } }
            @if let Some(task) = &self.cleanup { div #cleanup { (line(job, task, "The cleanup failed")) } }
        }
    }

    fn label(&self, job: &Job, first: &Task) -> String {
        let is_failed = first.state == TaskState::Failed;
        let count = job.counts[first.state].saturating_sub((is_failed && self.cleanup.is_some()).into());
        if job.state == JobState::Succeeded {
            return format!("{} failed, as the job allows", counted(count, "task"));
        }
        let which = match count {
            0 | 1 => "",
            _ if self.is_certain => ", first",
            _ => ", among them",
        };
        format!("{} {}{which}", counted(count, "task"), first.state)
    }
}

fn line(job: &Job, task: &Task, label: &str) -> Markup {
    let text = html! {
        a href=(address::task(task.id)) { bdi { (tasks::name(task)) } }
        @if let Some(error) = &task.error { ": " (error.message) }
    };
    notice(if job.state == JobState::Succeeded { "warning" } else { task.state.as_str() }, label, text)
}
