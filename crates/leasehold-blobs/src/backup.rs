//! Copies a folder of blobs that may be in use.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::Area;
use crate::location::make_private;

/// Copies the blobs in `from`, if there are any, into `to`, and says how many they were.
///
/// Call it after the store is copied. A blob that the copy names is then live or in the trash, since it takes two
/// sweeps to go. The trash comes second, so that one which is moved there meanwhile is not missed.
pub fn copy_folder(from: &Path, to: &Path) -> io::Result<u64> {
    if from.is_dir() {
        make_private(to)?;
    }
    let live = to.join(Area::Live.as_str());
    [Area::Live, Area::Trash].into_iter().map(|area| copy(&from.join(area.as_str()), &live)).sum()
}

fn copy(from: &Path, to: &Path) -> io::Result<u64> {
    let entries = match fs::read_dir(from) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        entries => entries?,
    };
    fs::create_dir_all(to)?;
    let mut count = 0;
    for entry in entries {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            count += copy(&entry.path(), &target)?;
        } else if !target.exists() && !entry.file_name().as_encoded_bytes().contains(&b'#') {
            // A name with `#` is that of a blob that is still being written.
            match fs::copy(entry.path(), &target) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                copied => copied.and_then(|_| File::open(&target)?.sync_all())?,
            }
            count += 1;
        }
    }
    File::open(to)?.sync_all().map(|()| count)
}
