//! One task: why it waits, its attempts, its log, and what it was given.

use leasehold_model::{Attempt, Refusal, Task, TaskId, TaskState};
use leasehold_record::{Firing, TaskDetail};
use maud::{Markup, html};

use super::{Page, ROWS, fact, fired_by, reason, spec, tasks};
use crate::access::{Principal, Rule};
use crate::app::App;
use crate::dashboard::widgets::{action, badge, empty, lasted, moment, notice, relative};
use crate::dashboard::words::shorten;
use crate::dashboard::{Visit, address, log};
use crate::http::Refused;

/// The task with this id, which for another tenant does not exist.
pub(in crate::dashboard) async fn visible_task(
    app: &App,
    principal: &Principal,
    id: &str,
) -> Result<TaskDetail, Refused> {
    let missing = || Refusal::no_such("task", id);
    let task = app.store.task(id.parse::<TaskId>().map_err(|_| missing())?).await?;
    Ok(task.filter(|task| principal.sees(task.record.spec.tenant_or_default())).ok_or_else(missing)?)
}

pub(super) async fn page(visit: &Visit<'_>, id: &str) -> Result<Page, Refused> {
    let detail = visible_task(visit.app, visit.principal, id).await?;
    let firing = detail.record.origin.firing.clone();
    let mut task = detail.into_view();
    crate::http::mark_reserved(visit.app, std::slice::from_mut(&mut task)).await;
    let why = match task.state.is_final() {
        true => None,
        false => crate::http::explain_task(visit.app, visit.principal, task.id).await.ok(),
    };
    let job = match task.job {
        Some(job) => visit.app.store.job(job).await?,
        None => None,
    };
    let asked = visit.address.get::<u32>("attempt")?;
    let shown = task.attempts.iter().find(|attempt| Some(attempt.number) == asked).or(task.attempts.last());
    let (name, output) =
        (tasks::name(&task), task.output.as_ref().filter(|output| output.as_str() != "null"));

    let content = html! {
        div.heading {
            div {
                nav.crumbs aria-label="Path" {
                    @match &job {
                        Some(job) => {
                            a href="/ui/jobs" { "Jobs" }
                            a href=(address::job(job.id)) {
                                bdi { (job.name.clone().unwrap_or_else(|| job.id.to_string())) }
                            }
                        }
                        None => a href="/ui/tasks" { "Tasks" },
                    }
                    span.id { (task.id) }
                }
                div.title { h1 { bdi { (name) } } (badge(tasks::standing(&task))) }
            }
            @if visit.may(Rule::Submit) { div.actions { (buttons(&task)) } }
        }
        @if let Some(why) = &why { (reason(why)) }
        @if let Some(error) = &task.error {
            div #error { (notice(task.state.as_str(), &error.code.replace('_', " "), &error.message)) }
        }
        (facts(visit, &task, firing.as_deref()))
        @if let Some(shown) = shown { (attempts(visit, &task.attempts, shown.number)) }
        section #log .card data-outcome=[shown.and_then(|attempt| attempt.outcome)] {
            @match shown.map(|attempt| attempt.number) {
                Some(attempt) => {
                    header {
                        h2 { "Log " span.unit { "attempt " (attempt) } }
                        a href={ "/v1/tasks/" (task.id) "/logs?attempt=" (attempt) } { "Raw log →" }
                    }
                    (log::element(visit, task.id, attempt).await?)
                }
                None => {
                    header { h2 { "Log" } }
                    @if task.state.is_final() {
                        (empty("tasks", "It never ran", "So it has no log.", None))
                    } @else {
                        (empty(
                            "waiting",
                            "Not started yet",
                            "What it prints will show here as it runs.",
                            None,
                        ))
                    }
                }
            }
        }
        div #values .pair {
            (spec::card(&task.spec))
            @if output.is_some() || task.input.is_some() || task.item.is_some() {
                div.stack {
                    (spec::value("Item", task.item.as_ref()))
                    (spec::value("Input", task.input.as_ref()))
                    (spec::value("Output", output))
                }
            }
        }
    };
    Ok(Page::new(name, content))
}

fn buttons(task: &Task) -> Markup {
    let question = format!("Cancel the task {}? If it is running, it is stopped.", tasks::name(task));
    match task.state {
        TaskState::Failed | TaskState::Cancelled => {
            action("Retry task", format!("/v1/tasks/{}/retry", task.id), "The task runs again.", None)
        }
        state if state.is_final() => Markup::default(),
        _ => action(
            "Cancel task",
            format!("/v1/tasks/{}/cancel", task.id),
            "The task is cancelled.",
            Some(&question),
        ),
    }
}

fn facts(visit: &Visit<'_>, task: &Task, firing: Option<&Firing>) -> Markup {
    let link = |name: &str, value: &str| html! { a href=(address::tasks_with(name, value)) { (value) } };
    html! {
        dl #facts .card.facts {
            (fact("Submitted", moment(task.submitted_at)))
            @if let Some(time) = task.not_before {
                (fact("Not before", html! { (moment(time)) " (" (relative(time, visit.now)) ")" }))
            }
            @if let Some(time) = task.finished_at { (fact("Finished", moment(time))) }
            @if let Some(first) = task.attempts.first() {
                (fact("Waited", lasted(task.submitted_at, Some(first.started_at), visit.now)))
            }
            (fact("Queue", link("queue", &task.queue)))
            (fact("Tenant", link("tenant", &task.tenant)))
            (fired_by(firing, &task.tenant))
        }
    }
}

fn attempts(visit: &Visit<'_>, attempts: &[Attempt], shown: u32) -> Markup {
    html! {
        section #attempts .card {
            header {
                h2 { "Attempts" }
                @if attempts.len() > ROWS { span.aside { "The latest " (ROWS) " of " (attempts.len()) } }
            }
            div.scroll.short { table {
                thead { tr {
                    th { "Attempt" } th { "Outcome" } th { "Worker" }
                    th.minor { "Started" } th.number { "Duration" } th.extra { "Error" }
                } }
                tbody {
                    @for attempt in attempts.iter().rev().take(ROWS) {
                        @let outcome = attempt.outcome.map(|outcome| outcome.as_str());
                        @let lease = attempt.lease.map(|lease| lease.as_str()).filter(|lease| *lease != "held");
                        tr data-key=(attempt.number) {
                            td.fit.choices {
                                a href=(visit.address.with("attempt", Some(attempt.number))) title="Show its log"
                                    aria-current=[(attempt.number == shown).then_some("true")] {
                                        "#" (attempt.number)
                                    }
                            }
                            td.fit { (badge(outcome.or(lease).unwrap_or("running"))) }
                            td.clip { (attempt.worker) }
                            td.soft.minor { (moment(attempt.started_at)) }
                            td.number { (lasted(attempt.started_at, attempt.ended_at, visit.now)) }
                            td.prose.extra {
                                @if let Some(error) = &attempt.error { (shorten(&error.message, 400)) }
                            }
                        }
                    }
                }
            } }
        }
    }
}
