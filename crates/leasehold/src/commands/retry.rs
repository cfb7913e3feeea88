//! `leasehold retry`.

use std::process::ExitCode;

use crate::connection::Connection;
use crate::exit::Exit;
use crate::id::Id;
use crate::terminal::{Format, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// A task or a job that ended without success
    id: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { id, format, connection }: Arguments) -> Exit {
    let id = Id::parse(&id)?;
    let client = connection.client()?;
    match id {
        Id::Task(id) => {
            let task = client.retry(id).await?;
            format.print(&task, || format!("{id} {}", text::state(task.state)))
        }
        Id::Job(id) => {
            let job = client.retry_job(id).await?;
            format.print(&job, || format!("{id} {}", text::state(job.state)))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}
