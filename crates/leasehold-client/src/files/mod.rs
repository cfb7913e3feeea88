//! Files on their way between a folder and a server. Clients and workers share all of it.
//!
//! ```text
//! patterns -> select -> snapshot -> courier -> server -> courier -> layers -> unpack -> folder
//! ```

mod consignment;
mod courier;
mod ignoring;
mod index;
pub(crate) mod layers;
mod pending;
pub(crate) mod select;
pub(crate) mod snapshot;
#[cfg(test)]
mod tests;
pub(crate) mod unpack;

use std::any::Any;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use leasehold_model::mistake::Mistake;
use leasehold_model::tree::{Entry, path_bytes};
use leasehold_model::{Digest, JobSpec, Kept, Page, Refusal, TaskId, TaskSpec};
use leasehold_wire::Files;

pub(crate) use self::consignment::replace_paths;
pub use self::consignment::{Consignment, check_job_files};
pub(crate) use self::courier::{Courier, Lanes, Owner};
use crate::request::Request;
use crate::{Client, Error};

/// How many blobs travel at once in each direction, which bounds the memory that they take.
pub(crate) const BLOBS_AT_ONCE: usize = 4;

/// How a blob is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writing {
    Usual,
    /// Straight to the disk where the system can do that, so that the copy takes no room in the page cache.
    Direct,
}

/// Where blobs can be had that are known to have their hash.
pub(crate) trait Supply: Sync {
    fn blob(&self, digest: Digest) -> BoxFuture<'_, Result<Bytes, Error>>;
}

/// Blobs on this machine, for a server that lacks them.
pub(crate) trait Stock: Send + Sync + 'static {
    /// The size of one, if it is here.
    fn size(&self, digest: Digest) -> Option<usize>;
    /// Reads one that has a size. The server checks its hash.
    fn read(&self, digest: Digest) -> Result<Bytes, Error>;
}

/// How far a transfer has come. Its total grows as it learns what is missing.
#[derive(Debug, Default)]
pub struct Tally {
    done: AtomicU64,
    total: AtomicU64,
}

impl Tally {
    /// The bytes that are done, and those of all.
    pub fn read(&self) -> (u64, u64) {
        let total = self.total.load(Relaxed);
        (self.done.load(Relaxed).min(total), total)
    }

    fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Relaxed);
    }

    fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }
}

impl Client {
    /// Sends what the paths and globs in a task's `files` name, relative to `folder`, and puts trees in their place.
    /// Only what the server lacks travels. Submit the task afterwards, since files that nothing names are collected.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, TaskSpec};
    /// # async fn example(client: Client) -> Result<(), leasehold_client::Error> {
    /// let mut task = TaskSpec::shell("make").files(["Makefile", "src/"]).keep(["app"]).cache(true);
    /// client.send_files(&mut task, ".").await?;
    /// let id = client.submit(task).await?.id;
    /// client.wait(id).await?;
    /// client.get_files(id, "out").await?;
    /// # Ok(()) }
    /// ```
    pub async fn send_files(&self, task: &mut TaskSpec, folder: impl AsRef<Path>) -> Result<(), Error> {
        self.send_files_of(task, folder.as_ref(), Consignment::add_task).await
    }

    /// As [`Client::send_files`], for all the tasks of a job.
    pub async fn send_job_files(&self, job: &mut JobSpec, folder: impl AsRef<Path>) -> Result<(), Error> {
        self.send_files_of(job, folder.as_ref(), Consignment::add_job).await
    }

    /// `work` is left as it was unless all has been sent.
    async fn send_files_of<W: Clone + Send + 'static>(
        &self,
        work: &mut W,
        folder: &Path,
        add: fn(&mut Consignment, &mut W, &Path) -> Result<(), Mistake>,
    ) -> Result<(), Error> {
        let (mut changed, folder, mut consignment) =
            (work.clone(), folder.to_owned(), Consignment::default());
        let prepare = move || add(&mut consignment, &mut changed, &folder).map(|()| (consignment, changed));
        let (consignment, changed) = blocking(prepare).await.map_err(invalid)?;
        consignment.send(self, &Tally::default()).await?;
        *work = changed;
        Ok(())
    }

    /// A page of the files that a task has kept. `cursor` is the `next` of the page before.
    pub async fn kept_files(&self, id: TaskId, cursor: Option<&str>) -> Result<Page<Entry>, Error> {
        Request::get(&["tasks", &id.to_string(), "files"]).query("cursor", cursor).send(&self.link).await
    }

    /// Writes the files that a task has kept into a folder, in place of those that have their names. It gives nothing
    /// if the task has kept none. After a break, another call goes on with a large file from where it was.
    pub async fn get_files(&self, id: TaskId, folder: impl AsRef<Path>) -> Result<Option<Kept>, Error> {
        let task = self.task(id).await?;
        let Some(kept) = task.kept else { return Ok(None) };
        fetch_kept(self, &task.tenant, kept.tree, folder.as_ref(), &Tally::default())
            .await
            .map(|()| Some(kept))
    }
}

/// Writes a tenant's tree into a folder.
pub async fn fetch_kept(
    client: &Client,
    tenant: &str,
    tree: Digest,
    folder: &Path,
    tally: &Tally,
) -> Result<(), Error> {
    let courier = Courier::of_client(client, Some(tenant.into()));
    let entries = layers::merge(&Files { trees: vec![tree], ..Files::default() }, &courier).await?;
    unpack::write(folder, entries, &courier, Writing::Usual, tally).await
}

/// Runs work that reads, writes or hashes away from the threads of the runtime.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = blocking_boxed(Box::new(|| Box::new(work()))).await;
    *done.downcast().expect("it was boxed as this type")
}

/// With the boxes, tokio's machinery for tasks is compiled once, and not again for each piece of work.
async fn blocking_boxed(work: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send>) -> Box<dyn Any + Send> {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Has this thread and some others do `work`, which takes its shares from a common counter. So if the system refuses a
/// thread, the others do its share.
fn on_threads(wanted: usize, work: impl Fn() + Sync) {
    const MOST_THREADS: usize = 4;
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let threads = if wanted > 1 { wanted.min(MOST_THREADS).min(*CORES) } else { 1 };
    thread::scope(|scope| {
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, &work)));
        work();
    });
}

/// The path that a tree writes as this text.
pub(crate) fn path_of(text: &str) -> PathBuf {
    OsString::from_vec(path_bytes(text)).into()
}

pub(crate) fn invalid(mistake: Mistake) -> Error {
    Error::Invalid(Refusal::from(mistake).message)
}

pub(crate) fn unwritable(path: &Path, error: &io::Error) -> Error {
    let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let remedy = if is_full { "; free some room on that disk" } else { "" };
    Error::Disk(format!("cannot write {path:?}: {error}{remedy}"))
}
