//! How much may be under way at once. Past a bound comes a 429, but never for what keeps a lease.

use std::sync::Arc;

use http::Uri;
use leasehold_api::Rule;
use leasehold_api::policy::{Answerer, Policy, Reply};
use leasehold_model::{Refusal, code};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Bounds;

/// The bound that a request counts against.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Load {
    /// A session, a renewal, a report or a health check, which has room whatever else goes on.
    Vital,
    Request,
    Wait,
    WaitForWork,
    Stream,
}

impl Load {
    pub(super) fn of(policy: Policy, uri: &Uri) -> Self {
        let asks_to_wait =
            || uri.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("wait=")));
        match (policy.rule, policy.reply) {
            (Rule::Work, Reply::Awaited) => Self::WaitForWork,
            (Rule::Work, _) => Self::Vital,
            (Rule::Anyone, _) if policy.answerer == Answerer::EachReplica => Self::Vital,
            (_, Reply::Stream | Reply::Duplex) => Self::Stream,
            (_, Reply::Awaited) if asks_to_wait() => Self::Wait,
            _ => Self::Request,
        }
    }
}

/// A number of things that may be had at once.
pub(super) struct Pool {
    free: Arc<Semaphore>,
    what: &'static str,
}

impl Pool {
    fn new(size: usize, what: &'static str) -> Self {
        Self { free: Arc::new(Semaphore::new(size)), what }
    }

    pub(super) fn take(&self, count: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        self.free.clone().try_acquire_many_owned(count).map_err(|_| overloaded(self.what))
    }
}

pub(super) fn overloaded(what: &str) -> Refusal {
    Refusal::new(code::OVERLOADED, format!("the server has too many {what}: try again shortly"))
}

pub(super) struct Capacity {
    requests: Pool,
    waits: Pool,
    waits_for_work: Pool,
    streams: Pool,
    pub client_bytes: Pool,
    pub worker_bytes: Pool,
    pub reply_bytes: Pool,
}

impl Capacity {
    pub(super) fn new(bounds: &Bounds) -> Self {
        Self {
            requests: Pool::new(bounds.requests, "requests under way"),
            waits: Pool::new(bounds.waits, "requests that wait"),
            waits_for_work: Pool::new(bounds.waits, "workers that wait for leases"),
            streams: Pool::new(bounds.streams, "open streams"),
            client_bytes: Pool::new(bounds.bytes, "large requests under way"),
            worker_bytes: Pool::new(bounds.bytes, "large requests of workers under way"),
            reply_bytes: Pool::new(bounds.bytes, "large replies under way"),
        }
    }

    pub(super) fn admit(&self, load: Load) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
        let pool = match load {
            Load::Vital => return Ok(None),
            Load::Request => &self.requests,
            Load::Wait => &self.waits,
            Load::WaitForWork => &self.waits_for_work,
            Load::Stream => &self.streams,
        };
        pool.take(1).map(Some)
    }
}
