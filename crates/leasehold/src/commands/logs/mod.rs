//! `leasehold logs`.

mod events;
mod follow_job;

use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use leasehold_client::{Client, JobId, TaskId};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::log_output::Copied;
use crate::terminal::{Screen, note, print, text};
use crate::{job_tasks, log_output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A task, or a job for the logs of all its tasks
    id: String,
    /// Keep printing until the task or the job is final, through later attempts too
    #[arg(long, short)]
    follow: bool,
    /// Only this attempt [default: the latest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    attempt: Option<u32>,
    /// Every attempt of a task, as of one that has waited between its steps
    #[arg(long, conflicts_with = "attempt")]
    all: bool,
    /// Print the events that a task has emitted instead, each with its cursor and its attempt
    #[arg(long, conflicts_with_all = ["attempt", "all"])]
    events: bool,
    /// Only the events after this one
    #[arg(long, value_name = "CURSOR", requires = "events")]
    after: Option<u64>,
    /// Print each event as the HTTP API returns it; a log stays plain text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { id, follow, attempt, all, events, after, json, connection }: Arguments) -> Exit {
    let id = Id::parse(&id)?;
    let reader = connection.reader(follow).await?;
    let (client, follow) = (&reader.client, follow && !reader.is_offline());
    let for_tasks = [("--attempt", attempt.is_some()), ("--all", all), ("--events", events)];
    match (id, for_tasks.into_iter().find(|(_, is_given)| *is_given)) {
        (Id::Task(id), _) if events => events::print(client, id, after.unwrap_or(0), follow, json).await?,
        (Id::Task(id), _) if all && !follow => _ = every_attempt(client, id).await?,
        (Id::Task(id), _) => {
            let log = match (attempt, follow) {
                (None, false) => client.logs(id),
                (None, true) if all => client.logs(id).attempt(1).follow(),
                (None, true) => client.logs(id).follow(),
                (Some(attempt), false) => client.logs(id).attempt(attempt),
                (Some(attempt), true) => client.logs(id).attempt(attempt).follow_attempt(),
            };
            if attempt.is_none() && !all {
                point_out_earlier_attempts(client, id, &connection.options_to_repeat()).await?;
            }
            log_output::copy(client, id, log.stream(), tokio::io::stdout(), &Screen::new()).await?;
        }
        (Id::Job(id), Some((option, _))) => {
            let remedy = format!("`leasehold list --job {id}` shows the job's tasks");
            return Err(Failure::usage(format!("{option} takes a task: {remedy}")));
        }
        (Id::Job(id), None) if follow => follow_job::follow(client, id).await?,
        (Id::Job(id), None) => job_logs(client, id).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The latest attempt of a task that has waited has only a part of what the task printed.
async fn point_out_earlier_attempts(client: &Client, id: TaskId, options: &str) -> Result<(), Failure> {
    let task = client.task(id).await?;
    if let attempt @ 2.. = text::attempt_count(&task)
        && task.suspensions > 0
    {
        note(format_args!(
            "This is attempt {attempt}. For those before its waits too: leasehold logs {id} --all{options}"
        ));
    }
    Ok(())
}

async fn every_attempt(client: &Client, id: TaskId) -> Result<Copied, Failure> {
    let attempts = 1..=text::attempt_count(&client.task(id).await?);
    let log = stream::iter(attempts).flat_map(|attempt| client.logs(id).attempt(attempt).stream());
    log_output::copy(client, id, log, tokio::io::stdout(), &Screen::new()).await
}

async fn job_logs(client: &Client, job: JobId) -> Result<(), Failure> {
    client.job(job).await?;
    let mut started = Vec::new();
    job_tasks::visit(client, job, |task| {
        if !task.attempts.is_empty() {
            started.push((task.id, text::label(&task), task.suspensions > 0));
        }
    })
    .await?;
    for (position, (id, label, has_waited)) in started.into_iter().rev().enumerate() {
        print(format_args!("{}==> {label} ({id}) <==", if position == 0 { "" } else { "\n" }))?;
        let copied = if has_waited {
            every_attempt(client, id).await?
        } else {
            log_output::copy(client, id, client.logs(id).stream(), tokio::io::stdout(), &Screen::new())
                .await?
        };
        if copied == Copied::ReaderLeft {
            break;
        }
    }
    Ok(())
}
