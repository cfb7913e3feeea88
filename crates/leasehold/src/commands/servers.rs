//! `leasehold servers`.

use std::process::ExitCode;

use leasehold_client::Page;

use crate::connection::Connection;
use crate::exit::Exit;
use crate::terminal::{Format, Table, text};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { format, connection }: Arguments) -> Exit {
    let servers = Page::new(connection.client()?.servers().await?, None);
    format.print(&servers, || {
        let rows = servers.items.iter().map(|server| {
            [text::safe(&server.url), text::state(server.role).to_string(), server.epoch.to_string()]
        });
        Table::new(["URL", "ROLE", "EPOCH"], rows)
    })?;
    Ok(ExitCode::SUCCESS)
}
