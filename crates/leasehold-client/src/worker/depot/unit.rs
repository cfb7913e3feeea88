//! How an outbox and the cache hold blobs on disk.
//!
//! A file that is named by a hash is that blob. `NAME.file` is a whole large file, with the hashes of its blobs in
//! `NAME.blobs`. So what an attempt has kept reaches the outbox and then the cache by renames, whatever its size.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use leasehold_disk::Buffer;
use leasehold_model::Digest;
use leasehold_model::limits::BLOB_BYTES;

use super::children;
use crate::files::Writing;

pub(super) const LARGE: &str = "file";
const LIST: &str = "blobs";

/// A file of blobs.
pub(super) struct Unit {
    pub path: PathBuf,
    pub blobs: Vec<Digest>,
    pub bytes: u64,
    pub used_at: SystemTime,
}

impl Unit {
    pub fn write_blob(folder: &Path, digest: Digest, bytes: &[u8], writing: Writing) -> io::Result<Self> {
        let path = folder.join(digest.to_string());
        if writing == Writing::Usual || leasehold_disk::write(&path, bytes).is_err() {
            fs::write(&path, bytes).inspect_err(|_| drop(fs::remove_file(&path)))?;
        }
        Ok(Self { path, blobs: vec![digest], bytes: bytes.len() as u64, used_at: SystemTime::now() })
    }

    /// Makes a unit of a large file that is in its folder already.
    pub fn describe_large(path: &Path, blobs: &[Digest]) -> io::Result<()> {
        let list = Vec::from_iter(blobs.iter().flat_map(|digest| digest.as_ref().iter().copied()));
        fs::write(path.with_extension(LIST), list)
    }

    /// Those in a folder. What is left of one that was not whole is removed, if `tidies`.
    pub fn all_in(folder: &Path, tidies: bool) -> Vec<Self> {
        let mut units = Vec::new();
        for path in children(folder) {
            let is_list =
                path.extension().is_some_and(|it| it == LIST) && path.with_extension(LARGE).exists();
            match Self::open(&path) {
                Some(unit) => units.push(unit),
                None if tidies && !is_list => drop(fs::remove_file(path)),
                None => {}
            }
        }
        units
    }

    fn open(path: &Path) -> Option<Self> {
        let blobs = if path.extension().is_some_and(|it| it == LARGE) {
            let list = fs::read(path.with_extension(LIST)).ok()?;
            list.as_chunks().0.iter().map(|bytes| Digest::from_bytes(*bytes)).collect()
        } else {
            vec![path.file_name()?.to_str()?.parse().ok()?]
        };
        let found = path
            .metadata()
            .ok()
            .filter(|found| found.len().div_ceil(BLOB_BYTES as u64) == blobs.len() as u64)?;
        Some(Self { path: path.into(), blobs, bytes: found.len(), used_at: found.modified().ok()? })
    }

    fn list(&self) -> Option<PathBuf> {
        self.path.extension().map(|_| self.path.with_extension(LIST))
    }

    pub fn size_of(&self, number: usize) -> usize {
        (self.bytes - (number * BLOB_BYTES) as u64).min(BLOB_BYTES as u64) as usize
    }

    pub fn read(&self, number: usize) -> io::Result<Bytes> {
        let (file, position) = (File::open(&self.path)?, (number * BLOB_BYTES) as u64);
        let size = self.size_of(number);
        if size == Buffer::BYTES {
            let mut buffer = Buffer::default();
            file.read_exact_at(buffer.grow(size).expect("it is empty"), position)?;
            return Ok(buffer.into());
        }
        let mut bytes = vec![0; size];
        file.read_exact_at(&mut bytes, position).map(|()| bytes.into())
    }

    /// A blob, if it can be read and has its hash.
    pub fn read_checked(&self, number: usize) -> Option<Bytes> {
        self.read(number).ok().filter(|bytes| Digest::of(bytes) == self.blobs[number])
    }

    /// Notes on disk that it is in use, for the worker's next start.
    pub fn touch(&self) {
        let _ = File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
    }

    pub fn sync(&self) -> io::Result<()> {
        self.list().iter().chain([&self.path]).try_for_each(|path| File::open(path)?.sync_all())
    }

    /// The same unit in another folder.
    pub fn move_to(&self, folder: &Path) -> io::Result<Self> {
        let path = match self.list() {
            None => folder.join(self.blobs[0].to_string()),
            Some(list) => {
                let name = folder.join(Digest::of_parts(&self.blobs).to_string());
                fs::rename(list, name.with_extension(LIST))?;
                name.with_extension(LARGE)
            }
        };
        fs::rename(&self.path, &path)?;
        Ok(Self { path, blobs: self.blobs.clone(), ..*self })
    }

    pub fn remove(&self) {
        self.list().iter().chain([&self.path]).for_each(|path| drop(fs::remove_file(path)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_that_is_written_directly_reads_back_whatever_its_length_and_place_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        let content = Vec::from_iter((0..BLOB_BYTES + 8192).map(|number| (number % 251) as u8));
        let aligned = content.as_ptr().align_offset(4096);
        for (start, length) in [(aligned, BLOB_BYTES), (aligned + 1, BLOB_BYTES), (aligned, 4097), (0, 1)] {
            let bytes = &content[start..start + length];
            let unit = Unit::write_blob(folder.path(), Digest::of(bytes), bytes, Writing::Direct).unwrap();
            assert!(unit.read_checked(0).is_some_and(|read| read == bytes), "{length} from {start}");
        }
    }
}
