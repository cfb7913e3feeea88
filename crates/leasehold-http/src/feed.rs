//! `/v1/events`, as a list or as server-sent events.

use std::convert::Infallible;
use std::fmt::Write as _;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use leasehold_api::{FeedQuery, FeedStart};
use leasehold_model::{FeedEvent, Page, Refusal};
use serde_json::json;

use crate::extract::{Call, Params, invalid};
use crate::headers::{EVENT_STREAM, accepts_events};
use crate::reply::Refused;

/// A quiet stream sends its cursor this often, which also keeps proxies from closing it.
const QUIET_FOR: Duration = Duration::from_secs(15);

fn start(text: Option<&str>) -> Result<FeedStart, Refusal> {
    match text.map(|text| (text, text.parse::<i64>().ok().and_then(|cursor| cursor.try_into().ok()))) {
        None => Ok(FeedStart::Oldest),
        Some(("now", _)) => Ok(FeedStart::Now),
        Some((_, Some(cursor))) => Ok(FeedStart::After(cursor)),
        Some(_) => Err(invalid("after: give the `cursor` of an event, the `next` of a page, or `now`")),
    }
}

pub(crate) async fn read(
    Call { api, principal }: Call,
    params: Params,
    headers: HeaderMap,
) -> Result<Response, Refused> {
    let params = params.only(&["after", "cursor", "type", "tenant", "limit", "wait"])?;
    let paging = params.paging()?;
    // A browser that connects again repeats its first query, and adds how far it has come.
    let last_seen =
        headers.get("last-event-id").and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
    let start = start(last_seen.or(paging.cursor.as_deref()).or(params.each("after").last()))?;
    let query = FeedQuery {
        start,
        types: params.words("type")?,
        tenant: params.name("tenant")?,
        limit: paging.limit,
    };
    if !accepts_events(&headers) {
        let wait = params.has("wait").then_some(params.wait()?);
        return Ok(Json(api.read_feed(&principal, query, wait).await?).into_response());
    }
    let first = api.read_feed(&principal, query.clone(), Some(Duration::ZERO)).await?;
    let rest = stream::unfold(first.next.clone(), move |after| {
        let (api, principal, query) = (api.clone(), principal.clone(), query.clone());
        async move {
            let query = FeedQuery { start: FeedStart::After(after?.parse().ok()?), ..query };
            Some(match api.read_feed(&principal, query, Some(QUIET_FOR)).await {
                Ok(page) => (frames(&page), page.next),
                Err(refusal) => (format!("event: refused\ndata: {}\n\n", json!({"error": refusal})), None),
            })
        }
    });
    let body = Body::from_stream(stream::iter([frames(&first)]).chain(rest).map(Ok::<_, Infallible>));
    Ok(([(CONTENT_TYPE, EVENT_STREAM), (CACHE_CONTROL, "no-store")], [("x-accel-buffering", "no")], body)
        .into_response())
}

/// A frame with an id and no data moves a reader's cursor, and is no event to it.
fn frames(page: &Page<FeedEvent>) -> String {
    let mut text = String::new();
    for event in &page.items {
        let _ = write!(text, "id: {}\ndata: {}\n\n", event.cursor, json!(event));
    }
    if page.items.is_empty() {
        let _ = write!(text, "id: {}\n\n", page.next.as_deref().unwrap_or_default());
    }
    text
}
