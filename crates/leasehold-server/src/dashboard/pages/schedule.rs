//! One schedule: when it fires, what it runs, and how that has gone.

use leasehold_engine::{Request, ScheduleKey};
use leasehold_model::{JobSpec, Json, Schedule, TaskSpec};
use leasehold_record::plan::Plan;
use maud::{Markup, html};

use super::{Page, ROWS, fact, schedules, spec};
use crate::access::Rule;
use crate::app::parse;
use crate::dashboard::Visit;
use crate::dashboard::widgets::{badge, empty, moment, notice, relative};
use crate::dashboard::words::{counted, number, shorten, work};
use crate::http::Refused;

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refused> {
    let tenant = visit.tenant()?;
    let key = ScheduleKey::new(
        tenant.as_deref().unwrap_or("default"),
        visit.address.text("name").unwrap_or_default(),
    );
    let mut schedule = schedules::ask(visit, Request::Schedule(key)).await?.pop().unwrap_or_default();
    let (task, job) = (schedule.task.take(), schedule.job.take());
    let bytes = task.iter().chain(&job).map(|json| json.as_str().len()).sum();
    let definition = parse(bytes, move || task.and_then(task_card).or_else(|| job.and_then(job_card))).await;

    let content = html! {
        div.heading {
            div {
                nav.crumbs aria-label="Path" {
                    a href="/ui/schedules" { "Schedules" } span { bdi { (schedule.tenant) } }
                }
                div.title { h1 { bdi { (schedule.name) } } (badge(schedule.standing())) }
            }
            @if visit.may(Rule::Submit) { (schedules::buttons(&schedule)) }
        }
        @if let Some(problem) = &schedule.problem { (notice("failed", "It cannot fire", problem)) }
        @for warning in &schedule.warnings { (notice("warning", "Clock change", warning)) }
        dl #facts .card.facts {
            (fact("Fires", schedules::timing(&schedule)))
            (fact("On overlap", schedule.overlap.as_str()))
            (fact("After an outage", schedule.missed.as_str()))
            (fact("Running", schedule.running))
            @if schedule.queued > 0 { (fact("Queued", schedule.queued)) }
            (fact("Started", number(schedule.counts.started)))
            (fact("Skipped", number(schedule.counts.skipped)))
            (fact("Missed", number(schedule.counts.missed)))
        }
        div #parts .pair {
            (history(&schedule))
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

fn history(schedule: &Schedule) -> Markup {
    html! {
        section #history .card {
            header { h2 { "History" } }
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
                        @for event in &schedule.history {
                            @let run = event.job.map(|id| id.to_string()).or(event.task.map(|id| id.to_string()));
                            tr data-key=[&run] {
                                td.fit { (badge(event.outcome.as_str())) }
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
    let steps = Plan::of(&job.parse::<JobSpec>().ok()?).ok()?.steps;
    Some(html! {
        section.card {
            header { h2 { "Definition" } span.aside { "A job of " (counted(steps.len() as u64, "step")) } }
            div.scroll { table {
                thead { tr { th { "Step" } th { "Runs" } } }
                tbody {
                    @for step in steps.iter().take(ROWS) {
                        tr {
                            td.clip { (step.name()) }
                            td.lead.broad { code { (shorten(&work(&step.spec), 160)) } }
                        }
                    }
                }
            } }
            @if steps.len() > ROWS { footer { "And " (number((steps.len() - ROWS) as u64)) " more" } }
        }
    })
}
