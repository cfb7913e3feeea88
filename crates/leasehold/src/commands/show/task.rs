//! One task, with its attempts, its steps, its mailbox and its children.

use leasehold_client::{Attempt, Client, Error, LeaseState, Page, Task, TaskId, TaskQuery, TaskState, code};
use leasehold_model::wording;

use super::{Fields, print_section, saved};
use crate::exit::Failure;
use crate::terminal::{Table, note, print, text};
use crate::{pages, sending, sight};

/// How much of an input or an output is shown. `--json` gives all of it.
const VALUE_COLUMNS: usize = 2000;
/// How many messages and children are shown.
const ROWS: u32 = 10;

pub async fn show(client: &Client, task: Task, options: &str) -> Result<(), Failure> {
    let is_waiting = matches!(task.state, TaskState::Waiting | TaskState::Ready);
    let why = if is_waiting { client.why(task.id).await.ok() } else { None };
    print(Table::bare(fields(task.clone(), why.as_ref().map(text::why)).0))?;
    attempts(&task)?;
    saved::print_latest(client, &task, options).await?;
    mailbox(client, task.id).await?;
    if task.has_children {
        children(client, task.id, options).await?;
    }
    if sight::is_receiving(&task) {
        print_section(sending::instructions(&task, options))?;
    }
    Ok(())
}

fn fields(mut task: Task, why: Option<String>) -> Fields {
    let mut fields = Fields::default();
    fields.styled("task", task.id);
    fields.styled("state", text::state(task.state));
    // The reason says what a suspended task waits for, but only a server has one to give.
    fields.text("why", why.or_else(|| Some(format!("it {}", text::wait(&task)?))));
    fields.text("progress", text::progress(&task));
    fields.text("name", task.name);
    fields.text("job", task.job);
    fields.text("parent", task.parent);
    fields.text("schedule", task.schedule);
    fields.text("scheduled at", task.scheduled_at);
    fields.text("queue", Some(task.queue));
    fields.text("tenant", Some(task.tenant));
    fields.text("run", task.spec.run.take().as_ref().map(text::command));
    for (name, value) in serde_json::json!(task.spec).as_object().into_iter().flatten() {
        fields.text(name, Some(value.as_str().map_or_else(|| value.to_string(), String::from)));
    }
    let output = task.output.filter(|output| output.as_str() != "null");
    for (name, value) in [("input", task.input), ("item", task.item), ("output", output)] {
        fields.text(name, value.map(|value| text::clipped(value.as_str(), VALUE_COLUMNS)));
    }
    fields.text("kept", task.kept.map(|kept| format!("{}: leasehold get {}", wording::kept(&kept), task.id)));
    fields.text("cached", task.cached.then_some(true));
    fields.text("cache note", task.cache_note);
    fields.text("trace", task.trace_id);
    fields.text("submitted", Some(task.submitted_at));
    fields.text("not before", task.not_before.filter(|_| task.waits_for.is_none()));
    fields.text("deadline at", task.deadline_at);
    fields.text("suspensions", Some(task.suspensions).filter(|count| *count > 0));
    fields.text("finished", task.finished_at);
    fields.text("error", task.error.map(|error| error.message));
    fields
}

fn attempts(task: &Task) -> Result<(), Failure> {
    let Some(first) = task.attempts.first() else { return Ok(()) };
    let heading = ["ATTEMPT", "WORKER", "STATE", "STARTED", "TIME", "CPU", "MEMORY", "ERROR"];
    print_section(Table::new(heading, task.attempts.iter().map(attempt_row)).dispensing_with(&["STARTED"]))?;
    let shown = task.attempts.iter().filter(|attempt| wording::is_suspension(attempt)).count() as u32;
    let folded = task.suspensions.saturating_sub(shown);
    if folded > 0 {
        note(format_args!("Not listed: {}.", text::plural(folded.into(), "earlier suspension")));
    }
    if text::attempt_count(task) > task.attempts.len() as u32 + folded {
        note(format_args!("The attempts before number {} are left out.", first.number));
    }
    Ok(())
}

fn attempt_row(attempt: &Attempt) -> [String; 8] {
    let open = attempt.lease.map(|lease| if lease == LeaseState::Held { "running" } else { lease.as_str() });
    let error = attempt.error.as_ref().filter(|error| error.code != code::SUSPENDED);
    [
        attempt.number.to_string(),
        text::safe(&attempt.worker),
        text::or_dash(wording::outcome(attempt).or(open).map(text::state)),
        attempt.started_at.to_string(),
        text::attempt_time(attempt),
        text::cpu(attempt.usage),
        text::memory(attempt.usage),
        text::or_dash(error.map(text::headline)),
    ]
}

/// A server of the first release has no such list, and its tasks have nothing to put in one.
pub fn or_empty<T>(page: Result<Page<T>, Error>) -> Result<Page<T>, Error> {
    match page {
        Err(error) if error.code() == Some(code::NOT_FOUND) => Ok(Page::new(Vec::new(), None)),
        page => page,
    }
}

async fn mailbox(client: &Client, id: TaskId) -> Result<(), Failure> {
    let Page { items: messages, next, .. } = or_empty(client.messages(id, None).await)?;
    if messages.is_empty() {
        return Ok(());
    }
    let rows = messages.iter().take(ROWS as usize).map(|message| {
        [
            message.number.to_string(),
            text::safe(&message.topic),
            message.sent_at.to_string(),
            message.bytes.to_string(),
        ]
    });
    print_section(Table::new(["MAILBOX", "TOPIC", "SENT", "BYTES"], rows))?;
    if messages.len() > ROWS as usize || next.is_some() {
        note("Later messages are left out.");
    }
    Ok(())
}

async fn children(client: &Client, id: TaskId, options: &str) -> Result<(), Failure> {
    let children = pages::tasks(client, TaskQuery::default().parent(id), ROWS + 1).await?.items;
    let rows = children.iter().take(ROWS as usize).rev().map(|child| {
        let (state, time) = (text::state(child.state).to_string(), text::or_dash(text::task_time(child)));
        [child.id.to_string(), state, time, text::label(child), text::remark(child)]
    });
    print_section(Table::new(["CHILD", "STATE", "TIME", "TASK", ""], rows))?;
    if children.len() > ROWS as usize {
        note(format_args!("Earlier children are left out: leasehold list --parent {id}{options}"));
    }
    Ok(())
}
