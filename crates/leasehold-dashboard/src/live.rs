//! Sending an open page its content again, when that has changed.
//!
//! The window that has the focus asks to `wait`, and is answered as soon as something has happened that shows on it. The
//! others ask about once a second, and no page holds a stream open: over HTTP/1.1 a browser has six connections to a
//! host for all its windows, so a few of either would leave none for a button.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::Uri;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use leasehold_api::Principal;
use leasehold_model::{Refusal, code};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::address::Address;
use crate::visit::{Dashboard, Visit};
use crate::{assets, pages, plain};

/// The shortest pause between two answers.
const PAUSE: Duration = Duration::from_secs(1);
/// A page rests this many times as long as it took, so a costly page or a busy server is asked less often.
const REST: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The shortest pause between two renderings for one answer, while things happen that do not show on the page.
const PAUSE_IN_WAIT: Duration = Duration::from_millis(250);
/// Clocks and charts move with no news. So a page is also rendered after these times, and answered after the last.
const QUIET_TIMES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(10)];

pub(super) fn reply(body: Value) -> Response {
    ([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], Json(body)).into_response()
}

struct Rendering {
    edition: String,
    title: String,
    html: String,
    digest: String,
    took: Duration,
}

async fn render(
    dashboard: &Dashboard,
    principal: &Principal,
    address: &Address,
) -> Result<Rendering, Refusal> {
    let began = Instant::now();
    let visit = Visit { is_update: true, ..Visit::new(dashboard, principal, address) };
    let page = match pages::render(&visit).await {
        Ok(page) => page,
        // What the reader has is worth more than an error in its place.
        Err(refusal) if plain::is_passing(&refusal) => return Err(refusal),
        Err(refusal) => pages::refused(&visit, &refusal),
    };
    let (title, html) = (page.full_title(), dashboard.prefix.apply(page.content.0));
    let digest = assets::digest([&*html]);
    Ok(Rendering { edition: visit.edition(), title, html, digest, took: began.elapsed() })
}

/// The content of the `page`, unless its digest is the one that the reader has `seen`. With `wait`, that case is held
/// until the content changes.
pub(super) async fn update(
    dashboard: &Dashboard,
    principal: &Principal,
    uri: &Uri,
) -> Result<Response, Refusal> {
    let (asked, began) = (Address::of(uri), Instant::now());
    let missing = || Refusal::new(code::INVALID, "page: give the path of the page to update");
    let mut page: Uri = asked.get("page")?.ok_or_else(missing)?;
    dashboard.prefix.strip(&mut page);
    let (address, waits) = (Address::of(&page), asked.text("wait").is_some());
    let mut news = dashboard.api.watch_for_news(principal)?;
    loop {
        let Rendering { edition, title, html, digest, took } = render(dashboard, principal, &address).await?;
        let has_changed = asked.text("seen") != Some(&digest);
        let quiet_time = QUIET_TIMES.into_iter().find(|time| *time > began.elapsed());
        let Some(quiet_time) = quiet_time.filter(|_| waits && !has_changed && took * REST < PAUSE) else {
            let has_waited_out = waits && !has_changed && quiet_time.is_none();
            let rest =
                if has_waited_out { Duration::ZERO } else { (took * REST).clamp(PAUSE, LONGEST_PAUSE) };
            return Ok(reply(json!({
                "edition": edition,
                "title": title,
                "html": has_changed.then_some(html),
                "digest": digest,
                "rest": rest.as_millis(),
            })));
        };
        drop(html);
        let rested = sleep((took * REST).max(PAUSE_IN_WAIT));
        let (_, woken) = tokio::join!(rested, timeout_at(began + quiet_time, news.next()));
        woken.unwrap_or(Ok(()))?;
    }
}

/// A page of the first release that is still open listens for events. This one makes it load itself anew.
pub(super) fn announce_version() -> Response {
    let event = format!("event: page\ndata: {}\n\n", json!({"version": *assets::VERSION}));
    ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-store")], event).into_response()
}
