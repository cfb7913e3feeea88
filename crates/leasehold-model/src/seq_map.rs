//! A hash map that keeps neighbouring tasks side by side in memory.
//!
//! Tasks are mostly submitted, started and finished in runs. An ordinary hash scatters a run over the whole
//! table, and makes each step of each task a miss of the processor's cache.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// For keys that have a task's sequence number as their only `u64`, which is all that is hashed. Those numbers
/// are the server's to give, so the hash needs no secret.
pub type SeqMap<K, V> = HashMap<K, V, BuildHasherDefault<SeqHasher>>;

/// So many neighbours stay together. Longer runs would crowd each other out of the groups that a map probes.
const RUN: u64 = 8;

/// The hasher of a [`SeqMap`].
#[derive(Default)]
pub struct SeqHasher(u64);

impl Hasher for SeqHasher {
    #[inline]
    fn write(&mut self, _: &[u8]) {}

    #[inline]
    fn write_u64(&mut self, seq: u64) {
        self.0 = seq;
    }

    /// The low bits choose the place, and the top seven tell the keys of a group apart.
    #[inline]
    fn finish(&self) -> u64 {
        let (run, place) = (self.0 / RUN, self.0 % RUN);
        let product = u128::from(run) * 0x9e37_79b9_7f4a_7c15;
        let mixed = product as u64 ^ (product >> 64) as u64;
        mixed.wrapping_mul(RUN) ^ place ^ (place << 57)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::hash::BuildHasher;

    use super::*;
    use crate::{TaskId, Token};

    #[test]
    fn neighbours_stay_together_and_strides_are_spread() {
        let place = |seq| {
            let token = Token { task: TaskId::new(seq, 5), attempt: 2, secret: [9; 16] };
            BuildHasherDefault::<SeqHasher>::default().hash_one(token) % (1 << 16)
        };
        assert_eq!(place(807), place(800) + 7);
        for stride in [8, 1000, 1 << 10, 1 << 16, 1 << 24] {
            let places: BTreeSet<u64> = (0..1000).map(|step| place(step * stride)).collect();
            assert!(places.len() > 800, "a stride of {stride} uses {} places", places.len());
        }
    }
}
