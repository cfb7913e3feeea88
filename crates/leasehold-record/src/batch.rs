//! The writes of one commit.

use std::sync::Arc;

use leasehold_model::{JobId, Json, ScheduleEvent, TaskId, TaskSpec, Timestamp};
use serde::{Deserialize, Serialize};

use crate::plan::Plan;
use crate::{
    AttemptRecord, CacheWrite, ContextWrite, EventRecord, JobProgress, JobRecord, Progress, Standing,
    TaskHead, TreeUse,
};

/// Writes that are stored all together or not at all. Nothing is written twice in one batch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    /// Tasks, in order of their sequence numbers.
    pub tasks: Vec<TaskWrite>,
    /// Jobs, in order of their sequence numbers.
    pub jobs: Vec<JobWrite>,
    /// Contexts, in order of their tasks' sequence numbers.
    pub contexts: Vec<ContextWrite>,
    /// Requests that must not be carried out again. One that is already stored is replaced.
    pub requests: Vec<RequestRecord>,
    /// Small named records.
    pub entries: Vec<EntryWrite>,
    /// Who names which trees.
    pub uses: Vec<TreeUse>,
    /// Entries of the cache.
    pub cache: Vec<CacheWrite>,
    /// What has happened, in order.
    pub events: Vec<EventRecord>,
    /// The cursor of the event before those.
    pub events_after: u64,
    /// Work that retention is to look at out of its turn.
    pub expiries: Vec<Expiry>,
}

impl Batch {
    /// Whether there is nothing to commit.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
            && self.jobs.is_empty()
            && self.contexts.is_empty()
            && self.requests.is_empty()
            && self.entries.is_empty()
            && self.uses.is_empty()
            && self.cache.is_empty()
            && self.events.is_empty()
            && self.expiries.is_empty()
    }
}

/// A new task, or a change to one.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskWrite {
    /// The task.
    pub id: TaskId,
    /// Its tenant, so that a store can keep counts without reading.
    pub tenant: Arc<str>,
    /// Its queue, likewise.
    pub queue: Arc<str>,
    /// Its job, likewise.
    pub job: Option<JobId>,
    /// Present if the task is new. If its spec has a `key`, the key now names this task.
    pub created: Option<NewTask>,
    /// What the store has now. Absent if the task is new.
    pub before: Option<Standing>,
    /// What the store has afterwards.
    pub progress: Progress,
    /// Attempts that have left `progress`.
    pub archived: Vec<AttemptRecord>,
    /// The task's output. Without one, a stored output stays.
    pub output: Option<Json>,
    /// When a job is resumed from an edited file: the revision of its plan that a stored task follows from
    /// now on, in place of whatever spec it had. Its queue and tenant stay.
    pub revised: Option<u32>,
}

/// The part of a new task that is written once.
#[derive(Clone, Debug, PartialEq)]
pub struct NewTask {
    /// Its id, and what made it.
    pub head: TaskHead,
    /// Where its spec is.
    pub source: Source,
    /// Its element of an `each`.
    pub item: Option<Json>,
}

/// Where the spec of a new task is.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// Here, for a task that is in no job.
    Own(Arc<TaskSpec>),
    /// In this revision of its job's plan, as its step's own fields over the defaults.
    Plan(u32),
}

/// A new job, or a change to one.
#[derive(Clone, Debug, PartialEq)]
pub struct JobWrite {
    /// The job.
    pub id: JobId,
    /// Present if the job is new, and then the first of `plans` has its name, `meta` and `key`. That key now
    /// names this job.
    pub created: Option<JobRecord>,
    /// What the store has afterwards.
    pub progress: JobProgress,
    /// The new revisions of its plan, in order. The last one's outline becomes the job's. Earlier revisions
    /// stay for as long as the job does, since tasks that have succeeded go on following them.
    pub plans: Vec<(u32, Arc<Plan>)>,
}

/// When a final task or job is to go, if it is still final then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    /// When its own `retain` ends, or [`Self::AT_ONCE`].
    pub at: Timestamp,
    /// Its sequence number.
    pub seq: u64,
    /// Whether it is a job.
    pub is_job: bool,
}

impl Expiry {
    /// A user has deleted it, so its `retain` does not count.
    pub const AT_ONCE: Timestamp = Timestamp::EPOCH;
}

/// What retention may delete.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// The time by which each [`Expiry`] and each own `retain` is judged.
    pub now: Timestamp,
    /// Events from before this, and tasks and jobs that became final before it and have no `retain` of their own. A
    /// claimed task stays, and so does its job. A child stays for as long as its parent does.
    pub finished_before: Timestamp,
    /// Requests that were carried out before this.
    pub requests_before: Timestamp,
    /// Entries of the cache that were last used before this.
    pub cache_before: Timestamp,
    /// The sequence numbers of tasks that must stay, with their jobs.
    pub spare_tasks: Vec<u64>,
    /// The sequence numbers of jobs that must stay.
    pub spare_jobs: Vec<u64>,
    /// The events after this cursor stay for a hook, unless they are from before this time.
    pub spare_events: Option<(u64, Timestamp)>,
}

/// A client's name for a request, which it uses again when it repeats the request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestKey {
    /// The tenant that the name belongs to.
    pub tenant: Arc<str>,
    /// The name. The Rust client's names sort by time, so that storing them appends.
    pub id: Box<str>,
}

/// A request that was carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestRecord {
    /// The client's name for it.
    pub key: RequestKey,
    /// A hash of its body, to tell a repeat from a reuse of the name.
    pub digest: u64,
    /// When it was carried out.
    pub at: Timestamp,
    /// Whether it was carried out as a repeat, so that the first copy may still arrive. A first copy
    /// is not looked up in the store, so a new server loads these few at its start.
    pub overtook: bool,
    /// What it made.
    pub receipt: Receipt,
}

/// What a submit made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    /// Tasks.
    Tasks {
        /// The id of the first new task. The other new ones follow it.
        first: TaskId,
        /// How many were asked for.
        count: u32,
        /// In order, the positions in the request whose key was taken, with the task that has it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        duplicates: Vec<(u32, TaskId)>,
    },
    /// A job.
    Job {
        /// Its id.
        id: JobId,
        /// Whether its key was taken, and this is the job that has it.
        duplicate: bool,
    },
    /// A run of a schedule, or a place in line for one.
    Trigger(ScheduleEvent),
    /// A backfill.
    Backfill,
    /// A message.
    Message {
        /// The task that it was sent to.
        task: TaskId,
        /// Its number.
        number: u64,
    },
}

impl Receipt {
    /// The id of each task that was asked for, and whether it was a duplicate.
    pub fn tasks(&self) -> impl Iterator<Item = (TaskId, bool)> {
        let (first, count, duplicates) = match self {
            Self::Tasks { first, count, duplicates } => (*first, *count, duplicates.as_slice()),
            Self::Job { .. } | Self::Trigger(_) | Self::Backfill | Self::Message { .. } => {
                (TaskId::new(0, 0), 0, [].as_slice())
            }
        };
        let mut seen = 0;
        (0..count).map(move |position| match duplicates.get(seen) {
            Some(&(at, id)) if at == position => {
                seen += 1;
                (id, true)
            }
            _ => (TaskId::new(first.seq() + u64::from(position) - seen as u64, first.salt()), false),
        })
    }
}

/// The families of small named records. A store keeps them without reading them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EntryKind {
    /// A paused queue.
    Pause,
    /// A limit, with its recent starts.
    Limit,
    /// The recent starts of a limit that has its rate from a pattern.
    LimitStarts,
    /// What a user has said about a schedule.
    Schedule,
    /// How far a schedule has come.
    ScheduleState,
    /// A token for the API, with the hash of its secret.
    Token,
    /// A hook, with how far it has come.
    Hook,
    /// A name whose workers get no tasks.
    Drain,
    /// A worker that has gone without a goodbye.
    Departure,
}

impl EntryKind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Pause,
        Self::Limit,
        Self::LimitStarts,
        Self::Schedule,
        Self::ScheduleState,
        Self::Token,
        Self::Hook,
        Self::Drain,
        Self::Departure,
    ];

    /// The stored name.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Limit => "limit",
            Self::LimitStarts => "limit_starts",
            Self::Schedule => "schedule",
            Self::ScheduleState => "schedule_state",
            Self::Token => "token",
            Self::Hook => "hook",
            Self::Drain => "drain",
            Self::Departure => "departure",
        }
    }
}

/// A small named record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its family.
    pub kind: EntryKind,
    /// Its name within the family. It has no NUL.
    pub name: String,
    /// Its content, which is JSON.
    pub body: String,
}

/// Sets or removes an [`Entry`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryWrite {
    /// Its family.
    pub kind: EntryKind,
    /// Its name within the family.
    pub name: String,
    /// Its new content, or nothing to remove it.
    pub body: Option<String>,
}
