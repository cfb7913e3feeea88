//! What only the holder of the folder's lock does: write, and make room when the disk is full.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use leasehold_record::Epoch;
use rusqlite::Transaction;

use super::disk::{Disk, Extent};
use super::file::File;
use super::lock::FolderLock;
use super::presence::Presence;
use super::writer::Writer;
use super::{logs, statements};
use crate::database::{LogWrite, Write};
use crate::{Result, StoreError};

/// The least that the logs give back at a time.
const GIVE_BACK_BYTES: u64 = 2 << 20;

pub(super) struct Owner {
    pub state: Writer,
    pub logs: Writer,
    pub disk: Arc<Disk>,
    pub presence: Presence,
    /// No other process can change the seat, so a beat needs no disk.
    pub seat: Mutex<Occupant>,
    /// Last, so that it is released once the writers have stopped.
    pub _lock: FolderLock,
}

pub(super) struct Occupant {
    pub epoch: Epoch,
    pub url: Option<String>,
}

/// What a transaction may do to get room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// It adds about this many bytes, for which logs are dropped.
    Adding(usize),
    /// It deletes, or leads to that, and so gets the reserve before any log is dropped.
    Freeing,
}

impl Owner {
    pub fn seat(&self) -> MutexGuard<'_, Occupant> {
        self.seat.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn register(&self, seen: Epoch, url: &str) -> Result<Epoch> {
        let epoch = Epoch(seen.0 + 1);
        {
            let mut seat = self.seat();
            if seat.epoch != seen {
                return Err(StoreError::Deposed);
            }
            // If the commit fails, this epoch is skipped. Memory is never behind the disk, whatever
            // becomes of the commit or of the caller.
            *seat = Occupant { epoch, url: Some(url.to_owned()) };
        }
        self.transact(&self.state, Need::Freeing, move |transaction, _| {
            transaction.execute("UPDATE seat SET epoch = max(epoch, ?1)", [epoch.0.cast_signed()])?;
            Ok(Ok(epoch))
        })
        .await
    }

    pub async fn write(&self, epoch: Epoch, write: Write) -> Result<()> {
        let need = if write.frees_room { Need::Freeing } else { Need::Adding(write.bytes) };
        let disk = Arc::clone(&self.disk);
        self.transact(&self.state, need, move |transaction, file| {
            let space = disk.space();
            disk.keep_reserve(space);
            if write.frees_room || space.is_plenty_for(write.bytes) {
                return statements::write(transaction, epoch, &write);
            }
            let before = Extent::of(transaction)?;
            let written = statements::write(transaction, epoch, &write)?;
            let after = Extent::of(transaction)?;
            // New pages take room twice: in the WAL, and then in the file.
            let grown = after.total.saturating_sub(before.total);
            let lacks_room = grown > 0 && space.free < grown + after.owed(file) + space.kept_from_state();
            Ok(if lacks_room { written.and(Err(file.full())) } else { written })
        })
        .await
    }

    pub async fn append_log(&self, write: LogWrite) -> Result<()> {
        let (disk, bytes) = (Arc::clone(&self.disk), write.data.len());
        self.transact(&self.logs, Need::Adding(bytes), move |transaction, file| {
            let space = disk.space();
            let keep = space.is_plenty_for(bytes) || logs::find_room(transaction, file, space, bytes)?;
            logs::append(transaction, &write, keep).map(Ok)
        })
        .await
    }

    /// Runs a transaction, and again for as long as it finds the disk full and more room can be made.
    pub async fn transact<T: Send + 'static>(
        &self,
        writer: &Writer,
        need: Need,
        work: impl Fn(&Transaction, &File) -> rusqlite::Result<Result<T>> + Send + Sync + 'static,
    ) -> Result<T> {
        let (work, mut is_first) = (Arc::new(work), true);
        loop {
            let work = Arc::clone(&work);
            let result = writer.transact(move |transaction, file| work(transaction, file)).await;
            // Afterwards, so that what is acknowledged was in the folder when it had been synced.
            self.presence.check()?;
            // After this error, and no other, it is certain that nothing was written.
            if !result.as_ref().is_err_and(|error| *error == writer.file.full()) {
                return result;
            }
            self.empty_wals().await;
            if !std::mem::take(&mut is_first) {
                if !self.make_room(need).await {
                    return result;
                }
                self.empty_wals().await;
            }
        }
    }

    async fn empty_wals(&self) {
        // The logs' first: the room that it gives may be what the state's needs.
        self.logs.empty_wal().await;
        self.state.empty_wal().await;
    }

    /// Says whether that has got anywhere.
    async fn make_room(&self, need: Need) -> bool {
        if need == Need::Freeing && self.disk.release_reserve() {
            return true;
        }
        let bytes = GIVE_BACK_BYTES + if let Need::Adding(bytes) = need { bytes as u64 } else { 0 };
        let disk = Arc::clone(&self.disk);
        match self.logs.run(move |connection, _| logs::give_back(connection, &disk, bytes).map(Ok)).await {
            Ok(given) => given,
            Err(error) => error == self.logs.file.full() && self.disk.release_reserve(),
        }
    }
}
