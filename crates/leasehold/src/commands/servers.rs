//! `leasehold servers`.

use std::process::ExitCode;

use crate::connection::Connection;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(arguments: Arguments) -> Exit {
    arguments.connection.client()?;
    Ok(ExitCode::SUCCESS)
}
