//! Submit tasks to a Leasehold scheduler, wait for them, and write workers.
//!
//! A [`Client`] makes calls, which ride out a restart or a takeover of the server. A [`Worker`] runs
//! tasks with Rust functions, each named and typed by a [`Kind`]. A [`JobBuilder`] joins such tasks
//! into a graph.
//!
//! ```no_run
//! use leasehold_client::{Client, TaskSpec, TaskState};
//!
//! # async fn example() -> Result<(), leasehold_client::Error> {
//! let client = Client::new("http://127.0.0.1:7411")?;
//! let submitted = client.submit(TaskSpec::command(["make", "test"]).retries(2)).await?;
//! let task = client.wait(submitted.id).await?;
//! assert_eq!(task.state, TaskState::Succeeded);
//! # Ok(()) }
//! ```

mod actions;
mod client;
mod error;
mod events;
mod feed;
mod files;
mod fleet;
#[doc(hidden)]
pub mod internal;
mod job;
mod jobs;
mod lifecycle;
mod link;
mod logs;
mod messages;
mod proxy;
mod query;
mod request;
mod saved;
mod schedules;
mod servers;
mod submit;
mod tasks;
mod tokens;
mod transport;
mod uplink;
mod worker;

pub use client::{Client, ClientBuilder, DEFAULT_SERVER};
pub use error::Error;
pub use events::{EventQuery, EventStream};
pub use feed::FeedQuery;
pub use job::{JobBuilder, Output, Source, Step};
pub use leasehold_model::FileEntry;
pub use leasehold_model::{
    Acted, Action, Amount, ApiToken, Attempt, Backfill, BackfillSpec, BadDuration, BadId, Cache, Counts,
    Departure, Digest, Each, EventType, Failure, FeedEvent, FileSource, Hook, HookSpec, Job, JobId, JobSpec,
    JobState, JobStep, Json, Kept, LeaseState, Limit, LimitSpec, MayFail, Message, Missed, Outcome, Overlap,
    Page, Queue, QueueDemand, Rate, Refusal, Run, Saved, SavedKind, Schedule, ScheduleChanges,
    ScheduleCounts, ScheduleEvent, ScheduleOutcome, ScheduleSpec, SchedulesChanged, Server, ServerRole,
    Stats, StepSpec, Task, TaskEvent, TaskId, TaskProgress, TaskSpec, TaskState, Timestamp, Timetable,
    TokenRole, Usage, WaitReason, WaitsFor, When, Why, Worker as WorkerInfo, WorkerId, WorkerState, code,
    parse_duration,
};
pub use logs::{LogChunk, LogQuery, LogStream};
pub use messages::{Recipient, Sent};
pub use query::{JobQuery, TaskQuery};
pub use saved::SavedQuery;
pub use schedules::{ScheduleName, ScheduleQuery};
pub use submit::Submitted;
pub use worker::{Context, Control, HandlerError, Kind, Worker, WorkerBuilder, WorkerError};
