//! The stored form of a job.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::Timestamp;
use leasehold_record::{Firing, JobRecord};
use serde::{Deserialize, Serialize};

/// The `state` of a job that retention has begun to delete. No read finds such a job.
pub(crate) const PRUNING: &str = "pruning";
/// The `finished_at` of a job that has none.
pub(crate) const UNFINISHED: i64 = -1;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firing: Option<Arc<Firing>>,
}

impl From<&JobRecord> for JobHead {
    fn from(record: &JobRecord) -> Self {
        let JobRecord { id: _, plan, firing, submitted_at } = record;
        Self {
            submitted_at: *submitted_at,
            name: plan.name.clone(),
            key: plan.key.clone(),
            meta: plan.meta.clone(),
            firing: firing.clone(),
        }
    }
}
