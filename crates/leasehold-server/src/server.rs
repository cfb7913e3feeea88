//! Starting a server, and stopping it so that its successor takes over at once.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leasehold_api::{Api, Role, Secret, Setup};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::config::{Config, StartError};
use crate::front::{Front, Tls};

/// How long requests that are under way get to finish before the seat is given up.
const REQUESTS_GRACE: Duration = Duration::from_millis(400);
/// A store that does not answer must not keep the process from exiting.
const RESIGN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the last replies get to leave.
const CONNECTIONS_GRACE: Duration = Duration::from_millis(500);
/// The same for the last spans.
const SPANS_GRACE: Duration = Duration::from_secs(2);

/// A running server. Dropping it is like a crash: [`shutdown`](Self::shutdown) hands over.
pub struct Server {
    api: Api,
    front: Arc<Front>,
    local_url: String,
    connections: TaskTracker,
    _halt: DropGuard,
}

impl Server {
    /// Opens the store and the port. Requests wait until the server is [`ready`](Self::ready).
    pub async fn start(config: Config) -> Result<Self, StartError> {
        config.check()?;
        let tls = Arc::new(Tls::load(&config)?);
        let setup = match config.read_only {
            true => Setup::reading(Path::new(&config.store)).await,
            false => Setup::scheduling(&config.store, config.settings.clone(), config.store_options).await,
        };
        let setup =
            setup.map_err(|error| StartError::Failed(error.to_string()))?.exporting(config.collector.clone());
        let files = config.open_blobs()?;
        let cannot_listen = |error: std::io::Error| {
            StartError::Failed(format!(
                "cannot listen on {}: {error}; choose another address with --listen",
                config.listen
            ))
        };
        let listener = listen(config.listen).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        let local_url = format!("{scheme}://{address}");
        let url = match &config.advertise {
            Some(url) => url.trim_end_matches('/').to_owned(),
            // Every replica may listen on 0.0.0.0, so that names none of them.
            None if address.ip().is_unspecified() => {
                format!(
                    "{scheme}://{}:{}",
                    rustix::system::uname().nodename().to_string_lossy(),
                    address.port()
                )
            }
            None => local_url.clone(),
        };
        if !address.ip().is_loopback() && config.admin_token.is_none() {
            tracing::warn!(
                "authentication is off: whoever reaches {address} can run commands on the workers"
            );
        } else if !address.ip().is_loopback() && config.tls.is_none() {
            tracing::warn!("TLS is off: tokens cross the network in the clear, unless a proxy encrypts them");
        }

        let halt = CancellationToken::new();
        tokio::spawn(halt.clone().run_until_cancelled_owned(tls.clone().follow_renewals()));
        let api = Api::start(
            setup,
            files,
            (url, config.prefix.to_string()),
            config.admin_token.as_deref().map(Secret::new),
            &halt,
        );
        let (front, connections) = (Arc::new(Front::new(api.clone(), &config, tls)), TaskTracker::new());
        front.clone().listen(listener, &connections, halt.clone());
        Ok(Self { api, front, local_url, connections, _halt: halt.drop_guard() })
    }

    /// The URL that it listens at.
    pub fn url(&self) -> &str {
        &self.local_url
    }

    /// Waits until it can serve requests, itself or by forwarding, or until it has failed.
    pub async fn ready(&self) {
        let _ = self.api.role().wait_for(|role| matches!(role, Role::Active(_) | Role::Standby(..))).await;
    }

    /// Waits until it meets something that trying again cannot cure, and says what.
    pub async fn failed(&self) -> String {
        self.api.failed().await
    }

    /// Finishes the requests that are under way, commits, resigns, and closes every connection.
    /// Leases stay as they are, for the next server to reserve.
    pub async fn shutdown(self) {
        self.api.stopping().cancel();
        let _ = tokio::time::timeout(REQUESTS_GRACE, self.front.idle()).await;
        if tokio::time::timeout(RESIGN_TIMEOUT, self.api.resign()).await.is_err() {
            tracing::warn!(
                "the store did not answer, so the next server will wait a few seconds to take over"
            );
        }
        self.connections.close();
        let _ = tokio::time::timeout(CONNECTIONS_GRACE, self.connections.wait()).await;
        let _ = tokio::time::timeout(SPANS_GRACE, self.api.flush_spans()).await;
    }
}

/// A whole fleet dials at once after a restart, so the queue is as long as the system allows.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(i32::MAX.cast_unsigned())
}
