//! The little that SQLite and PostgreSQL must each provide. All else is written once, on top of it.

use std::any::Any;

use async_trait::async_trait;
use leasehold_model::TaskId;
use leasehold_record::{Epoch, Seat};

pub(crate) use crate::write::step::Step;
use crate::{Result, StoreError};

/// A parameter or a column. The tables hold no nulls.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

/// Saturates, so that `u64::MAX` can stand for "no bound".
impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Int(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Int(number.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Int(flag.into())
    }
}

/// No stored name has a NUL, and PostgreSQL refuses to compare with one. Replacing it with a
/// noncharacter makes a filter that has one match nothing.
impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(if text.contains('\0') { text.replace('\0', "\u{ffff}") } else { text.to_owned() })
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.to_vec())
    }
}

/// An array of [`Value`]s.
macro_rules! values {
    ($($value:expr),* $(,)?) => { [$($crate::database::Value::from($value)),*] };
}
pub(crate) use values;

/// The error for stored bytes that make no sense. Whoever knows which record they belong to sets that aside.
pub(crate) fn unreadable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unreadable(cause.to_string())
}

/// For unreadable bytes that belong to no one record, such as a tally's.
pub(crate) fn fatal(error: StoreError) -> StoreError {
    match error {
        StoreError::Unreadable(cause) => damaged(cause),
        other => other,
    }
}

/// The error for damage that the store cannot work around.
pub(crate) fn damaged(what: impl std::fmt::Display) -> StoreError {
    StoreError::Unusable(format!("the store is damaged ({what}): restore it from a backup"))
}

/// The error for a store that a later release has migrated.
pub(crate) fn too_new(store: &str, found: i64, known: usize) -> StoreError {
    StoreError::Unusable(format!(
        "the store {store} has schema version {found}, and this Leasehold knows only up to {known}: \
         upgrade Leasehold. The store has not been changed"
    ))
}

/// The columns of a result, which are taken from left to right.
pub(crate) struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub fn new(columns: Vec<Value>) -> Self {
        Self(columns.into_iter())
    }

    pub fn int<T: TryFrom<i64>>(&mut self) -> Result<T> {
        match self.0.next() {
            Some(Value::Int(number)) => number.try_into().map_err(|_| unreadable("a number is out of range")),
            _ => Err(unreadable("a column is not a number")),
        }
    }

    /// A number that stands for 64 bits.
    pub fn bits(&mut self) -> Result<u64> {
        self.int().map(i64::cast_unsigned)
    }

    pub fn text(&mut self) -> Result<String> {
        match self.0.next() {
            Some(Value::Text(text)) => Ok(text),
            _ => Err(unreadable("a column is not text")),
        }
    }

    /// Text that is stored as bytes. If those are damaged, it fails the checksum that covers it.
    pub fn utf8(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        match self.0.next() {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Err(unreadable("a column is not bytes")),
        }
    }
}

/// One consistent state of the tables. Queries are in the SQL that both databases share, with
/// parameters written `?1` to `?9`. The calls block.
pub(crate) trait Snapshot {
    /// Runs a query.
    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Row>>;

    /// Runs a query for every `width` of the parameters, in one round trip. Rows come in any order.
    fn query_many(&self, sql: &str, width: usize, parameters: &[Value]) -> Result<Vec<Row>>;
}

impl dyn Snapshot + '_ {
    /// Runs a query once for each set of parameters. Rows come in any order.
    pub fn query_each<const N: usize>(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item = [Value; N]>,
    ) -> Result<Vec<Row>> {
        let parameters: Vec<Value> = sets.into_iter().flatten().collect();
        if parameters.is_empty() { Ok(Vec::new()) } else { self.query_many(sql, N, &parameters) }
    }

    /// Runs a query that always has a row.
    pub fn query_one(&self, sql: &str) -> Result<Row> {
        self.query(sql, &[])?.pop().ok_or_else(|| damaged("a row is missing"))
    }
}

/// The rows of one [`Step`], one after another.
pub(crate) struct Rows {
    pub width: usize,
    pub values: Vec<Value>,
}

/// More bytes than this are not encoded or copied on a thread that serves requests.
pub(crate) const HEAVY_BYTES: usize = 1 << 20;

/// Changes that are made durably, all together or not at all.
#[derive(Default)]
pub(crate) struct Write {
    pub steps: std::collections::BTreeMap<Step, Rows>,
    /// Roughly its size.
    pub bytes: usize,
    /// Whether it gives back more room than it takes, and so may use what is kept for a full disk.
    pub frees_room: bool,
}

impl Write {
    pub fn push<const N: usize>(&mut self, step: Step, row: [Value; N]) {
        for value in &row {
            self.bytes += match value {
                Value::Int(_) => size_of::<i64>(),
                Value::Text(text) => text.len(),
                Value::Bytes(bytes) => bytes.len(),
            };
        }
        self.steps.entry(step).or_insert(Rows { width: N, values: Vec::new() }).values.extend(row);
    }
}

/// Work to do on a [`Snapshot`], on a thread that may block.
pub(crate) type Reading = Box<dyn FnOnce(&dyn Snapshot) -> Result<Answer> + Send>;

/// What a [`Reading`] has found. Its type is hidden so that the way through pools, timeouts and threads is
/// compiled once, and not again for each of some forty kinds of read.
pub(crate) struct Answer(Box<dyn Any + Send>);

impl Answer {
    pub fn new<T: Send + 'static>(found: T) -> Self {
        Self(Box::new(found))
    }

    /// Only for whoever made the reading, and so knows its type.
    pub fn take<T: 'static>(self) -> T {
        *self.0.downcast().expect("an answer is taken as the type that it was made from")
    }
}

/// Whom a call is made for. Each lane has connections of its own, so none waits behind another.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Lane {
    /// A commit or a step of retention, and a fold.
    Commits,
    /// The engine's reads, grants, and the upkeep of logs. It has [`ENGINE_CONNECTIONS`].
    Engine,
    /// Clients' reads. It has at least [`CLIENT_CONNECTIONS`].
    Clients,
}

/// Bytes for an attempt's log.
pub(crate) struct LogWrite {
    pub task: TaskId,
    pub attempt: u32,
    /// Where they go, if not at its end.
    pub offset: Option<u64>,
    pub data: Vec<u8>,
    /// How much is kept of the log's start, and again of its end.
    pub half: u64,
}

pub(crate) const ENGINE_CONNECTIONS: usize = 3;
pub(crate) const CLIENT_CONNECTIONS: usize = 3;

/// A call that can carry many megabytes is given up after this long.
pub(crate) const DATA_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

/// A database. The methods that [`Store`](crate::Store) has too mean the same as there.
#[async_trait]
pub(crate) trait Database: Send + Sync + 'static {
    async fn observe(&self, url: &str) -> Result<Seat>;

    async fn register(&self, seen: &Seat, url: &str) -> Result<Epoch>;

    async fn beat(&self, epoch: Epoch) -> Result<()>;

    async fn resign(&self, epoch: Option<Epoch>, url: &str) -> Result<()>;

    async fn servers(&self) -> Result<Vec<String>>;

    /// Makes the changes, if the store is still at `epoch`.
    async fn write(&self, lane: Lane, epoch: Epoch, write: Write) -> Result<()>;

    /// Reads any table but those of logs.
    async fn run_on_state(&self, lane: Lane, reading: Reading) -> Result<Answer>;

    /// Reads `logs` and `dropped_logs`.
    async fn run_on_logs(&self, reading: Reading) -> Result<Answer>;

    async fn append_log(&self, write: LogWrite) -> Result<()>;

    /// Deletes at most `most` rows of the logs of these tasks, and says how many that was.
    async fn drop_logs(&self, seqs: Vec<u64>, most: u64) -> Result<u64>;

    /// Roughly the bytes that all logs take. This may take long.
    async fn log_bytes(&self) -> Result<u64>;

    /// Drops about `bytes` of the oldest logs, but at most `most` rows, and says how many bytes that was.
    async fn drop_oldest_logs(&self, bytes: u64, most: u64) -> Result<u64>;
}

impl dyn Database {
    /// Like [`run_on_state`](Database::run_on_state), with an answer of its own type.
    pub async fn read<T: Send + 'static>(
        &self,
        lane: Lane,
        reading: impl FnOnce(&dyn Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reading: Reading = Box::new(|snapshot| reading(snapshot).map(Answer::new));
        self.run_on_state(lane, reading).await.map(Answer::take)
    }

    /// Like [`run_on_logs`](Database::run_on_logs), with an answer of its own type.
    pub async fn read_logs<T: Send + 'static>(
        &self,
        reading: impl FnOnce(&dyn Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reading: Reading = Box::new(|snapshot| reading(snapshot).map(Answer::new));
        self.run_on_logs(reading).await.map(Answer::take)
    }
}

/// Runs work that blocks or computes for long, away from the threads that serve requests.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| StoreError::Unavailable(format!("the store's work was cut short: {error}")))?
}
