//! Reads replies, which have a grammar of their own.
//!
//! What users write is bounded, and an unknown field in it is a mistake. A reply can hold more, as when a job's
//! variables have been added to a task's, and an unknown field in it is from a later release.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::state::{any_word, any_word_or_none};
use crate::time::optional_duration;
use crate::{
    Amount, Attempt, Cache, Failure, FileSource, JobId, Json, Kept, Overlap, Run, Task, TaskId, TaskProgress,
    TaskSpec, TaskState, Timestamp, WaitsFor,
};

/// The fields of a task and of its spec, side by side. `#[serde(flatten)]` would build a tree of each unknown
/// field, and so fail on users' JSON such as `1e999`, which this skips.
#[derive(Deserialize)]
#[serde(expecting = "a task")]
struct Flat {
    id: TaskId,
    #[serde(deserialize_with = "any_word")]
    state: TaskState,
    name: Option<String>,
    queue: String,
    tenant: String,
    job: Option<JobId>,
    parent: Option<TaskId>,
    #[serde(default)]
    has_children: bool,
    waits_for: Option<WaitsFor>,
    #[serde(default)]
    suspensions: u32,
    progress: Option<TaskProgress>,
    deadline_at: Option<Timestamp>,
    schedule: Option<String>,
    scheduled_at: Option<Timestamp>,
    input: Option<Json>,
    #[serde(default, deserialize_with = "present")]
    item: Option<Json>,
    item_preview: Option<String>,
    #[serde(default, deserialize_with = "present")]
    output: Option<Json>,
    error: Option<Failure>,
    attempts: Vec<Attempt>,
    submitted_at: Timestamp,
    not_before: Option<Timestamp>,
    finished_at: Option<Timestamp>,
    #[serde(default)]
    duplicate: bool,
    #[serde(default, deserialize_with = "command")]
    run: Option<Run>,
    shell: Option<String>,
    #[serde(rename = "if")]
    condition: Option<String>,
    kind: Option<String>,
    receive: Option<String>,
    #[serde(default, with = "optional_duration")]
    deadline: Option<Duration>,
    #[serde(default, deserialize_with = "any_word_or_none")]
    overlap: Option<Overlap>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    workdir: Option<String>,
    priority: Option<i32>,
    #[serde(default, with = "optional_duration")]
    delay: Option<Duration>,
    at: Option<Timestamp>,
    #[serde(default, with = "optional_duration")]
    timeout: Option<Duration>,
    #[serde(default, with = "optional_duration")]
    stop_grace: Option<Duration>,
    #[serde(default, with = "optional_duration")]
    idle_timeout: Option<Duration>,
    #[serde(default)]
    secrets: Vec<String>,
    retries: Option<u32>,
    #[serde(default, with = "optional_duration")]
    backoff: Option<Duration>,
    lost_retries: Option<u32>,
    exclusive: Option<bool>,
    key: Option<String>,
    serial: Option<String>,
    #[serde(default)]
    meta: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "amounts")]
    resources: BTreeMap<String, Amount>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    limits: Vec<String>,
    #[serde(default, with = "optional_duration")]
    hedge_after: Option<Duration>,
    #[serde(default)]
    files: Vec<FileSource>,
    #[serde(default)]
    keep: Vec<String>,
    cache: Option<Cache>,
    on_failure: Option<Json>,
    #[serde(default, with = "optional_duration")]
    retain: Option<Duration>,
    kept: Option<Kept>,
    #[serde(default)]
    cached: bool,
    cache_note: Option<String>,
    trace_id: Option<String>,
}

impl<'de> Deserialize<'de> for Task {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let flat = Flat::deserialize(deserializer)?;
        // Every field is named, so that a new one cannot be forgotten here.
        let spec = TaskSpec {
            run: flat.run,
            shell: flat.shell,
            condition: flat.condition,
            kind: flat.kind,
            receive: flat.receive,
            deadline: flat.deadline,
            overlap: flat.overlap,
            env: flat.env,
            workdir: flat.workdir,
            priority: flat.priority,
            delay: flat.delay,
            at: flat.at,
            timeout: flat.timeout,
            stop_grace: flat.stop_grace,
            idle_timeout: flat.idle_timeout,
            secrets: flat.secrets,
            retries: flat.retries,
            backoff: flat.backoff,
            lost_retries: flat.lost_retries,
            exclusive: flat.exclusive,
            key: flat.key,
            serial: flat.serial,
            meta: flat.meta,
            resources: flat.resources,
            labels: flat.labels,
            limits: flat.limits,
            hedge_after: flat.hedge_after,
            files: flat.files,
            keep: flat.keep,
            cache: flat.cache,
            // One with fields of a later release is left out, and does not make the whole task unreadable.
            on_failure: flat.on_failure.and_then(|task| task.parse().ok()),
            retain: flat.retain,
            inherits_files: false,
            declines_keep: false,
            input: None,
            name: None,
            queue: None,
            tenant: None,
        };
        Ok(Self {
            id: flat.id,
            state: flat.state,
            name: flat.name,
            queue: flat.queue,
            tenant: flat.tenant,
            job: flat.job,
            parent: flat.parent,
            has_children: flat.has_children,
            waits_for: flat.waits_for,
            suspensions: flat.suspensions,
            progress: flat.progress,
            deadline_at: flat.deadline_at,
            schedule: flat.schedule,
            scheduled_at: flat.scheduled_at,
            input: flat.input,
            item: flat.item,
            item_preview: flat.item_preview,
            output: flat.output,
            kept: flat.kept,
            cached: flat.cached,
            cache_note: flat.cache_note,
            trace_id: flat.trace_id,
            error: flat.error,
            attempts: flat.attempts,
            submitted_at: flat.submitted_at,
            not_before: flat.not_before,
            finished_at: flat.finished_at,
            duplicate: flat.duplicate,
            spec,
        })
    }
}

/// Tells a field that is `null` from one that is absent.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

fn command<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Run>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        Shell(String),
        Args(Vec<String>),
    }

    Ok(Option::deserialize(deserializer)?.map(|written| match written {
        Written::Shell(script) => Run::Shell(script),
        Written::Args(args) => Run::Args(args),
    }))
}

/// A worker can offer more of a resource than a user can write.
pub(super) fn amounts<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, Amount>, D::Error> {
    let amount = |units: serde_json::Number| match units.as_u64() {
        Some(whole) => Amount::from(whole),
        None => Amount::from_thousandths((units.as_f64().unwrap_or_default() * 1000.0).round() as u64),
    };
    let written = BTreeMap::<String, serde_json::Number>::deserialize(deserializer)?;
    Ok(written.into_iter().map(|(name, units)| (name, amount(units))).collect())
}
