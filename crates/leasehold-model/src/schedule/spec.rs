//! What a user says about a schedule.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[cfg(feature = "schema")]
use crate::schema::Span;
use crate::state::words;
use crate::time::optional_duration;
use crate::{DEFAULT_NAME, JobSpec, TaskSpec, Timestamp};

words! {
    /// What a schedule does with an instant that comes while its last run is still going.
    #[derive(Default)]
    Overlap {
        /// Starts nothing for it.
        #[default]
        Skip = "skip",
        /// Starts its run once the last has ended. At most one instant waits.
        Queue = "queue",
        /// Starts its run beside the last.
        Allow = "allow",
        /// Cancels the last run, and starts the new one once that has stopped.
        Replace = "replace",
    } else Unknown
}

words! {
    /// What a schedule does with the instants that passed while no server was active.
    #[derive(Default)]
    Missed {
        /// Starts one run, for the newest of them.
        #[default]
        Latest = "latest",
        /// Starts nothing for them.
        Skip = "skip",
        /// Starts a run for each of the newest 1,000, oldest first.
        All = "all",
    } else Unknown
}

/// When to start a task or a job. It has one of `cron`, `every` and `at`, and one of `task` and `job`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a schedule such as {\"cron\": \"@daily\", \"task\": {...}}"
)]
#[non_exhaustive]
pub struct ScheduleSpec {
    /// A cron expression: five fields, six with the second first, or a macro such as `@daily`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// An interval, counted from when it was first set.
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub every: Option<Duration>,
    /// One instant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// The IANA zone that `cron` is read in. By default, UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// What to do while the last run is still going. By default, `skip`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
    /// What to do after an outage. By default, `latest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed: Option<Missed>,
    /// The task that each run is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskSpec>,
    /// The job that each run is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobSpec>,
    /// The `on_failure` of its task or job, unless that has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<TaskSpec>,
    /// The `retain` of its task or job, unless that has its own.
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub retain: Option<Duration>,
}

impl ScheduleSpec {
    /// A schedule that fires whenever a cron expression matches.
    pub fn cron(expression: impl Into<String>) -> Self {
        Self { cron: Some(expression.into()), ..Self::default() }
    }

    /// A schedule that fires at an interval, for the first time one interval after it is added.
    pub fn every(interval: Duration) -> Self {
        Self { every: Some(interval), ..Self::default() }
    }

    /// A schedule that fires once.
    pub fn at(time: impl Into<Timestamp>) -> Self {
        Self { at: Some(time.into()), ..Self::default() }
    }

    /// Reads the expression in this zone, such as `Europe/Berlin`.
    #[must_use]
    pub fn timezone(self, name: impl Into<String>) -> Self {
        Self { timezone: Some(name.into()), ..self }
    }

    /// Sets what to do while the last run is still going.
    #[must_use]
    pub fn overlap(self, policy: Overlap) -> Self {
        Self { overlap: Some(policy), ..self }
    }

    /// Sets what to do after an outage.
    #[must_use]
    pub fn missed(self, policy: Missed) -> Self {
        Self { missed: Some(policy), ..self }
    }

    /// Makes each run this task.
    #[must_use]
    pub fn task(self, task: TaskSpec) -> Self {
        Self { task: Some(task), ..self }
    }

    /// Makes each run this job.
    #[must_use]
    pub fn job(self, job: JobSpec) -> Self {
        Self { job: Some(job), ..self }
    }

    /// The tenant that its task or job names.
    #[doc(hidden)]
    pub fn tenant(&self) -> Option<&str> {
        let of_task = self.task.as_ref().and_then(|task| task.tenant.as_deref());
        of_task.or_else(|| self.job.as_ref()?.tenant.as_deref())
    }

    /// The schedule's tenant: the one that the request names, or else its task's or job's.
    #[doc(hidden)]
    pub fn tenant_or<'a>(&'a self, named: Option<&'a str>) -> &'a str {
        named.or(self.tenant()).unwrap_or(DEFAULT_NAME)
    }
}

/// The `schedule` of a job file: the fields of a [`ScheduleSpec`] that say when it fires.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Timetable {
    /// A cron expression.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// An interval.
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    pub every: Option<Duration>,
    /// One instant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// The IANA zone that `cron` is read in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// What to do while the last run is still going.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
    /// What to do after an outage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed: Option<Missed>,
}

impl From<Timetable> for ScheduleSpec {
    fn from(Timetable { cron, every, at, timezone, overlap, missed }: Timetable) -> Self {
        Self { cron, every, at, timezone, overlap, missed, ..Self::default() }
    }
}

/// Changes to one tenant's schedules, which are made all together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "changes such as {\"set\": {...}, \"remove\": [...]}")]
#[non_exhaustive]
pub struct ScheduleChanges {
    /// The schedules to add or update, by name.
    #[serde(deserialize_with = "crate::read::schedules_by_name")]
    pub set: BTreeMap<String, ScheduleSpec>,
    /// The schedules to remove. One that does not exist is passed over.
    #[serde(deserialize_with = "crate::read::names_or_null")]
    pub remove: Vec<String>,
}

impl ScheduleChanges {
    /// Adds a schedule, or updates the one of this name.
    #[must_use]
    pub fn set(mut self, name: impl Into<String>, spec: ScheduleSpec) -> Self {
        self.set.insert(name.into(), spec);
        self
    }

    /// Removes a schedule, if it exists.
    #[must_use]
    pub fn remove(mut self, name: impl Into<String>) -> Self {
        self.remove.push(name.into());
        self
    }
}
