//! How much may be under way at once. Past a bound comes a 429, but never for what keeps a lease.

use std::sync::Arc;

use http::Uri;
use leasehold_api::policy::{Answerer, Policy, Reply};
use leasehold_api::{Charge, Party, Pool, Rule};
use leasehold_model::Refusal;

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

pub(super) struct Capacity {
    requests: Arc<Pool>,
    waits: Arc<Pool>,
    waits_for_work: Arc<Pool>,
    streams: Arc<Pool>,
    pub client_bytes: Arc<Pool>,
    pub worker_bytes: Arc<Pool>,
    pub read_reply_bytes: Arc<Pool>,
    pub change_reply_bytes: Arc<Pool>,
    pub worker_reply_bytes: Arc<Pool>,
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
            read_reply_bytes: Pool::new(bounds.bytes, "large replies under way"),
            change_reply_bytes: Pool::new(bounds.bytes, "unread replies"),
            worker_reply_bytes: Pool::new(bounds.bytes, "unread replies to workers"),
        }
    }

    /// What has changed something must say so, so a change is let in only while there is ample room for that.
    pub(super) fn admit(&self, party: &Party, load: Load, is_read: bool) -> Result<Option<Charge>, Refusal> {
        let pool = match load {
            Load::Vital => return Ok(None),
            Load::Request => &self.requests,
            Load::Wait => &self.waits,
            Load::WaitForWork => &self.waits_for_work,
            Load::Stream => &self.streams,
        };
        match load {
            Load::WaitForWork => self.worker_reply_bytes.check_half_free(party)?,
            Load::Request if !is_read => self.change_reply_bytes.check_half_free(party)?,
            _ => {}
        }
        pool.take(party, 1).map(Some)
    }
}
