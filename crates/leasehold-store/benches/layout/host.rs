//! The database under test, and what it costs.

use std::path::Path;
use std::time::Duration;

use leasehold_testkit::Postgres;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

pub enum Host {
    Sqlite(TempDir),
    Postgres(Postgres),
}

impl Host {
    pub fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub fn postgres() -> Option<Self> {
        Postgres::start().map(Self::Postgres)
    }

    /// The location of an empty folder or database.
    pub fn new_store(&self) -> String {
        match self {
            Self::Sqlite(dir) => tempfile::tempdir_in(dir).unwrap().keep().display().to_string(),
            Self::Postgres(server) => server.create_database(),
        }
    }

    pub fn bytes(&self, location: &str) -> u64 {
        match self {
            Self::Sqlite(_) => Path::new(location).join("state.db").metadata().unwrap().len(),
            Self::Postgres(server) => {
                server.sql(location, "SELECT pg_database_size(current_database())").parse().unwrap()
            }
        }
    }

    /// The processor time of this process and of the database server so far. It needs Linux.
    pub fn cpu(&self) -> Duration {
        let server = match self {
            Self::Sqlite(_) => None,
            Self::Postgres(server) => Some(u64::from(server.pid())),
        };
        let ticks = |process: std::fs::DirEntry| {
            let pid: u64 = process.file_name().to_str()?.parse().ok()?;
            let stat = std::fs::read_to_string(process.path().join("stat")).ok()?;
            let fields = stat.rsplit_once(") ")?.1.split(' ');
            let fields: Vec<u64> = fields.map(|field| field.parse().unwrap_or(0)).collect();
            let (parent, own_and_reaped) = (fields[1], &fields[11..15]);
            let counted = pid == u64::from(std::process::id())
                || server.is_some_and(|server| [pid, parent].contains(&server));
            counted.then(|| own_and_reaped.iter().sum::<u64>())
        };
        Duration::from_millis(
            10 * std::fs::read_dir("/proc").unwrap().flatten().filter_map(ticks).sum::<u64>(),
        )
    }

    /// A connection whose snapshot keeps every dead row alive for as long as it is held.
    pub async fn hold_back_vacuum(&self, location: &str) -> Option<Client> {
        let Self::Postgres(_) = self else { return None };
        let (client, driver) = tokio_postgres::connect(location, NoTls).await.unwrap();
        tokio::spawn(driver);
        client
            .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
            .await
            .unwrap();
        Some(client)
    }
}
