//! `leasehold list`.

use std::process::ExitCode;

use leasehold_client::{Job, JobQuery, Page, Task, TaskQuery};
use leasehold_model::wording;
use serde::Serialize;

use crate::connection::Connection;
use crate::exit::Exit;
use crate::filters::{Filters, Query};
use crate::pages;
use crate::terminal::{Format, Table, note, print, print_json, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// At most this many
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Go on after the list that gave this cursor
    #[arg(long)]
    cursor: Option<String>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(arguments: Arguments) -> Exit {
    let (query, limit) = (arguments.filters.query()?, arguments.limit);
    let reader = arguments.connection.reader(false).await?;
    match query {
        Query::Jobs(query) => {
            let query = arguments.cursor.iter().fold(query, JobQuery::cursor);
            list(&arguments, "jobs", pages::jobs(&reader.client, query, limit).await?, job_table)
        }
        Query::Tasks(query) => {
            let query = arguments.cursor.iter().fold(query, TaskQuery::cursor);
            list(&arguments, "tasks", pages::tasks(&reader.client, query, limit).await?, task_table)
        }
    }
}

fn list<T: Serialize, const COLUMNS: usize>(
    arguments: &Arguments,
    what: &str,
    found: Page<T>,
    table: fn(&[T]) -> Table<COLUMNS>,
) -> Exit {
    if arguments.format.json {
        print_json(&found)?;
    } else if found.items.is_empty() {
        note(format_args!("No {what} found."));
    } else {
        print(table(&found.items))?;
        if let Some(next) = found.next {
            note(format_args!("There may be more: raise --limit, or add --cursor {}", text::safe(&next)));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn task_table(tasks: &[Task]) -> Table<11> {
    let rows = tasks.iter().map(|task| {
        [
            task.id.to_string(),
            text::state(task.state).to_string(),
            text::safe(&task.queue),
            text::or_dash(task.job),
            wording::tries(task).to_string(),
            text::or_dash(text::task_time(task)),
            text::cpu(wording::last_usage(task)),
            text::memory(wording::last_usage(task)),
            text::age(task.submitted_at),
            text::label(task),
            text::remark(task),
        ]
    });
    Table::new(["ID", "STATE", "QUEUE", "JOB", "ATTEMPTS", "TIME", "CPU", "MEMORY", "AGE", "TASK", ""], rows)
        .dispensing_with(&["CPU", "MEMORY", "ATTEMPTS", "QUEUE", "JOB", "AGE"])
}

fn job_table(jobs: &[Job]) -> Table<6> {
    let rows = jobs.iter().map(|job| {
        [
            job.id.to_string(),
            text::state(job.state).to_string(),
            text::elapsed(job.submitted_at, job.finished_at),
            text::age(job.submitted_at),
            text::or_dash(job.name.as_deref().map(|name| text::clipped(name, 60))),
            text::counts(&job.counts),
        ]
    });
    Table::new(["ID", "STATE", "TIME", "AGE", "NAME", "TASKS"], rows).dispensing_with(&["AGE"])
}
