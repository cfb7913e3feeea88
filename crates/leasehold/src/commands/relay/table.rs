//! The outbox table: its name, its definition, and every statement on it.
//!
//! The statements are unnamed and leave nothing in the session, so they work through PgBouncer.

use std::collections::HashMap;
use std::time::Duration;

use leasehold_model::limits::{NAME_BYTES, REQUEST_BYTES};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::pace::Pace;
use super::row::Row;
use crate::terminal::text;

pub const DEFAULT_NAME: &str = "leasehold_outbox";
const BATCH_ROWS: usize = 1000;
/// How much longer than its wait for a server a relay may be silent, before the database frees its rows.
const SILENCE: Duration = Duration::from_secs(20);
/// PostgreSQL cuts a name off after 63 bytes, and those of the indexes are five longer than the table's.
const TABLE_NAME_BYTES: usize = 58;
const SCHEMA_NAME_BYTES: usize = 63;

/// Which rows a batch is taken from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// Those that no server has refused yet, oldest first.
    New,
    /// Those that were refused for now, from the head of each line that sorts after this one.
    HeldAfter(&'a str),
}

/// What a batch changes in the table.
#[derive(Default)]
pub struct Changes {
    pub stored: Vec<i64>,
    /// Each with its line.
    pub held: Vec<(i64, String)>,
    /// Each with the reason.
    pub set_aside: Vec<(i64, String)>,
}

#[derive(Clone)]
pub struct Table {
    /// As the user wrote it.
    pub name: String,
    quoted: String,
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Table {
    pub fn parse(name: &str) -> Result<Self, String> {
        let fits = |part: &str, most| (1..=most).contains(&part.len()) && !part.contains(char::is_control);
        let quoted = match name.split('.').collect::<Vec<_>>()[..] {
            [table] if fits(table, TABLE_NAME_BYTES) => quote(table),
            [schema, table] if fits(schema, SCHEMA_NAME_BYTES) && fits(table, TABLE_NAME_BYTES) => {
                format!("{}.{}", quote(schema), quote(table))
            }
            _ => {
                return Err(format!("write NAME or SCHEMA.NAME, with 1 to {TABLE_NAME_BYTES} bytes in NAME"));
            }
        };
        Ok(Self { name: name.into(), quoted })
    }

    /// `task` is `json` since `jsonb` refuses `\u0000` and rewrites numbers. `bytes` lets a batch be measured
    /// without reading the tasks that do not fit in it.
    pub fn definition(&self) -> String {
        let (table, name) = (&self.quoted, self.name.rsplit('.').next().unwrap_or_default());
        let [new, held] = ["new", "held"].map(|rows| quote(&format!("{name}_{rows}")));
        format!(
            "CREATE TABLE IF NOT EXISTS {table} (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key text NOT NULL DEFAULT ('outbox/' || gen_random_uuid()),
    task json NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    bytes integer GENERATED ALWAYS AS (octet_length(task::text)) STORED,
    held text,
    error text
);
CREATE INDEX IF NOT EXISTS {new} ON {table} (id) WHERE error IS NULL AND held IS NULL;
CREATE INDEX IF NOT EXISTS {held} ON {table} (held, id) WHERE error IS NULL AND held IS NOT NULL;"
        )
    }

    /// The command that prints the definition.
    pub fn schema_command(&self) -> String {
        match self.name.as_str() {
            DEFAULT_NAME => "leasehold relay --schema".into(),
            name => format!("leasehold relay --schema --table {}", text::shell_word(name)),
        }
    }

    /// Fails unless the table is there and the relay may do its work on it. It changes nothing.
    pub async fn check(&self, session: &Client) -> Result<(), Error> {
        let table = &self.quoted;
        let sql = format!(
            "SELECT id, key, task, bytes FROM {table} WHERE false;
            UPDATE {table} SET held = held, error = error WHERE false; DELETE FROM {table} WHERE false"
        );
        session.batch_execute(&sql).await
    }

    /// Begins a transaction, which the database ends if the relay falls silent, and locks a batch.
    pub async fn claim(&self, session: &Client, source: Source<'_>, pace: Pace) -> Result<Vec<Row>, Error> {
        // The table goes from empty to huge and back faster than its statistics follow, so the planner is
        // left no choice but the indexes.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {};
            SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
            SET LOCAL jit = off",
            (pace.patience + SILENCE).as_millis()
        );
        session.batch_execute(&begin).await?;
        let (filter, order, parameters) = match &source {
            Source::New => ("held IS NULL", "id", Vec::new()),
            Source::HeldAfter(line) => ("held > $1", "held, id", vec![(line as _, Type::TEXT)]),
        };
        // Text comes as bytes, so that a row which is not UTF-8 is the only one that cannot be read.
        let encoding = "CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END";
        let sql = format!(
            "WITH locked AS (
                SELECT id, held, key, task, bytes FROM {table} WHERE error IS NULL AND {filter}
                ORDER BY {order} LIMIT {BATCH_ROWS} FOR UPDATE SKIP LOCKED
            ), measured AS (
                SELECT *, row_number() OVER so_far AS place, sum(bytes) OVER so_far AS total
                FROM locked WINDOW so_far AS (ORDER BY {order})
            )
            SELECT id, held, bytes, convert_to(left(key, {NAME_BYTES} + 1), {encoding}),
                CASE WHEN bytes <= {REQUEST_BYTES} THEN convert_to(task::text, {encoding}) END
            FROM measured WHERE place = 1 OR total <= {most_bytes} ORDER BY place",
            table = self.quoted,
            most_bytes = pace.bytes
        );
        let read = |row: tokio_postgres::Row| {
            Ok(Row {
                id: row.try_get(0)?,
                held: row.try_get(1)?,
                bytes: row.try_get(2)?,
                key: row.try_get(3)?,
                task: row.try_get(4)?,
            })
        };
        session.query_typed(&sql, &parameters).await?.into_iter().map(read).collect()
    }

    /// The oldest new row that is not among these.
    pub async fn first_new_besides(&self, session: &Client, ids: &[i64]) -> Result<Option<i64>, Error> {
        let sql = format!(
            "SELECT (SELECT id FROM {} WHERE error IS NULL AND held IS NULL AND id <> ALL($1)
            ORDER BY id LIMIT 1)",
            self.quoted
        );
        session.query_typed_one(&sql, &[(&ids, Type::INT8_ARRAY)]).await?.try_get(0)
    }

    /// For each of these lines that has one, its oldest held row that is not among `ids`.
    pub async fn first_held_besides(
        &self,
        session: &Client,
        lines: &[&str],
        ids: &[i64],
    ) -> Result<HashMap<String, i64>, Error> {
        let sql = format!(
            "SELECT line, id FROM unnest($1) AS line, LATERAL (
                SELECT id FROM {} WHERE error IS NULL AND held = line AND id <> ALL($2) ORDER BY id LIMIT 1
            ) AS head",
            self.quoted
        );
        let rows = session.query_typed(&sql, &[(&lines, Type::TEXT_ARRAY), (&ids, Type::INT8_ARRAY)]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// Makes the changes, and ends the transaction.
    pub async fn commit(&self, session: &Client, changes: &Changes) -> Result<(), Error> {
        let table = &self.quoted;
        if !changes.stored.is_empty() {
            let sql = format!("DELETE FROM {table} WHERE id = ANY($1)");
            session.query_typed(&sql, &[(&changes.stored, Type::INT8_ARRAY)]).await?;
        }
        for (rows, assignment) in
            [(&changes.held, "held = note"), (&changes.set_aside, "held = NULL, error = note")]
        {
            if rows.is_empty() {
                continue;
            }
            let (ids, notes): (Vec<_>, Vec<_>) = rows.iter().map(|(id, note)| (*id, note)).unzip();
            let sql = format!(
                "UPDATE {table} SET {assignment} FROM unnest($1, $2) AS change (target, note)
                WHERE id = target AND id = ANY($1)"
            );
            session.query_typed(&sql, &[(&ids, Type::INT8_ARRAY), (&notes, Type::TEXT_ARRAY)]).await?;
        }
        session.batch_execute("COMMIT").await
    }
}
