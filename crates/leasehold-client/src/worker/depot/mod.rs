//! Where a worker keeps files, under `files` in its folder. Nothing is made there until a task has some.
//!
//! | folder | holds |
//! |---|---|
//! | `work/` | The fresh folder of each running attempt. Its files are copies, so it cannot spoil the cache. |
//! | `outbox/` | What attempts have kept or saved, until a server has it. |
//! | `cache/` | Blobs that have been fetched or sent, for each tenant apart. It may be deleted at any time. |

mod cache;
pub(super) mod deliveries;
pub(super) mod outbox;
mod unit;
pub(super) mod workspace;

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use leasehold_model::{DEFAULT_NAME, Digest, Token, WorkerId};
use leasehold_wire::Files;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use self::cache::Cache;
use self::outbox::Outbox;
use crate::files::{
    BLOBS_AT_ONCE, Courier, Lanes, Owner, Stock, Supply, Tally, Writing, blocking, layers, unpack, unwritable,
};
use crate::link::Link;
use crate::{Client, Error};

/// The cache takes none of the last bytes of a disk.
const SPARE_BYTES: u64 = 1 << 30;
/// A larger tree bypasses the page cache, which it would otherwise fill twice over before its attempt could start.
const DIRECT_ABOVE_BYTES: u64 = 1 << 30;
/// Two attempts that want one blob take the same of these locks, so it is fetched once.
const FETCH_LOCKS: usize = 256;

/// What a worker is told about its files.
#[derive(Clone, Copy)]
pub(super) struct DepotSettings {
    pub cache_bytes: u64,
    /// Whether attempts get their folders among the temporary files, even if the worker has a folder.
    pub works_apart: bool,
}

impl Default for DepotSettings {
    fn default() -> Self {
        Self { cache_bytes: 10 << 30, works_apart: false }
    }
}

/// Stands for a tenant.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(super) struct Space(u64);

impl Space {
    pub fn of(tenant: &str) -> Self {
        Self(if tenant == DEFAULT_NAME { 0 } else { Digest::of(tenant.as_bytes()).short() })
    }
}

pub(super) struct Depot {
    work: PathBuf,
    outbox: PathBuf,
    /// The folder among the temporary files that has some of those, if any.
    temporary: Option<PathBuf>,
    cache: Cache,
    /// For attempts, and for the driver. A connection stalls with the runtime that has made it, and handlers may block theirs.
    links: [Arc<Link>; 2],
    lanes: Arc<Lanes>,
    turns: Arc<Semaphore>,
    fetch_locks: [Mutex<()>; FETCH_LOCKS],
    /// From then on an outbox that is dropped stays on disk, for the next incarnation.
    is_leaving: AtomicBool,
}

pub(super) fn outbox_in(folder: &Path) -> PathBuf {
    folder.join("files/outbox")
}

/// Whatever outlasts an outage for an attempt must never give up.
pub(super) fn patient_link(client: &Client) -> Arc<Link> {
    Arc::new(Link::new(client.addresses().clone(), Duration::MAX, false))
}

impl Depot {
    pub fn new(
        client: &Client,
        worker: WorkerId,
        folder: Option<&Path>,
        settings: DepotSettings,
    ) -> Arc<Self> {
        let temporary = std::env::temp_dir().join(format!("leasehold-{worker}"));
        let temporary = std::path::absolute(&temporary).unwrap_or(temporary);
        let home = folder.unwrap_or(&temporary);
        Arc::new(Self {
            work: if settings.works_apart { temporary.clone() } else { home.join("files/work") },
            outbox: outbox_in(home),
            cache: Cache::new(home.join("files/cache"), settings.cache_bytes),
            temporary: (folder.is_none() || settings.works_apart).then_some(temporary),
            links: [patient_link(client), patient_link(client)],
            lanes: Arc::default(),
            turns: Arc::new(Semaphore::new(BLOBS_AT_ONCE)),
            fetch_locks: std::array::from_fn(|_| Mutex::new(())),
            is_leaving: false.into(),
        })
    }

    /// The folders of attempts that have died with an earlier incarnation.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        if self.temporary.as_deref().is_some_and(|temporary| !is_own_folder(temporary)) {
            return Vec::new();
        }
        children(&self.work)
    }

    /// Makes a new folder in `work` or `outbox`, with those above it.
    fn create(&self, folder: &Path) -> Result<(), Error> {
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700);
        if let Some(temporary) = self.temporary.as_deref().filter(|temporary| folder.starts_with(temporary)) {
            private.create(temporary).map_err(|error| unwritable(temporary, &error))?;
            if !is_own_folder(temporary) {
                return Err(Error::Disk(format!("{temporary:?} is not this user's own folder: remove it")));
            }
        }
        let above = folder.parent().unwrap_or(folder);
        private
            .create(above)
            .and_then(|()| fs::create_dir(folder))
            .map_err(|error| unwritable(folder, &error))
    }

    pub fn cache_bytes(&self) -> u64 {
        self.cache.most_bytes
    }

    /// `is_for_driver` says on which runtime it is used.
    pub fn courier(&self, token: Token, is_for_driver: bool) -> Courier {
        let link = self.links[usize::from(is_for_driver)].clone();
        Courier { link, lanes: self.lanes.clone(), owner: Owner::Lease(token) }
    }

    /// Writes trees into a folder for an attempt, from its own outboxes, the cache or the server.
    pub async fn unpack(
        self: &Arc<Self>,
        (token, space): (Token, Space),
        outboxes: Vec<Arc<Outbox>>,
        files: &Files,
        folder: &Path,
        tally: &Tally,
    ) -> Result<(), Error> {
        let mut supply = Supplier {
            depot: self.clone(),
            courier: self.courier(token, false),
            space,
            outboxes,
            copies: Some(Writing::Usual),
        };
        let entries = layers::merge(files, &supply).await?;
        let bytes: u64 = entries.iter().map(|entry| entry.size).sum();
        let (depot, place) = (self.clone(), folder.to_owned());
        let room = blocking(move || depot.cache.make_room(&place, bytes)).await;
        // A tree that the cache cannot hold would only drive out all else, and then its own beginning.
        let keeps_copies = bytes <= self.cache.most_bytes && room > 2 * bytes + SPARE_BYTES;
        let writing = if bytes > DIRECT_ABOVE_BYTES { Writing::Direct } else { Writing::Usual };
        supply.copies = keeps_copies.then_some(writing);
        unpack::write(folder, entries, &supply, writing, tally).await
    }

    /// The worker is exiting. Call it before the outboxes are dropped.
    pub fn leave(&self) {
        self.is_leaving.store(true, Relaxed);
        self.leftovers().iter().for_each(|folder| remove_folder(folder));
        self.temporary
            .iter()
            .filter(|temporary| is_own_folder(temporary))
            .for_each(|folder| remove_folder(folder));
    }
}

struct Supplier {
    depot: Arc<Depot>,
    courier: Courier,
    space: Space,
    outboxes: Vec<Arc<Outbox>>,
    /// How the cache gets its copy of what is fetched, if it gets one.
    copies: Option<Writing>,
}

/// A blob that counts among those in memory until it is dropped.
struct Counted(Bytes, #[expect(dead_code, reason = "it is held for its drop")] OwnedSemaphorePermit);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Supplier {
    async fn find(&self, digest: Digest) -> Result<Bytes, Error> {
        let _alone = self.depot.fetch_locks[digest.short() as usize % FETCH_LOCKS].lock().await;
        let (depot, space) = (self.depot.clone(), self.space);
        let outbox = self.outboxes.iter().find(|outbox| outbox.size(digest).is_some()).cloned();
        let at_hand = move || {
            outbox.and_then(|outbox| outbox.read_checked(digest)).or_else(|| depot.cache.get(space, digest))
        };
        if let Some(bytes) = blocking(at_hand).await {
            return Ok(bytes);
        }
        let bytes = self.courier.blob(digest).await?;
        if let Some(writing) = self.copies {
            let (depot, copy) = (self.depot.clone(), bytes.clone());
            blocking(move || depot.cache.put(space, digest, &copy, writing)).await;
        }
        Ok(bytes)
    }
}

impl Supply for Supplier {
    fn blob(&self, digest: Digest) -> BoxFuture<'_, Result<Bytes, Error>> {
        Box::pin(async move {
            let turn = self.depot.turns.clone().acquire_owned().await.expect("the semaphore is never closed");
            Ok(Bytes::from_owner(Counted(self.find(digest).await?, turn)))
        })
    }
}

fn is_own_folder(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|found| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw())
}

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path()).collect()
}

/// Removes a folder, even if a task has made parts of it read-only, as Go does with its modules.
pub(super) fn remove_folder(folder: &Path) {
    if fs::remove_dir_all(folder).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        let mut unopened = vec![folder.to_owned()];
        while let Some(path) = unopened.pop() {
            if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
                unopened.extend(children(&path));
            }
        }
        if let Err(error) = fs::remove_dir_all(folder) {
            tracing::warn!("cannot remove {}: {error}", folder.display());
        }
    }
}

/// Does some tidying that nobody waits for, on a thread that may block.
fn in_background(work: impl FnOnce() + Send + 'static) {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(work)),
        Err(_) => work(),
    }
}
