//! `leasehold relay`: submits the rows of an outbox table in the user's own PostgreSQL.
//!
//! One transaction locks a batch of rows, submits them, and deletes those that a server has stored. If
//! anything dies before it commits, the rows are submitted again, and their keys make that harmless. No
//! position in the table is remembered, since ids are not committed in order.

mod batch;
mod delivery;
mod drain;
mod pace;
mod row;
mod table;
mod troubles;

use std::process::ExitCode;
use std::time::Duration;

use leasehold_store::UsersDatabase;
use tokio::sync::watch;

use self::drain::Drain;
use self::table::Table;
use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::signals::Interrupts;
use crate::terminal::print;

/// How long the batch in hand may take after a signal. One that is given up stays in the table.
const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// The postgres:// URL of the database that has the table
    #[arg(long, env = "LEASEHOLD_DATABASE", hide_env_values = true, value_name = "URL")]
    #[arg(required_unless_present = "schema")]
    database: Option<String>,
    /// The table, as NAME or SCHEMA.NAME
    #[arg(long, env = "LEASEHOLD_TABLE", value_name = "NAME", value_parser = Table::parse)]
    #[arg(default_value = table::DEFAULT_NAME)]
    table: Table,
    /// Print the SQL that makes the table, and exit
    #[arg(long)]
    schema: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { database, table, schema, connection }: Arguments) -> Exit {
    let Some(url) = database.filter(|_| !schema) else {
        print(table.definition())?;
        return Ok(ExitCode::SUCCESS);
    };
    let database = UsersDatabase::open(url.trim()).map_err(Failure::usage)?;
    let drain = Drain::new(database, table, connection.client()?);

    let mut interrupts = Interrupts::catch()?;
    let (stop, stopping) = watch::channel(false);
    let overdue = async {
        interrupts.next().await;
        stop.send_replace(true);
        let _ = tokio::time::timeout(STOP_GRACE, interrupts.next()).await;
    };
    tokio::select! {
        ended = drain.run(stopping) => ended?,
        () = overdue => {}
    }
    tracing::info!("the relay has stopped");
    Ok(ExitCode::SUCCESS)
}
