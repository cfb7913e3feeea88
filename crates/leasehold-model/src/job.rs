//! What a user says about a job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Json, TaskSpec};

/// A graph of tasks, as a job file describes it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct JobSpec {
    /// A label.
    pub name: Option<String>,
    /// The tenant of the job and of all its tasks.
    pub tenant: Option<String>,
    /// While a job of this tenant with this key is retained, submitting again returns that job.
    pub key: Option<String>,
    /// Strings of the user's own, returned with the job.
    pub meta: BTreeMap<String, String>,
    /// Variables for every command of the job.
    pub env: BTreeMap<String, String>,
    /// Fields for every task that does not set them, commit and cleanup too. Maps merge.
    pub defaults: TaskSpec,
    /// The tasks, by name, in the order written.
    pub tasks: Vec<(String, StepSpec)>,
    /// Runs once all tasks have succeeded.
    pub commit: Option<TaskSpec>,
    /// Runs once the job has failed or is cancelled, and its tasks have stopped.
    pub cleanup: Option<TaskSpec>,
}

/// One entry under a job's `tasks`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StepSpec {
    /// The entries that must be final first. Their outputs are passed to this one.
    pub needs: Vec<String>,
    /// Whether it also runs after one of them has failed.
    pub when: When,
    /// Makes one task for each element of a list.
    pub each: Option<Each>,
    /// What to run.
    pub task: TaskSpec,
}

/// What a task asks of its needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum When {
    /// All have succeeded. Otherwise it is skipped.
    #[default]
    Succeeded,
    /// All are final.
    Always,
}

/// The list that a task fans out over.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Each {
    /// These elements.
    Items(Vec<Json>),
    /// The elements of the output of the task of this name.
    From(String),
}
