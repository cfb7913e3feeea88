//! Submit tasks to a Leasehold scheduler, wait for them, and write workers.

mod client;
mod error;
mod fleet;
#[doc(hidden)]
pub mod internal;
mod job;
mod jobs;
mod lifecycle;
mod link;
mod logs;
mod query;
mod request;
mod servers;
mod submit;
mod tasks;
mod transport;
mod worker;

pub use client::{Client, ClientBuilder, DEFAULT_SERVER};
pub use error::Error;
pub use job::{JobBuilder, Output, Source, Step};
pub use leasehold_model::{
    Amount, Attempt, BadDuration, BadId, Counts, Each, Failure, Job, JobId, JobSpec, JobState, Json,
    LeaseState, Limit, LimitSpec, Outcome, Page, Queue, Rate, Refusal, Run, Server, ServerRole, Stats,
    StepSpec, Task, TaskId, TaskSpec, TaskState, Timestamp, WaitReason, When, Why, Worker as WorkerInfo,
    WorkerId, WorkerState, code, parse_duration,
};
pub use logs::{LogChunk, LogQuery, LogStream};
pub use query::{JobQuery, TaskQuery};
pub use submit::Submitted;
pub use worker::{Context, Control, HandlerError, Kind, Worker, WorkerBuilder, WorkerError};
