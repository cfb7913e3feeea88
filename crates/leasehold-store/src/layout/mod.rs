//! The stored formats. They are the same on both databases, and docs/storage.md explains them.
//!
//! Every number and tag in here is a promise to existing stores. A change needs a new schema version.

pub(crate) mod context;
pub(crate) mod course;
pub(crate) mod feed;
pub(crate) mod files;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
pub(crate) mod job;
pub(crate) mod journal;
pub(crate) mod old_plan;
pub(crate) mod outline;
pub(crate) mod pack;
pub(crate) mod seal;
pub(crate) mod spec;
pub(crate) mod tally;
pub(crate) mod task;
pub(crate) mod terms;
mod varint;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::database::unreadable;

/// The tasks in a page: one for each bit of a mask.
pub(crate) const PAGE_TASKS: u64 = 64;
/// The pages in a span, which is what one tally covers.
pub(crate) const SPAN_PAGES: u64 = 1024;

/// The attempts of a task that are archived in packs. Every read of a page goes through all its packs, so a task
/// that has had more adds no further ones: those attempts have rows of their own, and its progress has a pack to
/// itself, which each write replaces.
pub(crate) const PACKED_ATTEMPTS: u32 = 4;

/// The `upto` in `discarded` of a task that has been deleted.
pub(crate) const EVERYTHING: i64 = i64::MAX;

/// The most bytes in a row of `logs`.
pub(crate) const LOG_ROW_BYTES: u64 = 32 * 1024;
/// What a row of `logs` is taken to cost besides its bytes.
pub(crate) const LOG_ROW_COST: u64 = 128;
/// A log ends here at the latest, so that sums of offsets cannot overflow.
pub(crate) const LOG_MOST_OFFSET: u64 = 1 << 62;

/// The `kind` of a task's key.
pub(crate) const TASK_KEY: &str = "task";
/// The `kind` of a job's key.
pub(crate) const JOB_KEY: &str = "job";

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the model's maps have strings as keys")
}

/// Not for a spec, whose `Deserialize` is the bounded reader of users' input.
pub(crate) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(unreadable)
}
