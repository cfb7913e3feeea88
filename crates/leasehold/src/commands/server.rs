//! `leasehold server`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use leasehold_client::parse_duration;
use leasehold_server::{Config, Prefix, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::connection::file_content;
use crate::exit::{Exit, Failure};
use crate::signals::Interrupts;
use crate::terminal::note;
use crate::{embedded, settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder for SQLite, or a postgres:// URL
    #[arg(long, env = "LEASEHOLD_STORE", hide_env_values = true, value_name = "DIR|URL", default_value = embedded::STORE)]
    #[arg(value_parser = settings::store)]
    store: String,
    /// Where tasks' files are: a folder, or s3://BUCKET/PREFIX with the AWS_ variables [default: in a SQLite store's folder]
    #[arg(long, env = "LEASEHOLD_BLOBS", value_name = "DIR|URL", value_parser = settings::store)]
    blobs: Option<String>,
    /// Where to serve gRPC and HTTP; port 0 takes a free one
    #[arg(long, env = "LEASEHOLD_LISTEN", value_name = "ADDRESS", value_parser = address, default_value = "127.0.0.1:7411")]
    listen: SocketAddr,
    /// The URL at which other replicas reach this one [default: that of --listen]
    #[arg(long, env = "LEASEHOLD_ADVERTISE", value_name = "URL")]
    advertise: Option<String>,
    /// Serve under this path too, such as /leasehold, and have the dashboard's links begin with it
    #[arg(long, env = "LEASEHOLD_PATH_PREFIX", value_name = "PATH")]
    path_prefix: Option<Prefix>,
    /// Turn authentication on, with this token for the first admin
    #[arg(long, env = "LEASEHOLD_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    admin_token: Option<String>,
    /// The same, read from a file, which keeps it out of `ps`
    #[arg(long, env = "LEASEHOLD_ADMIN_TOKEN_FILE", value_name = "FILE", value_parser = file_content)]
    #[arg(conflicts_with = "admin_token")]
    admin_token_file: Option<String>,
    /// Speak only TLS, with the certificate chain in this PEM file
    #[arg(long, env = "LEASEHOLD_TLS_CERT", value_name = "FILE", requires = "tls_key", value_parser = settings::path)]
    tls_cert: Option<PathBuf>,
    /// The PEM file with that certificate's private key
    #[arg(long, env = "LEASEHOLD_TLS_KEY", value_name = "FILE", requires = "tls_cert", value_parser = settings::path)]
    tls_key: Option<PathBuf>,
    /// When forwarding to another replica, trust the certificates in this PEM file [default: the system's]
    #[arg(long, env = "LEASEHOLD_TLS_CA", value_name = "FILE", value_parser = settings::path)]
    tls_ca: Option<PathBuf>,
    /// Listen beyond loopback without authentication
    #[arg(long, env = "LEASEHOLD_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    /// How long a silent worker keeps its leases [default: 10s]
    #[arg(long, env = "LEASEHOLD_LEASE_TTL", value_name = "DURATION", value_parser = parse_duration)]
    lease_ttl: Option<Duration>,
    /// How long a worker keeps its leases after its connection closes [default: 2s]
    #[arg(long, env = "LEASEHOLD_DISCONNECT_GRACE", value_name = "DURATION", value_parser = parse_duration)]
    disconnect_grace: Option<Duration>,
    /// How long a new server waits for workers to return for their leases [default: 30s]
    #[arg(long, env = "LEASEHOLD_RECONNECT_GRACE", value_name = "DURATION", value_parser = parse_duration)]
    reconnect_grace: Option<Duration>,
    /// How long an attempt that no worker holds may stay open [default: 60s]
    #[arg(long, env = "LEASEHOLD_STALE_AFTER", value_name = "DURATION", value_parser = parse_duration)]
    stale_after: Option<Duration>,
    /// How long a retry waits for a busy worker that has not failed it; 0s also rests no worker [default: 30s]
    #[arg(long, env = "LEASEHOLD_RETRY_PATIENCE", value_name = "DURATION", value_parser = parse_duration)]
    retry_patience: Option<Duration>,
    /// How long finished tasks and jobs are kept, with their logs [default: 7d]
    #[arg(long, env = "LEASEHOLD_RETAIN", value_name = "DURATION", value_parser = settings::retention)]
    retain: Option<Duration>,
    /// How long a cached result is kept after its last use, with its files [default: 30d]
    #[arg(long, env = "LEASEHOLD_CACHE_RETAIN", value_name = "DURATION", value_parser = settings::retention)]
    cache_retain: Option<Duration>,
    /// The most that one tenant's files may take of --blobs [default: 4TiB]
    #[arg(long, env = "LEASEHOLD_BLOB_SPACE", value_name = "SIZE", value_parser = settings::size)]
    blob_space: Option<u64>,
    /// Refuse submits beyond this many unfinished tasks [default: 10000000]
    #[arg(long, env = "LEASEHOLD_MAX_UNFINISHED", value_name = "N")]
    max_unfinished: Option<u64>,
    /// Refuse submits once unfinished work takes this much memory beyond plain tasks [default: 768MiB]
    #[arg(long, env = "LEASEHOLD_MAX_UNFINISHED_BYTES", value_name = "SIZE", value_parser = settings::size)]
    max_unfinished_bytes: Option<u64>,
    /// The percentage of those two bounds that one tenant other than `default` may use [default: 75]
    #[arg(long, env = "LEASEHOLD_TENANT_SHARE", value_name = "PERCENT", value_parser = percentage)]
    tenant_share: Option<u8>,
    /// Drop the oldest logs once all together take this much of the store [default: 10GiB]
    #[arg(long, env = "LEASEHOLD_LOG_SPACE", value_name = "SIZE", value_parser = settings::size)]
    log_space: Option<u64>,
    /// Keep this much of one attempt's log: half from its start, and half from its end [default: 16MiB]
    #[arg(long, env = "LEASEHOLD_LOG_LIMIT", value_name = "SIZE", value_parser = settings::log_limit)]
    log_limit: Option<u64>,
}

impl Arguments {
    fn into_config(self) -> Config {
        let mut config = Config::new(self.store);
        config.listen = self.listen;
        config.advertise = self.advertise;
        config.prefix = self.path_prefix.unwrap_or_default();
        config.admin_token = self.admin_token.or(self.admin_token_file);
        (config.tls, config.tls_ca) = (self.tls_cert.zip(self.tls_key), self.tls_ca);
        config.insecure = self.insecure;
        config.blobs = self.blobs;
        config.collector = crate::traces::collector(|warning| tracing::warn!("{warning}"));
        config.blob_space = self.blob_space.unwrap_or(config.blob_space);
        let logs = &mut config.store_options;
        logs.log_bytes = self.log_space.unwrap_or(logs.log_bytes);
        logs.log_half = self.log_limit.map_or(logs.log_half, |limit| limit / 2);
        let settings = &mut config.settings;
        settings.lease_ttl = self.lease_ttl.unwrap_or(settings.lease_ttl);
        settings.disconnect_grace = self.disconnect_grace.unwrap_or(settings.disconnect_grace);
        settings.reconnect_grace = self.reconnect_grace.unwrap_or(settings.reconnect_grace);
        settings.stale_after = self.stale_after.unwrap_or(settings.stale_after);
        settings.retry_patience = self.retry_patience.unwrap_or(settings.retry_patience);
        settings.retain = self.retain.unwrap_or(settings.retain);
        settings.cache_retain = self.cache_retain.unwrap_or(settings.cache_retain);
        settings.max_unfinished = self.max_unfinished.unwrap_or(settings.max_unfinished);
        settings.max_unfinished_bytes = self.max_unfinished_bytes.unwrap_or(settings.max_unfinished_bytes);
        settings.tenant_share = self.tenant_share.unwrap_or(settings.tenant_share);
        config
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|addresses| addresses.min());
    found.ok_or("write it as HOST:PORT, like 127.0.0.1:7411")
}

fn percentage(text: &str) -> Result<u8, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (1..=100).contains(number)).ok_or("write a whole number from 1 to 100")
}

/// The usual 1,024 open files would hold a few hundred workers.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files, which bounds the number of workers");
    }
}

/// A connection's buffers are mostly never written, and in huge pages they would take memory all the same. Children
/// inherit this, so only a server does it, which has none.
fn do_without_huge_pages() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::debug!(%error, "cannot turn huge pages off");
    }
}

pub async fn run(arguments: Arguments) -> Exit {
    raise_descriptor_limit();
    do_without_huge_pages();
    let mut interrupts = Interrupts::catch()?;
    // A write past `ulimit -f` then fails, as on a full disk, instead of ending the process.
    let _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()));
    if arguments.store == embedded::STORE {
        embedded::Store::USUAL.create()?;
    }
    let folder = (!arguments.store.contains("://")).then(|| std::path::PathBuf::from(&arguments.store));
    let server = tokio::select! {
        server = Server::start(arguments.into_config()) => server?,
        _ = interrupts.next() => return Ok(ExitCode::SUCCESS),
    };
    folder.iter().for_each(|folder| embedded::mark_as_served(folder));
    note(format_args!("listening on {}", server.url()));
    tokio::select! {
        cause = server.failed() => return Err(Failure::failed(cause)),
        _ = interrupts.next() => {}
    }
    // Leaving at once loses nothing. It only makes a standby wait, as after a crash.
    tokio::select! {
        _ = server.shutdown() => Ok(ExitCode::SUCCESS),
        status = interrupts.next() => Ok(status),
    }
}
