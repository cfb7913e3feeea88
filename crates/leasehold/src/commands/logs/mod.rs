//! `leasehold logs`.

mod follow_job;

use std::process::ExitCode;

use leasehold_client::{Client, JobId};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::log_output::Copied;
use crate::terminal::{print, text};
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
    /// Changes nothing, since the HTTP API also returns a log as plain text.
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { id, follow, attempt, connection, json: _ }: Arguments) -> Exit {
    let id = Id::parse(&id)?;
    let reader = connection.reader(follow).await?;
    let client = &reader.client;
    match id {
        Id::Task(id) => {
            let log = match (attempt, follow && !reader.is_offline()) {
                (None, false) => client.logs(id),
                (None, true) => client.logs(id).follow(),
                (Some(attempt), false) => client.logs(id).attempt(attempt),
                (Some(attempt), true) => client.logs(id).attempt(attempt).follow_attempt(),
            };
            log_output::copy(log.stream(), tokio::io::stdout()).await?;
        }
        Id::Job(id) if attempt.is_some() => {
            let remedy = format!("`leasehold list --job {id}` shows the job's tasks");
            return Err(Failure::usage(format!("--attempt takes a task: {remedy}")));
        }
        Id::Job(id) if follow && !reader.is_offline() => follow_job::follow(client, id).await?,
        Id::Job(id) => job_logs(client, id).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn job_logs(client: &Client, job: JobId) -> Result<(), Failure> {
    client.job(job).await?;
    let mut started = Vec::new();
    job_tasks::visit(client, job, |task| {
        if !task.attempts.is_empty() {
            started.push((task.id, text::label(&task)));
        }
    })
    .await?;
    for (position, (id, label)) in started.into_iter().rev().enumerate() {
        print(format_args!("{}==> {label} ({id}) <==", if position == 0 { "" } else { "\n" }))?;
        if log_output::copy(client.logs(id).stream(), tokio::io::stdout()).await? == Copied::ReaderLeft {
            break;
        }
    }
    Ok(())
}
