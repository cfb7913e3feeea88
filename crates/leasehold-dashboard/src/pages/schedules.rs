//! The list of schedules.

use leasehold_api::Rule;
use leasehold_model::{Refusal, Schedule, ScheduleEvent, format_duration};
use maud::{Markup, html};

use super::{Page, ROWS, fields, no_match};
use crate::address;
use crate::visit::Visit;
use crate::widgets::{action, badge, empty, filters, heading, moment, pager, relative};

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let address = visit.address;
    let listed = visit.api.list_schedules(visit.principal, visit.named_tenant(), visit.paging(ROWS)).await?;
    let (schedules, next) = (listed.items, listed.next);
    let content = html! {
        (heading("Schedules", filters(address, &fields(visit, &[]))))
        section.card {
            @if !schedules.is_empty() {
                (table(visit, &schedules))
            } @else if address.has_query() {
                (no_match("schedules", "/ui/schedules"))
            } @else {
                (empty(
                    "schedules",
                    "No schedules yet",
                    "A schedule starts a task or a job by a cron expression, at an interval, or once.",
                    Some("leasehold schedule add backup --cron '0 3 * * *' -- ./backup.sh"),
                ))
            }
            (pager(address, next, ["First", "Next"]))
        }
    };
    Ok(Page::new("Schedules", content))
}

fn table(visit: &Visit<'_>, schedules: &[Schedule]) -> Markup {
    let (shows_tenant, has_buttons) = (visit.principal.tenant().is_none(), visit.may(Rule::Submit));
    html! {
        div.scroll data-key="rows" { table {
            thead { tr {
                th { "State" } th { "Schedule" } @if shows_tenant { th.minor { "Tenant" } }
                th.extra { "Fires" } th.extra { "Last run" } th.number { "Next" }
                @if has_buttons { th.extra { span.unseen { "Actions" } } }
            } }
            tbody {
                @for schedule in schedules {
                    @let link = address::schedule(&schedule.tenant, &schedule.name);
                    tr data-key=(link) {
                        td.fit { (badge(schedule.standing())) }
                        td.lead {
                            a href=(link) { bdi { (schedule.name) } }
                            @if let Some(problem) = &schedule.problem { span.remark.s-failed { (problem) } }
                        }
                        @if shows_tenant { td.clip.minor { (schedule.tenant) } }
                        td.extra { (timing(schedule)) }
                        td.extra {
                            @if let Some(last) = &schedule.last {
                                a href=[run_link(last)] {
                                    (badge(last.outcome.as_str())) " " span.unit {
                                        (relative(last.at, visit.now))
                                    }
                                }
                            }
                        }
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

pub(super) fn buttons(schedule: &Schedule) -> Markup {
    let name = &schedule.name;
    let route = |verb: &str| {
        format!("/v1/schedules/{}/{verb}?tenant={}", address::encode(name), address::encode(&schedule.tenant))
    };
    html! {
        div.actions {
            (action("Trigger", route("trigger"), &format!("{name} has been triggered."), None))
            @if schedule.paused {
                (action("Resume", route("resume"), &format!("{name} fires again."), None))
            } @else {
                (action("Pause", route("pause"), &format!("{name} does not fire until it is resumed."), None))
            }
        }
    }
}
