//! Sending an open page its content again, when it asks.
//!
//! A page asks about once a second, and holds no stream open. Over HTTP/1.1 a browser has six connections to a
//! host for all its windows, so a few streams would leave none for a button. And each request shows its token
//! anew, so nothing reaches a browser that has signed out.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::Uri;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use leasehold_api::Principal;
use leasehold_model::{Refusal, code};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::address::Address;
use crate::visit::{Dashboard, Visit};
use crate::{assets, pages, plain};

/// The shortest pause between two renderings.
const PAUSE: Duration = Duration::from_secs(1);
/// A page rests this many times as long as it took, so a costly page or a busy server is asked less often.
const REST: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) fn reply(body: Value) -> Response {
    ([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], Json(body)).into_response()
}

/// The content of the `page`, unless its digest is the one that the reader has `seen`.
pub(super) async fn update(
    dashboard: &Dashboard,
    principal: &Principal,
    uri: &Uri,
) -> Result<Response, Refusal> {
    let (asked, began) = (Address::of(uri), Instant::now());
    let missing = || Refusal::new(code::INVALID, "page: give the path of the page to update");
    let mut page: Uri = asked.get("page")?.ok_or_else(missing)?;
    dashboard.prefix.strip(&mut page);
    let address = Address::of(&page);
    let visit = Visit { is_update: true, ..Visit::new(dashboard, principal, &address) };
    let page = match pages::render(&visit).await {
        Ok(page) => page,
        // What the reader has is worth more than an error in its place.
        Err(refusal) if plain::is_passing(&refusal) => return Err(refusal),
        Err(refusal) => pages::refused(&visit, &refusal),
    };
    let (title, html) = (page.full_title(), dashboard.prefix.apply(page.content.0));
    let digest = assets::digest([&*html]);
    Ok(reply(json!({
        "edition": visit.edition(),
        "title": title,
        "html": (asked.text("seen") != Some(&digest)).then_some(html),
        "digest": digest,
        "rest": (began.elapsed() * REST).clamp(PAUSE, LONGEST_PAUSE).as_millis(),
    })))
}

/// A page of the first release that is still open listens for events. This one makes it load itself anew.
pub(super) fn announce_version() -> Response {
    let event = format!("event: page\ndata: {}\n\n", json!({"version": *assets::VERSION}));
    ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")], event).into_response()
}
