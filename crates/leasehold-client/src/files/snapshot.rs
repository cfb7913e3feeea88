//! Cutting the files that have been found into blobs, and hashing them.
//!
//! The same files always give the same tree, which the cache of results relies on. A part ends after a path whose hash
//! says so, and small files share blobs only within a part. So a file that comes, goes or changes leaves the other
//! parts and their blobs as they were.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use leasehold_model::limits::BLOB_BYTES;
use leasehold_model::tree::Listing;
use leasehold_model::{Digest, Kept};
use rustix::fs::OFlags;

use super::index::Index;
use super::select::Found;
use super::{Stock, on_threads, path_of};
use crate::Error;

/// Smaller files share blobs, which have at most the second size.
const SHARES_BELOW: u64 = 256 << 10;
const SHARED_BYTES: usize = 2 << 20;
/// A part has this many entries on average. The others bound it, so that its listing fits in a blob.
const USUAL_PART_ENTRIES: u64 = 256;
const PART_ENTRIES: usize = 1024;
const PART_BYTES: u64 = 64 << 20;
const PART_TEXT_BYTES: usize = 256 << 10;

/// A stretch of one of the files.
struct Stretch {
    file: usize,
    position: u64,
    length: usize,
}

enum Recipe {
    Listing(Bytes),
    Stretches(Vec<Stretch>),
}

/// A tree, and how to read each of its blobs from the files.
pub(crate) struct Snapshot {
    pub kept: Kept,
    pub files: Source,
    recipes: HashMap<Digest, Recipe>,
}

/// The files, whose entries have their blobs once the snapshot is taken.
pub(crate) struct Source {
    base: PathBuf,
    pub found: Vec<Found>,
}

/// Is shown each blob that is read or made, except those of files that have been moved.
pub(crate) type Sink<'a> = &'a (dyn Fn(Digest, &[u8]) -> Result<(), Error> + Sync);

impl Snapshot {
    /// Reads all the files.
    pub fn take(base: &Path, found: Vec<Found>, sink: Sink<'_>) -> Result<Self, Error> {
        Self::take_with(base, found, &mut Index::none(), sink)
    }

    /// Reads only those of which `index` knows nothing, and adds them to it.
    pub(super) fn take_with(
        base: &Path,
        found: Vec<Found>,
        index: &mut Index,
        sink: Sink<'_>,
    ) -> Result<Self, Error> {
        let mut files = Source { base: base.into(), found };
        let parts = parts(&files.found);
        let blobs = Vec::from_iter(parts.iter().flat_map(|part| cut(&mut files.found, part.clone())));
        let keys = Vec::from_iter(
            blobs.iter().map(|blob| index.key(blob.iter().map(|it| (&files.found[it.file], it.position)))),
        );
        let digests =
            Vec::from_iter(keys.iter().map(|key| index.get(*key).map_or_else(OnceLock::new, OnceLock::from)));
        files.hash(&blobs, &digests, sink)?;

        let mut recipes = HashMap::new();
        for ((blob, digest), key) in blobs.into_iter().zip(digests).zip(keys) {
            let digest = digest.into_inner().expect("every blob has been hashed");
            index.put(key, digest);
            blob.iter().for_each(|stretch| files.found[stretch.file].entry.blobs.push(digest));
            recipes.insert(digest, Recipe::Stretches(blob));
        }
        let mut add = |listing: Listing| {
            let bytes = Bytes::from(listing.to_bytes());
            let digest = Digest::of(&bytes);
            sink(digest, &bytes)?;
            recipes.insert(digest, Recipe::Listing(bytes));
            Ok(digest)
        };
        let entries =
            |part: Range<usize>| files.found[part].iter().map(|found| found.entry.clone()).collect();
        let parts =
            parts.into_iter().map(|part| add(Listing { entries: entries(part), ..Listing::default() }));
        let parts = parts.collect::<Result<Vec<_>, Error>>()?;
        let tree = if let [only] = parts[..] { only } else { add(Listing { parts, ..Listing::default() })? };
        let bytes = files.found.iter().map(|found| found.entry.size).sum();
        Ok(Self { kept: Kept::new(tree, files.found.len() as u64, bytes), files, recipes })
    }

    pub(super) fn digests(&self) -> impl Iterator<Item = Digest> {
        self.recipes.keys().copied()
    }
}

impl Stock for Snapshot {
    fn size(&self, digest: Digest) -> Option<usize> {
        Some(match self.recipes.get(&digest)? {
            Recipe::Listing(bytes) => bytes.len(),
            Recipe::Stretches(stretches) => stretches.iter().map(|stretch| stretch.length).sum(),
        })
    }

    fn read(&self, digest: Digest) -> Result<Bytes, Error> {
        let stretches = match &self.recipes[&digest] {
            Recipe::Listing(bytes) => return Ok(bytes.clone()),
            Recipe::Stretches(stretches) => stretches,
        };
        let mut bytes = Vec::new();
        self.files.read(stretches, &mut bytes)?;
        if Digest::of(&bytes) != digest {
            let (first, others) = (self.files.found[stretches[0].file].entry.shown(), stretches.len() > 1);
            return Err(changed(&format!("{first:?}{}", if others { " or a file near it" } else { "" })));
        }
        Ok(bytes.into())
    }
}

fn changed(what: &str) -> Error {
    Error::Invalid(format!("{what} has changed while it was being read: try again once nothing writes to it"))
}

fn parts(found: &[Found]) -> Vec<Range<usize>> {
    let (mut parts, mut start, mut bytes, mut text) = (Vec::new(), 0, 0, 0);
    let mut is_ended = false;
    for (position, Found { entry, .. }) in found.iter().enumerate() {
        let is_full =
            position - start == PART_ENTRIES || bytes + entry.size > PART_BYTES || text > PART_TEXT_BYTES;
        if position > start && (is_ended || is_full) {
            parts.push(start..position);
            (start, bytes, text) = (position, 0, 0);
        }
        bytes += entry.size;
        text += entry.path.len() + entry.link.as_ref().map_or(0, String::len);
        is_ended = Digest::of(entry.path.as_bytes()).short().is_multiple_of(USUAL_PART_ENTRIES);
    }
    parts.push(start..found.len());
    parts
}

/// The blobs of one part. It gives each small file its offset.
fn cut(found: &mut [Found], part: Range<usize>) -> Vec<Vec<Stretch>> {
    let (mut blobs, mut shared, mut shared_bytes) = (Vec::new(), Vec::new(), 0);
    for file in part {
        let entry = &mut found[file].entry;
        if entry.size >= SHARES_BELOW {
            let length = |position: u64| (entry.size - position).min(BLOB_BYTES as u64) as usize;
            let positions = (0..entry.size).step_by(BLOB_BYTES);
            blobs
                .extend(positions.map(|position| vec![Stretch { file, position, length: length(position) }]));
        } else if entry.size > 0 {
            let length = entry.size as usize;
            if shared_bytes + length > SHARED_BYTES {
                blobs.push(std::mem::take(&mut shared));
                shared_bytes = 0;
            }
            entry.offset = shared_bytes as u64;
            shared.push(Stretch { file, position: 0, length });
            shared_bytes += length;
        }
    }
    blobs.extend((!shared.is_empty()).then_some(shared));
    blobs
}

impl Source {
    /// Fills in the digests that are not known, on several threads.
    fn hash(
        &self,
        blobs: &[Vec<Stretch>],
        digests: &[OnceLock<Digest>],
        sink: Sink<'_>,
    ) -> Result<(), Error> {
        let unknown = Vec::from_iter(blobs.iter().zip(digests).filter(|(_, digest)| digest.get().is_none()));
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        on_threads(unknown.len() / 2, || {
            let mut bytes = Vec::new();
            while let Some((blob, digest)) =
                unknown.get(next.fetch_add(1, Relaxed)).filter(|_| failure.get().is_none())
            {
                let hashed = self.read(blob, &mut bytes).map(|()| *digest.get_or_init(|| Digest::of(&bytes)));
                let is_moved = self.found[blob[0].file].moved_to.is_some();
                if let Err(error) =
                    hashed.and_then(|digest| if is_moved { Ok(()) } else { sink(digest, &bytes) })
                {
                    let _ = failure.set(error);
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn read(&self, stretches: &[Stretch], bytes: &mut Vec<u8>) -> Result<(), Error> {
        // Something else may have taken a file's place: a link must not be followed, nor a pipe waited for.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        bytes.resize(stretches.iter().map(|stretch| stretch.length).sum(), 0);
        let mut start = 0;
        for &Stretch { file, position, length } in stretches {
            let Found { entry, moved_to, .. } = &self.found[file];
            let path = moved_to.clone().unwrap_or_else(|| self.base.join(path_of(&entry.path)));
            let opened = File::options().read(true).custom_flags(flags).open(path);
            match opened.and_then(|file| file.read_exact_at(&mut bytes[start..start + length], position)) {
                Ok(()) => start += length,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return Err(changed(&format!("{:?}", entry.shown())));
                }
                Err(error) => {
                    return Err(Error::Invalid(format!("cannot read {:?}: {error}", entry.shown())));
                }
            }
        }
        Ok(())
    }
}
