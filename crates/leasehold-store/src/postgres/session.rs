//! One connection: running a statement on it, and ending it without leaving work behind.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::cancel::{self, Peer};

/// A call that was given up gets this long to end by itself, since a cancel request costs a connection. One that
/// arrives between two statements does nothing, so it is repeated at this interval.
const CANCEL_AFTER: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(10);
/// A database that heeds none for this long is frozen or gone.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Session {
    pub client: Client,
    /// Whether its transactions are by default stricter than `READ COMMITTED`.
    pub is_strict: AtomicBool,
}

impl Session {
    /// Runs a statement as a transaction of its own, in one round trip.
    ///
    /// The schema's functions take a lock and then look at what has been committed, which needs `READ COMMITTED`.
    /// Behind PgBouncer no setting of the session lasts, so where the default is another, each transaction says so.
    pub async fn statement(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, Error> {
        let client = &self.client;
        if !self.is_strict.load(Ordering::Relaxed) {
            match client.query_typed(sql, parameters).await {
                // The default has changed since we connected. Nothing was written.
                Err(error) if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) => {
                    self.is_strict.store(true, Ordering::Relaxed);
                }
                answer => return answer,
            }
        }
        // Each is sent when it is first polled. After a failure, `COMMIT` rolls back.
        let (begun, rows, committed) = tokio::join!(
            biased;
            client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED"),
            client.query_typed(sql, parameters),
            client.batch_execute("COMMIT"),
        );
        begun.and(rows).and_then(|rows| committed.map(|()| rows))
    }
}

/// Closes the socket when it is dropped.
pub(super) struct Driver(pub AbortHandle);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) struct Connection {
    pub session: Arc<Session>,
    pub peer: Peer,
    pub tls: MakeRustlsConnect,
    pub _driver: Driver,
}

impl Connection {
    /// Cancels whatever it is running, and closes it.
    ///
    /// Closing alone is not enough: a session that waits for a lock or for a synchronous standby does not look
    /// at its socket, and would stay for as long as the wait. The socket stays open meanwhile, since PgBouncer
    /// passes on a cancel request only for a client that it still has.
    pub async fn cancel(self) {
        let idle = async {
            // A read or a large write has a thread, which may yet send a statement.
            while Arc::strong_count(&self.session) > 1 {
                sleep(POLL).await;
            }
            // Answers come in order.
            let _ = self.session.client.batch_execute("").await;
        };
        let cancel = async {
            let (mut idle, token) = (pin!(idle), self.session.client.cancel_token());
            while timeout(CANCEL_AFTER, &mut idle).await.is_err() {
                if let Err(error) = cancel::send(&token, &self.peer, &self.tls).await {
                    tracing::debug!(%error, "a call that was given up cannot be cancelled");
                }
            }
        };
        let _ = timeout(CANCEL_TIMEOUT, cancel).await;
    }
}
