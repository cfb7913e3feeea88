//! `leasehold delete`.

use leasehold_client::{Action, Client};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::{Id, act_on_each};
use crate::selection::Selection;
use crate::terminal::Format;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { selection, format, connection }: Arguments) -> Exit {
    let (query, client) = (selection.query()?, connection.client_or_run(false).await?);
    match query {
        Some(query) => selection.act(&client, Action::Delete, query, format).await,
        None => act_on_each(&selection.ids, async |id| delete(&client, id, format).await).await,
    }
}

async fn delete(client: &Client, id: Id, format: Format) -> Result<(), Failure> {
    match id {
        Id::Task(id) => client.delete(id).await?,
        Id::Job(id) => client.delete_job(id).await?,
    }
    format.print(&serde_json::Map::new(), || format!("{id} deleted"))
}
