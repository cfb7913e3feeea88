//! The SQLite and PostgreSQL stores of the Leasehold scheduler.
//!
//! A store registers the active server, commits its batches, and answers questions. It makes no
//! scheduling decision. This crate is a part of Leasehold and has no stable API of its own.
//!
//! The stored formats (`layout`), the queries (`read`) and the planning of writes (`write`) are shared.
//! `sqlite` and `postgres` each supply only what `database` asks for.

mod contract;
mod database;
mod layout;
mod location;
mod postgres;
mod read;
mod sqlite;
mod tables;
mod write;

pub use contract::{
    JobFilter, JobSteps, LogChunk, QueueCounts, Result, StepSummary, StepTask, Store, StoreError, TaskFilter,
};
pub use leasehold_record::Retention;
pub use location::{describe, open, open_read_only};
pub use sqlite::backup;
