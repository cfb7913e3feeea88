//! The blobs that a worker has had, up to a size. Those that have gone unused for longest go first.
//!
//! A blob is checked against its hash whenever it is read, so nothing here needs a sync, and nothing that writes to
//! these files can do more than cause a fetch. Every function blocks.

use std::collections::{BTreeMap, HashMap};
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use bytes::Bytes;
use leasehold_model::Digest;

use super::unit::Unit;
use super::{SPARE_BYTES, Space, children};
use crate::files::Writing;

/// What a file is charged at the least, so that their number is bounded too.
const LEAST_BYTES: u64 = 32 << 10;

pub(super) struct Cache {
    folder: PathBuf,
    pub most_bytes: u64,
    /// It is read from disk when first needed.
    contents: OnceLock<Mutex<Contents>>,
}

#[derive(Default)]
struct Contents {
    /// The unit that has each blob, and its number there.
    places: HashMap<(Space, Digest), (Arc<Held>, usize)>,
    by_last_use: BTreeMap<u64, Arc<Held>>,
    uses: u64,
    bytes: u64,
}

struct Held {
    space: Space,
    unit: Unit,
    last_use: AtomicU64,
}

impl Contents {
    fn add(&mut self, space: Space, unit: Unit) {
        self.uses += 1;
        self.bytes += unit.bytes.max(LEAST_BYTES);
        let held = Arc::new(Held { space, unit, last_use: self.uses.into() });
        for (number, &digest) in held.unit.blobs.iter().enumerate() {
            self.places.insert((space, digest), (held.clone(), number));
        }
        self.by_last_use.insert(self.uses, held);
    }

    fn find(&mut self, space: Space, digest: Digest) -> Option<(Arc<Held>, usize)> {
        let (held, number) = self.places.get(&(space, digest))?.clone();
        self.uses += 1;
        self.by_last_use.remove(&held.last_use.swap(self.uses, Relaxed));
        self.by_last_use.insert(self.uses, held.clone());
        Some((held, number))
    }

    fn remove(&mut self, held: &Arc<Held>) {
        if self.by_last_use.remove(&held.last_use.load(Relaxed)).is_none() {
            return;
        }
        self.bytes -= held.unit.bytes.max(LEAST_BYTES);
        for key in held.unit.blobs.iter().map(|&digest| (held.space, digest)) {
            if self.places.get(&key).is_some_and(|(other, _)| Arc::ptr_eq(other, held)) {
                self.places.remove(&key);
            }
        }
        held.unit.remove();
    }

    fn shrink_to(&mut self, bytes: u64) {
        while let Some(oldest) = self.by_last_use.values().next().filter(|_| self.bytes > bytes).cloned() {
            self.remove(&oldest);
        }
    }
}

/// What this user can still write to the disk of a folder. If that is not known, a write will tell.
fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

impl Cache {
    pub fn new(folder: PathBuf, most_bytes: u64) -> Self {
        Self { folder, most_bytes, contents: OnceLock::new() }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.get_or_init(|| self.load().into()).lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn load(&self) -> Contents {
        let mut units = Vec::new();
        for folder in children(&self.folder) {
            let space = folder.file_name().and_then(|name| u64::from_str_radix(name.to_str()?, 16).ok());
            let Some(space) = space.map(Space) else { continue };
            units.extend(Unit::all_in(&folder, true).into_iter().map(|unit| (space, unit)));
        }
        units.sort_by_key(|(_, unit)| unit.used_at);
        let mut contents = Contents::default();
        units.into_iter().for_each(|(space, unit)| contents.add(space, unit));
        contents.shrink_to(self.most_bytes);
        contents
    }

    pub fn get(&self, space: Space, digest: Digest) -> Option<Bytes> {
        let (held, number) = self.contents().find(space, digest)?;
        let bytes = held.unit.read_checked(number);
        match &bytes {
            Some(_) if number == 0 => held.unit.touch(),
            Some(_) => {}
            None => self.contents().remove(&held),
        }
        bytes
    }

    pub fn put(&self, space: Space, digest: Digest, bytes: &[u8], writing: Writing) {
        let write = |folder: &Path| Unit::write_blob(folder, digest, bytes, writing);
        self.admit(space, &[digest], bytes.len() as u64, write);
    }

    /// Moves a unit here, if it is wanted.
    pub fn take(&self, space: Space, unit: &Unit) {
        self.admit(space, &unit.blobs, unit.bytes, |folder| unit.move_to(folder).inspect(Unit::touch));
    }

    /// What cannot be cached is fetched again, so a failure is none.
    fn admit(
        &self,
        space: Space,
        blobs: &[Digest],
        bytes: u64,
        place: impl FnOnce(&Path) -> io::Result<Unit>,
    ) {
        let is_known = {
            let mut contents = self.contents();
            blobs.iter().all(|&digest| contents.find(space, digest).is_some())
        };
        if is_known || bytes.max(LEAST_BYTES) > self.most_bytes {
            return;
        }
        let folder = self.folder.join(format!("{:016x}", space.0));
        if let Ok(unit) =
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| place(&folder))
        {
            let lack = SPARE_BYTES.saturating_sub(free_bytes(&folder));
            let mut contents = self.contents();
            contents.add(space, unit);
            let allowed = self.most_bytes.min(contents.bytes.saturating_sub(lack));
            contents.shrink_to(allowed);
        }
    }

    /// Gives up blobs if the disk of a folder lacks room for so many bytes, and says how much it then has.
    pub fn make_room(&self, folder: &Path, bytes: u64) -> u64 {
        if let lack @ 1.. = bytes.saturating_add(SPARE_BYTES).saturating_sub(free_bytes(folder)) {
            let mut contents = self.contents();
            let allowed = contents.bytes.saturating_sub(lack);
            contents.shrink_to(allowed);
        }
        free_bytes(folder)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const BLOB: usize = LEAST_BYTES as usize;

    fn put(cache: &Cache, tenant: &str, byte: u8) -> Digest {
        let digest = Digest::of(&[byte; BLOB]);
        cache.put(Space::of(tenant), digest, &[byte; BLOB], Writing::Usual);
        digest
    }

    #[test]
    fn the_blob_that_has_gone_unused_for_longest_makes_way() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().into(), 2 * LEAST_BYTES);
        let (first, second) = (put(&cache, "a", 1), put(&cache, "a", 2));
        assert!(cache.get(Space::of("a"), first).is_some());
        let third = put(&cache, "a", 3);
        for cache in [cache, Cache::new(folder.path().into(), 2 * LEAST_BYTES)] {
            assert_eq!(
                [first, second, third].map(|it| cache.get(Space::of("a"), it).is_some()),
                [true, false, true]
            );
        }
        assert_eq!(children(&children(folder.path())[0]).len(), 2);
    }

    #[test]
    fn a_tenant_finds_no_blob_of_another_and_none_that_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().into(), 1 << 20);
        let digest = put(&cache, "a", 1);
        assert!(cache.get(Space::of("b"), digest).is_none());
        let file = children(&children(folder.path())[0]).remove(0);
        fs::write(&file, [2; BLOB]).unwrap();
        assert!(cache.get(Space::of("a"), digest).is_none());
        assert!(!file.exists());
        put(&cache, "a", 1);
        assert!(cache.get(Space::of("a"), digest).is_some());
    }
}
