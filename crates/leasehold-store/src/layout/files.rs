//! The stored forms of who names which trees, and of the entries of the cache.

use leasehold_model::Digest;
use leasehold_record::{CacheEntry, TreeUser};

use super::seal::Seal;
use super::{from_json, to_json};
use crate::Result;

/// The `owner` in `tree_uses` of the task with this sequence number.
pub(crate) const fn owner_of_task(seq: u64) -> u64 {
    2 * seq
}

/// The `owner` and the `name` of a row of `tree_uses`.
///
/// Schedules come first, since a sweep reads the rows in order and not at one moment. A schedule that has gone by the
/// time that it is read has made its last run before that, so the sweep finds one or the other.
pub(crate) fn place_of(user: &TreeUser) -> (u64, Vec<u8>) {
    let (owner, name) = match user {
        TreeUser::Schedule(tenant, name) => (0, format!("{tenant}\n{name}")),
        TreeUser::Task(seq) => (owner_of_task(*seq), "files".into()),
        TreeUser::Filed(seq) => (owner_of_task(*seq), "kept".into()),
        TreeUser::Saved(seq, name) => (owner_of_task(*seq), format!("saved\n{name}")),
        TreeUser::Plan(seq, revision) => (2 * seq + 1, revision.to_string()),
    };
    (owner, name.into_bytes())
}

pub(crate) fn encode_trees(tenant: &str, trees: impl IntoIterator<Item = Digest>) -> Vec<u8> {
    let mut bytes = Vec::new();
    trees.into_iter().for_each(|tree| bytes.extend(tree.as_ref()));
    Seal::default().text(tenant).close(&bytes)
}

pub(crate) fn decode_trees(tenant: &str, stored: &[u8]) -> Result<Vec<Digest>> {
    let (hashes, _) = Seal::default().text(tenant).require(stored)?.as_chunks();
    Ok(hashes.iter().copied().map(Digest::from_bytes).collect())
}

fn seal_of_cached(tenant: &str, key: Digest) -> Seal {
    Seal::default().text(tenant).number(key.short())
}

pub(crate) fn encode_cached(tenant: &str, key: Digest, entry: &CacheEntry) -> Vec<u8> {
    seal_of_cached(tenant, key).close(&to_json(entry))
}

pub(crate) fn decode_cached(tenant: &str, key: Digest, stored: &[u8]) -> Result<CacheEntry> {
    from_json(seal_of_cached(tenant, key).require(stored)?)
}
