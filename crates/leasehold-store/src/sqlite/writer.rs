//! The one thread that writes to a file, and the one that checkpoints it.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use super::file::{BUSY_TIMEOUT, File, io_error};
use crate::{Result, StoreError};

/// The most transactions that wait for the thread. Further callers wait to join them.
const QUEUE: usize = 64;

/// With this many pages of the WAL not yet copied, the background thread copies them. It is low
/// because a sync of blocks that the file already has is much quicker than one that makes it grow.
const COPY_PAGES: i64 = 512;
/// The WAL starts over only if all of it has been copied, and under steady writes the background
/// thread is always a little behind. So at this length the writer copies that remainder itself.
const FINISH_PAGES: i64 = 2048;
/// Readers that overlap without a break keep the WAL from starting over too. Each time it has grown
/// by this much the writer waits for them, for at most [`READER_PATIENCE`].
const WAIT_PAGES: i64 = 32_768;
const READER_PATIENCE: Duration = Duration::from_millis(250);

type Job = Box<dyn FnOnce(&mut Connection, &File) + Send>;

pub(super) struct Writer {
    pub file: File,
    running: Option<(mpsc::Sender<Job>, JoinHandle<()>)>,
}

impl Writer {
    pub fn start(file: File, mut connection: Connection) -> Result<Self> {
        let mut checkpoints = Checkpoints::start(&file)?;
        let (sender, mut jobs) = mpsc::channel::<Job>(QUEUE);
        let own = file.clone();
        let thread = spawn("store-writer", &file, move || {
            while let Some(job) = jobs.blocking_recv() {
                job(&mut connection, &own);
                if let Err(error) = checkpoints.tend(&connection) {
                    tracing::debug!(%error, "a checkpoint failed, and will be tried again");
                }
            }
            checkpoints.stop();
        })?;
        Ok(Self { file, running: Some((sender, thread)) })
    }

    /// Runs `work` in a transaction, and commits unless either of its results is an error.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction, &File) -> rusqlite::Result<Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.run(|connection, file| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction, file)?;
            if result.is_ok() {
                transaction.commit()?;
            }
            Ok(result)
        })
        .await
    }

    pub async fn empty_wal(&self) {
        if let Err(error) = self.run(|connection, _| empty_wal(connection).map(Ok)).await {
            tracing::debug!(%error, "a WAL cannot be emptied");
        }
    }

    /// Runs `work` on the thread.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection, &File) -> rusqlite::Result<Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let job: Job = Box::new(move |connection, file| {
            let _ = reply.send(work(connection, file).unwrap_or_else(|error| Err(file.error(error))));
        });
        let stopped = || StoreError::Unusable("the store's writer has stopped: restart the server".into());
        let (sender, _) = self.running.as_ref().ok_or_else(stopped)?;
        sender.send(job).await.map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())?
    }
}

/// Waits for the writes that have been accepted, so that none lands after the folder is unlocked.
impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn spawn(name: &str, file: &File, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    (std::thread::Builder::new().name(name.into()).spawn(work))
        .map_err(|error| io_error("start a thread for", &file.path, &error))
}

/// Copies the WAL into the file, mostly in the background.
struct Checkpoints {
    nudge: SyncSender<()>,
    thread: JoinHandle<()>,
    /// The length of the WAL at which the writer next waits for readers.
    wait_at: i64,
}

impl Checkpoints {
    fn start(file: &File) -> Result<Self> {
        let connection = file.writer()?;
        // With no room in the channel, a nudge is lost unless the thread is idle.
        let (nudge, nudged) = sync_channel(0);
        let thread = spawn("store-checkpoint", file, move || {
            for () in nudged {
                // What is left after an error falls to the writer, which reports it.
                let _ = checkpoint(&connection, "PASSIVE");
            }
        })?;
        Ok(Self { nudge, thread, wait_at: WAIT_PAGES })
    }

    /// Called by the writer after it has replied to a transaction.
    fn tend(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        let (pages, copied) = checkpoint(connection, "NOOP")?;
        if pages >= self.wait_at {
            self.wait_at = pages + WAIT_PAGES;
            impatient_checkpoint(connection, "RESTART")?;
        } else if pages >= FINISH_PAGES {
            checkpoint(connection, "PASSIVE")?;
        } else {
            self.wait_at = WAIT_PAGES;
            if pages - copied >= COPY_PAGES {
                let _ = self.nudge.try_send(());
            }
        }
        Ok(())
    }

    fn stop(self) {
        drop(self.nudge);
        let _ = self.thread.join();
    }
}

/// Copies the whole WAL into the file and gives its room back, unless a long read is in the way.
pub(super) fn empty_wal(connection: &Connection) -> rusqlite::Result<()> {
    impatient_checkpoint(connection, "TRUNCATE")
}

fn impatient_checkpoint(connection: &Connection, mode: &str) -> rusqlite::Result<()> {
    connection.busy_timeout(READER_PATIENCE)?;
    let result = checkpoint(connection, mode);
    connection.busy_timeout(BUSY_TIMEOUT)?;
    result.map(drop)
}

/// Returns the pages in the WAL, and how many of them have been copied.
fn checkpoint(connection: &Connection, mode: &str) -> rusqlite::Result<(i64, i64)> {
    let mut statement = connection.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
    statement.query_row([], |row| Ok((row.get(1)?, row.get(2)?)))
}
