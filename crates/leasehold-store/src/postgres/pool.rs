//! Connections, in pools that cannot hold each other up.
//!
//! A general pool takes back a connection whose call was given up. Here that closes the socket, since
//! the call may be stuck and may hold locks.

use std::error::Error as _;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Result, StoreError};

/// What the schema's functions raise for a stale epoch.
const DEPOSED: &str = "LH001";

/// The database, and how to reach it.
pub(super) struct Target {
    /// Its URL without the password.
    pub name: String,
    config: Config,
    tls: MakeRustlsConnect,
    /// Whether any connection has succeeded.
    reached: AtomicBool,
    /// Grows with each failure. Connections from before one are not used again: they may be dead without
    /// knowing it, or lead to a server that is no longer the primary.
    generation: AtomicU64,
}

impl Target {
    pub fn new(name: String, config: Config, tls: MakeRustlsConnect) -> Arc<Self> {
        Arc::new(Self { name, config, tls, reached: AtomicBool::new(false), generation: AtomicU64::new(0) })
    }

    async fn connect(&self) -> Result<Connection> {
        let generation = self.generation.load(Ordering::Relaxed);
        let (client, driver) = self.config.connect(self.tls.clone()).await.map_err(|error| {
            let refused = [
                SqlState::INVALID_PASSWORD,
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
                SqlState::INVALID_CATALOG_NAME,
            ];
            let message = format!("cannot connect to {}: {}", self.name, explain(&error));
            // At the start it is a mistake in the URL. Later, someone is at work on the database.
            if error.code().is_some_and(|code| refused.contains(code))
                && !self.reached.load(Ordering::Relaxed)
            {
                StoreError::Unusable(message)
            } else {
                StoreError::Unavailable(message)
            }
        })?;
        self.reached.store(true, Ordering::Relaxed);
        Ok(Connection { client: Arc::new(client), driver: tokio::spawn(driver).abort_handle(), generation })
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

struct Connection {
    client: Arc<Client>,
    driver: AbortHandle,
    generation: u64,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// A few connections for one kind of call, opened when they are first needed.
pub(super) struct Pool {
    target: Arc<Target>,
    turns: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl Pool {
    pub fn new(target: &Arc<Target>, connections: usize) -> Self {
        Self { target: Arc::clone(target), turns: Semaphore::new(connections), idle: Mutex::default() }
    }

    /// Waits for a connection and makes the call, all within `timeout`.
    pub async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        timeout: Duration,
        call: impl FnOnce(Arc<Client>) -> F,
    ) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut began = false;
        let attempt = async {
            let _turn = self.turns.acquire().await;
            began = true;
            let generation = self.target.generation.load(Ordering::Relaxed);
            idle().retain(|connection| connection.generation == generation && !connection.client.is_closed());
            let spare = idle().pop();
            let connection = match spare {
                Some(connection) => connection,
                None => self.target.connect().await?,
            };
            let answer = call(Arc::clone(&connection.client)).await?;
            idle().push(connection);
            Ok(answer)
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
