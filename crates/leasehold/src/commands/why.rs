//! `leasehold why`.

use std::process::ExitCode;

use crate::connection::Connection;
use crate::exit::Exit;
use crate::id::Id;
use crate::terminal::{Format, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// A task or a job
    id: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { id, format, connection }: Arguments) -> Exit {
    let id = Id::parse(&id)?;
    let client = connection.client_or_run(false).await?;
    let why = match id {
        Id::Task(id) => client.why(id).await?,
        Id::Job(id) => client.why_job(id).await?,
    };
    format.print(&why, || text::why(&why))?;
    Ok(ExitCode::SUCCESS)
}
