//! A tree that an attempt has made, with all its blobs, until a server has them.
//!
//! Its folder is named `TASK.ATTEMPT.NUMBER`. It is synced only if no server can be reached. Should the machine crash
//! before that, the server refuses what is damaged, and the attempt counts as lost.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

use bytes::Bytes;
use leasehold_model::limits::BLOB_BYTES;
use leasehold_model::{Digest, Kept, Token};

use super::unit::{LARGE, Unit};
use super::{Depot, Space, children, in_background, remove_folder};
use crate::Error;
use crate::files::select::Found;
use crate::files::snapshot::Snapshot;
use crate::files::{Stock, Writing, path_of, unwritable};

/// When it is dropped, its blobs go to the cache.
pub(in crate::worker) struct Outbox {
    shelf: Arc<Shelf>,
    /// Absent for a keeper, which leaves everything in place.
    depot: Option<Arc<Depot>>,
    synced: Once,
}

struct Shelf {
    folder: PathBuf,
    /// Unknown for that of an earlier incarnation.
    space: Option<Space>,
    units: Vec<Unit>,
    places: HashMap<Digest, (usize, usize)>,
}

fn prefix_of(token: Token) -> String {
    format!("{}.{}.", token.task, token.attempt)
}

/// Whether this is the folder of one of an attempt's outboxes.
pub(in crate::worker) fn is_of(folder: &Path, token: Token) -> bool {
    folder.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.starts_with(&prefix_of(token)))
}

impl Outbox {
    /// Copies files into a new outbox, and blocks meanwhile. With `may_move`, the large ones are moved.
    pub fn pack(
        depot: &Arc<Depot>,
        (token, space): (Token, Space),
        base: &Path,
        mut found: Vec<Found>,
        may_move: bool,
    ) -> Result<(Kept, Self), Error> {
        let folder = depot.outbox.join(format!("{}{:016x}", prefix_of(token), rand::random::<u64>()));
        depot.create(&folder)?;
        // A file that has another name could change through that.
        let can_move =
            |found: &Found| may_move && found.entry.size > BLOB_BYTES as u64 && !found.has_other_names;
        for (number, found) in found.iter_mut().enumerate().filter(|(_, found)| can_move(found)) {
            let place = folder.join(format!("{number}.{LARGE}"));
            found.moved_to =
                fs::rename(base.join(path_of(&found.entry.path)), &place).is_ok().then_some(place);
        }
        let copied =
            found.iter().filter(|found| found.moved_to.is_none()).map(|found| found.entry.size).sum();
        depot.cache.make_room(&folder, copied);
        let no_room = |error: std::io::Error| unwritable(&folder, &error);
        let write = || -> Result<Kept, Error> {
            let snapshot = Snapshot::take(base, found, &|digest, bytes| {
                Unit::write_blob(&folder, digest, bytes, Writing::Usual).map(drop).map_err(no_room)
            })?;
            for Found { entry, moved_to, .. } in &snapshot.files.found {
                moved_to
                    .as_ref()
                    .map_or(Ok(()), |path| Unit::describe_large(path, &entry.blobs))
                    .map_err(no_room)?;
            }
            Ok(snapshot.kept)
        };
        let kept = write().inspect_err(|_| remove_folder(&folder))?;
        Ok((kept, Self::open(folder, Some(space), Some(depot.clone()))))
    }

    pub(super) fn open(folder: PathBuf, space: Option<Space>, depot: Option<Arc<Depot>>) -> Self {
        let (units, mut places) = (Unit::all_in(&folder, false), HashMap::new());
        for (position, unit) in units.iter().enumerate() {
            places
                .extend(unit.blobs.iter().enumerate().map(|(number, &digest)| (digest, (position, number))));
        }
        Self { shelf: Arc::new(Shelf { folder, space, units, places }), depot, synced: Once::new() }
    }

    /// Those that a dead worker's attempt has left in the folder of outboxes.
    pub fn left_by(token: Token, outboxes: &Path) -> Vec<Arc<Self>> {
        let own = children(outboxes).into_iter().filter(|folder| is_of(folder, token));
        own.map(|folder| Arc::new(Self::open(folder, None, None))).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.shelf.units.iter().map(|unit| unit.bytes).sum()
    }

    pub fn read_checked(&self, digest: Digest) -> Option<Bytes> {
        let &(position, number) = self.shelf.places.get(&digest)?;
        self.shelf.units[position].read_checked(number)
    }

    /// Makes it outlast a crash of the machine, and blocks meanwhile.
    pub fn sync(&self) {
        let Shelf { folder, units, .. } = &*self.shelf;
        self.synced.call_once(|| {
            let sync_folders =
                |()| folder.ancestors().take(4).try_for_each(|above| File::open(above)?.sync_all());
            if let Err(error) = units.iter().try_for_each(Unit::sync).and_then(sync_folders) {
                tracing::debug!("cannot sync {}: {error}", folder.display());
            }
        });
    }

    /// Does at once what its drop would, and blocks meanwhile.
    pub fn empty(&self) {
        self.depot.iter().for_each(|depot| self.shelf.empty_into(depot));
    }
}

impl Shelf {
    fn empty_into(&self, depot: &Depot) {
        if let Some(space) = self.space.filter(|_| self.folder.exists()) {
            self.units.iter().for_each(|unit| depot.cache.take(space, unit));
        }
        remove_folder(&self.folder);
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        if let Some(depot) = self.depot.take().filter(|depot| !depot.is_leaving.load(Relaxed)) {
            let shelf = self.shelf.clone();
            in_background(move || shelf.empty_into(&depot));
        }
    }
}

impl Stock for Outbox {
    fn size(&self, digest: Digest) -> Option<usize> {
        self.shelf.places.get(&digest).map(|&(position, number)| self.shelf.units[position].size_of(number))
    }

    fn read(&self, digest: Digest) -> Result<Bytes, Error> {
        let (position, number) = self.shelf.places[&digest];
        let unit = &self.shelf.units[position];
        unit.read(number).map_err(|error| Error::Disk(format!("cannot read {:?}: {error}", unit.path)))
    }
}

/// All the outboxes of one attempt.
impl Stock for Vec<Arc<Outbox>> {
    fn size(&self, digest: Digest) -> Option<usize> {
        self.iter().find_map(|outbox| outbox.size(digest))
    }

    fn read(&self, digest: Digest) -> Result<Bytes, Error> {
        self.iter().find(|outbox| outbox.size(digest).is_some()).expect("it has a size").read(digest)
    }
}
