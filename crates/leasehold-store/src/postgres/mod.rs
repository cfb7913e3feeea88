//! The shared database: the schema `leasehold` of a PostgreSQL database.

mod cancel;
mod connect;
mod migrate;
mod names;
mod passfile;
mod pool;
mod session;
mod settings;
mod statements;
mod tls;
mod users;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use leasehold_record::{Epoch, Seat};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, Type};

use self::connect::{Connector, Files};
use self::names::Resolver;
use self::pool::{Pool, Target};
use self::session::{Parameter, Session};
pub use self::users::UsersDatabase;
use crate::database::{
    Answer, CLIENT_CONNECTIONS, DATA_TIMEOUT, Database, ENGINE_CONNECTIONS, HEAVY_BYTES, Lane, LogWrite,
    Reading, Write, blocking, damaged,
};
use crate::layout::{LOG_ROW_BYTES, LOG_ROW_COST};
use crate::{Result, StoreError, describe};

/// For the small calls about the seat, by which a server finds out that the database is away.
const SEAT_TIMEOUT: Duration = Duration::from_secs(5);
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a registration waits for the old server's writes before it ends them.
const BLOCKER_PATIENCE: Duration = Duration::from_millis(250);

/// Reads the URL and the files that it names. This blocks.
fn target(url: &str, variable: impl Fn(&str) -> Option<String>, resolver: &Resolver) -> Result<Arc<Target>> {
    let name = describe(url);
    let bad = |cause| StoreError::Unusable(format!("cannot use the database URL {name}: {cause}"));
    let settings = settings::parse(url, variable).map_err(bad)?;
    Files::read(&settings).map_err(bad)?;
    Ok(Target::new(name, Connector::new(settings, resolver)))
}

/// It has at most 10 connections.
pub(crate) struct Postgres {
    target: Arc<Target>,
    /// One for a registration, and one to end what blocks it.
    seat: Pool,
    /// One for commits and retention, and one for folds.
    commits: Pool,
    engine: Pool,
    /// Logs are written through these too.
    clients: Pool,
}

impl Postgres {
    /// Reads the URL and the files that it names, and does not connect. This blocks.
    pub fn open(url: &str) -> Result<Self> {
        Self::open_with(url, |variable| std::env::var(variable).ok(), &names::system_resolver())
    }

    fn open_with(url: &str, variable: impl Fn(&str) -> Option<String>, resolver: &Resolver) -> Result<Self> {
        let target = target(url, variable, resolver)?;
        let pool = |connections| Pool::new(&target, connections);
        let (engine, clients) = (pool(ENGINE_CONNECTIONS), pool(CLIENT_CONNECTIONS));
        Ok(Self { seat: pool(2), commits: pool(2), engine, clients, target })
    }

    const fn pool(&self, lane: Lane) -> &Pool {
        match lane {
            Lane::Commits => &self.commits,
            Lane::Engine => &self.engine,
            Lane::Clients => &self.clients,
        }
    }

    /// Runs a query about logs whose answer is a number.
    async fn tend_logs(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<u64> {
        let rows = self.query(&self.engine, DATA_TIMEOUT, sql, parameters).await?;
        rows.iter().map(|row| column(row, 0).map(i64::cast_unsigned)).sum()
    }

    async fn query(
        &self,
        pool: &Pool,
        timeout: Duration,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>> {
        pool.call(timeout, |session| async move {
            session.statement(sql, parameters).await.map_err(|error| self.target.error(&error))
        })
        .await
    }

    async fn query_seat(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        self.query(&self.seat, SEAT_TIMEOUT, sql, parameters).await
    }

    /// Nothing if the schema is missing or of another version.
    async fn try_observe(&self, url: &str) -> Result<Option<Seat>> {
        const MISSING: [SqlState; 3] =
            [SqlState::INVALID_SCHEMA_NAME, SqlState::UNDEFINED_FUNCTION, SqlState::INSUFFICIENT_PRIVILEGE];
        let row = self.seat.call(SEAT_TIMEOUT, |session| async move {
            let parameters: [Parameter; _] = [(&migrate::VERSION, Type::INT8), (&url, Type::TEXT)];
            match session.statement("SELECT * FROM leasehold.observe($1, $2)", &parameters).await {
                Err(error) if error.code().is_some_and(|code| MISSING.contains(code)) => Ok(None),
                other => other.map(|mut rows| rows.pop()).map_err(|error| self.target.error(&error)),
            }
        });
        let Some(row) = row.await? else { return Ok(None) };
        let number = |at| column(&row, at).map(i64::cast_unsigned);
        Ok(Some(Seat { epoch: Epoch(number(0)?), beat: number(1)?, url: column(&row, 2)? }))
    }
}

fn column<T: FromSqlOwned>(row: &Row, at: usize) -> Result<T> {
    row.try_get(at).map_err(damaged)
}

#[async_trait]
impl Database for Postgres {
    async fn observe(&self, url: &str) -> Result<Seat> {
        if let Some(seat) = self.try_observe(url).await? {
            return Ok(seat);
        }
        let migrate =
            |session: Arc<Session>| async move { migrate::migrate(&session.client, &self.target).await };
        self.seat.call(MIGRATION_TIMEOUT, migrate).await?;
        self.try_observe(url).await?.ok_or_else(|| {
            StoreError::Unusable(format!(
                "the schema `leasehold` in {} is incomplete, or this user does not own it",
                self.target.name
            ))
        })
    }

    async fn register(&self, seen: &Seat, url: &str) -> Result<Epoch> {
        let (epoch, beat) = (seen.epoch.0.cast_signed(), seen.beat.cast_signed());
        let parameters: [Parameter; _] = [(&epoch, Type::INT8), (&beat, Type::INT8), (&url, Type::TEXT)];
        let end_blockers = async {
            loop {
                tokio::time::sleep(BLOCKER_PATIENCE).await;
                if let Err(error) = self.query_seat("SELECT leasehold.end_blockers()", &[]).await {
                    tracing::warn!(%error, "cannot end the sessions that block this server's registration");
                }
            }
        };
        tokio::select! {
            registered = self.query_seat("SELECT leasehold.register($1, $2, $3)", &parameters) => {
                registered.map(|_| Epoch(seen.epoch.0 + 1))
            }
            never = end_blockers => never,
        }
    }

    async fn beat(&self, epoch: Epoch) -> Result<()> {
        self.query_seat("SELECT leasehold.beat($1)", &[(&epoch.0.cast_signed(), Type::INT8)]).await.map(drop)
    }

    async fn resign(&self, epoch: Option<Epoch>, url: &str) -> Result<()> {
        let epoch = epoch.map(|epoch| epoch.0.cast_signed());
        let parameters: [Parameter; _] = [(&epoch, Type::INT8), (&url, Type::TEXT)];
        self.query_seat("SELECT leasehold.resign($1, $2)", &parameters).await.map(drop)
    }

    async fn servers(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT url FROM leasehold.presence
            WHERE at BETWEEN now() - interval '5 s' AND now() + interval '5 s' ORDER BY url";
        self.query(&self.clients, SEAT_TIMEOUT, sql, &[]).await?.iter().map(|row| column(row, 0)).collect()
    }

    async fn write(&self, lane: Lane, epoch: Epoch, write: Write) -> Result<()> {
        let write = |session: Arc<Session>| async move {
            let (target, is_heavy) = (Arc::clone(&self.target), write.bytes > HEAVY_BYTES);
            let send = async move {
                statements::write(&session, epoch, &write).await.map_err(|error| target.error(&error))
            };
            // Making the message copies every value.
            if is_heavy {
                blocking(|| tokio::runtime::Handle::current().block_on(send)).await
            } else {
                send.await
            }
        };
        self.pool(lane).call(DATA_TIMEOUT, write).await
    }

    async fn run_on_state(&self, lane: Lane, reading: Reading) -> Result<Answer> {
        self.pool(lane).call(DATA_TIMEOUT, |session| statements::read(session, &self.target, reading)).await
    }

    async fn run_on_logs(&self, reading: Reading) -> Result<Answer> {
        self.clients.call(DATA_TIMEOUT, |session| statements::read(session, &self.target, reading)).await
    }

    async fn append_log(&self, LogWrite { task, attempt, offset, data, half }: LogWrite) -> Result<()> {
        let parameters: [Parameter; _] = [
            (&task.seq().cast_signed(), Type::INT8),
            (&i64::from(task.salt()), Type::INT8),
            (&i64::from(attempt), Type::INT8),
            (&offset.map(u64::cast_signed), Type::INT8),
            (&data, Type::BYTEA),
            (&half.cast_signed(), Type::INT8),
            (&LOG_ROW_BYTES.cast_signed(), Type::INT8),
        ];
        let sql = "SELECT leasehold.append_log($1, $2, $3, $4, $5, $6, $7)";
        self.query(&self.clients, DATA_TIMEOUT, sql, &parameters).await.map(drop)
    }

    async fn drop_logs(&self, seqs: Vec<u64>, most: u64) -> Result<u64> {
        let seqs: Vec<i64> = seqs.into_iter().map(u64::cast_signed).collect();
        let parameters: [Parameter; _] = [(&seqs, Type::INT8_ARRAY), (&most.cast_signed(), Type::INT8)];
        self.tend_logs("SELECT leasehold.drop_logs($1, $2)", &parameters).await
    }

    async fn log_bytes(&self) -> Result<u64> {
        let sql = "SELECT coalesce(sum(stop - start + $1), 0)::bigint FROM leasehold.logs";
        self.tend_logs(sql, &[(&LOG_ROW_COST.cast_signed(), Type::INT8)]).await
    }

    async fn drop_oldest_logs(&self, bytes: u64, most: u64) -> Result<u64> {
        let [bytes, most, cost] = [bytes, most, LOG_ROW_COST].map(u64::cast_signed);
        let parameters: [Parameter; _] = [(&bytes, Type::INT8), (&most, Type::INT8), (&cost, Type::INT8)];
        self.tend_logs("SELECT leasehold.drop_oldest_logs($1, $2, $3)", &parameters).await
    }
}
