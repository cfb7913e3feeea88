//! Server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use leasehold_api::{Principal, Role};
use leasehold_model::Refusal;
use serde_json::Value;

use crate::visit::Dashboard;

/// A quiet stream says so this often, so that the reader can tell it from a dead one.
const BEAT: Duration = Duration::from_secs(5);

/// JSON has no line breaks, so no text in it can end the event.
pub(super) fn event(name: &str, data: &Value) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}

/// Sends the events until they end, or until this server stops or another one takes over.
pub(super) fn respond(
    dashboard: &Dashboard,
    principal: &Principal,
    events: impl Stream<Item = String> + Send + 'static,
) -> Result<Response, Refusal> {
    let place = dashboard.streams.take(principal.party(), 1)?;
    let (stopping, mut role) = (dashboard.api.stopping().clone(), dashboard.api.role());
    let over = async move {
        let _place = place;
        let replaced = role.wait_for(|role| matches!(role, Role::Standby(..)));
        stopping.run_until_cancelled(replaced).await;
    };
    let with_beats = stream::unfold(Box::pin(events), |mut events| async {
        let next = tokio::time::timeout(BEAT, events.next()).await;
        Some((next.unwrap_or_else(|_| Some(event("beat", &Value::Null)))?, events))
    });
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-store"),
        // Or nginx would hold the events back.
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    Ok((headers, Body::from_stream(with_beats.take_until(over).map(Ok::<_, Infallible>))).into_response())
}
