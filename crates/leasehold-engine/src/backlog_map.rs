//! The hash map for whatever grows with a backlog.
//!
//! An ordinary one moves all its entries in the insert that finds it full. With a million that stops the
//! commit loop for a fifth of a second, and maps that grow in step all do so in one request. This one moves
//! a few in each of the inserts that follow.

pub(crate) use griddle::hash_map::Entry;

pub(crate) type BacklogMap<K, V, S = foldhash::fast::RandomState> = griddle::HashMap<K, V, S>;
