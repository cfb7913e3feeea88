//! Queues, and the limits that hold tasks back across them.

use leasehold_api::{Paging, Rule};
use leasehold_model::{Limit, Queue, Refusal, TaskState};
use maud::{Markup, html};

use super::{Page, ROWS, fields, no_match};
use crate::button::Button;
use crate::visit::Visit;
use crate::widgets::{badge, empty, filters, heading, usage};
use crate::words::number;
use crate::{address, hint, pager, waits};

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let Visit { api, principal, .. } = *visit;
    let part = visit.address.text("name").unwrap_or_default();
    let queues = api.list_queues(principal, visit.named_tenant(), part, visit.paging(ROWS)).await?;
    let limits = api.list_limits(principal, part, Paging::first(ROWS)).await?;
    let (shown, next) = (&queues.items, queues.next);
    let content = html! {
        (heading("Queues", filters(visit.address, &fields(visit, &[("name", "Name")]))))
        section.card {
            @if shown.is_empty() && visit.address.has_query() {
                (no_match("queues", "/ui/queues"))
            } @else {
                (table(visit, shown, false).await)
            }
            (pager::links(visit.address, next, pager::BY_NAME))
        }
        (limits_card(visit, &limits.items, limits.next.is_some()))
    };
    Ok(Page::new("Queues", content))
}

pub(super) async fn table(visit: &Visit<'_>, queues: &[Queue], is_brief: bool) -> Markup {
    use TaskState::*;
    if queues.is_empty() {
        let hint = (!is_brief).then(|| hint::QUEUE.render(visit));
        return empty("queues", "No queues yet", "A queue exists as soon as a task names it.", hint);
    }
    let columns = [
        (Running, "Running"),
        (Ready, "Ready"),
        (Waiting, "Waiting"),
        (Succeeded, "Succeeded"),
        (Failed, "Failed"),
        (Cancelled, "Cancelled"),
    ];
    let columns = &columns[..if is_brief { 3 } else { columns.len() }];
    let has_buttons = !is_brief && visit.may(Rule::Operate);
    let is_extra = |state: TaskState| state.is_final() || (state == Waiting && has_buttons);
    let unserved = waits::of_queues(visit, queues).await;
    html! {
        div.scroll data-key="rows" { table {
            thead { tr {
                th { "Queue" }
                @for (state, label) in columns { th.number.extra[is_extra(*state)] { (label) } }
                @if has_buttons { th { span.unseen { "Actions" } } }
            } }
            tbody {
                @for queue in queues {
                    @let tasks = address::tasks_with("queue", &queue.name).with("tenant", visit.address.text("tenant"));
                    tr data-key=(queue.name) {
                        td.lead {
                            div.named {
                                a href=(tasks) { bdi { (queue.name) } } @if queue.paused { (badge("paused")) }
                            }
                            @if let Some(why) = unserved.get(&queue.name) { (waits::remark(why)) }
                            @if !is_brief && queue.counts[Failed] > 0 {
                                span.remark.instead.s-failed { (number(queue.counts[Failed])) " failed" }
                            }
                        }
                        @for &(state, _) in columns {
                            td.number.extra[is_extra(state)] {
                                @match queue.counts[state] {
                                    0 => span.soft { "–" },
                                    count => a href=(tasks.with("state", Some(state))) { (number(count)) },
                                }
                            }
                        }
                        @if has_buttons { td { div.actions { (button(visit, queue)) } } }
                    }
                }
            }
        } }
    }
}

fn button(visit: &Visit<'_>, queue: &Queue) -> Button {
    let (name, route) = (&queue.name, format!("/v1/queues/{}", address::encode(&queue.name)));
    let (verb, route, done) = match queue.paused {
        true => ("Resume", route + "/resume", format!("Tasks in {name} start again.")),
        false => ("Pause", route + "/pause", format!("No more tasks start in {name}. Those that run go on.")),
    };
    // The row has one tenant's counts, so the button would seem to be for that tenant alone.
    let question =
        |tenant| format!("{verb} the queue {name} for every tenant? It cannot be done for {tenant} alone.");
    Button::new(verb, route, done).asking(visit.named_tenant().map(question))
}

fn limits_card(visit: &Visit<'_>, limits: &[Limit], has_more: bool) -> Markup {
    html! {
        section #limits .card {
            header {
                h2 { "Limits" }
                @if has_more { span.aside { "There are more: filter by name for others" } }
            }
            @if limits.is_empty() {
                (empty(
                    "paused",
                    "No limits",
                    "A limit bounds how many tasks run at once, or how often they start, across all workers.",
                    Some(hint::LIMIT.render(visit)),
                ))
            } @else {
                div.scroll data-key="rows" { table {
                    thead { tr { th { "Limit" } th { "Running" } th.number { "Rate" } } }
                    tbody {
                        @for limit in limits {
                            @let is_pattern = limit.pattern.as_ref() == Some(&limit.name);
                            tr data-key=(limit.name) {
                                td.lead {
                                    b { bdi { (limit.name) } }
                                    @if is_pattern {
                                        span.remark { "for each matching name" }
                                    } @else if let Some(pattern) = &limit.pattern {
                                        span.remark { "set by " bdi { (pattern) } }
                                    }
                                    @if let Some(problem) = &limit.problem { span.remark.s-failed { (problem) } }
                                }
                                td.meter {
                                    @match limit.concurrency {
                                        Some(most) if is_pattern && limit.running == 0 => span.soft { "up to " (most) " each" },
                                        Some(most) => (usage(limit.running, most)),
                                        None => (limit.running)
                                    }
                                }
                                td.number {
                                    @match limit.rate { Some(rate) => (rate), None => span.soft { "–" } }
                                }
                            }
                        }
                    }
                } }
            }
        }
    }
}
