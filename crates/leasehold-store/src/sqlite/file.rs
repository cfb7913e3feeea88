//! One SQLite file: opening it, migrating it, and putting its errors into words.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::database::{damaged, too_new};
use crate::{Result, StoreError};

/// Marks a file as ours: "Leas" in ASCII.
const APPLICATION_ID: i64 = 0x4c65_6173;
/// How long a connection waits for a lock that another process holds.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// What a file is for.
pub(super) struct Schema {
    pub name: &'static str,
    /// The script at position N takes the file from version N to the next.
    migrations: &'static [&'static str],
    synchronous: &'static str,
    /// `INCREMENTAL` lets a file give its unused pages back to the disk. It is set when the file is made.
    auto_vacuum: &'static str,
}

/// Everything but the logs.
pub(super) const STATE: Schema = Schema {
    name: "state.db",
    migrations: &[include_str!("../../schema/sqlite/0001.sql"), include_str!("../../schema/sqlite/0002.sql")],
    synchronous: "FULL",
    auto_vacuum: "NONE",
};

/// The logs. A power cut may lose their last lines, but cannot damage the file.
pub(super) const LOGS: Schema = Schema {
    name: "logs.db",
    migrations: &[
        include_str!("../../schema/sqlite-logs/0001.sql"),
        include_str!("../../schema/sqlite-logs/0002.sql"),
    ],
    synchronous: "NORMAL",
    auto_vacuum: "INCREMENTAL",
};

#[derive(Clone)]
pub(super) struct File {
    pub path: PathBuf,
    pub schema: &'static Schema,
}

impl File {
    pub fn new(dir: &Path, schema: &'static Schema) -> Self {
        Self { path: dir.join(schema.name), schema }
    }

    /// Opens the file, which must exist, with a page cache of this size.
    fn connect(&self, access: OpenFlags, cache_kib: i64) -> Result<Connection> {
        let connect = || {
            let connection = Connection::open_with_flags_and_vfs(
                &self.path,
                access | OpenFlags::SQLITE_OPEN_NO_MUTEX,
                super::vfs::name(),
            )?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.set_prepared_statement_cache_capacity(80);
            connection.pragma_update(None, "cache_size", -cache_kib)?;
            Ok(connection)
        };
        connect().map_err(|error| self.error(error))
    }

    pub fn reader(&self) -> Result<Connection> {
        self.connect(OpenFlags::SQLITE_OPEN_READ_ONLY, 2 * 1024)
    }

    pub fn writer(&self) -> Result<Connection> {
        let connection = self.connect(OpenFlags::SQLITE_OPEN_READ_WRITE, 8 * 1024)?;
        if self.path.metadata().is_ok_and(|file| file.len() == 0) {
            connection
                .pragma_update(None, "auto_vacuum", self.schema.auto_vacuum)
                .map_err(|error| self.error(error))?;
        }
        // Without `fullfsync`, macOS does not flush the drive's cache. Other systems ignore it.
        let pragmas = format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = {}; PRAGMA fullfsync = ON;
             PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY",
            self.schema.synchronous
        );
        connection.execute_batch(&pragmas).map_err(|error| self.error(error))?;
        Ok(connection)
    }

    /// The schema version, found without changing the file. 0 if there is no schema yet.
    pub fn version(&self) -> Result<usize> {
        if !self.path.exists() {
            return Ok(0);
        }
        let sql =
            "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
        let found = self.reader()?.query_row(sql, [], |row| <(i64, i64, i64)>::try_from(row));
        let (path, known) = (self.path.display().to_string(), self.schema.migrations.len());
        match found.map_err(|error| self.error(error))? {
            (0, 0, 0) => Ok(0),
            (APPLICATION_ID, version, _) => (usize::try_from(version).ok())
                .filter(|&version| version <= known)
                .ok_or_else(|| too_new(&path, version, known)),
            _ => {
                Err(StoreError::Unusable(format!("{path} belongs to another program: choose another folder")))
            }
        }
    }

    /// A reader that finds the tables of this version, even in an older file that nobody has migrated.
    ///
    /// So far migrations only add tables, and empty ones in memory stand in for those.
    pub fn current_reader(&self) -> Result<Connection> {
        let connection = self.reader()?;
        let stand_in = || {
            let version: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            for script in self.schema.migrations.iter().skip(version as usize) {
                let script = script.replace("CREATE TABLE", "CREATE TEMP TABLE");
                connection.execute_batch(&format!("PRAGMA temp_store = MEMORY; {script}"))?;
            }
            Ok(())
        };
        stand_in().map_err(|error| self.error(error))?;
        Ok(connection)
    }

    /// Creates the file if need be, and brings it up to date from `version`. The caller holds the lock.
    pub fn migrate(&self, version: usize) -> Result<Connection> {
        // SQLite would let everyone read it, and gives its side files the mode of this one. Only a new
        // file is opened: closing a descriptor drops the locks that this process has on the file.
        if !self.path.exists() {
            (OpenOptions::new().write(true).create_new(true).mode(0o600).open(&self.path))
                .map_err(|error| io_error("create", &self.path, &error))?;
        }
        let connection = self.writer()?;
        for (done, script) in self.schema.migrations.iter().enumerate().skip(version) {
            let version = done + 1;
            let script = format!(
                "BEGIN IMMEDIATE; {script}
                 PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}; COMMIT"
            );
            connection.execute_batch(&script).map_err(|error| self.error(error))?;
        }
        Ok(connection)
    }

    pub fn full(&self) -> StoreError {
        StoreError::Unavailable(format!(
            "the disk that holds {} is full: free some space",
            self.path.display()
        ))
    }

    pub fn error(&self, error: rusqlite::Error) -> StoreError {
        let path = self.path.display();
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => self.full(),
            Some(ErrorCode::SystemIoFailure) => StoreError::Unavailable(format!(
                "cannot use {path}: {error}. The disk may be full or failing"
            )),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                damaged(format_args!("{path}: {error}"))
            }
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                StoreError::Unusable(format!("cannot write to {path}: check its owner and permissions"))
            }
            _ => StoreError::Unavailable(format!("cannot use {path}: {error}")),
        }
    }
}

pub(super) fn io_error(verb: &str, path: &Path, error: &std::io::Error) -> StoreError {
    let message = format!("cannot {verb} {}: {error}", path.display());
    match error.kind() {
        std::io::ErrorKind::StorageFull => StoreError::Unavailable(message),
        _ => StoreError::Unusable(message),
    }
}
