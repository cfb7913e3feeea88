//! What the API returns about schedules. Later versions may add fields.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Backfill, Missed, Overlap};
#[cfg(feature = "schema")]
use crate::schema::Span;
use crate::state::{any_word, words};
use crate::time::optional_duration;
use crate::{JobId, Json, TaskId, Timestamp};

/// A schedule, and how it has fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Schedule {
    /// Its name, which is unique within its tenant.
    pub name: String,
    /// Whose it is. Its runs belong to the same tenant.
    pub tenant: String,
    /// Its cron expression.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// Its interval.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub every: Option<Duration>,
    /// Its one instant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// The zone that `cron` is read in.
    pub timezone: String,
    /// What it does while its last run is still going.
    #[serde(deserialize_with = "any_word")]
    pub overlap: Overlap,
    /// What it does after an outage.
    #[serde(deserialize_with = "any_word")]
    pub missed: Missed,
    /// Whether it is kept from firing.
    pub paused: bool,
    /// When it fires next. There is no such time if it is paused, is over, or has a `problem`.
    pub next: Option<Timestamp>,
    /// The run that ended last.
    pub last: Option<ScheduleEvent>,
    /// When a run last succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub succeeded_at: Option<Timestamp>,
    /// Why its run waits, if no connected worker could take that when it was last looked at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stuck: Option<String>,
    /// How many of its runs are going, which includes those that wait for a worker.
    pub running: u32,
    /// How many instants wait for those runs to end.
    pub queued: u32,
    /// What has become of its instants since it was added.
    pub counts: ScheduleCounts,
    /// Why the active server cannot fire it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Its latest backfill, whose runs the fields above leave out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfill: Option<Backfill>,
    /// The next five times. Lists leave them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upcoming: Vec<Timestamp>,
    /// How clock changes will affect it in the coming year. Lists leave them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Its latest runs, and what it last skipped and missed, newest first. Lists leave them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<ScheduleEvent>,
    /// The fields of the task that each run is. Lists leave them out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Json>,
    /// The fields of the job that each run is. Lists leave them out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Json>,
}

/// What has become of a schedule's instants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ScheduleCounts {
    /// Those that got a run. Triggers count too.
    pub started: u64,
    /// Those that got none because of a pause, an overlap or a limit.
    pub skipped: u64,
    /// Those that got none because no server fired them in time.
    pub missed: u64,
}

words! {
    /// What has become of an instant.
    ScheduleOutcome {
        /// It waits for an earlier run to end.
        Queued = "queued",
        /// Its run has been made and has not ended.
        Running = "running",
        /// Its run succeeded.
        Succeeded = "succeeded",
        /// Its run failed.
        Failed = "failed",
        /// Its run was cancelled.
        Cancelled = "cancelled",
        /// It got no run, because of a pause, an overlap or a limit.
        Skipped = "skipped",
        /// It got no run, because no server fired it in time.
        Missed = "missed",
    } else Unknown
}

/// One run of a schedule, or some instants in a row that got none for the same reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ScheduleEvent {
    /// The instant, or the first of them. For a trigger, when it was asked for.
    pub at: Timestamp,
    /// The last of the instants, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// How many instants it stands for.
    pub count: u64,
    /// What has become of them.
    #[serde(deserialize_with = "any_word")]
    pub outcome: ScheduleOutcome,
    /// The task that the run is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    /// The job that the run is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobId>,
    /// Why there is no run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl ScheduleEvent {
    #[doc(hidden)]
    pub const fn new(at: Timestamp, outcome: ScheduleOutcome) -> Self {
        Self { at, until: None, count: 1, outcome, task: None, job: None, reason: None }
    }
}

/// What some changes came to, by the names of the schedules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SchedulesChanged {
    /// Those that are new.
    pub added: Vec<String>,
    /// Those that were there, and differ now.
    pub updated: Vec<String>,
    /// Those that were there, just as they were given.
    pub unchanged: Vec<String>,
    /// Those that were there, and are gone.
    pub removed: Vec<String>,
}

impl Schedule {
    /// One word for where it stands.
    #[doc(hidden)]
    pub fn standing(&self) -> &'static str {
        match self {
            Self { problem: Some(_), .. } => "broken",
            Self { paused: true, .. } => "paused",
            Self { stuck: Some(_), .. } => "stuck",
            Self { running: 1.., .. } => "running",
            Self { next: None, .. } => "over",
            _ => "active",
        }
    }
}
