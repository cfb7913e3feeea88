//! `leasehold put`.

use std::path::PathBuf;
use std::process::ExitCode;

use leasehold_client::TaskSpec;
use leasehold_client::internal::Consignment;

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::terminal::print;
use crate::transfer;

#[derive(clap::Args)]
#[command(
    after_help = "It prints an entry for a task's `files`. Submit the task soon: files that nothing names are collected."
)]
pub struct Arguments {
    /// Files, folders and globs, as in a task's `files`
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// The folder that they are in
    #[arg(long, value_name = "DIR", default_value = ".")]
    from: PathBuf,
    /// Whose they are [default: the token's, or default]
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { paths, from, tenant, connection }: Arguments) -> Exit {
    let (mut task, mut consignment) = (TaskSpec::default().files(paths), Consignment::default());
    task.tenant = tenant;
    consignment.add_task(&mut task, &from).map_err(transfer::as_usage)?;
    transfer::send(&connection.client_or_run(false).await?, consignment).await?;
    print(serde_json::to_string(&task.files[0]).map_err(Failure::failed)?)?;
    Ok(ExitCode::SUCCESS)
}
