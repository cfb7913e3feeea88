//! Answering a task: its mailbox, the form that sends to it, and approvals.

use leasehold_api::{Paging, Rule, TaskQuery};
use leasehold_model::{Job, Refusal, Task, TaskState};
use maud::{Markup, Render, html};
use serde_json::json;

use super::tasks;
use crate::address;
use crate::button::Button;
use crate::steps::StepView;
use crate::visit::Visit;
use crate::widgets::moment;
use crate::words::number;

/// How many messages of a mailbox, or open approvals of a job, are shown.
const SHOWN: usize = 10;

fn route(task: &Task) -> String {
    format!("/v1/tasks/{}/messages", task.id)
}

/// Nothing, unless the task is an approval whose turn has come.
pub(super) fn approve(task: &Task) -> Markup {
    let Some(topic) = task.spec.receive.as_ref().filter(|_| task.waits_for.is_some()) else {
        return Markup::default();
    };
    Button::new("Approve", route(task), "It is approved.")
        .sending(json!({"topic": topic, "value": true}))
        .asking(format!("Approve {}? What waits for it then runs.", tasks::name(task)))
        .render()
}

/// The messages that a task has not received, and a form for another.
pub(super) async fn card(visit: &Visit<'_>, task: &Task) -> Result<Markup, Refusal> {
    let mailbox = visit.api.list_messages(visit.principal, task.id, Paging::first(SHOWN)).await?;
    let awaited = task.waits_for.iter().flat_map(|waits_for| &waits_for.topics).collect::<Vec<_>>();
    let may_send = visit.may(Rule::Submit) && !task.state.is_final();
    // Most tasks never receive, and only one that has begun to keep its progress is likely to.
    let is_listening = !awaited.is_empty() || task.suspensions > 0;
    if mailbox.items.is_empty() && !(may_send && is_listening) {
        return Ok(Markup::default());
    }
    Ok(html! {
        section #messages .card {
            header {
                h2 { "Messages" }
                @if mailbox.next.is_some() { span.aside { "The oldest " (SHOWN) " that it has not received" } }
            }
            @if !mailbox.items.is_empty() {
                div.scroll data-key="mailbox" { table {
                    thead { tr { th { "Not yet received" } th.extra { "Sent" } th.number { "Value" } } }
                    tbody {
                        @for message in &mailbox.items {
                            tr data-key=(message.number) {
                                td.lead { bdi { (message.topic) } }
                                td.soft.extra { (moment(message.sent_at)) }
                                td.number { (number(message.bytes.into())) " bytes" }
                            }
                        }
                    }
                } }
            }
            @if may_send { (form(task, &awaited)) }
        }
    })
}

fn form(task: &Task, awaited: &[&String]) -> Markup {
    html! {
        form #send .filters.send {
            input name="topic" value=[awaited.first()] list="topics" placeholder="Topic" aria-label="Topic" required
                autocomplete="off" autocapitalize="off" spellcheck="false";
            datalist #topics { @for topic in awaited { option value=(topic) {} } }
            input name="value" placeholder="JSON or text" aria-label="Value" autocomplete="off";
            (Button::new("Send", route(task), "The message is stored."))
        }
    }
}

/// A job's approvals whose turn has come.
pub(super) async fn approvals(
    visit: &Visit<'_>,
    job: &Job,
    steps: &[StepView<'_>],
) -> Result<Markup, Refusal> {
    let is_due = |view: &&StepView<'_>| {
        let has_ended = |&need: &u32| steps.get(need as usize).is_some_and(|need| need.state.is_final());
        view.step.is_approval
            && view.tasks.counts[TaskState::Waiting] > 0
            && view
                .step
                .waits_for
                .iter()
                .filter(|&&need| Some(need) != view.step.rules.follows)
                .all(has_ended)
    };
    let mut open = Vec::new();
    for view in steps.iter().filter(is_due).take(SHOWN) {
        let (state, within) = (Some(TaskState::Waiting), Some(view.tasks.tasks.clone()));
        let query =
            TaskQuery { job: Some(job.id), states: Vec::from_iter(state), within, ..TaskQuery::default() };
        let listed = visit.api.list_tasks(visit.principal, query, Paging::first(SHOWN)).await?;
        open.extend(listed.items.into_iter().filter(|task| task.waits_for.is_some()));
    }
    open.truncate(SHOWN);
    Ok(html! {
        @if !open.is_empty() {
            section #approvals .card {
                header { h2 { "Waiting for approval" } }
                div.scroll { table { tbody {
                    @for task in &open {
                        tr data-key=(task.id) {
                            td.lead.broad {
                                a href=(address::task(task.id)) { bdi { (tasks::name(task)) } }
                                span.remark { "topic " bdi { (task.spec.receive.as_deref().unwrap_or_default()) } }
                            }
                            td { @if visit.may(Rule::Submit) { div.actions { (approve(task)) } } }
                        }
                    }
                } } }
            }
        }
    })
}
