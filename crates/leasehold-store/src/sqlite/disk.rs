//! The room on the store's disk, and who may take it.
//!
//! Deleting needs room too, since every change goes through a WAL first. So the files stop growing before the
//! disk is full: the logs first, and then the state. Against another program that fills it there is a reserve.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::Connection;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::file::File;

const MIB: u64 = 1 << 20;
/// With this much free, and four times what is being written, nothing needs a closer look.
const PLENTY: u64 = 512 * MIB;

pub(super) struct Disk {
    dir: PathBuf,
    has_reserve: AtomicBool,
}

/// A disk's bytes.
#[derive(Clone, Copy)]
pub(super) struct Space {
    size: u64,
    pub free: u64,
}

impl Space {
    /// What the growth of `state.db` leaves free, for the WALs.
    pub fn kept_from_state(self) -> u64 {
        (self.size / 8).clamp(MIB, 32 * MIB)
    }

    /// What the growth of `logs.db` leaves free.
    pub fn kept_from_logs(self) -> u64 {
        (self.size / 4).clamp(2 * MIB, 128 * MIB)
    }

    fn reserve(self) -> u64 {
        (self.size / 16).min(4 * MIB)
    }

    pub const fn is_plenty_for(self, bytes: usize) -> bool {
        self.free > PLENTY + 4 * bytes as u64
    }
}

impl Disk {
    /// The caller holds the folder's lock.
    pub fn new(dir: &Path) -> Self {
        let disk = Self { dir: dir.to_owned(), has_reserve: AtomicBool::new(false) };
        disk.has_reserve.store(disk.reserve().metadata().is_ok_and(|file| file.len() > 0), Ordering::Relaxed);
        // Even opening a file needs room, for the index of its WAL.
        if disk.space().free < MIB {
            disk.release_reserve();
        }
        disk
    }

    fn reserve(&self) -> PathBuf {
        self.dir.join("reserve")
    }

    /// A file system that does not say is taken to have room.
    pub fn space(&self) -> Space {
        match statvfs(&self.dir) {
            Ok(disk) if disk.f_blocks > 0 => Space {
                size: disk.f_blocks.saturating_mul(disk.f_frsize),
                free: disk.f_bavail.saturating_mul(disk.f_frsize),
            },
            _ => Space { size: u64::MAX, free: u64::MAX },
        }
    }

    /// Makes the reserve if it is missing and can be spared. The store works without it.
    pub fn keep_reserve(&self, space: Space) {
        if space.free >= space.kept_from_state() + 2 * space.reserve()
            && !self.has_reserve.swap(true, Ordering::Relaxed)
        {
            let made = (OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(self.reserve()))
            .and_then(|file| Ok(fallocate(file, FallocateFlags::empty(), 0, space.reserve())?));
            if let Err(error) = made {
                tracing::debug!(%error, "there is no reserve for a full disk");
            }
        }
    }

    /// Says whether there was one.
    pub fn release_reserve(&self) -> bool {
        self.has_reserve.swap(false, Ordering::Relaxed) && fs::remove_file(self.reserve()).is_ok()
    }
}

/// The bytes of a database, as the current transaction sees it.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub total: u64,
    /// Those of its pages that are free for reuse.
    pub unused: u64,
}

impl Extent {
    pub fn of(connection: &Connection) -> rusqlite::Result<Self> {
        let pragma =
            |name| connection.pragma_query_value(None, name, |row| row.get(0)).map(i64::cast_unsigned);
        let page = pragma("page_size")?;
        Ok(Self { total: pragma("page_count")? * page, unused: pragma("freelist_count")? * page })
    }

    /// How much the file has yet to grow when its WAL is copied into it.
    pub fn owed(self, file: &File) -> u64 {
        self.total.saturating_sub(file.path.metadata().map_or(0, |file| file.len()))
    }
}
