//! Copies a store that may be in use.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use super::existing_files;
use super::file::{File, io_error};
use crate::database::blocking;
use crate::{Result, StoreError};

/// Copies the SQLite store in `dir`, with or without a server on it, to the folder `to`, which must be
/// new or empty. The copy is a store: to restore it, start a server on it.
///
/// It holds every commit that returned before the call. If this fails, `to` holds no store.
pub async fn backup(dir: &Path, to: &Path) -> Result<()> {
    let (dir, to) = (dir.to_owned(), to.to_owned());
    blocking(move || {
        let files = existing_files(&dir)?;
        (DirBuilder::new().recursive(true).mode(0o700).create(&to))
            .map_err(|error| io_error("create the folder", &to, &error))?;
        if fs::read_dir(&to).map_err(|error| io_error("read", &to, &error))?.next().is_some() {
            let to = to.display();
            return Err(StoreError::Unusable(format!("{to} is not empty: name a new folder for the backup")));
        }
        let partial = |file: &File| to.join(format!("{}.partial", file.schema.name));
        // The state is copied first, so that its tasks have their logs, and is named last.
        let copied = files.iter().try_for_each(|file| copy(file, &partial(file))).and_then(|()| {
            (files.iter().rev().try_for_each(|file| fs::rename(partial(file), to.join(file.schema.name))))
                .and_then(|()| fs::File::open(&to)?.sync_all())
                .map_err(|error| io_error("write to", &to, &error))
        });
        if copied.is_err() {
            files.iter().for_each(|file| _ = fs::remove_file(partial(file)));
        }
        copied
    })
    .await
}

fn copy(file: &File, to: &Path) -> Result<()> {
    let target = File { path: to.to_owned(), schema: file.schema };
    let failed = |error| io_error("write to", to, &error);
    let handle = fs::File::create_new(to).map_err(failed)?;
    handle.set_permissions(fs::Permissions::from_mode(0o600)).map_err(failed)?;
    let name = std::path::absolute(to).map_err(failed)?.into_os_string().into_encoded_bytes();
    file.reader()?.execute("VACUUM INTO CAST(?1 AS TEXT)", [name]).map_err(|error| target.error(error))?;
    handle.sync_all().map_err(failed)
}
