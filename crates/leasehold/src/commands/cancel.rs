//! `leasehold cancel`.

use std::process::ExitCode;

use leasehold_client::{Client, JobState, TaskState};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::terminal::{Format, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Tasks or jobs
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { ids, format, connection }: Arguments) -> Exit {
    let client = connection.client_or_run(false).await?;
    let mut status = ExitCode::SUCCESS;
    for id in ids {
        match cancel(&client, &id, format).await {
            // One wrong id must not leave the others running.
            Err(failure @ Failure::Failed(_)) => status = failure.report(),
            other => other?,
        }
    }
    Ok(status)
}

async fn cancel(client: &Client, id: &str, format: Format) -> Result<(), Failure> {
    match Id::parse(id)? {
        Id::Task(id) => {
            let task = client.cancel(id).await?;
            format.print(&task, || match task.state {
                TaskState::Cancelled => format!("{id} {}", text::state(task.state)),
                state => format!("{id} {} (it had already ended)", text::state(state)),
            })
        }
        Id::Job(id) => {
            let job = client.cancel_job(id).await?;
            format.print(&job, || match job.state {
                JobState::Cancelled => format!("{id} {}", text::state(job.state)),
                JobState::Running => format!("{id} {}", text::state("stopping")),
                state => format!("{id} {} (it had already ended)", text::state(state)),
            })
        }
    }
}
