//! Connections, in pools that cannot hold each other up.
//!
//! A general pool takes back a connection whose call was given up. Here the call is cancelled and the connection
//! closed, since it may be stuck and may hold locks. Until then it keeps its place in the pool.

use std::error::Error as _;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::error::SqlState;

use super::connect::Connector;
use super::session::{Connection, Session};
use crate::{Result, StoreError};

/// What the schema's functions raise for a stale epoch.
const DEPOSED: &str = "LH001";

/// The database, and how to reach it.
pub(super) struct Target {
    /// Its URL without the password.
    pub name: String,
    connector: Connector,
    /// Whether any connection has succeeded.
    reached: AtomicBool,
    /// Grows with each failure. Connections from before one are not used again: they may be dead without
    /// knowing it, or lead to a server that is no longer the primary.
    generation: AtomicU64,
}

impl Target {
    pub fn new(name: String, connector: Connector) -> Arc<Self> {
        Arc::new(Self { name, connector, reached: AtomicBool::new(false), generation: AtomicU64::new(0) })
    }

    async fn connect(&self) -> Result<Connection> {
        let connection = self.connector.connect().await.map_err(|failure| {
            let refused = [
                SqlState::INVALID_PASSWORD,
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
                SqlState::INVALID_CATALOG_NAME,
            ];
            let message = format!("cannot connect to {}: {}", self.name, failure.cause);
            // At the start it is a mistake in the URL. Later, someone is at work on the database.
            if failure.code.is_some_and(|code| refused.contains(&code))
                && !self.reached.load(Ordering::Relaxed)
            {
                StoreError::Unusable(message)
            } else {
                StoreError::Unavailable(message)
            }
        })?;
        self.reached.store(true, Ordering::Relaxed);
        Ok(connection)
    }

    pub fn error(&self, error: &tokio_postgres::Error) -> StoreError {
        let name = &self.name;
        match error.code() {
            Some(code) if code.code() == DEPOSED => StoreError::Deposed,
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => {
                StoreError::Unavailable(format!("the database {name} is read-only"))
            }
            Some(&SqlState::DISK_FULL) => {
                StoreError::Unavailable(format!("the disk of the database {name} is full: free some space"))
            }
            _ => StoreError::Unavailable(format!("the database {name} failed: {}", explain(error))),
        }
    }
}

/// The error with its cause, but without the database's details, which can quote users' data.
pub(super) fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// A connection whose call is under way. If this is dropped before it has been emptied, the call was given up.
struct Busy(Option<(Connection, OwnedSemaphorePermit)>);

impl Drop for Busy {
    fn drop(&mut self) {
        if let Some((connection, turn)) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async move {
                connection.cancel().await;
                drop(turn);
            });
        }
    }
}

/// A few connections for one kind of call, opened when they are first needed.
pub(super) struct Pool {
    target: Arc<Target>,
    turns: Arc<Semaphore>,
    /// Each with the generation in which it was made.
    idle: Mutex<Vec<(Connection, u64)>>,
}

impl Pool {
    pub fn new(target: &Arc<Target>, connections: usize) -> Self {
        Self {
            target: Arc::clone(target),
            turns: Arc::new(Semaphore::new(connections)),
            idle: Mutex::default(),
        }
    }

    /// Waits for a connection and makes the call, all within `timeout`. The first look-up of a name comes on top.
    pub async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        timeout: Duration,
        call: impl FnOnce(Arc<Session>) -> F,
    ) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        self.target.connector.find_an_address().await;
        let mut began = false;
        let attempt = async {
            let turn = Arc::clone(&self.turns).acquire_owned().await.expect("it is never closed");
            began = true;
            let generation = self.target.generation.load(Ordering::Relaxed);
            idle().retain(|(connection, made)| *made == generation && !connection.session.client.is_closed());
            let spare = idle().pop();
            let connection = match spare {
                Some((connection, _)) => connection,
                None => Box::pin(self.target.connect()).await?,
            };
            let session = Arc::clone(&connection.session);
            let mut busy = Busy(Some((connection, turn)));
            let answer = call(session).await;
            if let Some((connection, _turn)) = busy.0.take()
                && answer.is_ok()
            {
                idle().push((connection, generation));
            }
            answer
        };
        let result = tokio::time::timeout(timeout, attempt).await.unwrap_or_else(|_| {
            let (name, seconds) = (&self.target.name, timeout.as_secs());
            Err(StoreError::Unavailable(format!("the database {name} has not answered for {seconds} s")))
        });
        // A call that only waited for its turn says nothing about the other pools' connections.
        if began && matches!(result, Err(StoreError::Unavailable(_))) {
            self.target.generation.fetch_add(1, Ordering::Relaxed);
        }
        result
    }
}
