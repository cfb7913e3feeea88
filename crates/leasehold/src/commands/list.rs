//! `leasehold list`.

use std::process::ExitCode;
use std::str::FromStr;

use leasehold_client::{Job, JobQuery, Page, Task, TaskQuery};
use leasehold_model::wording;
use serde::Serialize;

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::pages;
use crate::terminal::{Format, Table, note, print, print_json, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// List jobs instead of tasks
    #[arg(long, conflicts_with_all = ["queue", "job", "parent", "key"])]
    jobs: bool,
    /// Only those in this state: waiting, ready, running, succeeded, failed, cancelled or skipped
    #[arg(long)]
    state: Option<String>,
    /// Only the tasks in this queue
    #[arg(long, short)]
    queue: Option<String>,
    /// Only those of this tenant
    #[arg(long)]
    tenant: Option<String>,
    /// Only the tasks of this job
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only the children of this task
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only the task with this key
    #[arg(long)]
    key: Option<String>,
    /// At most this many
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Go on after the list that gave this cursor
    #[arg(long)]
    cursor: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(arguments: Arguments) -> Exit {
    if arguments.jobs {
        let mut query = JobQuery::default();
        query = state(&arguments)?.into_iter().fold(query, JobQuery::state);
        query = arguments.tenant.iter().fold(query, JobQuery::tenant);
        query = arguments.cursor.iter().fold(query, JobQuery::cursor);
        let reader = arguments.connection.reader(false).await?;
        list(&arguments, "jobs", pages::jobs(&reader.client, query, arguments.limit).await?, job_table)
    } else {
        let mut query = TaskQuery::default();
        query = state(&arguments)?.into_iter().fold(query, TaskQuery::state);
        query = arguments.tenant.iter().fold(query, TaskQuery::tenant);
        query = arguments.queue.iter().fold(query, TaskQuery::queue);
        query = arguments.key.iter().fold(query, TaskQuery::key);
        match arguments.job.as_deref().map(Id::parse).transpose()? {
            Some(Id::Job(job)) => query = query.job(job),
            Some(task) => return Err(Failure::usage(format!("--job: {task} is a task, not a job"))),
            None => {}
        }
        match arguments.parent.as_deref().map(Id::parse).transpose()? {
            Some(Id::Task(parent)) => query = query.parent(parent),
            Some(job) => {
                return Err(Failure::usage(format!("--parent: {job} is a job; use --job for its tasks")));
            }
            None => {}
        }
        query = arguments.cursor.iter().fold(query, TaskQuery::cursor);
        let reader = arguments.connection.reader(false).await?;
        list(&arguments, "tasks", pages::tasks(&reader.client, query, arguments.limit).await?, task_table)
    }
}

fn state<T: FromStr<Err = String>>(arguments: &Arguments) -> Result<Option<T>, Failure> {
    let state = arguments.state.as_deref().map(str::parse).transpose();
    state.map_err(|error| Failure::usage(format!("--state: {error}")))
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

fn task_table(tasks: &[Task]) -> Table<9> {
    let rows = tasks.iter().map(|task| {
        [
            task.id.to_string(),
            text::state(task.state).to_string(),
            text::safe(&task.queue),
            text::or_dash(task.job),
            wording::tries(task).to_string(),
            text::or_dash(text::task_time(task)),
            text::age(task.submitted_at),
            text::label(task),
            text::remark(task),
        ]
    });
    Table::new(["ID", "STATE", "QUEUE", "JOB", "ATTEMPTS", "TIME", "AGE", "TASK", ""], rows)
        .dispensing_with(&["ATTEMPTS", "QUEUE", "JOB", "AGE"])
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
