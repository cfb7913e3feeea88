//! One schedule: when it fires, what it runs, and how that has gone.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use leasehold_api::{Rule, Steps, work_of_steps};
use leasehold_model::{Backfill, Json, Refusal, Schedule, ScheduleOutcome, TaskSpec, Why};
use maud::{Markup, html};

use super::{Page, ROWS, fact, params, schedules, spec};
use crate::visit::Visit;
use crate::waits;
use crate::widgets::{badge, empty, moment, notice, relative};
use crate::words::{abridge, counted, number, work};

/// All that is read of a job for its form.
#[derive(Default, serde::Deserialize)]
struct Declared {
    params: BTreeMap<String, String>,
}

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let name = visit.address.text("name").unwrap_or_default();
    let mut schedule = visit.api.show_schedule(visit.principal, visit.named_tenant(), name).await?;
    let (task, job) = (schedule.task.take(), schedule.job.take());
    let bytes = task.iter().chain(&job).map(|json| json.as_str().len()).sum();
    let render = move || {
        let declared = job.as_ref().and_then(|job| job.parse::<Declared>().ok()).unwrap_or_default();
        Ok((declared.params, task.and_then(task_card).or_else(|| job.and_then(job_card))))
    };
    let trigger = visit.may(Rule::Submit).then(|| schedules::trigger(&schedule, "Trigger with these"));
    let (values, definition) = visit.api.parse(visit.principal, bytes, render).await?;
    // For each entry of the history, why it waits.
    let waits = join_all(schedule.history.iter().map(|event| async {
        if event.outcome == ScheduleOutcome::Running { waits::of_run(visit, event).await } else { None }
    }))
    .await;
    let oldest_run = schedule.history.iter().rposition(|event| event.outcome == ScheduleOutcome::Running);
    let wait = oldest_run.and_then(|place| waits[place].as_ref());
    let waiting = waits.iter().flatten().count() as u32;

    let content = html! {
        div.heading {
            div {
                nav.crumbs aria-label="Path" {
                    a href="/ui/schedules" { "Schedules" } span { bdi { (schedule.tenant) } }
                }
                div.title { h1 { bdi { (schedule.name) } } (badge(schedules::standing(&schedule, wait.is_some()))) }
            }
            @if visit.may(Rule::Submit) { (schedules::buttons(&schedule)) }
        }
        @if let Some(problem) = &schedule.problem { (notice("failed", "It cannot fire", problem)) }
        @if let Some(why) = wait { (waits::banner(why)) }
        @for warning in &schedule.warnings { (notice("warning", "Clock change", warning)) }
        dl #facts .card.facts {
            (fact("Fires", schedules::timing(&schedule)))
            @if let Some(last) = schedules::last_run(visit, &schedule) { (fact("Last run", last)) }
            (fact("On overlap", schedule.overlap.as_str()))
            (fact("After an outage", schedule.missed.as_str()))
            (fact("Running", schedule.running.saturating_sub(waiting)))
            @if waiting > 0 { (fact("Waiting", waiting)) }
            @if schedule.queued > 0 { (fact("Queued", schedule.queued)) }
            (fact("Started", number(schedule.counts.started)))
            (fact("Skipped", number(schedule.counts.skipped)))
            (fact("Missed", number(schedule.counts.missed)))
        }
        (params::card(&values, trigger))
        @if let Some(backfill) = &schedule.backfill { (backfill_card(backfill)) }
        div #parts .pair {
            (history(&schedule, &waits))
            div.stack {
                @if !schedule.upcoming.is_empty() {
                    section #upcoming .card {
                        header { h2 { "Next times" } }
                        table { tbody {
                            @for &time in &schedule.upcoming {
                                tr { td { (moment(time)) } td.number.soft { (relative(time, visit.now)) } }
                            }
                        } }
                    }
                }
                (definition.unwrap_or_default())
            }
        }
    };
    Ok(Page::new(schedule.name, content))
}

fn backfill_card(backfill: &Backfill) -> Markup {
    let standing = match backfill.is_over() {
        false => "Under way",
        true if backfill.stopped => "Stopped",
        true => "Ended",
    };
    html! {
        @if let Some(problem) = &backfill.problem { (notice("warning", "The backfill waits", problem)) }
        dl #backfill .card.facts {
            (fact("Backfill", standing))
            (fact("From", moment(backfill.from)))
            (fact("To", moment(backfill.to)))
            (fact("To start", number(backfill.left)))
            (fact("Running", format!("{} of {}", backfill.running, backfill.parallel)))
            (fact("Succeeded", number(backfill.succeeded)))
            (fact("Failed", number(backfill.failed)))
            @for event in &backfill.failures {
                (fact("Failed for", html! { a href=[schedules::run_link(event)] { (moment(event.at)) } }))
            }
        }
    }
}

fn history(schedule: &Schedule, waits: &[Option<Why>]) -> Markup {
    let all_runs =
        crate::address::Address::new(if schedule.job.is_some() { "/ui/jobs" } else { "/ui/tasks" })
            .with("tenant", Some(&schedule.tenant))
            .with("schedule", Some(&schedule.name));
    html! {
        section #history .card {
            header { h2 { "History" } a.aside href=(all_runs) { "All its runs" } }
            @if schedule.history.is_empty() {
                (empty(
                    "schedules",
                    "It has not fired yet",
                    "Its runs will show here, and any times that it skips or misses.",
                    None,
                ))
            } @else {
                div.scroll data-key="rows" { table {
                    thead { tr { th { "Outcome" } th { "Time" } th { "Run" } } }
                    tbody {
                        @for (event, wait) in schedule.history.iter().zip(waits) {
                            @let run = event.job.map(|id| id.to_string()).or(event.task.map(|id| id.to_string()));
                            tr data-key=[&run] {
                                td.fit { (badge(if wait.is_some() { "waiting" } else { event.outcome.as_str() })) }
                                td.wraps {
                                    (moment(event.at))
                                    @if event.count > 1 {
                                        span.remark { "and " (counted(event.count - 1, "later time")) }
                                    }
                                }
                                td.prose {
                                    @if let Some(run) = &run {
                                        a.id href=[schedules::run_link(event)] { (run) }
                                    }
                                    @if let Some(reason) = &event.reason { span.soft { (reason) } }
                                }
                            }
                        }
                    }
                } }
            }
        }
    }
}

fn task_card(task: Json) -> Option<Markup> {
    let task: TaskSpec = task.parse().ok()?;
    Some(html! { (spec::card(&task)) (spec::value("Input", task.input.as_ref())) })
}

fn job_card(job: Json) -> Option<Markup> {
    let Steps { count, given } = work_of_steps(&job, ROWS)?;
    let count = count?;
    Some(html! {
        section.card {
            header { h2 { "Definition" } span.aside { "A job of " (counted(count as u64, "step")) } }
            div.scroll { table {
                thead { tr { th { "Step" } th { "Runs" } } }
                tbody {
                    @for step in &given {
                        tr {
                            td.label { bdi { (step.name.as_deref().unwrap_or_default()) } }
                            td.lead.broad { code { (abridge(&work(step), 160)) } }
                        }
                    }
                }
            } }
            @if count > ROWS { footer { "And " (number((count - ROWS) as u64)) " more" } }
        }
    })
}
