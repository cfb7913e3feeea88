//! The stored form of a job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{JobId, TaskId, Timestamp, optional_duration};
use leasehold_record::{Cause, Firing, JobProgress, Trace, Turn};
use serde::{Deserialize, Serialize};

use super::seal::Seal;
use super::{from_json, to_json};
use crate::Result;

/// The `state` of a job that retention has begun to delete. No read finds such a job.
pub(crate) const PRUNING: &str = "pruning";
/// The `state` of a job of which retention has deleted all that it could read. No read finds it either.
pub(crate) const REMAINS: &str = "remains";
/// The `finished_at` of a job that has none.
pub(crate) const UNFINISHED: i64 = -1;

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
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    pub retain: Option<Duration>,
}

/// The part of a job's progress that most jobs do without, which is a row of `job_courses`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct JobCourse {
    deadline: Option<Timestamp>,
    expired: bool,
    cause: Option<StoredCause>,
    waits: bool,
    is_unjudged: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<Trace>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredCause {
    Failure(TaskId),
    Replaced(JobId),
    Overlap(JobId),
}

/// Nothing, if the job needs no such row.
pub(crate) fn encode_course(id: JobId, progress: JobProgress) -> Option<Vec<u8>> {
    let JobProgress { state: _, cancelled: _, finished_at: _, deadline, expired, cause, turn, trace } =
        progress;
    let cause = cause.map(|cause| match cause {
        Cause::Failure(task) => StoredCause::Failure(task),
        Cause::Replaced(job) => StoredCause::Replaced(job),
        Cause::Overlap(job) => StoredCause::Overlap(job),
    });
    let course = JobCourse {
        deadline,
        expired,
        cause,
        waits: turn != Turn::Has,
        is_unjudged: turn == Turn::Unjudged,
        trace,
    };
    (course != JobCourse::default())
        .then(|| Seal::of_numbered(id.seq(), id.salt().into()).close(&to_json(&course)))
}

/// The progress of a running job with this course, which is no bytes if it has no row.
pub(crate) fn decode_course(id: JobId, stored: &[u8]) -> Result<JobProgress> {
    let JobCourse { deadline, expired, cause, waits, is_unjudged, trace } = match stored {
        [] => JobCourse::default(),
        stored => from_json(Seal::of_numbered(id.seq(), id.salt().into()).require(stored)?)?,
    };
    let cause = cause.map(|cause| match cause {
        StoredCause::Failure(task) => Cause::Failure(task),
        StoredCause::Replaced(job) => Cause::Replaced(job),
        StoredCause::Overlap(job) => Cause::Overlap(job),
    });
    let turn = match (waits, is_unjudged) {
        (false, _) => Turn::Has,
        (true, false) => Turn::Waits,
        (true, true) => Turn::Unjudged,
    };
    Ok(JobProgress { expired, cause, turn, trace, ..JobProgress::running(deadline) })
}
