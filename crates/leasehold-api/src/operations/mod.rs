//! The operations, each a method of [`Api`](crate::Api) that begins with `enter` and its rule.

pub(crate) mod actions;
mod calls;
pub(crate) mod context;
pub(crate) mod feed;
pub(crate) mod files;
mod fleet;
mod hooks;
pub(crate) mod jobs;
pub(crate) mod leases;
pub(crate) mod logs;
mod measures;
pub(crate) mod messages;
pub(crate) mod news;
mod queues;
pub(crate) mod request_name;
pub(crate) mod retries;
mod schedules;
pub(crate) mod sessions;
pub(crate) mod steps;
pub(crate) mod tasks;
mod tokens;
mod wait;
