//! What a user says about a job.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

#[cfg(feature = "schema")]
use crate::schema::{Names, Span, Steps, Text};
use crate::time::optional_duration;
use crate::{Json, TaskSpec};

/// A graph of tasks, as a job file describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[non_exhaustive]
pub struct JobSpec {
    /// A label.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub name: Option<String>,
    /// The tenant of the job and of all its tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub tenant: Option<String>,
    /// While a job of this tenant with this key is retained, submitting again returns that job.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub key: Option<String>,
    /// Strings of the user's own, returned with the job.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "BTreeMap<String, Text>"))]
    pub meta: BTreeMap<String, String>,
    /// Variables for every command of the job.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "BTreeMap<String, Text>"))]
    pub env: BTreeMap<String, String>,
    /// It fails if it is not final this long after it was submitted or retried. Its cleanup still runs.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub deadline: Option<Duration>,
    /// Fields for every task that does not set them, commit and cleanup too. Maps merge.
    #[serde(default, skip_serializing_if = "is_default")]
    pub defaults: TaskSpec,
    /// The tasks, by name, in the order written.
    #[serde(serialize_with = "by_name")]
    #[cfg_attr(feature = "schema", schemars(with = "Steps"))]
    pub tasks: Vec<(String, StepSpec)>,
    /// Runs once all tasks have succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<TaskSpec>,
    /// Runs once the job has failed or is cancelled, and its tasks have stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup: Option<TaskSpec>,
}

/// One entry under a job's `tasks`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[non_exhaustive]
pub struct StepSpec {
    /// The entries that must be final first. Their outputs are passed to this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "Names"))]
    pub needs: Vec<String>,
    /// Whether it also runs after one of them has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: When,
    /// Makes one task for each element of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<Each>,
    /// What to run.
    #[serde(flatten)]
    pub task: TaskSpec,
}

/// What a task asks of its needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
    /// The elements of the output of the task of this name. That task is waited for, but its whole output
    /// is passed on only if it is among the `needs` too.
    From(String),
}

impl Serialize for Each {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Items(items) => items.serialize(serializer),
            Self::From(source) => serializer.collect_map([("from", source)]),
        }
    }
}

fn by_name<S: Serializer>(tasks: &[(String, StepSpec)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(tasks.iter().map(|(name, step)| (name, step)))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
