//! What every store does.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use leasehold_model::{Counts, JobId, JobState, Json, TaskId, TaskState, Timestamp};
use leasehold_record::plan::Plan;
use leasehold_record::{
    AttemptRecord, Batch, Entry, EntryKind, Epoch, Firing, Found, JobSummary, Lookup, Recovery, ReloadPage,
    Retention, Seat, TaskDetail, TaskRecord,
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
}

/// The result of a store's operation.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Which tasks to list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
    /// At most this many. Fewer means that there are no more.
    pub limit: usize,
}

/// Which jobs to list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobFilter {
    /// Only those in this state.
    pub state: Option<JobState>,
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// Only those with a lower sequence number.
    pub before: Option<u64>,
    /// At most this many. Fewer means that there are no more.
    pub limit: usize,
}

/// The retained tasks of one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueCounts {
    /// The queue.
    pub queue: String,
    /// Its tasks in each state.
    pub counts: Counts,
}

/// A job's plan, and how far each step has come.
#[derive(Clone, Debug, PartialEq)]
pub struct JobSteps {
    /// What it runs.
    pub plan: Plan,
    /// The firing of a schedule that made it.
    pub firing: Option<Arc<Firing>>,
    /// One for each step of the plan, unless those are more than was asked for.
    pub steps: Option<Vec<StepSummary>>,
}

/// The tasks of one step of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepSummary {
    /// Their sequence numbers. Empty until the step has tasks.
    pub tasks: Range<u64>,
    /// How many are in each state.
    pub counts: Counts,
    /// When the first attempt started.
    pub started_at: Option<Timestamp>,
    /// When the last attempt that has ended did so.
    pub ended_at: Option<Timestamp>,
    /// Whether those two times rest on a sample, as in a job of thousands of tasks. Counts never do.
    pub sampled: bool,
    /// The first tasks, in order: at least one if there are any, and at most [`Self::FIRST_TASKS`].
    pub first: Vec<StepTask>,
}

impl StepSummary {
    /// The most tasks that a summary names.
    pub const FIRST_TASKS: usize = 32;
}

/// A task in a [`StepSummary`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepTask {
    /// Its id.
    pub id: TaskId,
    /// Where it stands.
    pub state: TaskState,
    /// All its attempts, oldest first.
    pub attempts: Vec<AttemptRecord>,
}

/// A piece of an attempt's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogChunk {
    /// How many bytes the attempt had printed before these.
    pub offset: u64,
    /// The bytes, which need not be text.
    pub data: Vec<u8>,
}

/// The durable state of a cluster.
///
/// Every call ends in bounded time, and every read sees one consistent state that includes all
/// commits that returned before it began. No read and no log delays a commit.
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

    /// Takes one small step of retention, and says whether the sweep has more steps to go. A task goes
    /// with its attempts, key and logs. A job vanishes at once, and its tasks follow over some steps.
    ///
    /// It must not run beside a commit. No later commit may write to what it has deleted, so the caller
    /// spares whatever the engine has loaded and may yet revive, or is loading.
    async fn prune(&self, epoch: Epoch, rule: Retention) -> Result<bool>;

    /// Reads what a new server needs, in time that does not grow with history or with ready tasks.
    async fn recover(&self) -> Result<Recovery>;

    /// Reads some thousands of the unfinished tasks that are in no job, with sequence numbers above
    /// `after` and up to `last`.
    async fn reload_tasks(&self, after: u64, last: u64) -> Result<ReloadPage>;

    /// Reads some of the running jobs with sequence numbers above `after` and up to `last`.
    async fn reload_jobs(&self, after: u64, last: u64) -> Result<ReloadPage>;

    /// The entries of one kind, in any order.
    async fn entries(&self, kind: EntryKind) -> Result<Vec<Entry>>;

    /// Answers the engine's questions.
    async fn lookup(&self, lookup: Lookup) -> Result<Found>;

    /// These tasks with their inputs and items, in any order. Unknown ones are left out.
    async fn records(&self, seqs: Vec<u64>) -> Result<Vec<TaskRecord>>;

    /// For each range the outputs of its tasks, in order. Nothing if all together have more than
    /// `most_bytes`, which is found out without reading much more than that.
    async fn outputs(
        &self,
        ranges: Vec<Range<u64>>,
        most_bytes: usize,
    ) -> Result<Option<Vec<Vec<Option<Json>>>>>;

    /// All that is known of a task.
    async fn task(&self, id: TaskId) -> Result<Option<TaskDetail>>;

    /// Tasks, newest first, without their inputs, items and outputs.
    async fn tasks(&self, filter: TaskFilter) -> Result<Vec<TaskDetail>>;

    /// A job.
    async fn job(&self, id: JobId) -> Result<Option<JobSummary>>;

    /// A job's plan, with a summary of each step if it has at most `most_steps`. The time that this
    /// takes grows with the steps, and hardly with the tasks of a fan-out.
    async fn job_steps(&self, id: JobId, most_steps: usize) -> Result<Option<JobSteps>>;

    /// Jobs, newest first.
    async fn jobs(&self, filter: JobFilter) -> Result<Vec<JobSummary>>;

    /// The retained tasks of one tenant or of all, for each queue that has any, sorted by queue.
    async fn counts(&self, tenant: Option<String>) -> Result<Vec<QueueCounts>>;

    /// Adds to an attempt's log at `offset`, or at its end. Bytes that it already has are ignored, so
    /// repeating a call is harmless, and a gap is allowed. It keeps the first and the last
    /// [`LOG_HALF_BYTES`](leasehold_model::limits::LOG_HALF_BYTES).
    async fn append_log(&self, task: TaskId, attempt: u32, offset: Option<u64>, data: Vec<u8>) -> Result<()>;

    /// The offset at which an attempt's log ends so far.
    async fn log_end(&self, task: TaskId, attempt: u32) -> Result<u64>;

    /// About a megabyte of what is kept of an attempt's log from `offset` on, in order. Empty at the end.
    async fn read_log(&self, task: TaskId, attempt: u32, offset: u64) -> Result<Vec<LogChunk>>;
}
