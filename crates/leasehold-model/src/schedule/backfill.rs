//! Running a schedule's past instants.

use serde::{Deserialize, Serialize};

use crate::{ScheduleEvent, Timestamp};

/// Which of a schedule's past instants to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a range such as {\"from\": TIME, \"to\": TIME}")]
#[non_exhaustive]
pub struct BackfillSpec {
    /// The earliest instant to run.
    pub from: Timestamp,
    /// The latest. Instants that are still to come are left to the schedule.
    pub to: Timestamp,
    /// How many runs may be going at once. By default, 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parallel: Option<u32>,
}

impl BackfillSpec {
    /// The instants from one time to another, both included.
    pub fn new(from: impl Into<Timestamp>, to: impl Into<Timestamp>) -> Self {
        Self { from: from.into(), to: to.into(), parallel: None }
    }

    /// Lets this many runs be going at once.
    #[must_use]
    pub fn parallel(self, runs: u32) -> Self {
        Self { parallel: Some(runs), ..self }
    }
}

/// How far a schedule's latest backfill has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Backfill {
    /// The start of its range.
    pub from: Timestamp,
    /// The end of its range.
    pub to: Timestamp,
    /// How many runs may be going at once.
    pub parallel: u32,
    /// The instants that have yet to get a run. A backfill that was stopped has none.
    pub left: u64,
    /// The runs that are going.
    pub running: u32,
    /// The runs that have succeeded.
    pub succeeded: u64,
    /// The runs that have failed or were cancelled.
    pub failed: u64,
    /// The first ten of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<ScheduleEvent>,
    /// Whether it was stopped before each instant had a run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// Why its next run cannot be made just now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Backfill {
    /// Whether it starts no more runs, and those that it has started have ended.
    pub const fn is_over(&self) -> bool {
        self.left == 0 && self.running == 0
    }
}
