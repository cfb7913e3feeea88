//! What a worker is told of a task's files, and the JSON of the routes by which blobs travel.

use leasehold_model::Digest;
use serde::{Deserialize, Serialize};

/// The header that has a lease's token, on the routes whose bodies are blobs.
pub const LEASE_HEADER: &str = "leasehold-lease";
/// The header that has the size of the whole blob, of which a reply may have a part.
pub const SIZE_HEADER: &str = "leasehold-size";

/// What goes into an attempt's folder, and what is stored from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Files {
    /// The trees of the task's `files`. A later one goes over an earlier one.
    pub trees: Vec<Digest>,
    /// What its needs have kept. That goes over its own files, and no two may differ in one path.
    pub inherited: Vec<Inherited>,
    /// The paths and globs to store.
    pub keep: Vec<String>,
}

/// What the tasks of one need have kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Inherited {
    /// The need's name.
    pub need: String,
    /// One for each of its tasks that has kept anything.
    pub trees: Vec<Digest>,
}

/// What a server lacks of some trees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Missing {
    /// Blobs to send before asking again, since they may name others. With none, the trees are whole.
    pub missing: Vec<Digest>,
}

/// How far the upload of a blob has come.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Received {
    /// The offset to go on from. It is the blob's size once that is stored.
    pub received: usize,
}
