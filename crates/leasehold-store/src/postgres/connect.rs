//! Makes a connection as libpq does: to one address after another, each with a time limit of its own.

use std::error::Error as _;
use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use rand::seq::SliceRandom;
use tokio_postgres::Config;
use tokio_postgres::config::{LoadBalanceHosts, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::cancel::Peer;
use super::names::{Name, Resolver};
use super::pool::explain;
use super::session::{Connection, Driver, Session};
use super::settings::{Settings, Wanted};
use super::{passfile, tls};
use crate::database::blocking;

/// The longest wait for the first address of any host.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(30);
/// The most addresses that are remembered to have hung.
const HUNG_ADDRESSES: usize = 64;

/// A host by its position, and one of its addresses unless it is a socket.
type Address = (usize, Option<IpAddr>);

/// Why there is no connection.
pub(super) struct Failure {
    pub cause: String,
    /// What the database said, if it said anything.
    pub code: Option<SqlState>,
    /// Whether it may not happen without TLS.
    is_about_tls: bool,
    /// Whether the TCP connect ran out of time, as it does to a machine that is off.
    is_timeout: bool,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, code: None, is_about_tls: false, is_timeout: false }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let io = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        let is_timeout = io.is_some_and(|io| io.kind() == std::io::ErrorKind::TimedOut);
        let inner = io.and_then(std::io::Error::get_ref);
        let is_about_tls = inner.is_some_and(|inner| inner.is::<rustls::Error>())
            || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
        Self { cause: explain(&error), code: error.code().cloned(), is_about_tls, is_timeout }
    }
}

/// What the files that the settings name hold now.
pub(super) struct Files {
    tls: MakeRustlsConnect,
    passwords: String,
}

impl Files {
    /// This blocks.
    pub fn read(settings: &Settings) -> Result<Self, String> {
        Ok(Self { tls: tls::connector(&settings.tls)?, passwords: passfile::read(settings)? })
    }
}

pub(super) struct Connector {
    settings: Arc<Settings>,
    /// For each host, its name if that has to be looked up.
    names: Vec<Option<Name>>,
    /// The addresses whose last attempt got no answer, oldest first. They are tried last, so that the next call
    /// gets further than one that ran out of time.
    hung: Mutex<Vec<Address>>,
}

/// Notes its address as hung if it is dropped unanswered, as it is when the whole call is given up.
struct Attempt<'a> {
    connector: &'a Connector,
    address: Address,
    is_answered: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let mut hung = self.connector.hung();
        hung.retain(|address| *address != self.address);
        if !self.is_answered {
            hung.push(self.address);
        }
        if hung.len() > HUNG_ADDRESSES {
            hung.remove(0);
        }
    }
}

impl Connector {
    pub fn new(settings: Settings, resolver: &Resolver) -> Self {
        let names = (settings.hosts.iter())
            .map(|host| {
                (host.address.is_none() && !host.is_socket()).then(|| Name::new(&host.name, resolver))
            })
            .collect();
        Self { settings: Arc::new(settings), names, hung: Mutex::default() }
    }

    fn hung(&self) -> MutexGuard<'_, Vec<Address>> {
        self.hung.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until some host has an address, or every look-up has failed. Once one has had an address, it
    /// returns at once.
    pub async fn find_an_address(&self) {
        let has_one = || self.names.iter().any(|name| name.as_ref().is_none_or(Name::is_known));
        if !has_one() {
            let mut look_ups: FuturesUnordered<_> = self.names.iter().flatten().map(Name::look_up).collect();
            let first = async { while look_ups.next().await.is_some() && !has_one() {} };
            let _ = tokio::time::timeout(LOOK_UP_TIMEOUT, first).await;
        }
    }

    /// The addresses in the order in which to try them, and why some hosts have none.
    async fn addresses(&self) -> (Vec<Address>, Vec<(usize, Failure)>) {
        let of_host = self.names.iter().zip(&self.settings.hosts).map(|(name, host)| async move {
            match name {
                Some(name) => name.addresses().await.map(|found| found.into_iter().map(Some).collect()),
                None => Ok(vec![host.address]),
            }
        });
        let (mut addresses, mut failures) = (Vec::new(), Vec::new());
        for (host, found) in join_all(of_host).await.into_iter().enumerate() {
            match found {
                Ok(found) => addresses.extend(found.into_iter().map(|address| (host, address))),
                Err(cause) => failures.push((host, cause.into())),
            }
        }
        if self.settings.config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            addresses.shuffle(&mut rand::rng());
        }
        let hung = self.hung();
        addresses.sort_by_key(|address| hung.iter().position(|hung| hung == address));
        (addresses, failures)
    }

    /// Reads the password file and the certificates anew, so that neither needs a restart.
    pub async fn connect(&self) -> Result<Connection, Failure> {
        let settings = Arc::clone(&self.settings);
        let files =
            blocking(move || Ok(Files::read(&settings))).await.map_err(|error| error.to_string())??;
        let (addresses, mut failures) = self.addresses().await;
        let last = addresses.last().copied();
        for address in addresses {
            // With nowhere else to go, a slow answer is better than none.
            let limit = self.settings.config.get_connect_timeout().filter(|_| Some(address) != last);
            let limit = limit.copied().unwrap_or(Duration::MAX);
            let mut attempt = Attempt { connector: self, address, is_answered: false };
            let answer = tokio::time::timeout(limit, self.connect_to(address, &files)).await;
            attempt.is_answered = !matches!(answer, Err(_) | Ok(Err(Failure { is_timeout: true, .. })));
            match answer {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(failure)) => failures.push((address.0, failure)),
                Err(_) => failures.push((address.0, format!("no answer in {} s", limit.as_secs()).into())),
            }
        }
        // By number, since a mistyped URL can have its password in the place of a host.
        let mut causes: Vec<_> = (failures.iter())
            .map(|(host, Failure { cause, .. })| match self.names.len() {
                1 => cause.clone(),
                _ => format!("host {}: {cause}", host + 1),
            })
            .collect();
        causes.dedup();
        let code = failures.pop().and_then(|(_, failure)| failure.code);
        Err(Failure { code, ..causes.join("; ").into() })
    }

    async fn connect_to(&self, (host, address): Address, files: &Files) -> Result<Connection, Failure> {
        let (host, mut config) = (&self.settings.hosts[host], self.settings.config.clone());
        config.host(&host.name).port(host.port);
        match address {
            Some(address) => config.hostaddr(address),
            None => config.ssl_mode(SslMode::Disable),
        };
        if let Some(password) = passfile::find(&files.passwords, &self.settings, host) {
            config.password(password);
        }
        let peer = || match address {
            Some(address) => Peer::Tcp((address, host.port).into(), host.name.clone()),
            None => Peer::Socket(Path::new(&host.name).join(format!(".s.PGSQL.{}", host.port))),
        };
        match self.start(&config, peer(), files).await {
            Err(first) if first.is_about_tls && config.get_ssl_mode() == SslMode::Prefer => {
                let second = self.start(config.ssl_mode(SslMode::Disable), peer(), files).await;
                second.map_err(|second| if second.is_about_tls { first } else { second })
            }
            first => first,
        }
    }

    async fn start(&self, config: &Config, peer: Peer, files: &Files) -> Result<Connection, Failure> {
        let (client, driver) = config.connect(files.tls.clone()).await?;
        let driver = Driver(tokio::spawn(driver).abort_handle());
        let sql = "SELECT current_setting('transaction_read_only') = 'on', pg_is_in_recovery(),
            current_setting('transaction_isolation') IN ('repeatable read', 'serializable')";
        let row = client.query_typed_one(sql, &[]).await?;
        match self.settings.wanted {
            Wanted::ReadWrite if row.try_get(0)? => Err("the database is read-only".to_owned().into()),
            Wanted::Primary if row.try_get(1)? => Err("the database is a standby".to_owned().into()),
            _ => {
                let session = Arc::new(Session { client, is_strict: AtomicBool::new(row.try_get(2)?) });
                Ok(Connection { session, peer, tls: files.tls.clone(), _driver: driver })
            }
        }
    }
}
