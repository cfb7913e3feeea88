//! The scheduling and recovery decisions of Leasehold, as pure state machines.
//!
//! A [`Node`] is one server without its I/O. The caller gives it [`Input`]s and the time, and carries
//! out the [`Action`]s that it returns. It reads no clock and draws randomness only from its seed, so
//! the simulator runs the same code as production.
//!
//! ```text
//! node        standby or active; holds each effect until the commit that it rests on
//! engine      one epoch's memory: tasks, jobs, schedules, leases and workers, with a file for each event
//! placement   who goes next and where: fair order, workers' capacity, limits, serial values
//! custody     beside those: which blobs a sweep may take
//! ```
//!
//! This crate is a part of Leasehold and has no stable API of its own.

#![cfg_attr(not(feature = "self-check"), allow(dead_code, reason = "nothing calls the checks then"))]

mod backlog_map;
mod custody;
mod engine;
mod incident;
mod invariant;
mod io;
mod node;
mod placement;
mod settings;
mod vitals;

pub use custody::{Custody, Hold};
pub use incident::Incident;
pub use io::{
    Action, CacheAnswer, CacheQuestion, Call, Caller, Change, Closure, Forget, Grant, Identity, Input, Need,
    Now, RareEvents, Reply, Request, RequestId, ScheduleFilter, ScheduleKey, Sent, SessionId, StoreCall,
    StoreFault, StoreReply,
};
pub use node::{Node, Retired, Role};
pub use settings::{Sampling, Settings};
pub use vitals::{Histogram, Meters, Vitals};
