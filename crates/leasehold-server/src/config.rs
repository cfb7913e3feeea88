//! What a server is started with.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::Uri;
use http::uri::Authority;
use leasehold_api::{Blobs, Collector, FileSettings, Secret, Settings, StoreOptions};
use leasehold_dashboard::Prefix;
use leasehold_model::format_duration;
use leasehold_proto::names::Names;

/// Where a SQLite store's folder has its blobs, unless they are elsewhere.
pub const BLOBS_FOLDER: &str = "blobs";
const SHORTEST_TIMING: Duration = Duration::from_millis(100);

/// Where a server keeps its state, where it listens, and its timings.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// A folder for SQLite, or a PostgreSQL URL.
    pub store: String,
    /// A folder or an `s3://` URL for the files of tasks. By default, `blobs` in a SQLite store's folder, and else none.
    pub blobs: Option<String>,
    /// The most bytes of one tenant's files.
    pub blob_space: u64,
    /// The address to listen on. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// The URL at which other replicas reach this one. By default, the address that it listens on.
    pub advertise: Option<String>,
    /// A path under which every route is served too, and with which the dashboard's links begin.
    pub prefix: Prefix,
    /// Looks up the names of other replicas.
    pub names: Names,
    /// Turns authentication on. This token may do anything, and is not stored.
    pub admin_token: Option<String>,
    /// Allows listening beyond loopback without authentication.
    pub insecure: bool,
    /// The PEM files of the certificate chain and of its key. With them the port speaks only TLS.
    /// They are read again whenever they change.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// A PEM file of the authorities of other replicas' certificates. By default, the system's.
    pub tls_ca: Option<PathBuf>,
    /// What clients may ask of it at once.
    pub bounds: Bounds,
    /// Only answer queries, from a SQLite store that another server may be using.
    pub read_only: bool,
    /// How much is kept of logs.
    pub store_options: StoreOptions,
    /// The timings and bounds.
    pub settings: Settings,
    /// Where to send spans.
    pub collector: Option<Collector>,
}

/// The bounds on what clients may ask of one replica. `requests`, `waits`, `streams` and `bytes` are what
/// one tenant or token may have, and all together have twice that.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bounds {
    /// Connections, of which half are kept for workers. By default, what the limit on open files allows.
    pub connections: Option<usize>,
    /// Requests on one HTTP/2 connection. A client holds further ones back by itself.
    pub per_connection: u32,
    /// Requests that are answered as soon as possible.
    pub requests: usize,
    /// Clients' long polls, and as many again of workers'.
    pub waits: usize,
    /// Logs that are being read, and live pages.
    pub streams: usize,
    /// Bytes of clients' large requests; as many again of workers', of replies to reads, and of replies to
    /// changes.
    pub bytes: usize,
    /// How long a client may take for its handshake and first request, and pause within a body.
    pub patience: Duration,
    /// How long a client may leave a reply unread, or the next piece of a stream.
    pub unread: Duration,
    /// How long a client's connection may go unused.
    pub idle: Duration,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            connections: None,
            per_connection: 10_000,
            requests: 10_000,
            waits: 20_000,
            streams: 2000,
            bytes: 128 << 20,
            patience: Duration::from_secs(10),
            unread: Duration::from_secs(60),
            idle: Duration::from_secs(120),
        }
    }
}

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The configuration is wrong.
    #[error("{0}")]
    Config(String),
    /// The port or the store cannot be used.
    #[error("{0}")]
    Failed(String),
}

impl Config {
    /// The defaults, on this store.
    pub fn new(store: impl Into<String>) -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 7411).into();
        Self {
            store: store.into(),
            blobs: None,
            blob_space: 4 << 40,
            listen,
            advertise: None,
            prefix: Prefix::default(),
            names: Names::default(),
            admin_token: None,
            insecure: false,
            tls: None,
            tls_ca: None,
            bounds: Bounds::default(),
            read_only: false,
            store_options: StoreOptions::default(),
            settings: Settings::default(),
            collector: None,
        }
    }

    /// Turns authentication on with a new random token, and returns that.
    pub fn generate_admin_token(&mut self) -> String {
        self.admin_token.insert(Secret::generate().reveal()).clone()
    }

    pub(crate) fn open_blobs(&self) -> Result<FileSettings, StartError> {
        let blobs = match &self.blobs {
            Some(location) => Some(Blobs::open(location).map_err(StartError::Config)?),
            None if self.store.contains("://") => None,
            // A store that worked without files must go on working, wherever it is.
            None => Blobs::in_folder(&Path::new(&self.store).join(BLOBS_FOLDER))
                .inspect_err(|cause| tracing::warn!("{cause}"))
                .ok(),
        };
        Ok(FileSettings { blobs, tenant_bytes: self.blob_space })
    }

    pub(crate) fn check(&self) -> Result<(), StartError> {
        if !self.listen.ip().is_loopback() && self.admin_token.is_none() && !self.insecure {
            return Err(StartError::Config(format!(
                "cannot listen on {} without authentication: whoever reaches the server can run commands \
                 on its workers. Give --admin-token, or --insecure if the network is all yours",
                self.listen
            )));
        }
        let is_sendable =
            |token: &str| !token.is_empty() && token.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if self.admin_token.as_deref().is_some_and(|token| !is_sendable(token.trim())) {
            let message = "--admin-token must be one line of ASCII, and not empty: make one with `openssl rand -hex 32`";
            return Err(StartError::Config(message.into()));
        }
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        if self.tls.is_some() && self.advertise.as_deref().is_some_and(|url| !url.starts_with("https:")) {
            return Err(StartError::Config("with --tls-cert, --advertise must start with https://".into()));
        }
        if let Some(url) = self.advertise.as_deref().filter(|url| authority_of(url).is_none()) {
            return Err(StartError::Config(format!(
                "--advertise {url:?} is not a URL like {scheme}://host:7411"
            )));
        }
        for (flag, value) in
            [("--lease-ttl", self.settings.lease_ttl), ("--stale-after", self.settings.stale_after)]
        {
            if value < SHORTEST_TIMING {
                return Err(StartError::Config(format!(
                    "{flag} must be at least {}",
                    format_duration(SHORTEST_TIMING)
                )));
            }
        }
        Ok(())
    }
}

/// The host and port of an `http` or `https` URL that has nothing else.
pub(crate) fn authority_of(url: &str) -> Option<Authority> {
    let uri: Uri = url.parse().ok()?;
    let is_bare =
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.path() == "/" && uri.query().is_none();
    uri.into_parts().authority.filter(|authority| is_bare && !authority.as_str().contains('@'))
}
