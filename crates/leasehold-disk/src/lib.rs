//! Reads and writes blobs straight to the disk, so that gigabytes which are used once take no room in the page cache.
//! There they would drive out a server's store or the files of other tasks, and fresh pages can cost more time than the disk.
//!
//! Each function fails for a length that is no multiple of [`BLOCK_BYTES`] or is past [`Buffer::BYTES`], on some file systems, and on any system but Linux.
//! The caller then goes the usual way.
//!
//! This crate is a part of Leasehold and has no stable API of its own.

mod buffer;

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use rustix::fs::OFlags;

pub use self::buffer::Buffer;

/// Lengths, and places in memory, must be multiples of this.
pub const BLOCK_BYTES: usize = 4096;

#[cfg(target_os = "linux")]
fn open(options: &mut OpenOptions, flags: i32, path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;

    options.custom_flags(flags | OFlags::DIRECT.bits() as i32).open(path)
}

#[cfg(not(target_os = "linux"))]
fn open(_: &mut OpenOptions, _: i32, _: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

fn check_length(length: usize) -> io::Result<()> {
    if length.is_multiple_of(BLOCK_BYTES) { Ok(()) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// Makes or replaces a file, and gives it for a sync. After a failure a part of it may be there.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<File> {
    write_at(File::options().write(true).create(true).truncate(true), 0, path, bytes, 0)
}

/// Writes into a file that is there, and that is not a link. Several threads can do so at once.
pub fn write_within(path: &Path, bytes: &[u8], position: u64) -> io::Result<()> {
    let no_link = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    write_at(File::options().write(true), no_link, path, bytes, position).map(drop)
}

fn write_at(
    options: &mut OpenOptions,
    flags: i32,
    path: &Path,
    bytes: &[u8],
    position: u64,
) -> io::Result<File> {
    check_length(bytes.len())?;
    let file = open(options, flags, path)?;
    if bytes.as_ptr().align_offset(BLOCK_BYTES) == 0 {
        return file.write_all_at(bytes, position).map(|()| file);
    }
    let mut copy = Buffer::default();
    if !copy.append(bytes) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    file.write_all_at(copy.as_ref(), position).map(|()| file)
}

/// Reads a file that has exactly this length.
pub fn read(path: &Path, length: usize) -> io::Result<Bytes> {
    check_length(length)?;
    let file = open(File::options().read(true), 0, path)?;
    if file.metadata()?.len() != length as u64 {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut buffer = Buffer::default();
    file.read_exact_at(buffer.grow(length).ok_or(io::ErrorKind::InvalidInput)?, 0)?;
    Ok(buffer.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_back_whatever_the_place_of_its_bytes_in_memory() {
        let (folder, length) = (tempfile::tempdir().unwrap(), 100 * BLOCK_BYTES);
        let (path, content) =
            (folder.path().join("file"), Vec::from_iter((0..2 * length).map(|it| (it % 251) as u8)));
        let first = content.as_ptr().align_offset(BLOCK_BYTES);
        assert!(write(&path, &content[..BLOCK_BYTES + 1]).is_err());
        for bytes in [first, first + 1].map(|start| &content[start..start + length]) {
            // Not every file system allows it.
            if write(&path, bytes).is_ok() {
                assert!(std::fs::read(&path).unwrap() == bytes && read(&path, length).unwrap() == bytes);
                assert!(read(&path, length - BLOCK_BYTES).is_err());
            }
        }
    }
}
