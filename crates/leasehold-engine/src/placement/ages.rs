//! When the tasks of a line became ready, to the second, so that the oldest is known without a scan.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use leasehold_model::Timestamp;

#[derive(Default, PartialEq, Eq)]
pub(crate) struct Ages(BTreeMap<i64, u32>);

impl Ages {
    pub(crate) fn insert(&mut self, ready_at: Timestamp) {
        *self.0.entry(ready_at.as_millis() / 1000).or_default() += 1;
    }

    pub(crate) fn remove(&mut self, ready_at: Timestamp) {
        match self.0.entry(ready_at.as_millis() / 1000) {
            Entry::Occupied(mut count) if *count.get() > 1 => *count.get_mut() -= 1,
            Entry::Occupied(count) => _ = count.remove(),
            Entry::Vacant(_) => unreachable!("a task leaves a line with the age that it joined with"),
        }
    }

    pub(crate) fn oldest(&self) -> Option<Timestamp> {
        Some(Timestamp::from_millis(self.0.first_key_value()?.0 * 1000))
    }
}
