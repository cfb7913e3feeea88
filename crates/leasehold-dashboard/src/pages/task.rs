//! One task: why it waits, its steps, its attempts, its log, and what it was given.

use std::time::Duration;

use leasehold_api::Rule;
use leasehold_model::{Attempt, Refusal, Task, TaskState, wording};
use maud::{Markup, Render, html};

use super::{Page, ROWS, fact, files, fired_by, messages, saved, spec, tasks};
use crate::button::Button;
use crate::visit::Visit;
use crate::widgets::{badge, empty, lasted, moment, notice, relative, share};
use crate::words::{number, shorten};
use crate::{address, log, waits};

pub(super) async fn page(visit: &Visit<'_>, id: &str) -> Result<Page, Refusal> {
    let Visit { api, principal, .. } = *visit;
    let id = address::id("task", id)?;
    let task = api.show_task(principal, id, Duration::ZERO).await?;
    let why = if task.state.is_final() { None } else { api.explain_task(principal, id).await.ok() };
    // Retention removes a job a little before its tasks.
    let job = match task.job {
        Some(job) => api.show_job(principal, job, Duration::ZERO).await.ok(),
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
                div.title { h1 { bdi { (name) } } (badge(tasks::standing(&task))) @if task.cached { span.unit { "cached" } } }
            }
            @if visit.may(Rule::Submit) { div.actions { (messages::approve(&task)) (buttons(&task)) } }
        }
        @if let Some(why) = why.and_then(waits::unless_plain) { (waits::banner(&why)) }
        @if let Some(error) = &task.error {
            div #error { (notice(task.state.as_str(), &error.code.replace('_', " "), &error.message)) }
        }
        (facts(visit, &task))
        (messages::card(visit, &task).await?)
        (files::card(visit, &task).await)
        (saved::steps(visit, &task).await?)
        (saved::children(visit, &task).await?)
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
                    @if task.spec.receive.is_some() {
                        (empty("tasks", "An approval runs nothing", "So it has no log.", None))
                    } @else if task.state.is_final() {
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
    let route = format!("/v1/tasks/{}", task.id);
    let in_job = if task.job.is_some() { " Its job cannot succeed until the task is retried." } else { "" };
    match task.state {
        TaskState::Failed | TaskState::Cancelled => {
            Button::new("Retry task", route + "/retry", "The task runs again.").render()
        }
        state if state.is_final() => Markup::default(),
        _ => Button::new("Cancel task", route + "/cancel", "The task is cancelled.")
            .unless_ended()
            .asking(format!(
                "Cancel the task {}? If it is running, it is stopped.{in_job}",
                tasks::name(task)
            ))
            .render(),
    }
}

fn facts(visit: &Visit<'_>, task: &Task) -> Markup {
    let link = |name: &str, value: &str| html! { a href=(address::tasks_with(name, value)) { (value) } };
    html! {
        dl #facts .card.facts {
            (fact("Submitted", moment(task.submitted_at)))
            @if let Some(time) = task.not_before.filter(|_| task.waits_for.is_none()) {
                (fact("Not before", html! { (moment(time)) " (" (relative(time, visit.now)) ")" }))
            }
            @if let Some(time) = task.deadline_at.filter(|_| !task.state.is_final()) {
                (fact("Deadline", html! { (moment(time)) " (" (relative(time, visit.now)) ")" }))
            }
            @if let Some(time) = task.finished_at { (fact("Finished", moment(time))) }
            @if let Some(first) = task.attempts.first().filter(|first| first.number == 1) {
                (fact("Waited", lasted(task.submitted_at, Some(first.started_at), visit.now)))
            }
            (fact("Queue", link("queue", &task.queue)))
            (fact("Tenant", link("tenant", &task.tenant)))
            (fired_by(task.schedule.as_deref(), &task.tenant))
            @if let Some(parent) = task.parent {
                (fact("Parent", html! { a.id href=(address::task(parent)) { (parent) } }))
            }
            @if let Some(id) = &task.trace_id { (fact("Trace", id)) }
            @if task.suspensions > 0 { (fact("Suspensions", number(task.suspensions.into()))) }
            @if let Some(note) = &task.cache_note { div.wide data-key="Cache" { dt { "Cache" } dd { (note) } } }
            @if let Some(progress) = &task.progress {
                div.wide data-key="Progress" {
                    dt { "Progress" } dd { (share(progress.fraction, html! { bdi { (wording::progress(progress)) } })) }
                }
            }
        }
    }
}

fn attempts(visit: &Visit<'_>, attempts: &[Attempt], shown: u32) -> Markup {
    html! {
        section #attempts .card {
            header {
                h2 { "Attempts" }
                @let listed = attempts.len().min(ROWS);
                @if let Some(last) = attempts.last().filter(|last| last.number as usize > listed) {
                    span.aside { "The latest " (listed) " of " (last.number) }
                }
            }
            div.scroll.short { table {
                thead { tr {
                    th { "Attempt" } th { "Outcome" } th { "Worker" }
                    th.minor { "Started" } th.number { "Duration" }
                    th.number.minor { "CPU" } th.number.minor { "Memory" } th.extra { "Error" }
                } }
                tbody {
                    @for attempt in attempts.iter().rev().take(ROWS) {
                        @let outcome = wording::outcome(attempt);
                        @let error = attempt.error.as_ref().filter(|_| outcome != Some("suspended"));
                        @let lease = attempt.lease.map(|lease| lease.as_str()).filter(|lease| *lease != "held");
                        tr data-key=(attempt.number) {
                            td.fit.choices {
                                a href=(visit.address.with("attempt", Some(attempt.number))) title="Show its log"
                                    aria-current=[(attempt.number == shown).then_some("true")] {
                                        "#" (attempt.number)
                                    }
                            }
                            td.fit { (badge(outcome.or(lease).unwrap_or("running"))) }
                            td.label {
                                a href=(crate::address::worker(&attempt.worker)) { bdi { (attempt.worker) } }
                                @if let Some(error) = error {
                                    span.remark.whole.instead { (shorten(&error.headline(), 160)) }
                                }
                            }
                            td.soft.minor { (moment(attempt.started_at)) }
                            td.number { (lasted(attempt.started_at, attempt.ended_at, visit.now)) }
                            td.number.minor {
                                @if let Some(usage) = attempt.usage { (crate::words::span(std::time::Duration::from_millis(usage.cpu_ms))) }
                            }
                            td.number.minor { @if let Some(usage) = attempt.usage { (wording::size(usage.peak_memory)) } }
                            td.prose.extra {
                                @if let Some(error) = error { (shorten(&error.message, 400)) }
                            }
                        }
                    }
                }
            } }
        }
    }
}
