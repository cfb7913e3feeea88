//! Opens the store that a user names.

use std::path::Path;
use std::sync::Arc;

use leasehold_model::limits::LOG_HALF_BYTES;

use crate::database::blocking;
use crate::postgres::Postgres;
use crate::sqlite::Sqlite;
use crate::tables::Tables;
use crate::{Result, Store, StoreError};

/// The bound on all logs together, unless [`Options`] says otherwise.
pub const DEFAULT_LOG_BYTES: u64 = 10 << 30;

/// How a store is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Roughly the most bytes that all logs together may take. Past that, the oldest are dropped.
    pub log_bytes: u64,
    /// The bytes that are kept of the start of one attempt's log, and again of its end.
    pub log_half: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { log_bytes: DEFAULT_LOG_BYTES, log_half: LOG_HALF_BYTES }
    }
}

/// Opens the store at a `postgres://` URL, or the SQLite store in a folder.
///
/// A folder is created if it is missing, and stays locked until the store is dropped. A database is
/// not contacted yet, so this succeeds while it is down.
pub async fn open(location: &str) -> Result<Arc<dyn Store>> {
    open_with(location, Options::default()).await
}

/// Like [`open`], with other options than the default.
pub async fn open_with(location: &str, options: Options) -> Result<Arc<dyn Store>> {
    let location = location.to_owned();
    blocking(move || match location.split_once("://") {
        Some(("postgres" | "postgresql", _)) => {
            Postgres::open(&location).map(|database| Tables::store(database, options))
        }
        None if !location.is_empty() && !is_mistyped_url(&location) => {
            Sqlite::open(Path::new(&location)).map(|database| Tables::store(database, options))
        }
        _ => Err(StoreError::Unusable(format!(
            "the store {:?} is neither a folder nor a URL like postgres://USER@HOST/DATABASE",
            describe(&location)
        ))),
    })
    .await
}

/// Whether this was meant for a database, and so must not become the name of a folder.
fn is_mistyped_url(location: &str) -> bool {
    ["postgres:", "postgresql:", "host="].iter().any(|start| location.starts_with(start))
        || location.contains("password=")
}

/// Opens the SQLite store in a folder for reading, whether or not a server is using it. It never
/// creates or migrates a store, and every write is refused.
pub async fn open_read_only(dir: &Path) -> Result<Arc<dyn Store>> {
    let dir = dir.to_owned();
    // What was kept of a log was for its writer to say.
    let options = Options { log_half: u64::MAX, ..Options::default() };
    Ok(Tables::store(blocking(move || Sqlite::open_read_only(&dir)).await?, options))
}

/// A location without its password, for messages and logs. It errs on the side of leaving out too
/// much, since a URL that is malformed may have its password anywhere.
pub fn describe(location: &str) -> String {
    let Some((scheme, rest)) = location.split_once("://") else {
        return if is_mistyped_url(location) { "...".into() } else { location.to_owned() };
    };
    let is_plain = |text: &str| !text.contains(['?', '=', '&']);
    let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    if credentials.contains('?') {
        // Either the password has a `?` in it or a parameter has an `@`.
        return format!("{scheme}://...");
    }
    let user = credentials.split(':').next().filter(|user| !user.is_empty() && is_plain(user));
    // Without its `@`, a password looks like a port.
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    let has_ports = |place: &str| {
        let mut hosts = place.split('/').next().unwrap_or_default().split(',');
        hosts.all(|host| host.ends_with(']') || host.rsplit_once(':').is_none_or(|(_, port)| is_port(port)))
    };
    let place = place.split('?').next().filter(|place| is_plain(place) && has_ports(place)).unwrap_or("...");
    format!("{scheme}://{}{place}", user.map(|user| format!("{user}@")).unwrap_or_default())
}
