//! The HTTP/JSON routes. A handler reads a request, calls one operation, and renders its answer.
//!
//! This crate is a part of Leasehold and has no stable API of its own.

mod context;
mod extract;
mod feed;
mod files;
mod filters;
mod fleet;
mod headers;
mod health;
mod hooks;
mod jobs;
mod leases;
mod logs;
mod metrics;
mod notes;
#[cfg(test)]
mod openapi;
mod reply;
mod route;
mod schedules;
mod table;
mod tasks;
mod tokens;
mod waits;

pub use self::headers::{IDEMPOTENCY_KEY, accepts_events};
pub use self::reply::{Refused, no_route, wrong_method};
pub use self::route::Route;
pub use self::table::routes;
