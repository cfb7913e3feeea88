//! What every store does.

use std::ops::Range;

use async_trait::async_trait;
use leasehold_model::{Counts, Digest, JobId, Json, Message, Saved, TaskEvent, TaskId};
use leasehold_record::plan::Plan;
use leasehold_record::{
    AttemptRecord, Batch, CacheEntry, Entry, EntryKind, Epoch, Found, JobSummary, Key, Lookup, Recovery,
    ReloadPage, Retention, Seat, TaskDetail,
};

use crate::{
    ContextPage, FeedFilter, FeedPage, JobFilter, JobSteps, Listing, LogChunk, NamedTrees, Names,
    QueueCounts, QueueFilter, Records, Stretch, TaskFilter, TaskOutcome, TaskProgress, TreeCursor,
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
    /// with its attempts, context and key, and its logs follow in the background. A job vanishes at once, and its tasks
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

    /// A task, with its latest [`SHOWN_ATTEMPTS`](crate::SHOWN_ATTEMPTS) archived attempts.
    async fn task(&self, id: TaskId) -> Result<Option<TaskDetail>>;

    /// The little of a task that can be read cheaply however large the rest is.
    async fn task_progress(&self, id: TaskId) -> Result<Option<TaskProgress>>;

    /// The last attempts of a task whose numbers are below `before`, oldest first: at most `limit`, and at
    /// most [`SHOWN_ATTEMPTS`](crate::SHOWN_ATTEMPTS).
    async fn attempts(&self, id: TaskId, before: u32, limit: usize) -> Result<Option<Vec<AttemptRecord>>>;

    /// Tasks, newest first, without their inputs, outputs, `env` and large items, and with their latest
    /// [`LISTED_ATTEMPTS`](crate::LISTED_ATTEMPTS) archived attempts.
    async fn tasks(&self, filter: TaskFilter) -> Result<Listing<TaskDetail>>;

    /// The task that has a key.
    async fn task_by_key(&self, key: Key) -> Result<Option<TaskId>>;

    /// The job that has a key.
    async fn job_by_key(&self, key: Key) -> Result<Option<JobId>>;

    /// For each of these tasks in turn how it stands, unless it does not exist. Nothing if their outputs together
    /// have more than `most_bytes`. Past [`LIST_BYTES`](crate::LIST_BYTES) of errors' messages, further errors have only their codes.
    /// A task that cannot be read ends the call in [`StoreError::Unreadable`].
    async fn outcomes(&self, ids: Vec<TaskId>, most_bytes: usize)
    -> Result<Option<Vec<Option<TaskOutcome>>>>;

    /// What a task has saved. Here and in the next three, a task that does not exist has nothing.
    ///
    /// With the values it is for an attempt, which must not miss a name. So then one that cannot be read ends the
    /// call in [`StoreError::Unreadable`].
    async fn saved(&self, id: TaskId, stretch: Stretch, with_values: bool) -> Result<ContextPage<Saved>>;

    /// What a task has saved under one name, with the value.
    async fn saved_by_name(&self, id: TaskId, name: String) -> Result<Option<Saved>>;

    /// The messages that a task has not received, without their values.
    async fn messages(&self, id: TaskId, stretch: Stretch) -> Result<ContextPage<Message>>;

    /// A task's events.
    async fn events(&self, id: TaskId, stretch: Stretch) -> Result<ContextPage<TaskEvent>>;

    /// A job.
    async fn job(&self, id: JobId) -> Result<Option<JobSummary>>;

    /// A job's outline and a summary of each step, if it has at most `most_steps`. The time that this
    /// takes grows with the steps, and hardly with the tasks of a fan-out.
    async fn job_steps(&self, id: JobId, most_steps: usize) -> Result<Option<JobSteps>>;

    /// The latest revision of a job's plan, with its items. There is none if schema 1 stored it.
    async fn plan(&self, id: JobId) -> Result<Option<Plan>>;

    /// Jobs, newest first.
    async fn jobs(&self, filter: JobFilter) -> Result<Listing<JobSummary>>;

    /// The retained tasks of one tenant or of all, for each queue that has any, sorted by queue.
    async fn counts(&self, filter: QueueFilter) -> Result<Listing<QueueCounts, String>>;

    /// The retained tasks of one tenant or of all, in all queues together.
    async fn totals(&self, tenant: Option<String>) -> Result<Counts>;

    /// What the cache has under each of these tenants' keys in turn, as far as that fits in `most_bytes`, and for at
    /// least one.
    async fn cached(&self, keys: Vec<(String, Digest)>, most_bytes: usize)
    -> Result<Vec<Option<CacheEntry>>>;

    /// Some of the trees that schedules, retained tasks and jobs, and the cache name. To leave one out would lose its
    /// files, so a row that cannot be read ends the call in [`StoreError::Unreadable`].
    async fn named_trees(&self, after: TreeCursor) -> Result<Listing<NamedTrees, TreeCursor>>;

    /// A stretch of the feed. It may end early, and even be empty, before the feed's end.
    async fn feed(&self, filter: FeedFilter) -> Result<FeedPage>;

    /// What the tasks and the jobs with these sequence numbers are called.
    async fn names(&self, tasks: Vec<u64>, jobs: Vec<u64>) -> Result<Names>;

    /// Whether retention has yet to come to some task or job that a user has deleted.
    async fn is_deleting(&self) -> Result<bool>;

    /// Takes one small step towards an index of all tasks, if the store is still at `epoch`, and says whether the tour
    /// has more steps to go. That changes no answer, and only makes searches quicker.
    async fn index(&self, epoch: Epoch) -> Result<bool>;

    /// Waits until a search has had to read much that is not indexed.
    async fn index_is_missed(&self);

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
