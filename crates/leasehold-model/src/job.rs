//! What a user says about a job.

mod may_fail;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

pub use self::may_fail::MayFail;
#[cfg(feature = "schema")]
use crate::schema::{Names, Span, Steps, TaskOverlap, Text};
use crate::time::optional_duration;
use crate::{Json, Overlap, Refusal, TaskSpec, Timetable, check};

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
    /// Variables that each run may be given, with their defaults. One that is `null` is required.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "BTreeMap<String, Option<Text>>"))]
    pub params: BTreeMap<String, Option<String>>,
    /// A tenant's jobs with the same value run one at a time, in order of submission.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub serial: Option<String>,
    /// What it does about unfinished jobs with its `serial` value: `queue` behind them, which is the default,
    /// `replace` them, or `skip` itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<TaskOverlap>"))]
    pub overlap: Option<Overlap>,
    /// Whether the first failure that `may_fail` does not allow cancels the other tasks, except those with
    /// `when: always`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_on_failure: bool,
    /// When `leasehold schedule apply` has it run. A submit passes over this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Timetable>,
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
    /// A task that is made, outside the job, once the job has failed. Its input is the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<TaskSpec>,
    /// How long it is kept with its tasks once it is final, in place of the server's `--retain`.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub retain: Option<Duration>,
}

impl JobSpec {
    /// Gives a value to one of its `params`. It fails if the job declares none of this name.
    pub fn set_param(&mut self, name: &str, value: impl Into<String>) -> Result<(), Refusal> {
        check::declared(name, &self.params)?;
        self.params.insert(name.into(), Some(value.into()));
        Ok(())
    }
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
    /// How many of its items may be under way at once, each until the end of its chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(range(min = 1)))]
    pub parallel: Option<u32>,
    /// How many of its items may fail, anywhere in their chain, without failing the job: a number, a percentage,
    /// or `true` for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_fail: Option<MayFail>,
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
    /// The items of the task of this name. Each goes on as soon as its own task there has succeeded.
    With(String),
    /// Every combination of these variables' values, in which the last changes fastest. An item is an object.
    Matrix(Vec<(String, Vec<String>)>),
}

impl Each {
    /// How many items it has, if they are written in it.
    #[doc(hidden)]
    pub fn count(&self) -> Option<usize> {
        match self {
            Self::Items(items) => Some(items.len()),
            Self::Matrix(axes) => {
                Some(axes.iter().fold(1, |count, (_, values)| values.len().saturating_mul(count)))
            }
            Self::From(_) | Self::With(_) => None,
        }
    }

    /// Those items. The size of a matrix must have been checked.
    #[doc(hidden)]
    pub fn items(&self) -> Option<Vec<Json>> {
        let count = self.count()?;
        let Self::Matrix(axes) = self else {
            return if let Self::Items(items) = self { Some(items.clone()) } else { None };
        };
        let combination = |index: usize| {
            let mut stride = count;
            let entries = axes.iter().map(|(name, values)| {
                stride /= values.len();
                (name, &values[index / stride % values.len()])
            });
            Json::from_value(&InOrder(&Vec::from_iter(entries))).expect("texts by name are valid JSON")
        };
        Some((0..count).map(combination).collect())
    }
}

/// Entries that are written as a map.
struct InOrder<'a, K, V>(&'a [(K, V)]);

impl<K: Serialize, V: Serialize> Serialize for InOrder<'_, K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl Serialize for Each {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Items(items) => items.serialize(serializer),
            Self::From(source) => serializer.collect_map([("from", source)]),
            Self::With(earlier) => serializer.collect_map([("with", earlier)]),
            Self::Matrix(axes) => serializer.collect_map([("matrix", InOrder(axes))]),
        }
    }
}

fn by_name<S: Serializer>(tasks: &[(String, StepSpec)], serializer: S) -> Result<S::Ok, S::Error> {
    InOrder(tasks).serialize(serializer)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
