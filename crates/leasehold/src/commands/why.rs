//! `leasehold why`.

use std::process::ExitCode;

use crate::connection::Connection;
use crate::exit::Exit;
use crate::id::Id;
use crate::sending;
use crate::terminal::{Format, print, text};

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
    let why = id.why(&client).await?;
    format.print(&why, || text::why(&why))?;
    if !format.json {
        let receiving = sending::holding_up(&client, id, &why).await?;
        print(sending::instructions_for_some(&receiving, &connection.options_to_repeat()))?;
    }
    Ok(ExitCode::SUCCESS)
}
