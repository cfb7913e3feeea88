//! The hashes that files had when they were last sent, so that a large tree that has not changed is not read again.
//!
//! As in git, a file is taken to be unchanged if its size, inode and times are. An index is a list of pairs of
//! hashes: that of those facts about the files of a blob, and that of the blob. It may be deleted at any time.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use leasehold_model::Digest;

use super::select::Found;

/// Less than both of these is read in the time that an index would take.
const WORTH_FILES: usize = 200;
const WORTH_BYTES: u64 = 16 << 20;
/// A file that is younger than this could change again without a change of its times.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
/// An index that has not been written for this long is removed.
const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);
const DIGEST_BYTES: usize = 32;

pub(super) struct Index {
    file: Option<PathBuf>,
    /// In nanoseconds since 1970.
    settled_before: u64,
    old: HashMap<Digest, Digest>,
    new: HashMap<Digest, Digest>,
}

impl Index {
    /// One that knows and learns nothing.
    pub fn none() -> Self {
        Self { file: None, settled_before: 0, old: HashMap::new(), new: HashMap::new() }
    }

    /// The user's index for these patterns in this folder, if what they have found is worth one.
    pub fn of(base: &Path, patterns: &[&str], found: &[Found]) -> Self {
        let is_worth =
            found.len() >= WORTH_FILES || found.iter().map(|it| it.entry.size).sum::<u64>() >= WORTH_BYTES;
        let (Some(folder), Ok(base), true) = (folder(), std::path::absolute(base), is_worth) else {
            return Self::none();
        };
        let name = Digest::of_parts(
            [base.as_os_str().as_bytes()].into_iter().chain(patterns.iter().map(|it| it.as_bytes())),
        );
        Self::at(folder.join(name.to_string()), SystemTime::now() - SETTLED_AFTER)
    }

    pub fn at(file: PathBuf, settled_before: SystemTime) -> Self {
        let bytes = fs::read(&file).unwrap_or_default();
        // It ends with the hash of the rest, since it is written without a sync.
        let pairs =
            bytes.split_last_chunk().filter(|(pairs, sum)| Digest::of(pairs) == Digest::from_bytes(**sum));
        let (digests, _) = pairs.map_or(&[][..], |(pairs, _)| pairs).as_chunks::<DIGEST_BYTES>();
        let old = digests
            .as_chunks()
            .0
            .iter()
            .map(|&[key, digest]| (Digest::from_bytes(key), Digest::from_bytes(digest)));
        let settled_before =
            settled_before.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        Self { file: Some(file), settled_before, old: old.collect(), new: HashMap::new() }
    }

    /// What a blob is known by that has these files, each from a position on. One with a young file is known by nothing.
    pub fn key<'a>(&self, files: impl Iterator<Item = (&'a Found, u64)>) -> Option<Digest> {
        let mut facts = Vec::new();
        for (Found { entry, stamp: [inode, written, changed], .. }, position) in files {
            if *changed >= self.settled_before {
                return None;
            }
            let numbers = [*inode, *written, *changed, entry.size, position, entry.path.len() as u64];
            numbers.iter().for_each(|number| facts.extend_from_slice(&number.to_le_bytes()));
            facts.extend_from_slice(entry.path.as_bytes());
        }
        Some(Digest::of(&facts))
    }

    pub fn get(&self, key: Option<Digest>) -> Option<Digest> {
        self.old.get(&key?).copied()
    }

    pub fn put(&mut self, key: Option<Digest>, digest: Digest) {
        self.new.extend(key.map(|key| (key, digest)));
    }

    /// Keeps what has been put. Without it the next submit is only slower, so a failure is none.
    pub fn save(self) {
        if let Some(file) = self.file.as_deref().filter(|_| self.new != self.old) {
            let _ = self.write(file);
        }
    }

    fn write(&self, file: &Path) -> io::Result<()> {
        let folder = file.parent().unwrap_or(file);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut bytes = Vec::from_iter(
            self.new.iter().flat_map(|(key, digest)| [key.as_ref(), digest.as_ref()].concat()),
        );
        let sum = Digest::of(&bytes);
        bytes.extend_from_slice(sum.as_ref());
        fs::write(file, bytes)?;
        for other in fs::read_dir(folder)?.flatten() {
            if other.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
                fs::remove_file(other.path())?;
            }
        }
        Ok(())
    }
}

fn folder() -> Option<PathBuf> {
    let named = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named("XDG_CACHE_HOME").or_else(|| Some(named("HOME")?.join(".cache")))?.join("leasehold/hashes"))
}
