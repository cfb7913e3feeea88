//! The files that a walk has listed and not yet looked at. Looking is most of a walk's time, so threads share it.

use std::fs::{DirEntry, Metadata};
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::on_threads;

const MOST_FILES: usize = 4096;
/// A folder stays open for as long as one of its files is here.
const MOST_FOLDERS: usize = 32;
/// A thread takes this many files at a time.
const SHARE: usize = 64;

#[derive(Default)]
pub(super) struct Pending {
    files: Vec<(PathBuf, DirEntry)>,
    folders: usize,
}

impl Pending {
    /// Adds files of one folder, each with the path to give back.
    pub fn add(&mut self, files: Vec<(PathBuf, DirEntry)>) {
        self.folders += usize::from(!files.is_empty());
        self.files.extend(files);
    }

    pub fn is_full(&self) -> bool {
        self.files.len() >= MOST_FILES || self.folders >= MOST_FOLDERS
    }

    /// Looks at them all, following no link, and gives them in the order in which they were added.
    pub fn look(self) -> impl Iterator<Item = (PathBuf, io::Result<Metadata>)> {
        let shares = Vec::from_iter(self.files.chunks(SHARE).map(|files| (files, OnceLock::new())));
        let next = AtomicUsize::new(0);
        on_threads(shares.len() / 2, || {
            while let Some((files, found)) = shares.get(next.fetch_add(1, Relaxed)) {
                found.get_or_init(|| Vec::from_iter(files.iter().map(|(_, file)| file.metadata())));
            }
        });
        let found =
            shares.into_iter().map(|(_, found)| found.into_inner().expect("every share has been taken"));
        let found = Vec::from_iter(found);
        self.files.into_iter().map(|(path, _)| path).zip(found.into_iter().flatten())
    }
}
