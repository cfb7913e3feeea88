//! What a task has saved, and the children that it has spawned.

use leasehold_api::{Order, Paging, TaskQuery};
use leasehold_model::{Refusal, Saved, SavedKind, Task, wording};
use maud::{Markup, html};

use super::{ROWS, tasks};
use crate::visit::Visit;
use crate::widgets::{moment, relative};
use crate::words::{number, span};
use crate::{address, pager};

/// How many children are shown with their parent.
const CHILDREN: usize = 10;

/// Its steps, values and waits, the latest first. A task that has saved nothing gets no card.
pub(super) async fn steps(visit: &Visit<'_>, task: &Task) -> Result<Markup, Refusal> {
    let page = visit.api.list_saved(visit.principal, task.id, Order::NewestFirst, visit.paging(ROWS)).await?;
    if page.items.is_empty() && page.next.is_none() && visit.address.text("cursor").is_none() {
        return Ok(Markup::default());
    }
    Ok(html! {
        section #steps .card {
            header { h2 { "Steps" } }
            div.scroll.short { table {
                thead { tr {
                    th { "Name" } th { "Kind" } th.number.extra { "Attempt" } th.minor { "Started" }
                    th.number { "Duration" } th.number.extra { "Value" }
                } }
                tbody { @for saved in &page.items { (row(visit, task, saved)) } }
            } }
            (pager::links(&visit.address.at("steps"), page.next, pager::BY_TIME))
        }
    })
}

fn row(visit: &Visit<'_>, task: &Task, saved: &Saved) -> Markup {
    // A wait goes no further than its task.
    let taken = wording::time_taken(saved, task.finished_at.unwrap_or(visit.now));
    html! {
        tr data-key=(saved.number) {
            td.lead {
                bdi { (saved.name) }
                @if let Some(child) = saved.child {
                    span.remark { a.id href=(address::task(child)) { (child) } }
                } @else if saved.files.is_some() {
                    span.remark { "with files" }
                } @else if let Some(topic) = &saved.topic {
                    span.remark { "topic " bdi { (topic) } }
                } @else if let (Some(until), SavedKind::Sleep | SavedKind::Receiving) = (saved.until, saved.kind) {
                    span.remark { @if until > visit.now { "ends " } @else { "ended " } (relative(until, visit.now)) }
                }
            }
            td.soft { (saved.kind) }
            td.number.extra { "#" (saved.attempt) }
            td.soft.minor { (moment(saved.started_at)) }
            td.number { @if let Some(taken) = taken { (span(taken)) } }
            td.number.extra {
                @if saved.bytes > 0 {
                    a href={ "/v1/tasks/" (task.id) "/saved/" (address::encode(&saved.name)) } {
                        (number(saved.bytes.into())) " bytes"
                    }
                }
            }
        }
    }
}

pub(super) async fn children(visit: &Visit<'_>, task: &Task) -> Result<Markup, Refusal> {
    if !task.has_children {
        return Ok(Markup::default());
    }
    let query = TaskQuery { parent: Some(task.id), ..TaskQuery::default() };
    let children = visit.api.list_tasks(visit.principal, query, Paging::first(CHILDREN)).await?.items;
    Ok(html! {
        section #children .card {
            header {
                h2 { "Children" }
                a href=(address::tasks_with("parent", task.id)) { "All children →" }
            }
            (tasks::table(visit, &children, false))
        }
    })
}
