//! The lock that keeps a second server out of a folder.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use super::file::io_error;
use crate::{Result, StoreError};

/// A server that has been killed holds its lock until the system has torn it down.
const PATIENCE: Duration = Duration::from_millis(1500);
const RETRY: Duration = Duration::from_millis(10);

/// Its descriptor closes on `exec`, so no command inherits it.
pub(super) struct FolderLock(File);

impl FolderLock {
    /// Creates the folder if it is missing, and locks it. This blocks.
    pub fn take(dir: &Path) -> Result<Self> {
        (DirBuilder::new().recursive(true).mode(0o700).create(dir))
            .map_err(|error| io_error("create the folder", dir, &error))?;
        let path = dir.join("lock");
        let file = (OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&path))
            .map_err(|error| io_error("open", &path, &error))?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => return Err(io_error("lock", &path, &error)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(RETRY),
                Err(TryLockError::WouldBlock) => {
                    return Err(StoreError::Unusable(format!(
                        "another server is using the store {}: stop it, or choose another folder. \
                         Several servers can share only a PostgreSQL store",
                        dir.display()
                    )));
                }
            }
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough while a child is between `fork` and `exec`.
        let _ = self.0.unlock();
    }
}
