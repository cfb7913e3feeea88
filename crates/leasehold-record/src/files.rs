//! What the store keeps about files and the cache. The files themselves are blobs, and never pass through it.

use std::sync::Arc;

use leasehold_model::{Digest, Json, Kept, TaskId, Timestamp};
use serde::{Deserialize, Serialize};

/// What `keep` and `cache` add to a task's progress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filed {
    /// What attempts have stored ahead of their reports, by their numbers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub offered: Vec<(u32, Kept)>,
    /// What counts as the task's: that of its success, or of its last failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
    /// What the cache has said. A task with `cache` does not start without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lookup: Option<CacheLookup>,
    /// Whether it has waited for a message. No key covers that, so its result is not cached.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_received: bool,
}

impl Filed {
    /// The trees that it names.
    pub fn trees(&self) -> impl Iterator<Item = Digest> {
        self.offered.iter().map(|(_, kept)| kept).chain(&self.kept).map(|kept| kept.tree)
    }
}

/// The parts of a key, as messages name them. Their order is stored.
pub const KEY_PARTS: [&str; 9] =
    ["command", "variables", "input", "item", "files", "`keep`", "labels", "needs' outputs", "needs' files"];

/// What a task's result is cached under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheKey {
    /// The hash of all that the result may depend on.
    pub whole: Digest,
    /// A short hash of each of the [`KEY_PARTS`], which only explains a miss.
    pub parts: Vec<u64>,
    /// The hash of the task's names. The parts of the last success with those names are cached under it.
    pub lineage: Digest,
}

/// The answer of the cache for one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheLookup {
    /// It has none if its task or its needs cannot be read.
    pub key: Option<CacheKey>,
    /// Whether it is to run, and why.
    pub verdict: CacheVerdict,
}

/// Whether a task's result was in the cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheVerdict {
    /// It has the result of this task.
    Hit(TaskId),
    /// No success is known of a task with its names.
    First,
    /// The parts at these positions differ from those of the last one, which was this task.
    Changed(TaskId, Vec<usize>),
    /// The same task has succeeded, but what it kept is gone.
    Gone,
    /// It has `cache: refresh`.
    Forced,
}

impl CacheVerdict {
    /// The same in words.
    pub fn describe(&self) -> String {
        match self {
            Self::Hit(task) => format!("it has the result of task {task}"),
            Self::First => "not found: no earlier success with its name is known".into(),
            Self::Changed(task, parts) => {
                let names = Vec::from_iter(parts.iter().filter_map(|&part| KEY_PARTS.get(part).copied()));
                format!("not found: its {} changed since task {task}", names.join(" and its "))
            }
            Self::Gone => "not found: nothing has changed, but the earlier result is no longer stored".into(),
            Self::Forced => "not looked up: a run was forced".into(),
        }
    }
}

/// What the cache has under a key, or under a lineage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheEntry {
    /// The task that ran, or for a lineage the last that succeeded.
    pub task: TaskId,
    /// Its output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Json>,
    /// Its files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
    /// For a lineage, [`CacheKey::parts`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<u64>,
}

/// Sets an entry of the cache, or notes that it has been used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheWrite {
    /// Whose it is.
    pub tenant: Arc<str>,
    /// Its key.
    pub key: Digest,
    /// It expires some time after this.
    pub used_at: Timestamp,
    /// Without one, the entry stays as it is, if it exists.
    pub entry: Option<CacheEntry>,
}

/// Something that names trees, and so keeps their blobs from being collected.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TreeUser {
    /// The schedule with this tenant and name.
    Schedule(Arc<str>, Arc<str>),
    /// The `files` of the task with this sequence number, which is in no job.
    Task(u64),
    /// Its [`Filed`].
    Filed(u64),
    /// What it has saved under this name.
    Saved(u64, String),
    /// This revision of the plan of the job with this sequence number.
    Plan(u64, u32),
}

/// Sets the trees that something names. They go with their task or job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeUse {
    /// What names them.
    pub user: TreeUser,
    /// Whose they are.
    pub tenant: Arc<str>,
    /// All that it names now, which may be none.
    pub trees: Vec<Digest>,
}
