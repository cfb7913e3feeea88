//! The list of schedules.

use leasehold_api::Rule;
use leasehold_model::{Overlap, Refusal, Schedule, ScheduleEvent, ScheduleOutcome, format_duration};
use maud::{Markup, html};

use super::{Page, ROWS, fields, no_match};
use crate::button::Button;
use crate::visit::Visit;
use crate::widgets::{badge, empty, filters, heading, moment, relative};
use crate::{address, hint, pager, waits};

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let address = visit.address;
    let listed = visit.api.list_schedules(visit.principal, visit.named_tenant(), visit.paging(ROWS)).await?;
    let (schedules, next) = (listed.items, listed.next);
    let content = html! {
        (heading("Schedules", filters(address, &fields(visit, &[]))))
        section.card {
            @if !schedules.is_empty() {
                (table(visit, &schedules).await)
            } @else if address.has_query() {
                (no_match("schedules", "/ui/schedules"))
            } @else {
                (empty(
                    "schedules",
                    "No schedules yet",
                    "A schedule starts a task or a job by a cron expression, at an interval, or once.",
                    Some(hint::SCHEDULE.render(visit)),
                ))
            }
            (pager::links(address, next, pager::BY_NAME))
        }
    };
    Ok(Page::new("Schedules", content))
}

async fn table(visit: &Visit<'_>, schedules: &[Schedule]) -> Markup {
    let (shows_tenant, has_buttons) = (visit.principal.tenant().is_none(), visit.may(Rule::Submit));
    let waits = waits::of_schedules(visit, schedules).await;
    html! {
        div.scroll data-key="rows" { table {
            thead { tr {
                th { "State" } th { "Schedule" } @if shows_tenant { th.minor { "Tenant" } }
                th.extra { "Fires" } th.extra { "Last run" } th.number { "Next" }
                @if has_buttons { th.extra { span.unseen { "Actions" } } }
            } }
            tbody {
                @for (schedule, wait) in schedules.iter().zip(&waits) {
                    @let link = address::schedule(&schedule.tenant, &schedule.name);
                    tr data-key=(link) {
                        td.fit { (badge(standing(schedule, wait.is_some()))) }
                        td.lead {
                            a href=(link) { bdi { (schedule.name) } }
                            @if let Some(problem) = &schedule.problem { span.remark.s-failed { (problem) } }
                            @if let Some(why) = wait { (waits::remark(why)) }
                            span.remark.whole.instead { (last_run(visit, schedule).unwrap_or_default()) }
                        }
                        @if shows_tenant { td.label.minor { bdi { (schedule.tenant) } } }
                        td.timing.extra { (timing(schedule)) }
                        td.last.extra { (last_run(visit, schedule).unwrap_or_default()) }
                        td.number {
                            @match schedule.next {
                                Some(next) => (relative(next, visit.now)),
                                None => span.soft { "–" }
                            }
                        }
                        @if has_buttons { td.extra { (buttons(schedule)) } }
                    }
                }
            }
        } }
    }
}

/// One word for a schedule, which is green only if all is well. `waits` is whether its oldest run does.
pub(super) fn standing(schedule: &Schedule, waits: bool) -> &'static str {
    let has_failed = schedule.last.as_ref().is_some_and(|last| last.outcome == ScheduleOutcome::Failed);
    match schedule.standing() {
        "running" if waits => "waiting",
        "active" if has_failed => "failing",
        word => word,
    }
}

/// How the run that ended last did so, and when it was due.
pub(super) fn last_run(visit: &Visit<'_>, schedule: &Schedule) -> Option<Markup> {
    let last = schedule.last.as_ref()?;
    Some(html! {
        a href=[run_link(last)] { (badge(last.outcome.as_str())) " " span.unit { (relative(last.at, visit.now)) } }
    })
}

pub(super) fn timing(schedule: &Schedule) -> Markup {
    html! {
        @if let Some(cron) = &schedule.cron { code { (cron) } " " span.unit { (schedule.timezone) } }
        @if let Some(every) = schedule.every { "every " (format_duration(every)) }
        @if let Some(at) = schedule.at { "once, " (moment(at)) }
    }
}

pub(super) fn run_link(event: &ScheduleEvent) -> Option<String> {
    event.job.map(address::job).or(event.task.map(address::task))
}

fn route(schedule: &Schedule, verb: &str) -> String {
    let (name, tenant) = (address::encode(&schedule.name), address::encode(&schedule.tenant));
    format!("/v1/schedules/{name}/{verb}?tenant={tenant}")
}

pub(super) fn trigger(schedule: &Schedule, label: &'static str) -> Button {
    let name = &schedule.name;
    // A run may have begun since the page was drawn, so the question does not depend on one being shown.
    let replaces =
        format!("Trigger {name}? Its overlap policy is replace, so a run that has not ended is cancelled.");
    Button::new(label, route(schedule, "trigger"), format!("{name} has been triggered."))
        .unless("queued", format!("{name} has been triggered, and runs once the run before has ended."))
        .asking((schedule.overlap == Overlap::Replace).then_some(replaces))
}

pub(super) fn buttons(schedule: &Schedule) -> Markup {
    let (name, route) = (&schedule.name, |verb| route(schedule, verb));
    let switch = match schedule.paused {
        true => Button::new("Resume", route("resume"), format!("{name} is no longer paused.")),
        false => Button::new("Pause", route("pause"), format!("{name} does not fire until it is resumed.")),
    };
    html! { div.actions { (trigger(schedule, "Trigger")) (switch) } }
}
