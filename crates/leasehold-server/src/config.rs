//! What a server is started with.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use leasehold_engine::Settings;
use leasehold_model::format_duration;

const SHORTEST_TIMING: Duration = Duration::from_millis(100);

/// Where a server keeps its state, where it listens, and its timings.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// A folder for SQLite, or a PostgreSQL URL.
    pub store: String,
    /// The address to listen on. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// The URL at which other replicas reach this one. By default, the address that it listens on.
    pub advertise: Option<String>,
    /// Only answer queries, from a SQLite store that another server may be using.
    pub read_only: bool,
    /// The timings and bounds.
    pub settings: Settings,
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
        Self { store: store.into(), listen, advertise: None, read_only: false, settings: Settings::default() }
    }

    pub(crate) fn check(&self) -> Result<(), StartError> {
        if !self.listen.ip().is_loopback() {
            return Err(StartError::Config(format!(
                "cannot listen on {}: whoever reaches the server can run commands on its workers, \
                 so it listens on loopback only",
                self.listen
            )));
        }
        if let Some(url) = self.advertise.as_deref().filter(|url| crate::front::authority_of(url).is_none()) {
            return Err(StartError::Config(format!(
                "--advertise {url:?} is not a URL like http://host:7411"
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
