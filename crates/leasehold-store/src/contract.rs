//! What every store does.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use leasehold_model::{Counts, JobId, JobState, Json, TaskId, TaskState, Timestamp};
use leasehold_record::outline::Outline;
use leasehold_record::{
    AttemptRecord, Batch, Entry, EntryKind, Epoch, Firing, Found, JobSummary, Lookup, Progress, Recovery,
    ReloadPage, Retention, Seat, TaskDetail, TaskRecord,
};

/// Why a store did not do what was asked. No message holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Another server has registered. Nothing was written.
    #[error("another server has taken over the store")]
    Deposed,
    /// It may work later. A write may or may not have happened.
    #[error("{0}")]
    Unavailable(String),
    /// It will not work until someone acts: the schema is newer, the folder is locked, the URL is wrong.
    #[error("{0}")]
    Unusable(String),
    /// The one record that was asked for cannot be read, and is set aside. Asking again does not help, and
    /// the store works for all else. No call that the engine makes ends in this.
    #[error("{0}")]
    Unreadable(String),
}

/// The result of a store's operation.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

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

/// Which tasks to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskFilter {
    /// Only those in this state.
    pub state: Option<TaskState>,
    /// Only those in this queue.
    pub queue: Option<String>,
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// Only those of this job.
    pub job: Option<JobId>,
    /// Only those with a lower sequence number.
    pub before: Option<u64>,
    /// At most this many.
    pub limit: usize,
    /// Roughly at most this many bytes, unless the first alone has more.
    pub most_bytes: usize,
}

impl Default for TaskFilter {
    fn default() -> Self {
        Self {
            state: None,
            queue: None,
            tenant: None,
            job: None,
            before: None,
            limit: 0,
            most_bytes: LIST_BYTES,
        }
    }
}

/// Which jobs to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobFilter {
    /// Only those in this state.
    pub state: Option<JobState>,
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// Only those with a lower sequence number.
    pub before: Option<u64>,
    /// At most this many.
    pub limit: usize,
    /// Roughly at most this many bytes, unless the first alone has more.
    pub most_bytes: usize,
}

impl Default for JobFilter {
    fn default() -> Self {
        Self { state: None, tenant: None, before: None, limit: 0, most_bytes: LIST_BYTES }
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

/// The durable state of a cluster.
///
/// Every call ends in bounded time, and every read sees one consistent state that includes all
/// commits that returned before it began. No read and no log delays a commit, and what the engine and
/// grants read never waits behind a client's read.
///
/// A record that cannot be read is logged and set aside: it is left out of every answer, except that a read of
/// it alone ends in [`StoreError::Unreadable`].
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Reads who is active, and notes that the server at `url` is alive. The first call that
    /// succeeds has created or migrated the schema.
    async fn observe(&self, url: &str) -> Result<Seat>;

    /// Takes the seat for the server at `url`, if its epoch and beat are still as `seen`. From then on
    /// no commit of an earlier epoch can land, not even one that is already under way.
    async fn register(&self, seen: &Seat, url: &str) -> Result<Epoch>;

    /// Checks the epoch, and shows the standbys that its server is alive. A commit does not delay it.
    async fn beat(&self, epoch: Epoch) -> Result<()>;

    /// Notes that the server at `url` is leaving, and frees the seat if it is still at `epoch`.
    async fn resign(&self, epoch: Option<Epoch>, url: &str) -> Result<()>;

    /// The URLs of the servers that have shown signs of life in the last few seconds, sorted.
    async fn servers(&self) -> Result<Vec<String>>;

    /// Writes a batch durably and atomically, if the store is still at `epoch`.
    async fn commit(&self, epoch: Epoch, batch: Batch) -> Result<()>;

    /// Takes one small step of retention, and says whether the tour has more steps to go. A task goes
    /// with its attempts and key, and its logs follow in the background. A job vanishes at once, and its tasks
    /// and plans follow over some steps.
    ///
    /// It must not run beside a commit. No later commit may write to what it has deleted, so the caller
    /// spares whatever the engine has loaded and may yet revive, or is loading.
    async fn prune(&self, epoch: Epoch, rule: Retention) -> Result<bool>;

    /// Reads what a new server needs, in time that does not grow with history or with ready tasks.
    async fn recover(&self) -> Result<Recovery>;

    /// Reads some thousands, or some megabytes, of the unfinished tasks that are in no job, with sequence numbers above
    /// `after` and up to `last`.
    async fn reload_tasks(&self, after: u64, last: u64) -> Result<ReloadPage>;

    /// Reads some of the running jobs with sequence numbers above `after` and up to `last`.
    async fn reload_jobs(&self, after: u64, last: u64) -> Result<ReloadPage>;

    /// The entries of one kind, in any order.
    async fn entries(&self, kind: EntryKind) -> Result<Vec<Entry>>;

    /// Answers the engine's questions.
    async fn lookup(&self, lookup: Lookup) -> Result<Found>;

    /// These tasks with their inputs and items, as far as they fit in `most_bytes`, and at least one. Unknown
    /// ones are left out.
    async fn records(&self, seqs: Vec<u64>, most_bytes: usize) -> Result<Records>;

    /// For each range the outputs of its tasks, in order. Nothing if all together have more than
    /// `most_bytes`, which is found out without reading much more than that.
    async fn outputs(
        &self,
        ranges: Vec<Range<u64>>,
        most_bytes: usize,
    ) -> Result<Option<Vec<Vec<Option<Json>>>>>;

    /// A task, with its latest [`SHOWN_ATTEMPTS`] archived attempts.
    async fn task(&self, id: TaskId) -> Result<Option<TaskDetail>>;

    /// The little of a task that can be read cheaply however large the rest is.
    async fn task_progress(&self, id: TaskId) -> Result<Option<TaskProgress>>;

    /// The last attempts of a task whose numbers are below `before`, oldest first: at most `limit`, and at
    /// most [`SHOWN_ATTEMPTS`].
    async fn attempts(&self, id: TaskId, before: u32, limit: usize) -> Result<Option<Vec<AttemptRecord>>>;

    /// Tasks, newest first, without their inputs, outputs, `env` and large items, and with their latest
    /// [`LISTED_ATTEMPTS`] archived attempts.
    async fn tasks(&self, filter: TaskFilter) -> Result<Listing<TaskDetail>>;

    /// A job.
    async fn job(&self, id: JobId) -> Result<Option<JobSummary>>;

    /// A job's outline and a summary of each step, if it has at most `most_steps`. The time that this
    /// takes grows with the steps, and hardly with the tasks of a fan-out.
    async fn job_steps(&self, id: JobId, most_steps: usize) -> Result<Option<JobSteps>>;

    /// Jobs, newest first.
    async fn jobs(&self, filter: JobFilter) -> Result<Listing<JobSummary>>;

    /// The retained tasks of one tenant or of all, for each queue that has any, sorted by queue.
    async fn counts(&self, filter: QueueFilter) -> Result<Listing<QueueCounts, String>>;

    /// The retained tasks of one tenant or of all, in all queues together.
    async fn totals(&self, tenant: Option<String>) -> Result<Counts>;

    /// How many records have been set aside since the store was opened.
    fn set_aside(&self) -> u64;

    /// Adds to an attempt's log at `offset`, or at its end. Bytes that it already has are ignored, so
    /// repeating a call is harmless, and a gap is allowed. It keeps the first and the last
    /// [`log_half`](crate::Options::log_half) bytes.
    async fn append_log(&self, task: TaskId, attempt: u32, offset: Option<u64>, data: Vec<u8>) -> Result<()>;

    /// The offset at which an attempt's log ends so far.
    async fn log_end(&self, task: TaskId, attempt: u32) -> Result<u64>;

    /// About a megabyte of what is kept of an attempt's log from `offset` on, in order. Empty at the end.
    async fn read_log(&self, task: TaskId, attempt: u32, offset: u64) -> Result<Vec<LogChunk>>;
}
