//! The headers that both the front and the handlers behind it know.

use std::time::Duration;

/// A client's name for a submit over HTTP.
pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// Marks a request that a standby has passed on.
pub(crate) const FORWARDED: &str = "leasehold-forwarded";
/// The trailer with which a standby says that it was the worker that ended a stream. A forwarded
/// stream that ends without it has lost its standby, which is not the worker's fault.
pub(crate) const HUNG_UP: &str = "leasehold-hung-up";
/// A standby's promise to send something on a worker's stream every [`PULSE_INTERVAL`], if only an empty batch.
pub(crate) const PULSES: &str = "leasehold-pulses";
pub(crate) const PULSE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) const EVENT_STREAM: &str = "text/event-stream";

/// Whether a request asks for server-sent events.
pub(crate) fn accepts_events(headers: &http::HeaderMap) -> bool {
    headers
        .get_all(http::header::ACCEPT)
        .iter()
        .any(|value| value.to_str().is_ok_and(|text| text.contains(EVENT_STREAM)))
}
