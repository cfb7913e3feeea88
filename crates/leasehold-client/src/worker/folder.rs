//! The worker's folder, where its identity and its undelivered results outlive it.
//!
//! | file | holds |
//! |---|---|
//! | `worker.lock` | Nothing. A live worker has it locked. |
//! | `identity.json` | The version of the format, the worker's id, and its latest incarnation. |
//! | `results/` | Results that no server has acknowledged. See [`super::results`]. Beside them, the notes that none has stored. See [`super::journal`]. |
//! | `files/` | The folders of attempts, what they have kept, and the cache. See [`super::depot`]. |

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use leasehold_model::WorkerId;
use serde::{Deserialize, Serialize};

use super::error::WorkerError;

/// The version of every file in the folder.
pub(super) const VERSION: u32 = 1;
/// Ends the name of a file that is still being written.
pub(super) const UNFINISHED: &str = "unfinished";

/// A worker's folder, locked for as long as this lives.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    identity: Identity,
    lock: File,
}

#[derive(Debug, Serialize, Deserialize)]
struct Identity {
    version: u32,
    id: WorkerId,
    incarnation: u64,
}

impl Folder {
    /// Creates or locks the folder, and begins the next incarnation of its worker. If a live worker has it,
    /// the error is [`WorkerError::FolderInUse`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, WorkerError> {
        let path = path.as_ref();
        let unusable = |cause| WorkerError::Folder { path: path.into(), cause };
        // The program may change its working directory later.
        let path = std::path::absolute(path).map_err(unusable)?;
        // Results hold lease tokens and outputs, which are not for the machine's other users.
        DirBuilder::new().recursive(true).mode(0o700).create(results_in(&path)).map_err(unusable)?;
        let lock = private_file().open(path.join("worker.lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(WorkerError::FolderInUse(path)),
            Err(TryLockError::Error(cause)) => return Err(unusable(cause)),
        }
        let identity = next_identity(&path.join("identity.json")).map_err(unusable)?;
        Ok(Self { path, identity, lock })
    }

    /// Goes on as the same incarnation, with the lock that the worker's last build had.
    pub fn take_over(path: PathBuf, lock: File, id: WorkerId, incarnation: u64) -> Self {
        Self { path, identity: Identity { version: VERSION, id, incarnation }, lock }
    }

    /// The file that is locked, for the next build.
    pub fn lock(&self) -> &File {
        &self.lock
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The worker's id, the same at every start.
    pub fn id(&self) -> WorkerId {
        self.identity.id
    }

    /// Which start this is, from 1.
    pub fn incarnation(&self) -> u64 {
        self.identity.incarnation
    }
}

/// Closing is not enough: a child that another thread has just forked shares the lock until it execs.
impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

pub(super) fn results_in(folder: &Path) -> PathBuf {
    folder.join("results")
}

/// The files of results or of notes in a worker's folder, each with the incarnation that wrote it.
pub(super) fn list(folder: &Path, extension: &str) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(results_in(folder))? {
        let path = entry?.path();
        let name = path.file_stem().filter(|_| path.extension().is_some_and(|it| it == extension));
        if let Some(incarnation) = name.and_then(|name| name.to_str()?.split_once('-')?.0.parse().ok()) {
            files.push((incarnation, path));
        }
    }
    Ok(files)
}

/// Whether the folder is still there, and no later start of a worker has taken it over.
pub(super) fn is_left_to(folder: &Path, worker: WorkerId, incarnation: u64) -> bool {
    match fs::read(folder.join("identity.json")) {
        Ok(bytes) => serde_json::from_slice::<Identity>(&bytes)
            .is_ok_and(|identity| (identity.id, identity.incarnation) == (worker, incarnation)),
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

fn next_identity(path: &Path) -> io::Result<Identity> {
    let last = match fs::read(path) {
        Ok(bytes) => read_identity(path, &bytes)?,
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let identity = match last.and_then(|last| Some((last.id, last.incarnation.checked_add(1)?))) {
        Some((id, incarnation)) => Identity { version: VERSION, id, incarnation },
        None => Identity { version: VERSION, id: WorkerId::from_bytes(rand::random()), incarnation: 1 },
    };
    write_whole(path, |file| Ok(serde_json::to_writer(file, &identity)?))?;
    Ok(identity)
}

fn read_identity(path: &Path, bytes: &[u8]) -> io::Result<Option<Identity>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    if let Ok(Versioned { version }) = serde_json::from_slice(bytes)
        && version > VERSION
    {
        return Err(io::Error::other(format!(
            "a newer Leasehold wrote it (format {version}, and this one reads {VERSION}): \
             upgrade, or use another folder"
        )));
    }
    Ok(serde_json::from_slice(bytes).inspect_err(|error| set_aside(path, error)).ok())
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    options
}

/// Writes a file so that after any crash it is there whole, or is as it was.
pub(super) fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let unfinished = path.with_extension(UNFINISHED);
    let written = private_file().open(&unfinished).and_then(|file| {
        let mut file = BufWriter::new(file);
        write(&mut file)?;
        file.flush()?;
        file.get_ref().sync_all()?;
        fs::rename(&unfinished, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    });
    written.inspect_err(|_| drop(fs::remove_file(&unfinished)))
}

/// Moves a file that makes no sense out of the way, and keeps it for a person to look at.
pub(super) fn set_aside(path: &Path, cause: &dyn std::error::Error) {
    let aside = path.with_extension("corrupt");
    match fs::rename(path, &aside) {
        Ok(()) => {
            tracing::warn!("{} cannot be read ({cause}): it is now {}", path.display(), aside.display())
        }
        Err(error) => tracing::warn!("{} cannot be read ({cause}) or set aside ({error})", path.display()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_folder_has_one_worker_at_a_time_and_counts_its_starts() {
        let temporary = tempfile::tempdir().unwrap();
        let path = temporary.path().join("a/worker");
        let first = Folder::open(&path).unwrap();
        let id = first.id();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
        assert!(matches!(Folder::open(&path), Err(WorkerError::FolderInUse(_))));
        drop(first);
        let second = Folder::open(&path).unwrap();
        assert_eq!((second.id(), second.incarnation()), (id, 2));
    }

    #[test]
    fn a_corrupt_identity_is_set_aside_and_a_newer_one_is_left_alone() {
        let temporary = tempfile::tempdir().unwrap();
        let identity = temporary.path().join("identity.json");
        fs::write(&identity, "{\"vers").unwrap();
        assert_eq!(Folder::open(&temporary).unwrap().incarnation(), 1);
        assert_eq!(fs::read(temporary.path().join("identity.corrupt")).unwrap(), b"{\"vers");

        fs::write(&identity, r#"{"version":2}"#).unwrap();
        assert!(Folder::open(&temporary).unwrap_err().to_string().contains("a newer Leasehold wrote it"));
        assert_eq!(fs::read(&identity).unwrap(), br#"{"version":2}"#);
    }
}
