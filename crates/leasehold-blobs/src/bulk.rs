//! The full blobs of large files, in a folder. They bypass the page cache, unless several readers want the same one.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use leasehold_model::Digest;
use leasehold_model::limits::BLOB_BYTES;
use tokio::task::spawn_blocking;

/// How many blobs are remembered as read, which stand for 64 GiB.
const REMEMBERED: usize = 16_384;

const _: () = assert!(BLOB_BYTES == leasehold_disk::Buffer::BYTES);

#[derive(Default)]
pub(crate) struct Bulk {
    read_once: Mutex<HashSet<u64>>,
    written: AtomicU64,
}

impl Bulk {
    /// Stores a blob durably, whole or not at all, and says whether it has.
    pub(crate) async fn write(&self, path: PathBuf, bytes: Bytes) -> bool {
        // A listing leaves out a name that ends in `#` and digits. Replicas share the folder, and may share a pid.
        let (now, count) =
            (leasehold_model::Timestamp::now().as_millis(), self.written.fetch_add(1, Relaxed));
        let unfinished = PathBuf::from(format!("{}#{now}{count}", path.display()));
        let store =
            move || put(&unfinished, &path, &bytes).inspect_err(|_| drop(fs::remove_file(&unfinished)));
        spawn_blocking(store).await.is_ok_and(|stored| stored.is_ok())
    }

    /// Gives a full blob that has not been read lately.
    pub(crate) async fn read(&self, path: PathBuf, digest: Digest) -> Option<Bytes> {
        {
            let mut read_once = self.read_once.lock().unwrap_or_else(PoisonError::into_inner);
            if read_once.len() == REMEMBERED {
                read_once.clear();
            }
            read_once.insert(digest.short()).then_some(())?;
        }
        spawn_blocking(move || leasehold_disk::read(&path, BLOB_BYTES)).await.ok()?.ok()
    }
}

/// It fails if the tenant has no folder yet, and leaves the making of that to the usual way.
fn put(unfinished: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let is_new = match fs::create_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
        made => made.map(|()| true)?,
    };
    leasehold_disk::write(unfinished, bytes)?.sync_all()?;
    fs::rename(unfinished, path)?;
    folder.ancestors().take(1 + usize::from(is_new)).try_for_each(|folder| File::open(folder)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_blob_is_stored_whole_and_only_its_first_reader_is_served() {
        let (folder, bulk) = (tempfile::tempdir().unwrap(), Bulk::default());
        let bytes = Bytes::from_iter((0..BLOB_BYTES).map(|at| (at % 251) as u8));
        let (path, digest) = (folder.path().join("ab/blob"), Digest::of(&bytes));
        assert!(bulk.write(path.clone(), bytes.clone()).await);
        assert_eq!(fs::read_dir(folder.path().join("ab")).unwrap().count(), 1);
        assert!(bulk.read(path.clone(), digest).await == Some(bytes.clone()));
        assert!(bulk.read(path, digest).await.is_none());
        assert!(!bulk.write(folder.path().join("no/tenant/blob"), bytes).await);
    }
}
