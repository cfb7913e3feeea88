//! Where a server keeps blobs: a folder or an S3 bucket. It decides nothing.
//!
//! | object | holds |
//! |---|---|
//! | `live/SPACE/XX/HASH` | A blob. `XX` is the start of its hash |
//! | `trash/SPACE/XX/HASH` | A blob that a sweep has found unnamed, until the next sweep |
//! | `swept.json` | What the last sweep has counted |
//!
//! Anything else in the same place is left alone.
//!
//! This crate is a part of Leasehold and has no stable API of its own.

mod backup;
mod bulk;
mod location;
mod name;

use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use leasehold_model::Timestamp;
use leasehold_model::limits::BLOB_BYTES;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::sync::Semaphore;

pub use self::backup::copy_folder;
pub use self::name::{Name, Space};

const MARKER: &str = "swept.json";
/// A folder's disk keeps this much free, or a tenth if it is small. The store may be on it, and must go on committing.
const KEPT_FREE_BYTES: u64 = 512 << 20;
/// Each look into a folder takes a thread, which holds on to memory for as long as any other work keeps it alive.
const LOOKS_INTO_FOLDER: usize = 4;

/// Why the blobs' place did not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum BlobError {
    /// Its disk is full.
    #[error("the disk that has the server's --blobs is full")]
    Full,
    /// Anything else. It may work later.
    #[error("{0}")]
    Failed(String),
}

impl From<object_store::Error> for BlobError {
    fn from(error: object_store::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let is_full = causes.filter_map(|cause| cause.downcast_ref()).any(is_for_lack_of_room);
        if is_full { Self::Full } else { Self::Failed(error.to_string()) }
    }
}

fn is_for_lack_of_room(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

type Result<T, E = BlobError> = std::result::Result<T, E>;

/// One of the two places in which a blob can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// Where it is stored.
    Live,
    /// Where a sweep puts it before it is deleted.
    Trash,
}

impl Area {
    const fn as_str(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Trash => "trash",
        }
    }
}

/// A blob as a listing has it.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    /// Its name.
    pub name: Name,
    /// Its size.
    pub bytes: u64,
    /// When it was last written, by the clock of the place.
    pub written_at: Timestamp,
}

/// Some bytes of a blob.
pub struct Stretch {
    /// The bytes.
    pub bytes: Bytes,
    /// The size of the whole blob.
    pub size: u64,
}

/// The blobs of all tenants. A clone is another handle on the same place.
#[derive(Clone)]
pub struct Blobs {
    objects: Arc<dyn ObjectStore>,
    prefix: Path,
    /// Present if they are in a folder.
    folder: Option<PathBuf>,
    /// Turns to ask for a blob's size.
    looks: Arc<Semaphore>,
    bulk: Arc<bulk::Bulk>,
}

fn unless_absent<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => Ok(Some(result?)),
    }
}

impl Blobs {
    fn path(&self, area: Area, Name { space, digest }: Name) -> Path {
        let hash = digest.to_string();
        let within = [area.as_str(), &space.to_string(), &hash[..2], &hash];
        within.into_iter().fold(self.prefix.clone(), Path::join)
    }

    /// The file of a blob that is stored, if they are in a folder.
    fn file(&self, Name { space, digest }: Name) -> Option<PathBuf> {
        let hash = digest.to_string();
        Some(
            self.folder
                .as_ref()?
                .join(Area::Live.as_str())
                .join(space.to_string())
                .join(&hash[..2])
                .join(&hash),
        )
    }

    fn make_folder(&self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        location::make_private(folder).map_err(|error| {
            if is_for_lack_of_room(&error) {
                return BlobError::Full;
            }
            BlobError::Failed(format!("cannot make the folder {}: {error}", folder.display()))
        })
    }

    /// The size of a blob that is stored, and not in the trash.
    pub async fn size(&self, name: Name) -> Result<Option<u64>> {
        let _turn = self.looks.acquire().await;
        Ok(unless_absent(self.objects.head(&self.path(Area::Live, name)).await)?.map(|meta| meta.size))
    }

    /// A blob, or as much as it has of a range that starts inside it. It is found in the trash too.
    pub async fn read(&self, name: Name, range: Option<Range<u64>>) -> Result<Option<Stretch>> {
        if range == Some(0..BLOB_BYTES as u64)
            && let Some(file) = self.file(name)
            && let Some(bytes) = self.bulk.read(file, name.digest).await
        {
            return Ok(Some(Stretch { size: bytes.len() as u64, bytes }));
        }
        // A sweep may bring it back from the trash between the first two.
        for area in [Area::Live, Area::Trash, Area::Live] {
            let options = GetOptions::new().with_range(range.clone());
            if let Some(found) = unless_absent(self.objects.get_opts(&self.path(area, name), options).await)?
            {
                return Ok(Some(Stretch { size: found.meta.size, bytes: found.bytes().await? }));
            }
        }
        Ok(None)
    }

    /// Stores a blob durably, whole or not at all. The caller has checked its hash.
    pub async fn write(&self, name: Name, bytes: Bytes) -> Result<()> {
        if self.folder.as_deref().is_some_and(|folder| !has_room(folder, bytes.len() as u64)) {
            return Err(BlobError::Full);
        }
        self.make_folder()?;
        if bytes.len() == BLOB_BYTES
            && let Some(file) = self.file(name)
            && self.bulk.write(file, bytes.clone()).await
        {
            return Ok(());
        }
        Ok(self.objects.put(&self.path(Area::Live, name), bytes.into()).await.map(drop)?)
    }

    /// Moves a blob from one area to the other, if it is there.
    pub async fn transfer(&self, name: Name, from: Area, to: Area) -> Result<()> {
        unless_absent(self.objects.rename(&self.path(from, name), &self.path(to, name)).await).map(drop)
    }

    /// Deletes a blob from an area, if it is there.
    pub async fn delete(&self, area: Area, name: Name) -> Result<()> {
        unless_absent(self.objects.delete(&self.path(area, name)).await).map(drop)
    }

    /// The blobs of an area, in any order.
    pub fn list(&self, area: Area) -> BoxStream<'static, Result<Listed>> {
        let this = self.clone();
        let read = move |meta: ObjectMeta| {
            let mut parts = Vec::from_iter(meta.location.parts()).into_iter().rev();
            let (digest, space) =
                (parts.next()?.as_ref().parse().ok()?, parts.nth(1)?.as_ref().parse().ok()?);
            let (name, written_at) =
                (Name { space, digest }, Timestamp::from_millis(meta.last_modified.timestamp_millis()));
            (this.path(area, name) == meta.location).then_some(Listed { name, bytes: meta.size, written_at })
        };
        let all = self.objects.list(Some(&self.prefix.clone().join(area.as_str())));
        all.map_ok(move |meta| stream::iter(read(meta).map(Ok))).err_into::<BlobError>().try_flatten().boxed()
    }

    /// What the last sweep has left for the next server.
    pub async fn read_marker(&self) -> Result<Option<Bytes>> {
        match unless_absent(self.objects.get(&self.prefix.clone().join(MARKER)).await)? {
            Some(found) => Ok(Some(found.bytes().await?)),
            None => Ok(None),
        }
    }

    /// Replaces that.
    pub async fn write_marker(&self, bytes: Vec<u8>) -> Result<()> {
        self.make_folder()?;
        Ok(self.objects.put(&self.prefix.clone().join(MARKER), bytes.into()).await.map(drop)?)
    }
}

/// The folder is made with its first blob, so until then its parent speaks for it.
fn has_room(folder: &std::path::Path, bytes: u64) -> bool {
    folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok()).is_none_or(|disk| {
        let [free, all] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
        // Some file systems in user space give no size at all.
        all == 0 || free >= bytes + KEPT_FREE_BYTES.min(all / 10)
    })
}
