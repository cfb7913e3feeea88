//! Works out the rows to write, once for both databases.

pub(crate) mod commit;
pub(crate) mod fold;
pub(crate) mod prune;
