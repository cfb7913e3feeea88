//! What a task has saved: the latest of it, all of it, or one value.

use std::io::IsTerminal;

use leasehold_client::{Client, Saved, SavedKind, SavedQuery, Task, TaskId, Timestamp};
use leasehold_model::wording;

use super::print_section;
use super::task::or_empty;
use crate::exit::Failure;
use crate::pages;
use crate::terminal::{Format, Table, note, text};

/// How many names are shown with the rest of a task.
const LATEST: u32 = 20;

pub async fn print_latest(client: &Client, task: &Task, options: &str) -> Result<(), Failure> {
    let (id, query) = (task.id, SavedQuery::default().newest_first());
    let mut saved = or_empty(pages::saved(client, id, query, LATEST + 1).await)?.items;
    let has_more = saved.len() > LATEST as usize;
    saved.truncate(LATEST as usize);
    saved.reverse();
    if !saved.is_empty() {
        print_section(table(&saved, task))?;
    }
    if has_more {
        note(format_args!("Earlier steps are left out: leasehold show {id} --steps{options}"));
    }
    Ok(())
}

pub async fn print_all(client: &Client, id: TaskId, format: Format) -> Result<(), Failure> {
    let task = client.task(id).await?;
    let all = pages::saved(client, id, SavedQuery::default(), u32::MAX).await?;
    if all.items.is_empty() && !format.json {
        note(format_args!("Task {id} has saved nothing."));
        return Ok(());
    }
    format.print(&all, || table(&all.items, &task))
}

pub async fn print_value(client: &Client, id: TaskId, name: &str, format: Format) -> Result<(), Failure> {
    let saved = client.saved_value(id, name).await?;
    format.print(&saved, || {
        let value = saved.value.clone().unwrap_or_default();
        if std::io::stdout().is_terminal() { text::safe_lines(value.as_str(), "") } else { value.into() }
    })
}

fn table(saved: &[Saved], task: &Task) -> Table<7> {
    // A wait goes no further than its task.
    let now = task.finished_at.unwrap_or_else(Timestamp::now);
    let rows = saved.iter().map(|saved| {
        let remark = match saved.kind {
            SavedKind::Sleep | SavedKind::Receiving => saved.until.map(|until| format!("until {until}")),
            SavedKind::Child => saved.child.map(|child| child.to_string()),
            _ if saved.files.is_some() => Some("with files".into()),
            _ => saved.topic.as_ref().map(|topic| format!("topic {}", text::safe(topic))),
        };
        [
            text::safe(&saved.name),
            saved.kind.to_string(),
            saved.attempt.to_string(),
            saved.started_at.to_string(),
            text::or_dash(wording::time_taken(saved, now).map(text::duration)),
            saved.bytes.to_string(),
            remark.unwrap_or_default(),
        ]
    });
    Table::new(["STEP", "KIND", "ATTEMPT", "STARTED", "TIME", "BYTES", ""], rows)
        .dispensing_with(&["BYTES", "ATTEMPT", "STARTED"])
}
