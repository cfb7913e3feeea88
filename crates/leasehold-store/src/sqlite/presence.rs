//! Notices that `state.db` has been lost, before a start and while a server runs.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::file::{LOGS, STATE, io_error};
use crate::{Result, StoreError};

/// If the state is a symbolic link, its WAL is beside the target.
fn wal(dir: &Path) -> PathBuf {
    let state = dir.join(STATE.name);
    let mut path = state.canonicalize().unwrap_or(state).into_os_string();
    path.push("-wal");
    path.into()
}

/// Refuses a folder whose state is missing or empty, if it has any of these files. This blocks.
fn refuse_beside(dir: &Path, others: &[PathBuf]) -> Result<()> {
    let has_content = |path: &&PathBuf| path.metadata().is_ok_and(|file| file.len() > 0);
    let Some(name) = others.iter().find(has_content).map(|path| path.display()) else { return Ok(()) };
    Err(StoreError::Unusable(format!(
        "{} is missing or empty, though {name} shows that there was a store here. Restore a backup, or move the \
         whole folder away to start with no tasks. A backup replaces the whole folder: the files that are left \
         here would damage a copy that is put beside them",
        dir.join(STATE.name).display()
    )))
}

/// For a state without a schema. A new store gets that first, so it has no other files yet.
pub(super) fn refuse_unless_new(dir: &Path) -> Result<()> {
    refuse_beside(dir, &[dir.join(LOGS.name), dir.join("reserve")])
}

/// SQLite deletes the WAL of an empty file when it opens that, so this comes before.
pub(super) fn refuse_lone_wal(dir: &Path) -> Result<()> {
    match dir.join(STATE.name).metadata() {
        Ok(file) if file.len() > 0 => Ok(()),
        _ => refuse_beside(dir, &[wal(dir)]),
    }
}

/// The files that commits go to, each with its device and inode.
///
/// Writing to an open file works on after it has lost its name, but no later server would find what was written.
pub(super) struct Presence([(PathBuf, (u64, u64)); 2]);

impl Presence {
    /// The files must be open, which also keeps their inodes from being used again.
    pub fn of(dir: &Path) -> Result<Self> {
        let [state, wal] = [dir.join(STATE.name), wal(dir)].map(|path| {
            let file = path.metadata().map_err(|error| io_error("read", &path, &error))?;
            Ok((path, (file.dev(), file.ino())))
        });
        Ok(Self([state?, wal?]))
    }

    /// The system has the inodes of open files in memory, so this does not wait for the disk.
    pub fn check(&self) -> Result<()> {
        for (path, identity) in &self.0 {
            let name = path.display();
            match path.metadata() {
                Ok(file) if (file.dev(), file.ino()) == *identity => {}
                Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    return Err(StoreError::Unavailable(format!("cannot find {name}: {error}")));
                }
                _ => {
                    return Err(StoreError::Unusable(format!(
                        "{name} was removed or replaced while this server was using it. Put the folder back or \
                         restore a backup, and start the server again"
                    )));
                }
            }
        }
        Ok(())
    }
}
