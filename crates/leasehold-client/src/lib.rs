//! Submit tasks to a Leasehold scheduler, wait for them, and write workers.

mod client;
mod error;
#[doc(hidden)]
pub mod internal;
mod servers;
mod transport;
mod worker;

pub use client::{Client, ClientBuilder, DEFAULT_SERVER};
pub use error::Error;
pub use leasehold_model::{
    Amount, Attempt, BadDuration, BadId, Counts, Each, Failure, Job, JobId, JobSpec, JobState, Json,
    LeaseState, Limit, LimitSpec, Outcome, Page, Queue, Rate, Refusal, Run, Server, ServerRole, Stats,
    StepSpec, Task, TaskId, TaskSpec, TaskState, Timestamp, WaitReason, When, Why, Worker as WorkerInfo,
    WorkerId, WorkerState, code, parse_duration,
};
