//! What a store is asked for, and what it answers with.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use leasehold_model::{
    Counts, Digest, Failure, FeedEvent, JobId, JobState, Json, TaskId, TaskState, Timestamp,
};
use leasehold_record::outline::Outline;
use leasehold_record::{AttemptRecord, Firing, Interests, JobSummary, Progress, TaskRecord};
use leasehold_wire::Totals;

/// Roughly the most bytes in a list, unless its filter says otherwise.
pub const LIST_BYTES: usize = 4 << 20;
/// The most archived attempts of a task in a list. They are the latest.
pub const LISTED_ATTEMPTS: usize = 5;
/// The most archived attempts in any other answer.
pub const SHOWN_ATTEMPTS: usize = 100;

/// A stretch of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing<T, Cursor = u64> {
    /// What was found.
    pub items: Vec<T>,
    /// Where to go on, if there may be more.
    pub next: Option<Cursor>,
}

/// What a search asks of a task or a job. A list by these may end early, and even be empty, with more to come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Criteria {
    /// It has this name. That of a step stands for all its items too.
    pub name: Option<String>,
    /// It is a task of this kind.
    pub kind: Option<String>,
    /// It is a task with an attempt on the worker of this name.
    pub worker: Option<String>,
    /// This schedule has started it.
    pub schedule: Option<String>,
    /// Its `meta` has all these entries.
    pub meta: Vec<(String, String)>,
    /// It was submitted at this time or later.
    pub since: Option<Timestamp>,
    /// It was submitted before this time.
    pub until: Option<Timestamp>,
}

impl Criteria {
    pub(crate) fn admits_origin(&self, submitted_at: Timestamp, firing: Option<&Firing>) -> bool {
        self.since.is_none_or(|since| since <= submitted_at)
            && self.until.is_none_or(|until| submitted_at < until)
            && self.schedule.as_ref().is_none_or(|name| firing.is_some_and(|firing| firing.schedule == *name))
    }

    pub(crate) fn admits_meta(&self, meta: &BTreeMap<String, String>) -> bool {
        self.meta.iter().all(|(key, value)| meta.get(key) == Some(value))
    }

    pub(crate) fn admits_job(&self, job: &JobSummary) -> bool {
        (self.kind.is_none() && self.worker.is_none())
            && (self.name.is_none() || self.name == job.name)
            && self.admits_origin(job.submitted_at, job.firing.as_deref())
            && self.admits_meta(&job.meta)
    }
}

/// Which events of the feed to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeedFilter {
    /// Those after this cursor. By default, from the oldest that is kept.
    pub after: Option<u64>,
    /// Only those of these sorts.
    pub interests: Interests,
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// At most this many.
    pub limit: usize,
    /// Roughly at most this many bytes.
    pub most_bytes: usize,
    /// Whether to look up the names of their tasks and jobs. Without that they are only good for counting.
    pub with_names: bool,
}

/// A stretch of the feed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeedPage {
    /// The events that match.
    pub items: Vec<FeedEvent>,
    /// The nearest cursor to the one asked for that the feed can go on after. If it is another, nothing has been read.
    pub start: u64,
    /// The cursor to go on after.
    pub upto: u64,
    /// The cursor of the feed's last event.
    pub end: u64,
}

/// Which tasks to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskFilter {
    /// Only those in one of these states, if there are any.
    pub states: Vec<TaskState>,
    /// Only those in this queue.
    pub queue: Option<String>,
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// Only those of this job.
    pub job: Option<JobId>,
    /// Only the children of this task.
    pub parent: Option<TaskId>,
    /// Only those that meet these.
    pub criteria: Criteria,
    /// Only those with at least this sequence number.
    pub from: u64,
    /// Only those with a lower sequence number.
    pub before: Option<u64>,
    /// At most this many.
    pub limit: usize,
    /// Roughly at most this many bytes, unless the first alone has more.
    pub most_bytes: usize,
}

impl TaskFilter {
    pub(crate) fn has_state(&self, state: TaskState) -> bool {
        self.states.is_empty() || self.states.contains(&state)
    }
}

impl Default for TaskFilter {
    fn default() -> Self {
        Self {
            states: Vec::new(),
            criteria: Criteria::default(),
            from: 0,
            queue: None,
            tenant: None,
            job: None,
            parent: None,
            before: None,
            limit: 0,
            most_bytes: LIST_BYTES,
        }
    }
}

/// Which jobs to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobFilter {
    /// Only those in one of these states, if there are any.
    pub states: Vec<JobState>,
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// Only those that meet these.
    pub criteria: Criteria,
    /// Only those with at least this sequence number.
    pub from: u64,
    /// Only those with a lower sequence number.
    pub before: Option<u64>,
    /// At most this many.
    pub limit: usize,
    /// Roughly at most this many bytes, unless the first alone has more.
    pub most_bytes: usize,
}

impl Default for JobFilter {
    fn default() -> Self {
        Self {
            states: Vec::new(),
            criteria: Criteria::default(),
            from: 0,
            tenant: None,
            before: None,
            limit: 0,
            most_bytes: LIST_BYTES,
        }
    }
}

/// Which queues to count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueFilter {
    /// Only the tasks of this tenant.
    pub tenant: Option<String>,
    /// Only those whose name sorts after this.
    pub after: Option<String>,
    /// At most this many. A name is short, so this bounds the bytes too.
    pub limit: usize,
}

/// What grants need of their tasks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records {
    /// In order of their sequence numbers.
    pub found: Vec<TaskRecord>,
    /// The sequence numbers of those that cannot be read, each with a message that says so.
    pub unreadable: Vec<(u64, String)>,
    /// The sequence numbers of those for which there was no room.
    pub rest: Vec<u64>,
}

/// Whose a task is, and where it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskProgress {
    /// Its tenant.
    pub tenant: String,
    /// Its job.
    pub job: Option<JobId>,
    /// Where it stands.
    pub progress: Progress,
}

/// The retained tasks of one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueCounts {
    /// The queue.
    pub queue: String,
    /// Its tasks in each state.
    pub counts: Counts,
}

/// A job's outline, and how far each step has come.
#[derive(Clone, Debug, PartialEq)]
pub struct JobSteps {
    /// How many steps it has. That is unknown for a large plan that schema 1 stored.
    pub count: Option<usize>,
    /// Its graph, unless that has more steps than was asked for, or more than [`LIST_BYTES`].
    pub outline: Option<Arc<Outline>>,
    /// The firing of a schedule that made it.
    pub firing: Option<Arc<Firing>>,
    /// One for each step of `outline`.
    pub steps: Vec<StepSummary>,
}

/// The tasks of one step of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepSummary {
    /// Their sequence numbers. Empty until the step has tasks.
    pub tasks: Range<u64>,
    /// How many are in each state.
    pub counts: Counts,
    /// When each attempt ran, in no order.
    pub attempts: Vec<StepAttempt>,
    /// Whether those times rest on a sample, as with thousands of tasks or many attempts. Counts never do.
    pub sampled: bool,
    /// The first tasks, in order: at least one if there are any, and at most [`Self::FIRST_TASKS`].
    pub first: Vec<StepTask>,
}

impl StepSummary {
    /// The most tasks that a summary names.
    pub const FIRST_TASKS: usize = 32;
}

/// An attempt in a [`StepSummary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepAttempt {
    /// Counts from 1 for each task.
    pub number: u32,
    /// When its lease was granted.
    pub started_at: Timestamp,
    /// When it ended, if it has.
    pub ended_at: Option<Timestamp>,
}

impl From<&AttemptRecord> for StepAttempt {
    fn from(AttemptRecord { number, started_at, end, .. }: &AttemptRecord) -> Self {
        Self { number: *number, started_at: *started_at, ended_at: end.as_ref().map(|end| end.at) }
    }
}

/// A task in a [`StepSummary`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepTask {
    /// Its id.
    pub id: TaskId,
    /// Where it stands.
    pub state: TaskState,
    /// Its latest attempts, oldest first, without their errors and devices.
    pub attempts: Vec<AttemptRecord>,
}

/// A piece of an attempt's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogChunk {
    /// How many bytes the attempt had printed before these.
    pub offset: u64,
    /// The bytes, which need not be text.
    pub data: Vec<u8>,
    /// Whether what came before was dropped to make room for newer logs. If so, `data` may be empty.
    pub dropped: bool,
}

/// Which of a task's saved values, messages or events to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    /// Only those with a higher number or cursor.
    pub after: u64,
    /// At most this many. With 0, only the totals are read.
    pub limit: usize,
    /// Roughly at most this many bytes, unless the first alone has more.
    pub most_bytes: usize,
}

impl Stretch {
    /// At most `limit` after this number, in [`LIST_BYTES`].
    pub const fn new(after: u64, limit: usize) -> Self {
        Self { after, limit, most_bytes: LIST_BYTES }
    }
}

/// A [`Stretch`] of a task's saved values, messages or events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContextPage<T> {
    /// In order of their numbers.
    pub items: Vec<T>,
    /// The number to go on after, if there are more.
    pub next: Option<u64>,
    /// What the task had in all at that moment.
    pub totals: Totals,
}

/// What a join needs of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskOutcome {
    /// The task that spawned it.
    pub parent: Option<TaskId>,
    /// Where it stands.
    pub state: TaskState,
    /// Its output, if it has succeeded.
    pub output: Option<Json>,
    /// Why it ended without success.
    pub error: Option<Failure>,
}

/// Trees that something in the store names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedTrees {
    /// Whose they are.
    pub tenant: String,
    /// There may be none.
    pub trees: Vec<Digest>,
}

/// How far a reading of all [`NamedTrees`] has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TreeCursor {
    /// To this owner and name, among schedules, tasks and jobs.
    Uses(u64, Vec<u8>),
    /// To this tenant and key, in the cache.
    Cache(String, Vec<u8>),
}

impl TreeCursor {
    /// Before the first.
    pub const START: Self = Self::Uses(0, Vec::new());
}

/// What some tasks and jobs are called, if they still exist.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// The tasks.
    pub tasks: BTreeMap<TaskId, Named>,
    /// The jobs.
    pub jobs: BTreeMap<JobId, Named>,
}

/// What a task or a job is called.
#[derive(Clone, Debug, Default)]
pub struct Named {
    /// Its label, which in a job is that of its step.
    pub name: Option<String>,
    /// Its position among the items of an `each`.
    pub index: Option<u32>,
    /// Its handler.
    pub kind: Option<String>,
    /// The firing of a schedule that made it or its job.
    pub firing: Option<std::sync::Arc<leasehold_record::Firing>>,
}
