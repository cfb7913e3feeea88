//! Why work that has been started does not run, in the scheduler's own words.

use std::collections::BTreeMap;

use leasehold_api::{Paging, TaskQuery};
use leasehold_model::{Job, JobState, Queue, Schedule, ScheduleEvent, TaskState, WaitReason, Why};
use maud::{Markup, html};

use crate::visit::Visit;
use crate::widgets::notice;

/// The most queues of a page that are explained, since each takes a search of the store.
const QUEUES: usize = 12;

fn is(why: &Why, reason: WaitReason) -> bool {
    why.reason == reason.as_str()
}

/// A reason, unless it only repeats the state.
pub(super) fn unless_plain(why: Why) -> Option<Why> {
    (!is(&why, WaitReason::Final) && !is(&why, WaitReason::Running)).then_some(why)
}

/// While some task runs, a job is not waiting.
pub(super) fn is_stalled(job: &Job) -> bool {
    job.state == JobState::Running && job.counts[TaskState::Running] == 0
}

pub(super) async fn of_job(visit: &Visit<'_>, job: &Job) -> Option<Why> {
    if !is_stalled(job) {
        return None;
    }
    unless_plain(visit.api.explain_job(visit.principal, job.id).await.ok()?)
}

/// A schedule counts a run as running from when it is made.
pub(super) async fn of_run(visit: &Visit<'_>, run: &ScheduleEvent) -> Option<Why> {
    let Visit { api, principal, .. } = *visit;
    match run.job {
        Some(job) => of_job(visit, &api.job_standing(principal, job).await.ok()?.job).await,
        None => unless_plain(api.explain_task(principal, run.task?).await.ok()?),
    }
}

/// For each schedule, why its oldest run waits, if it does. The scheduler gets one question at a time.
pub(super) async fn of_schedules(visit: &Visit<'_>, schedules: &[Schedule]) -> Vec<Option<Why>> {
    let mut waits = Vec::new();
    for schedule in schedules {
        waits.push(of_schedule(visit, schedule).await);
    }
    waits
}

async fn of_schedule(visit: &Visit<'_>, schedule: &Schedule) -> Option<Why> {
    if schedule.running == 0 {
        return None;
    }
    let runs = visit.api.open_runs(visit.principal, Some(schedule.tenant.clone()), &schedule.name).await;
    of_run(visit, runs.ok()?.first()?).await
}

/// Whether a queue has tasks that could start, and none that has.
pub(super) fn is_stuck(queue: &Queue) -> bool {
    !queue.paused && queue.counts[TaskState::Ready] > 0 && queue.counts[TaskState::Running] == 0
}

/// By name, the queues that are stuck because no worker can take their newest ready task.
pub(super) async fn of_queues(visit: &Visit<'_>, queues: &[Queue]) -> BTreeMap<String, Why> {
    let mut unserved = BTreeMap::new();
    for queue in queues.iter().filter(|queue| is_stuck(queue)).take(QUEUES) {
        if let Some(why) = of_queue(visit, queue).await.filter(|why| is(why, WaitReason::NoWorker)) {
            unserved.insert(queue.name.clone(), why);
        }
    }
    unserved
}

async fn of_queue(visit: &Visit<'_>, queue: &Queue) -> Option<Why> {
    let (state, queue) = (Some(TaskState::Ready), Some(queue.name.clone()));
    let query = TaskQuery {
        states: Vec::from_iter(state),
        queue,
        tenant: visit.named_tenant(),
        ..TaskQuery::default()
    };
    let task = visit.api.list_tasks(visit.principal, query, Paging::first(1)).await.ok()?.items.pop()?;
    visit.api.explain_task(visit.principal, task.id).await.ok()
}

fn tone(why: &Why) -> &'static str {
    match why.reason.as_str() {
        "no_worker" | "reconnecting" | "stopping" => "warning",
        "paused" => "paused",
        _ => "waiting",
    }
}

/// The reason as a part of a page.
pub(super) fn banner(why: &Why) -> Markup {
    html! { div #why { (notice(tone(why), &format!("Waiting: {}", why.reason.replace('_', " ")), &why.message)) } }
}

/// The reason as a line under a name in a list.
pub(super) fn remark(why: &Why) -> Markup {
    html! { span class={ "remark whole s-" (tone(why)) } { "Waiting: " (why.message) } }
}
