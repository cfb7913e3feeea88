//! What has happened, and the hooks that are told of it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::state::{any_word, words};
use crate::{Failure, JobId, Timestamp};

words! {
    /// What an event of the feed tells.
    EventType {
        /// A task has succeeded.
        TaskSucceeded = "task.succeeded",
        /// A task has failed for good.
        TaskFailed = "task.failed",
        /// A task was cancelled or replaced.
        TaskCancelled = "task.cancelled",
        /// A task was skipped.
        TaskSkipped = "task.skipped",
        /// A `retry` has made a final task unfinished again.
        TaskRetried = "task.retried",
        /// An attempt has failed or timed out. Its task may have retries left.
        AttemptFailed = "attempt.failed",
        /// An attempt was lost with its worker.
        AttemptLost = "attempt.lost",
        /// A job has succeeded.
        JobSucceeded = "job.succeeded",
        /// A job has failed, and its cleanup has ended.
        JobFailed = "job.failed",
        /// A job was cancelled or replaced, and its cleanup has ended.
        JobCancelled = "job.cancelled",
        /// A `retry` has made a final job run again.
        JobRetried = "job.retried",
        /// Some instants of a schedule got no run, because no server fired them in time or there was no room.
        ScheduleMissed = "schedule.missed",
        /// A schedule's run waits, and no connected worker could take it.
        ScheduleStuck = "schedule.stuck",
        /// A worker that had attempts open is dead, or has been given up on.
        WorkerDied = "worker.died",
    } else Unknown
}

impl EventType {
    /// The types that a pattern names: one type, a family such as `job.*`, or `*`.
    #[doc(hidden)]
    pub fn matching(pattern: &str) -> Result<Vec<Self>, String> {
        let matches = |kind: &Self| match pattern.strip_suffix('*') {
            Some(start) => kind.as_str().starts_with(start),
            None => kind.as_str() == pattern,
        };
        let found = Vec::from_iter(Self::ALL.iter().copied().filter(matches));
        if found.is_empty() {
            let known = Vec::from_iter(Self::ALL.iter().map(|kind| kind.as_str())).join(", ");
            return Err(format!(
                "{} is no type of event: use one of {known}, or a family like job.*",
                crate::mistake::quote(pattern)
            ));
        }
        Ok(found)
    }
}

/// Something that has happened to a task, a job, a schedule or a worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FeedEvent {
    /// Its place in the feed. A reader goes on `after` this.
    pub cursor: u64,
    /// What has happened.
    #[serde(rename = "type", deserialize_with = "any_word")]
    pub kind: EventType,
    /// When.
    pub at: Timestamp,
    /// Whose it is. A worker that serves all tenants is nobody's.
    pub tenant: Option<String>,
    /// The id of the task, the job or the worker, or the name of the schedule.
    pub id: String,
    /// Its name. That of a task or a job is gone once it has been deleted.
    pub name: Option<String>,
    /// What went wrong.
    pub error: Option<Failure>,
    /// The job that the task is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobId>,
    /// The schedule that started the task or the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The number of the attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The name of the attempt's worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
}

impl FeedEvent {
    #[doc(hidden)]
    pub const fn new(cursor: u64, kind: EventType, at: Timestamp, id: String) -> Self {
        Self {
            cursor,
            kind,
            at,
            id,
            tenant: None,
            name: None,
            error: None,
            job: None,
            schedule: None,
            attempt: None,
            worker: None,
        }
    }
}

/// A URL that the server is to post events to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HookSpec {
    /// A name that no other hook has.
    pub name: String,
    /// Where to post.
    pub url: String,
    /// Types of events, or families such as `job.*`. By default, what needs a person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on: Vec<String>,
    /// Only the events of this tenant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The URL at which people reach the dashboard, for links. By default, the active server's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dashboard: Option<String>,
}

impl HookSpec {
    /// A hook that gets what needs a person.
    pub fn new(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self { name: name.into(), url: url.into(), ..Self::default() }
    }
}

/// A hook, and how its deliveries stand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Hook {
    /// Its name.
    pub name: String,
    /// Where it posts, without any password.
    pub url: String,
    /// The types that it gets. With none, it gets what needs a person.
    pub on: Vec<String>,
    /// The one tenant whose events it gets.
    pub tenant: Option<String>,
    /// Where its links lead.
    pub dashboard: Option<String>,
    /// When it was added. It gets the events from then on.
    pub created_at: Timestamp,
    /// How many events it has yet to deliver. A long backlog is counted only in part.
    pub backlog: u64,
    /// When a message was last accepted.
    pub delivered_at: Option<Timestamp>,
    /// Why the last try failed, unless one has succeeded since.
    pub last_error: Option<String>,
    /// How many events of any type have expired before it came to them.
    pub expired: u64,
    /// What its messages are signed with. Only the reply that adds it has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}
