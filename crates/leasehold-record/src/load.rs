//! What the engine reads from a store.
//!
//! The engine is given no command, input, variable or item of a task. What cannot be read is left out.

use std::ops::Range;
use std::sync::Arc;

use leasehold_model::{JobId, Json, TaskId, TaskSpec};

use crate::{
    ContextQuestion, Entry, FoundContext, JobProgress, JobRecord, Progress, RequestKey, RequestRecord,
    TaskHead,
};

/// The number that a server gets when it registers as the active one. A new store is at 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

/// What a store says of its active server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seat {
    /// The last epoch that was given out.
    pub epoch: Epoch,
    /// Grows while the server of that epoch is alive.
    pub beat: u64,
    /// Where that server is reached. Absent if the seat may be taken at once: nobody has had it, its
    /// last server resigned, or a file lock proves that there is no other server.
    pub url: Option<String>,
}

/// What is loaded as a whole.
#[derive(Clone, Debug, PartialEq)]
pub enum Unit {
    /// One task, with its spec as [`TaskSpec::without_content`] gives it. If it is in a job, it comes without
    /// that job, and the spec's name may be left out.
    Task(TaskHead, Arc<TaskSpec>, Progress),
    /// A job with all its tasks, final ones too, in order of their sequence numbers.
    Job(JobRecord, JobProgress, Vec<(TaskHead, Progress)>),
}

/// What a new server needs before it serves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recovery {
    /// The highest sequence number that a task has had.
    pub last_task: u64,
    /// The highest sequence number that a job has had.
    pub last_job: u64,
    /// The cursor of the last event.
    pub last_event: u64,
    /// Every claimed task, as a [`Unit::Task`]. Their jobs are left to the reload.
    pub claimed: Vec<Unit>,
    /// Every entry.
    pub entries: Vec<Entry>,
    /// The requests that overtook their first copy.
    pub overtakers: Vec<RequestRecord>,
}

/// One step of the reload of unfinished work.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReloadPage {
    /// Unfinished tasks that are in no job, in order of their sequence numbers, or running jobs in order of theirs.
    pub units: Vec<Unit>,
    /// The sequence number to go on after, if there may be more.
    pub next: Option<u64>,
}

/// A user's `key`, which is unique within a tenant. Tasks and jobs do not share keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The tenant.
    pub tenant: Arc<str>,
    /// The key.
    pub key: Box<str>,
}

/// Questions about what the engine does not have in memory. No list has a repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lookup {
    /// These tasks, each as a [`Unit::Task`].
    pub tasks: Vec<TaskId>,
    /// These tasks, each with its whole job if it is in one.
    pub tasks_with_jobs: Vec<TaskId>,
    /// These jobs.
    pub jobs: Vec<JobId>,
    /// The tasks that have these keys.
    pub task_keys: Vec<Key>,
    /// The jobs that have these keys.
    pub job_keys: Vec<Key>,
    /// These requests.
    pub requests: Vec<RequestKey>,
    /// The outputs of the tasks with these sequence numbers.
    pub outputs: Vec<Range<u64>>,
    /// Parts of contexts. No task comes twice.
    pub contexts: Vec<ContextQuestion>,
    /// Whether to list the claimed tasks.
    pub claimed: bool,
}

/// The answers to a [`Lookup`]. What does not exist is left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// The units asked for by task or by job, each once. A task may also be in a job that is among them.
    pub units: Vec<Unit>,
    /// The tasks that have keys.
    pub task_keys: Vec<(Key, TaskId)>,
    /// The jobs that have keys.
    pub job_keys: Vec<(Key, JobId)>,
    /// The requests.
    pub requests: Vec<RequestRecord>,
    /// For each range in turn, the outputs in order; absent if one cannot be read, or together they are past
    /// [`NEEDS_BYTES`](leasehold_model::limits::NEEDS_BYTES).
    pub outputs: Vec<Option<Vec<Option<Json>>>>,
    /// An answer to each question about a context, unless some of what it asks for cannot be read.
    pub contexts: Vec<FoundContext>,
    /// The claimed tasks.
    pub claimed: Vec<TaskId>,
}
