//! What has piled up since the last batch was sealed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::{Digest, Refusal, Timestamp};
use leasehold_record::{CacheEntry, CacheWrite, EventRecord, Expiry, TreeUse, TreeUser};

use super::UnitKey;
use crate::{Action, Caller, Incident, Reply, StoreCall};

/// Past this, a batch takes no further large request. Everyone's submits wait for its commit.
const HEAVY_BATCH_BYTES: usize = 16 << 20;
/// Past this, it takes no small one either. A batch that a store refused for its size would be made again
/// after each recovery, and with one more job of the largest size this is well within what both take.
const FULL_BATCH_BYTES: usize = 64 << 20;
/// A request of fewer bytes is small.
const SMALL_REQUEST_BYTES: usize = 128 << 10;

/// Something that may happen only once the writes made before it are stored.
pub(crate) enum Effect {
    Act(Action),
    /// A read of the store, which will therefore see those writes.
    Read(StoreCall),
}

/// The next batch, and the effects that must wait for its commit.
#[derive(Default)]
pub(super) struct Draft {
    /// Exactly the tasks that have something unsaved.
    pub tasks: Vec<u64>,
    /// Exactly the jobs that have.
    pub jobs: Vec<u64>,
    /// Units that may have no reason to stay in memory once the batch is sealed.
    pub passing: Vec<UnitKey>,
    /// The last word on who names which trees.
    pub uses: BTreeMap<TreeUser, TreeUse>,
    /// The last word on each entry of the cache, by tenant and key.
    pub cache: BTreeMap<(Arc<str>, Digest), CacheWrite>,
    pub events: Vec<EventRecord>,
    pub expiries: Vec<Expiry>,
    /// Roughly the bytes of its specs, plans and items.
    weight: usize,
    effects: Vec<Effect>,
}

impl Draft {
    pub(super) fn add_weight(&mut self, bytes: usize) {
        self.weight += bytes;
    }

    pub(super) fn set_trees(&mut self, user: TreeUser, tenant: Arc<str>, trees: BTreeSet<Digest>) {
        self.uses.insert(user.clone(), TreeUse { user, tenant, trees: trees.into_iter().collect() });
    }

    /// Without an entry, it only notes a use.
    pub(super) fn set_cached(
        &mut self,
        tenant: &Arc<str>,
        key: Digest,
        used_at: Timestamp,
        entry: Option<CacheEntry>,
    ) {
        let entry = entry.or(self.cache.remove(&(tenant.clone(), key)).and_then(|earlier| earlier.entry));
        self.cache.insert((tenant.clone(), key), CacheWrite { tenant: tenant.clone(), key, used_at, entry });
    }

    pub(super) fn is_heavy(&self) -> bool {
        self.weight >= HEAVY_BATCH_BYTES
    }

    /// Whether a small request that creates work may go into the batch, and this is one.
    pub(super) fn takes_as_small(&self, bytes: usize) -> bool {
        self.weight < FULL_BATCH_BYTES && bytes < SMALL_REQUEST_BYTES
    }

    pub(super) fn act(&mut self, action: Action) {
        self.effects.push(Effect::Act(action));
    }

    pub(super) fn reply(&mut self, caller: Caller, reply: Result<Reply, Refusal>) {
        self.act(Action::Reply(caller, reply));
    }

    pub(super) fn log(&mut self, incident: Incident) {
        self.act(Action::Log(incident));
    }

    pub(super) fn read(&mut self, call: StoreCall) {
        self.effects.push(Effect::Read(call));
    }

    pub(super) fn into_effects(self) -> Vec<Effect> {
        self.effects
    }
}
