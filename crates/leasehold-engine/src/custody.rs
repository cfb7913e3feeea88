//! Which blobs a sweep may take, while requests go on naming them.
//!
//! A sweep reads from the store which trees are named, and takes the other blobs. That reading is out of date at once:
//!
//! 1. A submit names a tree whose blobs are old, and which nothing else names. The server finds them all there.
//! 2. A sweep begins. The submit is not committed yet, so the tree is not in its reading.
//! 3. The submit is committed, and the sweep comes to one of those blobs.
//!
//! So a request takes a [`Hold`], and **spares** each blob before it looks for it. What is spared in one round
//! between sweeps is safe from the sweep under way and from the next. The one after that waits until the round's holds
//! are released, which is after their commits, and so it finds their trees in the store.
//!
//! That covers one server. Another may have been frozen, and may wake to take a blob that it claimed long ago. So a
//! sweep only moves a blob to the **trash**, where readers still find it. A later sweep brings it back if it is
//! named, and otherwise deletes it. A blob in the trash counts as missing for a request, so none comes to name it there.

use std::hash::Hash;

use foldhash::HashSet;

/// Past this many in one round, every blob counts as spared.
const MOST_SPARED: usize = 2_000_000;

/// What one server knows of the blobs that requests are using. `K` names a blob.
pub struct Custody<K> {
    round: u64,
    current: Round<K>,
    previous: Round<K>,
    /// The blobs that a sweep is moving or deleting.
    claimed: HashSet<K>,
}

struct Round<K> {
    holds: usize,
    /// Absent once there have been too many.
    spared: Option<HashSet<K>>,
}

impl<K> Default for Round<K> {
    fn default() -> Self {
        Self { holds: 0, spared: Some(HashSet::default()) }
    }
}

/// A request that may come to name blobs. Give it back to [`Custody::release`] once the engine has answered.
#[derive(Debug)]
#[must_use]
pub struct Hold {
    round: u64,
}

impl<K> Default for Custody<K> {
    fn default() -> Self {
        Self { round: 0, current: Round::default(), previous: Round::default(), claimed: HashSet::default() }
    }
}

impl<K: Copy + Eq + Hash> Custody<K> {
    /// A request is about to look for blobs.
    pub fn hold(&mut self) -> Hold {
        self.current.holds += 1;
        Hold { round: self.round }
    }

    /// Whatever it was to name is in the store, or never will be.
    pub fn release(&mut self, hold: Hold) {
        let round = if self.is_current(&hold) { &mut self.current } else { &mut self.previous };
        round.holds -= 1;
    }

    /// Whether no sweep has begun since it was taken, so that all that it has spared is spared in this round.
    pub const fn is_current(&self, hold: &Hold) -> bool {
        hold.round == self.round
    }

    /// Keeps sweeps from a blob. If one has it already, this says no, and the blob counts as missing.
    pub fn spare(&mut self, blob: K) -> bool {
        if let Some(spared) = &mut self.current.spared {
            spared.insert(blob);
        }
        self.current.spared.take_if(|spared| spared.len() > MOST_SPARED);
        !self.claimed.contains(&blob)
    }

    /// Says whether a sweep may begin. It must read the store afterwards, and end before the next begins.
    pub fn begin_sweep(&mut self) -> bool {
        if self.previous.holds > 0 {
            return false;
        }
        self.previous = std::mem::take(&mut self.current);
        self.round += 1;
        true
    }

    /// Says whether the sweep may take a blob that the store does not name. If so, [`Self::unclaim`] must follow.
    pub fn claim(&mut self, blob: K) -> bool {
        let spares = |round: &Round<K>| round.spared.as_ref().is_none_or(|spared| spared.contains(&blob));
        !spares(&self.current) && !spares(&self.previous) && self.claimed.insert(blob)
    }

    /// The sweep has done with a blob.
    pub fn unclaim(&mut self, blob: K) {
        self.claimed.remove(&blob);
    }
}
