//! The SQLite and PostgreSQL stores of the Leasehold scheduler.
//!
//! A store registers the active server, commits its batches, and answers questions. It makes no
//! scheduling decision. This crate is a part of Leasehold and has no stable API of its own.

mod contract;

pub use contract::{JobFilter, LogChunk, QueueCounts, Result, Store, StoreError, TaskFilter};
