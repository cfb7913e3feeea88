//! Ids, specs, states and job files of the Leasehold scheduler.
//!
//! This crate is a part of Leasehold and has no stable API of its own. Programs depend on
//! `leasehold-client`, which re-exports what they need.

mod access;
mod acted;
mod context;
mod digest;
mod error;
mod feed;
mod files;
mod id;
mod job;
mod json;
pub mod limits;
mod read;
#[cfg(feature = "schema")]
mod schema;
mod seq_map;
mod state;
mod task;
mod time;
mod trace;
mod view;

pub mod check;
#[cfg(feature = "schedules")]
pub mod cron;
pub mod graph;
pub mod mistake;
pub mod schedule;
pub mod tree;
pub mod wording;

pub use access::{ApiToken, TokenRole};
pub use acted::{Acted, Action};
pub use check::check_name;
pub use context::{Message, Saved, SavedKind, TaskEvent, TaskProgress, WaitsFor};
pub use digest::Digest;
pub use error::{Failure, Refusal, code};
pub use feed::{EventType, FeedEvent, Hook, HookSpec};
pub use files::{Cache, FileSource, Kept, check_pattern};
pub use id::{BadId, JobId, TaskId, Token, WorkerId};
pub use job::{Each, JobSpec, MayFail, StepSpec, When};
pub use json::Json;
#[cfg(feature = "schedules")]
pub use read::{Crontab, CrontabEntry, read_crontab, read_crontab_with};
pub use read::{
    FileError, NewParams, decode_text, place_in_job_file, read_batch, read_batch_with, read_items,
    read_job_file, read_job_file_with, read_json, read_task, read_tasks,
};
pub use schedule::{
    Backfill, BackfillSpec, Missed, Overlap, Schedule, ScheduleChanges, ScheduleCounts, ScheduleEvent,
    ScheduleOutcome, ScheduleSpec, SchedulesChanged, Timetable,
};
#[cfg(feature = "schema")]
pub use schema::job_schema;
pub use seq_map::{SeqHasher, SeqMap};
pub use state::{Counts, JobState, LeaseState, Outcome, TaskState};
pub use task::{Amount, DEFAULT_NAME, ON_FAILURE_OF, Rate, Run, TaskSpec, interpreter, is_like_sh};
pub use time::{
    BadDuration, MAX_DURATION, Timestamp, format_duration, optional_duration, parse_duration, parse_past,
};
pub use trace::TraceParent;
pub use tree::Entry as FileEntry;
pub use view::{
    Attempt, Departure, Job, JobStep, Limit, LimitSpec, Page, Queue, QueueDemand, Server, ServerRole, Stats,
    Task, Usage, WaitReason, Why, Worker, WorkerState,
};
