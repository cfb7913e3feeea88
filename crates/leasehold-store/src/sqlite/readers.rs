//! A small pool of connections that only read.

use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};
use tokio::sync::Semaphore;

use super::file::File;
use crate::Result;
use crate::database::{Answer, Reading, Row, Snapshot, Value, blocking, damaged};

pub(super) struct Readers {
    file: File,
    turns: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
}

impl Readers {
    /// Reads beyond so many at once wait their turn.
    pub fn new(file: File, connections: usize) -> Arc<Self> {
        Arc::new(Self { file, turns: Arc::new(Semaphore::new(connections)), idle: Mutex::default() })
    }

    pub async fn read(self: &Arc<Self>, reading: Reading) -> Result<Answer> {
        let turn = Arc::clone(&self.turns).acquire_owned().await;
        let pool = Arc::clone(self);
        blocking(move || {
            let _turn = turn;
            let idle = || pool.idle.lock().unwrap_or_else(PoisonError::into_inner);
            let spare = idle().pop();
            let mut connection = spare.map_or_else(|| pool.file.current_reader(), Ok)?;
            let transaction = connection.transaction().map_err(|error| pool.file.error(error))?;
            let answer = reading(&Reader { connection: &transaction, file: &pool.file })?;
            transaction.rollback().map_err(|error| pool.file.error(error))?;
            idle().push(connection);
            Ok(answer)
        })
        .await
    }
}

struct Reader<'a> {
    connection: &'a Connection,
    file: &'a File,
}

impl Reader<'_> {
    fn run<'p>(&self, sql: &str, sets: impl Iterator<Item = &'p [Value]>) -> Result<Vec<Row>> {
        let failed = |error| self.file.error(error);
        let mut statement = self.connection.prepare_cached(sql).map_err(failed)?;
        let (width, mut found) = (statement.column_count(), Vec::new());
        for set in sets {
            let mut rows = statement.query(params_from_iter(set)).map_err(failed)?;
            while let Some(row) = rows.next().map_err(failed)? {
                let columns = (0..width).map(|column| match row.get_ref(column).map_err(failed)? {
                    ValueRef::Integer(number) => Ok(Value::Int(number)),
                    ValueRef::Text(text) => Ok(Value::Text(String::from_utf8_lossy(text).into_owned())),
                    ValueRef::Blob(bytes) => Ok(Value::Bytes(bytes.to_vec())),
                    _ => Err(damaged("a column has the wrong type")),
                });
                found.push(Row::new(columns.collect::<Result<_>>()?));
            }
        }
        Ok(found)
    }
}

impl Snapshot for Reader<'_> {
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        self.run(sql, std::iter::once(parameters))
    }

    fn query_many(&self, sql: &str, width: usize, parameters: &[Value]) -> Result<Vec<Row>> {
        self.run(sql, parameters.chunks(width))
    }
}

impl ToSql for Value {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Int(number) => number.to_sql(assign),
            Self::Text(text) => text.to_sql(assign),
            Self::Bytes(bytes) => bytes.to_sql(assign),
        }
    }
}
