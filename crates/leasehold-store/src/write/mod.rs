//! Works out the rows to write, once for both databases.

pub(crate) mod commit;
mod context;
mod discarded;
mod erase;
mod expire;
mod feed;
pub(crate) mod fold;
pub(crate) mod index;
mod jobs;
pub(crate) mod plan;
pub(crate) mod prune;
pub(crate) mod step;
