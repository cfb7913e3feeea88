//! The headers that both these routes and the front before them know.

/// A client's name for a submit.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
pub(crate) const EVENT_STREAM: &str = "text/event-stream";

/// Whether a request asks for server-sent events.
pub fn accepts_events(headers: &http::HeaderMap) -> bool {
    headers
        .get_all(http::header::ACCEPT)
        .iter()
        .any(|value| value.to_str().is_ok_and(|text| text.contains(EVENT_STREAM)))
}
