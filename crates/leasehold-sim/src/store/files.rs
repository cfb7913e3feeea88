//! The trees that anything names, and the cache of results.

use leasehold_model::{Digest, TaskSpec};
use leasehold_record::schedule::Definition;
use leasehold_record::{CacheEntry, CacheWrite, EntryKind, TreeUse};

use super::Store;

impl Store {
    pub(super) fn write_files(&mut self, uses: Vec<TreeUse>, cache: Vec<CacheWrite>) {
        self.uses.extend(uses.into_iter().map(|TreeUse { user, trees, .. }| (user, trees)));
        self.cache
            .extend(cache.into_iter().filter_map(|write| Some(((write.tenant, write.key), write.entry?))));
    }

    pub fn cached(&self, tenant: &str, key: Digest) -> Option<&CacheEntry> {
        self.cache.get(&(tenant.into(), key))
    }

    pub fn cached_trees(&self) -> impl Iterator<Item = Digest> {
        self.cache.values().filter_map(|entry| Some(entry.kept?.tree))
    }

    /// What a sweep reads.
    pub fn named_trees(&self) -> impl Iterator<Item = Digest> {
        self.uses.values().flatten().copied().chain(self.cached_trees())
    }

    /// Read from their definitions.
    pub fn trees_of_schedules(&self) -> impl Iterator<Item = Digest> {
        let definitions = self.entries.iter().filter(|((kind, _), _)| *kind == EntryKind::Schedule);
        definitions.flat_map(|(_, body)| {
            Vec::from_iter(Definition::decode(body).specs_with_files().iter().flat_map(TaskSpec::trees))
        })
    }
}
