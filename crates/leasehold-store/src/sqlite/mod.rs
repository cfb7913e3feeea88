//! The embedded database: a folder with one SQLite file for the state and one for the logs.

mod backup;
mod disk;
mod file;
mod lock;
mod logs;
mod owner;
mod presence;
mod readers;
mod statements;
mod vfs;
mod writer;

use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use leasehold_record::{Epoch, Seat};

pub use self::backup::backup;
use self::disk::Disk;
use self::file::{File, LOGS, STATE, io_error};
use self::lock::FolderLock;
use self::owner::{Need, Occupant, Owner};
use self::presence::Presence;
use self::readers::Readers;
use self::writer::Writer;
use crate::database::{Answer, DATA_TIMEOUT, Database, ENGINE_CONNECTIONS, Lane, LogWrite, Reading, Write};
use crate::{Result, StoreError};

/// The most reads of clients at once, and again of logs.
const CLIENT_READERS: usize = 4;

pub(crate) struct Sqlite {
    commits: Arc<Readers>,
    engine: Arc<Readers>,
    clients: Arc<Readers>,
    logs: Arc<Readers>,
    /// After the readers, so that it closes last and can clear away the WAL.
    owner: Option<Owner>,
}

impl Sqlite {
    /// Locks the folder, and creates or migrates its files. This blocks.
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = &std::path::absolute(dir).map_err(|error| io_error("use the folder", dir, &error))?;
        let lock = FolderLock::take(dir)?;
        let disk = Arc::new(Disk::new(dir));
        let (state, logs) = (File::new(dir, &STATE), File::new(dir, &LOGS));
        presence::refuse_lone_wal(dir)?;
        // Neither is touched unless both are of a known version.
        let (state_version, logs_version) = (state.version()?, logs.version()?);
        if state_version == 0 {
            presence::refuse_unless_new(dir)?;
        }
        let connection = state.migrate(state_version)?;
        let logs_writer = Writer::start(logs.clone(), logs.migrate(logs_version)?)?;
        if state_version == 0 {
            // The folder may be new too, and its name is kept by its parent.
            for folder in dir.ancestors().take(2).filter_map(|folder| std::fs::File::open(folder).ok()) {
                let _ = folder.sync_all();
            }
        }
        let epoch = statements::epoch(&connection).map_err(|error| state.error(error))?;
        disk.keep_reserve(disk.space());
        let owner = Owner {
            state: Writer::start(state.clone(), connection)?,
            logs: logs_writer,
            disk,
            presence: Presence::of(dir)?,
            seat: Mutex::new(Occupant { epoch, url: None }),
            _lock: lock,
        };
        Ok(Self::new(state, logs, Some(owner)))
    }

    /// This blocks.
    pub fn open_read_only(dir: &Path) -> Result<Self> {
        let [state, logs] = existing_files(dir)?;
        Ok(Self::new(state, logs, None))
    }

    fn new(state: File, logs: File, owner: Option<Owner>) -> Self {
        Self {
            commits: Readers::new(state.clone(), 2),
            engine: Readers::new(state.clone(), ENGINE_CONNECTIONS),
            clients: Readers::new(state, CLIENT_READERS),
            logs: Readers::new(logs, CLIENT_READERS),
            owner,
        }
    }

    fn owner(&self) -> Result<&Owner> {
        self.owner.as_ref().ok_or_else(|| StoreError::Unusable("the store is open for reading only".into()))
    }
}

/// The state and the logs of the store in `dir`, which must be there.
fn existing_files(dir: &Path) -> Result<[File; 2]> {
    let absolute = std::path::absolute(dir).map_err(|error| io_error("use the folder", dir, &error))?;
    let files = [File::new(&absolute, &STATE), File::new(&absolute, &LOGS)];
    for file in &files {
        file.path.try_exists().map_err(|error| io_error("read", &file.path, &error))?;
        if file.version()? == 0 {
            return Err(StoreError::Unusable(format!("there is no store in {}", dir.display())));
        }
    }
    Ok(files)
}

async fn bounded<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(DATA_TIMEOUT, call).await.unwrap_or_else(|_| {
        let seconds = DATA_TIMEOUT.as_secs();
        Err(StoreError::Unavailable(format!("the store's disk has not answered for {seconds} s")))
    })
}

#[async_trait]
impl Database for Sqlite {
    async fn observe(&self, url: &str) -> Result<Seat> {
        let mut seat = self.owner()?.seat();
        seat.url = Some(url.to_owned());
        Ok(Seat { epoch: seat.epoch, beat: 0, url: None })
    }

    async fn register(&self, seen: &Seat, url: &str) -> Result<Epoch> {
        bounded(self.owner()?.register(seen.epoch, url)).await
    }

    async fn beat(&self, epoch: Epoch) -> Result<()> {
        self.owner()?.presence.check()?;
        if self.owner()?.seat().epoch == epoch { Ok(()) } else { Err(StoreError::Deposed) }
    }

    async fn resign(&self, _: Option<Epoch>, url: &str) -> Result<()> {
        self.owner()?.seat().url.take_if(|known| known == url);
        Ok(())
    }

    async fn servers(&self) -> Result<Vec<String>> {
        Ok(self.owner.iter().filter_map(|owner| owner.seat().url.clone()).collect())
    }

    async fn write(&self, _: Lane, epoch: Epoch, write: Write) -> Result<()> {
        bounded(self.owner()?.write(epoch, write)).await
    }

    async fn run_on_state(&self, lane: Lane, reading: Reading) -> Result<Answer> {
        let readers = match lane {
            Lane::Commits => &self.commits,
            Lane::Engine => &self.engine,
            Lane::Clients => &self.clients,
        };
        bounded(readers.read(reading)).await
    }

    async fn run_on_logs(&self, reading: Reading) -> Result<Answer> {
        bounded(self.logs.read(reading)).await
    }

    async fn append_log(&self, write: LogWrite) -> Result<()> {
        bounded(self.owner()?.append_log(write)).await
    }

    async fn drop_logs(&self, seqs: Vec<u64>, most: u64) -> Result<u64> {
        let owner = self.owner()?;
        bounded(owner.transact(&owner.logs, Need::Freeing, move |transaction, _| {
            logs::drop_of_tasks(transaction, &seqs, most).map(Ok)
        }))
        .await
    }

    async fn log_bytes(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        <dyn Database>::read_logs(self, move |snapshot| snapshot.query_one(sql)?.bits()).await
    }

    async fn drop_oldest_logs(&self, bytes: u64, most: u64) -> Result<u64> {
        let owner = self.owner()?;
        bounded(owner.transact(&owner.logs, Need::Freeing, move |transaction, _| {
            logs::drop_oldest(transaction, bytes, most).map(Ok)
        }))
        .await
    }
}
