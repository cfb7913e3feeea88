//! The list of tasks.

use http::StatusCode;
use leasehold_api::{Criteria, TaskQuery};
use leasehold_model::{Counts, Refusal, Task, TaskState, wording};
use maud::{Markup, html};

use super::{Page, ROWS, fields, search};
use crate::address::{self, Address};
use crate::visit::Visit;
use crate::widgets::{badge, choice, empty, filters, heading, lasted, relative};
use crate::words::{abridge, rough, shorten, work};
use crate::{hint, pager};

const FIELDS: &[(&str, &str)] = &[
    ("queue", "Queue"),
    ("job", "Job id"),
    ("name", "Name"),
    ("key", "Key"),
    ("kind", "Kind"),
    ("meta", "Meta, as a=b"),
    ("worker", "Worker"),
    ("schedule", "Schedule"),
    ("since", "Since, like 2h"),
    ("until", "Until"),
];

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let address = visit.address;
    let heading = heading("Tasks", filters(address, &fields(visit, FIELDS)));
    let asked_job = address.text("job").map(str::trim).filter(|text| !text.is_empty());
    let job = asked_job.and_then(address::pasted);
    if let (Some(text), None) = (asked_job, job) {
        let text = format!("{:?} is not like j4-3fk9xq.", shorten(text, 80));
        let content =
            html! { (heading) section.card { (empty("warning", "That is not a job's id", text, None)) } };
        return Ok(Page { status: StatusCode::BAD_REQUEST, ..Page::new("Tasks", content) });
    }
    let query = TaskQuery {
        states: address.words("state")?,
        criteria: search::criteria(visit)?,
        key: address.text("key").map(Into::into),
        queue: address.text("queue").map(Into::into),
        tenant: visit.named_tenant(),
        job,
        parent: address.get("parent")?,
        ..TaskQuery::default()
    };
    let parent = query.parent;
    let counts = match (query.job, parent) {
        (Some(_), _) | (_, Some(_)) => None,
        _ if query.key.is_some() || query.criteria != Criteria::default() => None,
        (None, None) => {
            Some(visit.api.count_tasks(visit.principal, visit.named_tenant(), query.queue.as_deref()).await?)
        }
    };
    let listed = visit.api.list_tasks(visit.principal, query, visit.paging(ROWS)).await?;
    let (tasks, next) = (listed.items, listed.next);
    let content = html! {
        (heading)
        section.card {
            header {
                (states(address, counts.as_ref()))
                @if let Some(parent) = parent {
                    span.aside { "Children of " a.id href=(address::task(parent)) { (parent) } }
                }
            }
            @if !tasks.is_empty() {
                (table(visit, &tasks, true))
            } @else if address.has_query() {
                (search::nothing_found("tasks", "/ui/tasks", next.is_some()))
            } @else {
                (empty(
                    "tasks",
                    "No tasks yet",
                    "A task is a command, or an input for a worker's handler.",
                    Some(hint::TASK.render(visit)),
                ))
            }
            (pager::links(address, next, pager::BY_TIME))
        }
    };
    Ok(Page::new("Tasks", content))
}

pub(super) fn states(address: &Address, counts: Option<&Counts>) -> Markup {
    let current = address.text("state");
    html! {
        nav.choices aria-label="State" {
            (choice(address.without("state"), current.is_none(), "all", counts.map(Counts::total)))
            @for &state in TaskState::ALL {
                (choice(
                    address.with("state", Some(state)),
                    current == Some(state.as_str()),
                    state.as_str(),
                    counts.map(|counts| counts[state]),
                ))
            }
        }
    }
}

/// Its label, or else what it runs or the topic that approves it.
pub(super) fn name(task: &Task) -> String {
    let label = task.name.as_ref().or(task.spec.receive.as_ref());
    label.cloned().unwrap_or_else(|| abridge(work(&task.spec).trim(), 120).into())
}

/// The state, or the lease's while that is in doubt or a cancelled attempt has yet to stop.
pub(super) fn standing(task: &Task) -> &'static str {
    let lease = task.attempts.iter().filter_map(|attempt| attempt.lease).min().map(|lease| lease.as_str());
    match (task.state, lease) {
        (TaskState::Running, Some(lease)) if lease != "held" => lease,
        (TaskState::Cancelled, Some(_)) => "stopping",
        (state, _) => state.as_str(),
    }
}

/// How far it has come, or what it waits for.
fn doing(visit: &Visit<'_>, task: &Task) -> Option<String> {
    task.progress.as_ref().map(wording::progress).or_else(|| wording::wait(task, visit.now, rough))
}

pub(super) fn table(visit: &Visit<'_>, tasks: &[Task], shows_origin: bool) -> Markup {
    let shows_tenant = shows_origin && visit.principal.tenant().is_none();
    html! {
        div.scroll data-key="rows" { table {
            thead { tr {
                th { "State" } th { "Task" } th.minor { "Id" @if shows_origin { " and job" } }
                th.extra { "Queue" } @if shows_tenant { th.minor { "Tenant" } }
                th.extra { "Worker" } th.number.extra { "Submitted" } th.number { "Duration" }
            } }
            tbody {
                @for task in tasks {
                    @let last = task.attempts.last();
                    tr data-key=(task.id) {
                        td.fit { (badge(standing(task))) }
                        td.lead {
                            a href=(address::task(task.id)) { bdi { (name(task)) } }
                            @if let Some(last) = last.filter(|_| wording::tries(task) > 1) {
                                " " span.unit { "attempt " (last.number) }
                            }
                            @if task.cached { " " span.unit { "cached" } }
                            @if let Some(doing) = doing(visit, task) { span.remark { bdi { (doing) } } }
                            @if let Some(item) = task.item_in_brief() {
                                span.remark { "item " bdi { (shorten(&item, 100)) } }
                            }
                            @if let Some(error) = task.error.as_ref().filter(|_| wording::has_telling_error(task)) {
                                span.remark.s-failed { (shorten(&error.headline(), 160)) }
                            }
                        }
                        td.id.minor {
                            (task.id)
                            @if let Some(job) = task.job.filter(|_| shows_origin) {
                                br; a href=(address::job(job)) { (job) }
                            }
                        }
                        td.label.extra { bdi { (task.queue) } }
                        @if shows_tenant { td.label.minor { bdi { (task.tenant) } } }
                        td.label.extra { @if let Some(last) = last { bdi { (last.worker) } } }
                        td.number.soft.extra { (relative(task.submitted_at, visit.now)) }
                        td.number {
                            @if let Some(last) = last { (lasted(last.started_at, last.ended_at, visit.now)) }
                        }
                    }
                }
            }
        } }
    }
}
