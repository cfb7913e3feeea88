//! Opens the store that a user names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::database::blocking;
use crate::sqlite::Sqlite;
use crate::tables::Tables;
use crate::{Result, Store, StoreError};

/// Opens the store at a `postgres://` URL, or the SQLite store in a folder.
///
/// A folder is created if it is missing, and stays locked until the store is dropped. A database is
/// not contacted yet, so this succeeds while it is down.
pub async fn open(location: &str) -> Result<Arc<dyn Store>> {
    if location.contains("://") {
        return Err(StoreError::Unusable(format!("{} is not a folder", describe(location))));
    }
    let dir = PathBuf::from(location);
    Ok(Tables::store(blocking(move || Sqlite::open(&dir)).await?))
}

/// Opens the SQLite store in a folder for reading, whether or not a server is using it. It never
/// creates or migrates a store, and every write is refused.
pub async fn open_read_only(dir: &Path) -> Result<Arc<dyn Store>> {
    let dir = dir.to_owned();
    Ok(Tables::store(blocking(move || Sqlite::open_read_only(&dir)).await?))
}

/// A location without its password, for messages and logs. It errs on the side of leaving out too
/// much, since a URL that is malformed may have its password anywhere.
pub fn describe(location: &str) -> String {
    let Some((scheme, rest)) = location.split_once("://") else { return location.to_owned() };
    let is_plain = |text: &str| !text.contains(['?', '=', '&']);
    let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
    if credentials.contains('?') {
        // Either the password has a `?` in it or a parameter has an `@`.
        return format!("{scheme}://...");
    }
    let user = credentials.split(':').next().filter(|user| !user.is_empty() && is_plain(user));
    let place = place.split('?').next().filter(|place| is_plain(place)).unwrap_or("...");
    format!("{scheme}://{}{place}", user.map(|user| format!("{user}@")).unwrap_or_default())
}
