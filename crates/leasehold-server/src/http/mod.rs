//! The HTTP/JSON routes. A handler reads a request, calls one operation, and renders its answer.

mod context;
mod extract;
mod feed;
mod files;
mod filters;
mod fleet;
mod health;
mod hooks;
mod jobs;
mod leases;
mod logs;
mod metrics;
mod notes;
mod openapi;
mod reply;
mod route;
mod schedules;
mod table;
mod tasks;
mod tokens;
mod waits;

pub(crate) use self::reply::{Refused, no_route, wrong_method};
pub(crate) use self::table::routes;
