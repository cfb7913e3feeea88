//! The relay's loop: which batch comes next, and when.
//!
//! New rows and held rows take turns, so neither starves the other. The held ones are tried in rounds, in
//! which each line gets at most one batch.

use std::time::{Duration, Instant};

use leasehold_client::{Client, Error, code};
use leasehold_store::{StoreError, UsersDatabase};
use tokio::sync::watch;
use tokio_postgres::error::SqlState;

use super::batch::{self, Outcome};
use super::pace::Pace;
use super::table::{Source, Table};
use super::troubles::Troubles;
use crate::exit::Failure;

/// The pause when there is nothing to do. `NOTIFY` would save it, but would make the user's commits take a
/// lock in turn, and `LISTEN` does not work through a pool of transactions.
const POLL: Duration = Duration::from_millis(50);
/// The pause after a failure, and between rounds of held rows.
const RETRY: Duration = Duration::from_secs(1);
/// For a batch's statements together.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(60);

enum Fault {
    Database(StoreError),
    Server(Error),
}

/// One go through the lines of held rows.
struct Round {
    begins: Instant,
    /// The last line that has had its turn.
    after: String,
    stored: usize,
    refused: usize,
}

impl Round {
    fn after(pause: Duration) -> Self {
        Self { begins: Instant::now() + pause, after: String::new(), stored: 0, refused: 0 }
    }
}

pub struct Drain {
    database: UsersDatabase,
    table: Table,
    client: Client,
    has_found_table: bool,
    /// While it is not, no transaction is begun.
    is_server_there: bool,
    pace: Pace,
    round: Round,
    outages: Troubles,
    refusals: Troubles,
}

impl Drain {
    pub fn new(database: UsersDatabase, table: Table, client: Client) -> Self {
        Self {
            database,
            table,
            client,
            has_found_table: false,
            is_server_there: false,
            pace: Pace::FULL,
            round: Round::after(Duration::ZERO),
            outages: Troubles::default(),
            refusals: Troubles::default(),
        }
    }

    /// Runs until it is told to stop. It fails only at the start, for a mistake in its settings.
    pub async fn run(mut self, mut stopping: watch::Receiver<bool>) -> Result<(), Failure> {
        loop {
            let prepared = tokio::select! {
                biased;
                _ = stopping.wait_for(|stop| *stop) => return Ok(()),
                prepared = self.prepare() => prepared,
            };
            let turns = match prepared {
                Ok(()) => self.take_turns().await,
                Err(fault) => Err(fault),
            };
            let pause = match turns {
                Ok(is_busy) => {
                    self.outages.clear("the relay works again");
                    if is_busy {
                        continue;
                    }
                    POLL
                }
                Err(fault) => {
                    self.note(fault)?;
                    RETRY
                }
            };
            let _ = tokio::time::timeout(pause, stopping.changed()).await;
        }
    }

    fn note(&mut self, fault: Fault) -> Result<(), Failure> {
        self.pace.note_failure();
        match fault {
            Fault::Database(StoreError::Unusable(message)) if !self.has_found_table => {
                return Err(Failure::failed(message));
            }
            Fault::Database(error) => {
                self.outages.report(&error.to_string(), format_args!("{error}; still trying"));
            }
            Fault::Server(error) => {
                self.is_server_there = false;
                let name = error.code().unwrap_or(code::UNAVAILABLE);
                self.outages
                    .report(name, format_args!("cannot submit, so the rows wait in the table: {error}"));
            }
        }
        Ok(())
    }

    async fn prepare(&mut self) -> Result<(), Fault> {
        if !self.has_found_table {
            let check = self.database.call(DATABASE_TIMEOUT, async |session| {
                self.table.check(session).await.map_err(|error| self.explain(&error))
            });
            check.await.map_err(Fault::Database)?;
            self.has_found_table = true;
            tracing::info!("relaying the table {} of {}", self.table.name, self.database.name());
        }
        if !self.is_server_there {
            match self.client.servers().await {
                // Whether the token may submit is for a submit to find out.
                Err(error) if error.code() != Some(code::FORBIDDEN) => return Err(Fault::Server(error)),
                Ok(servers) if servers.is_empty() => {
                    return Err(Fault::Server(Error::Unreachable("none is active".into())));
                }
                _ => self.is_server_there = true,
            }
        }
        Ok(())
    }

    /// Relays a batch of new rows, and one of held rows if that is due. Says whether more may be waiting.
    async fn take_turns(&mut self) -> Result<bool, Fault> {
        let is_busy = self.relay(Source::New).await?.has_changed_rows();
        if Instant::now() < self.round.begins {
            return Ok(is_busy);
        }
        let after = self.round.after.clone();
        let outcome = self.relay(Source::HeldAfter(&after)).await?;
        if let Some(line) = outcome.last_line {
            self.round.after = line;
            self.round.stored += outcome.changes.stored.len();
            self.round.refused += outcome.refusals.len();
            return Ok(true);
        }
        if after.is_empty() {
            self.refusals.clear("no row is held any more");
        }
        // A server that takes a few rows of each thousand must not be asked again at once.
        let is_flowing = self.round.stored > 0 && self.round.stored >= self.round.refused;
        self.round = Round::after(if is_flowing { Duration::ZERO } else { RETRY });
        Ok(is_busy || is_flowing)
    }

    async fn relay(&mut self, source: Source<'_>) -> Result<Outcome, Fault> {
        let relayed = self.database.call(self.pace.patience + DATABASE_TIMEOUT, async |session| {
            let outcome = batch::relay(session, &self.table, source, &self.client, self.pace).await;
            outcome.map_err(|error| self.explain(&error))
        });
        let mut outcome = relayed.await.map_err(Fault::Database)?;
        if let Some(waited) = outcome.waited {
            self.pace.note_wait(waited);
        }
        if let Some((id, reason)) = outcome.changes.set_aside.first() {
            let rows = outcome.changes.set_aside.len();
            tracing::error!(rows, first = id, "set aside, with the reason in the column `error`: {reason}");
        }
        for (tenant, refusal) in &outcome.refusals {
            self.refusals.report(
                &format!("{} {tenant}", refusal.code),
                format_args!("rows of the tenant {tenant} are held, and will be tried again: {refusal}"),
            );
        }
        match outcome.failure.take() {
            Some(error) => Err(Fault::Server(error)),
            None => Ok(outcome),
        }
    }

    fn explain(&self, error: &tokio_postgres::Error) -> StoreError {
        let (table, command) = (&self.table.name, self.table.schema_command());
        let (database, cause) = (self.database.name(), self.database.error(error));
        StoreError::Unusable(match error.code() {
            Some(&SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME) => {
                format!("{database} has no table {table}: make it with the SQL that `{command}` prints")
            }
            Some(&SqlState::UNDEFINED_COLUMN) => {
                format!("{cause}: the table {table} needs the columns that `{command}` prints")
            }
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                format!("{cause}: grant the relay's user SELECT, UPDATE and DELETE on {table}")
            }
            _ => return cause,
        })
    }
}
