//! The SQLite and PostgreSQL stores of the Leasehold scheduler.
//!
//! A store registers the active server, commits its batches, and answers questions. It makes no
//! scheduling decision. This crate is a part of Leasehold and has no stable API of its own.
//!
//! The stored formats (`layout`), the queries (`read`) and the planning of writes (`write`) are shared.
//! `sqlite` and `postgres` each supply only what `database` asks for.

mod aside;
mod contract;
mod database;
mod layout;
mod location;
mod logs;
mod postgres;
mod queries;
mod read;
mod sqlite;
mod tables;
mod weight;
mod write;

pub use contract::{Result, Store, StoreError};
#[cfg(feature = "fuzzing")]
pub use layout::fuzzing::fuzz_pack;
pub use leasehold_record::Retention;
pub use location::{DEFAULT_LOG_BYTES, Options, describe, open, open_read_only, open_with};
pub use postgres::UsersDatabase;
pub use queries::{
    ContextPage, Criteria, FeedFilter, FeedPage, JobFilter, JobSteps, LIST_BYTES, LISTED_ATTEMPTS, Listing,
    LogChunk, Named, NamedTrees, Names, QueueCounts, QueueFilter, Records, SHOWN_ATTEMPTS, StepAttempt,
    StepSummary, StepTask, Stretch, TaskFilter, TaskOutcome, TaskProgress, TreeCursor,
};
pub use sqlite::backup;
