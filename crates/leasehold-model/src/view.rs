//! What the API returns. Later versions may add fields.

mod fleet;
mod read;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::fleet::{
    Departure, Limit, LimitSpec, Queue, QueueDemand, Server, ServerRole, Worker, WorkerState,
};
use crate::context::is_zero;
use crate::state::{any_word, any_word_or_none, words};
use crate::{
    Counts, DEFAULT_NAME, Failure, JobId, JobState, Json, Kept, LeaseState, Outcome, TaskId, TaskProgress,
    TaskSpec, TaskState, Timestamp, WaitsFor,
};

/// A task and its history.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Task {
    /// Its id.
    pub id: TaskId,
    /// Where it stands.
    pub state: TaskState,
    /// Its label. The tasks of an `each` are named `transform[0]` and so on.
    pub name: Option<String>,
    /// Where it waits.
    pub queue: String,
    /// Whose share it uses.
    pub tenant: String,
    /// The job that it is a part of.
    pub job: Option<JobId>,
    /// The task that spawned it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<TaskId>,
    /// Whether it has spawned a child.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_children: bool,
    /// The schedule that started it or its job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The instant that the schedule fired for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_at: Option<Timestamp>,
    /// Its input. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
    /// Its element of an `each`. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<Json>,
    /// In a list: the start of its item as text, unless the item is very large.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item_preview: Option<String>,
    /// Its output, which is `null` until it has succeeded. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Json>,
    /// The files that it has kept, after its success or its last failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
    /// Whether it has succeeded with the result of an earlier task, and no attempt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    /// For people, once a task with `cache` has been looked up: whose result it has, or what has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_note: Option<String>,
    /// Why it ended without success.
    pub error: Option<Failure>,
    /// Its attempts, oldest first. Of very many only the latest are given, and fewer in a list. The last one's
    /// `number` counts them all.
    pub attempts: Vec<Attempt>,
    /// When it was submitted.
    pub submitted_at: Timestamp,
    /// When its delay or backoff ends, while it waits for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// What it waits for, while it is suspended or is an approval whose turn has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<WaitsFor>,
    /// How many of its attempts have ended in order to wait. Only the latest of those are among `attempts`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub suspensions: u32,
    /// What its running attempt last said of its progress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<TaskProgress>,
    /// When its `deadline` passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline_at: Option<Timestamp>,
    /// The distributed trace that it is a part of, as 32 hexadecimal digits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// When it became final.
    pub finished_at: Option<Timestamp>,
    /// In the reply to a submit: its `key` was taken, and this is the task that has it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
    /// The fields that it was submitted with, less those above. Lists leave out `env`.
    #[serde(flatten)]
    pub spec: TaskSpec,
}

impl Task {
    /// Whether only a `retry` can change it, even if its state is one that this version does not know.
    pub fn is_final(&self) -> bool {
        self.state.is_final() || (self.state == TaskState::Unknown && self.finished_at.is_some())
    }

    /// The start of its item: a string as it is, and anything else as JSON.
    #[doc(hidden)]
    pub fn item_in_brief(&self) -> Option<String> {
        const MOST_CHARS: usize = 200;
        let Some(item) = &self.item else { return self.item_preview.clone() };
        let string = item.parse::<String>().ok();
        let mut characters = string.as_deref().unwrap_or(item.as_str()).chars();
        let start: String = characters.by_ref().take(MOST_CHARS).collect();
        Some(if characters.next().is_some() { start + "..." } else { start })
    }

    /// A task that has no history, with the fields of its spec in their places.
    #[doc(hidden)]
    pub fn new(id: TaskId, state: TaskState, mut spec: TaskSpec, submitted_at: Timestamp) -> Self {
        Self {
            id,
            state,
            name: spec.name.take(),
            queue: spec.queue.take().unwrap_or_else(|| DEFAULT_NAME.into()),
            tenant: spec.tenant.take().unwrap_or_else(|| DEFAULT_NAME.into()),
            job: None,
            parent: None,
            has_children: false,
            waits_for: None,
            suspensions: 0,
            progress: None,
            deadline_at: None,
            trace_id: None,
            schedule: None,
            scheduled_at: None,
            input: spec.input.take(),
            item: None,
            item_preview: None,
            output: None,
            kept: None,
            cached: false,
            cache_note: None,
            error: None,
            attempts: Vec::new(),
            submitted_at,
            not_before: None,
            finished_at: None,
            duplicate: false,
            spec,
        }
    }
}

/// One run of a task on one worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Attempt {
    /// Counts from 1 and only grows, across `retry` too.
    pub number: u32,
    /// The worker's name.
    pub worker: String,
    /// How it ended.
    #[serde(default, deserialize_with = "any_word_or_none")]
    #[cfg_attr(feature = "schema", schemars(!default))]
    pub outcome: Option<Outcome>,
    /// Where its lease stands, until it has ended.
    #[serde(default, deserialize_with = "any_word_or_none")]
    #[cfg_attr(feature = "schema", schemars(!default))]
    pub lease: Option<LeaseState>,
    /// The command's exit status.
    pub exit_code: Option<i32>,
    /// Why it did not succeed.
    pub error: Option<Failure>,
    /// When its lease was granted.
    pub started_at: Timestamp,
    /// When the server recorded its end.
    pub ended_at: Option<Timestamp>,
    /// What its command has used, so far or in all. A handler that shares its process with others has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// What all the processes of an attempt have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Usage {
    /// Their time on a processor, in milliseconds.
    pub cpu_ms: u64,
    /// The most bytes of memory that they were seen to have at one time.
    pub peak_memory: u64,
}

impl Usage {
    #[doc(hidden)]
    pub const fn new(cpu_ms: u64, peak_memory: u64) -> Self {
        Self { cpu_ms, peak_memory }
    }

    /// That of this and of a command that follows it.
    #[doc(hidden)]
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        Self::new(self.cpu_ms.saturating_add(next.cpu_ms), self.peak_memory.max(next.peak_memory))
    }
}

impl Attempt {
    /// An attempt of which only the start is known.
    #[doc(hidden)]
    pub fn new(number: u32, worker: String, started_at: Timestamp) -> Self {
        Self {
            number,
            worker,
            outcome: None,
            lease: None,
            exit_code: None,
            error: None,
            started_at,
            ended_at: None,
            usage: None,
        }
    }
}

/// A job and the count of its tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// Its label.
    pub name: Option<String>,
    /// Where it stands.
    #[serde(deserialize_with = "any_word")]
    pub state: JobState,
    /// Its tasks in each state.
    pub counts: Counts,
    /// Whose share it uses.
    pub tenant: String,
    /// The key that it was submitted with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The user's own strings.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub meta: BTreeMap<String, String>,
    /// The values of its parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
    /// The value by which it takes turns with other jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The schedule that started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The instant that the schedule fired for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_at: Option<Timestamp>,
    /// When it was submitted.
    pub submitted_at: Timestamp,
    /// When it became final.
    pub finished_at: Option<Timestamp>,
    /// When its `deadline` passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline_at: Option<Timestamp>,
    /// The distributed trace that it is a part of, as 32 hexadecimal digits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
    /// Why it was cut short: by its `deadline`, its `stop_on_failure`, or its own or a later job's `overlap`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// In the reply to a submit: its `key` was taken, and this is the job that has it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

impl Job {
    /// Whether only a `retry` can change it, even if its state is one that this version does not know.
    pub fn is_final(&self) -> bool {
        self.state.is_final() || (self.state == JobState::Unknown && self.finished_at.is_some())
    }

    /// A job with no tasks and no optional field.
    #[doc(hidden)]
    pub fn new(id: JobId, state: JobState, tenant: String, submitted_at: Timestamp) -> Self {
        Self {
            id,
            name: None,
            state,
            counts: Counts::default(),
            tenant,
            key: None,
            meta: BTreeMap::new(),
            params: BTreeMap::new(),
            serial: None,
            schedule: None,
            scheduled_at: None,
            submitted_at,
            finished_at: None,
            deadline_at: None,
            trace_id: None,
            error: None,
            duplicate: false,
        }
    }
}

/// One entry of a job: a task, a fan-out, the commit or the cleanup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct JobStep {
    /// Its name.
    pub name: String,
    /// The busiest state among its tasks, or the worst once all are final. A fan-out without tasks has
    /// `succeeded` if its list was empty, and is otherwise `waiting`, `skipped` or `cancelled`.
    #[serde(deserialize_with = "any_word")]
    pub state: TaskState,
    /// Whether it has a task for each item of a list.
    pub fans_out: bool,
    /// Where its tasks wait.
    pub queue: String,
    /// Its tasks in each state.
    pub counts: Counts,
}

impl JobStep {
    #[doc(hidden)]
    pub fn new(name: String, state: TaskState, fans_out: bool, queue: String, counts: Counts) -> Self {
        Self { name, state, fans_out, queue, counts }
    }
}

/// A part of a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "{T}Page"))]
#[non_exhaustive]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// The cursor that asks for the next part, if there may be one. A part can be shorter than was asked for, or
    /// empty, and still have one.
    pub next: Option<String>,
}

impl<T> Page<T> {
    #[doc(hidden)]
    pub fn new(items: Vec<T>, next: Option<String>) -> Self {
        Self { items, next }
    }
}

/// The retained tasks in each state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Stats {
    /// The counts.
    pub tasks: Counts,
}

words! {
    /// Why a task is not starting. The first that applies is given.
    WaitReason {
        /// It is final.
        Final = "final",
        /// An attempt has been told to stop and has not yet done so.
        Stopping = "stopping",
        /// It is reserved for a worker that is expected back.
        Reconnecting = "reconnecting",
        /// It is running.
        Running = "running",
        /// A new server is still reloading the tasks before it.
        Recovering = "recovering",
        /// A task that it needs is not final.
        Needs = "needs",
        /// Its `delay` or `at` has not passed.
        Delayed = "delayed",
        /// It pauses after a failure, or has asked to be tried again later.
        Backoff = "backoff",
        /// An earlier task with its `serial` value is not final, or an earlier job with its job's.
        Serial = "serial",
        /// Its queue is paused.
        Paused = "paused",
        /// One of its limits is used up.
        Limit = "limit",
        /// No connected worker could run it.
        NoWorker = "no_worker",
        /// The workers that could run it are busy.
        NoCapacity = "no_capacity",
        /// A fan-out waits until the bounds on unfinished work have room for its tasks.
        NoRoom = "no_room",
        /// It is suspended until a time.
        Sleeping = "sleeping",
        /// It is suspended until a message comes, or is an approval.
        Receiving = "receiving",
        /// It is suspended until its children are final.
        Children = "children",
        /// As many items are under way as its `parallel` allows.
        Parallel = "parallel",
        /// It has `cache`, and is being looked up.
        Cache = "cache",
        /// A worker that has failed it has room, and it waits for one that has not.
        OtherWorker = "other_worker",
        /// The workers that could run it are resting after their failures.
        Resting = "resting",
    }
}

/// The scheduler's own account of a wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Why {
    /// For programs: the word of a [`WaitReason`]. Later versions may add more.
    pub reason: String,
    /// For people: which need, which limit, which workers.
    pub message: String,
}

impl Why {
    #[doc(hidden)]
    pub fn new(reason: WaitReason, message: impl Into<String>) -> Self {
        Self { reason: reason.as_str().into(), message: message.into() }
    }
}
