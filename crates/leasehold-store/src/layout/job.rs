//! The stored form of a job.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::Timestamp;
use leasehold_record::Firing;
use serde::{Deserialize, Serialize};

/// The `state` of a job that retention has begun to delete. No read finds such a job.
pub(crate) const PRUNING: &str = "pruning";
/// The `state` of a job of which retention has deleted all that it could read. No read finds it either.
pub(crate) const REMAINS: &str = "remains";
/// The `finished_at` of a job that has none.
pub(crate) const UNFINISHED: i64 = -1;

/// The `at` of a job that has no deadline.
pub(crate) const NO_DEADLINE: i64 = -1;

/// The place of a plan's defaults in its packs.
pub(crate) const DEFAULTS_PLACE: u64 = 0;

/// The place of a step in its plan's packs.
pub(crate) fn step_place(step: u32) -> u64 {
    u64::from(step) + 1
}

/// What a list shows of a job, kept apart from the plan, which can be large.
#[derive(Serialize, Deserialize)]
pub(crate) struct JobHead {
    pub submitted_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub meta: BTreeMap<String, String>,
    /// If `meta` is large, the revision of the plan among whose packs it is instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta_in: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firing: Option<Arc<Firing>>,
}
