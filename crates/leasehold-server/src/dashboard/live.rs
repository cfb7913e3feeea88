//! Server-sent events, and the stream that sends a page again whenever it has changed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use http::Uri;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use leasehold_engine::Role;
use leasehold_model::{Refusal, Timestamp, code};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::address::Address;
use super::{STREAMS, Visit, assets, pages};
use crate::access::Principal;
use crate::app::App;
use crate::http::Refused;

/// The shortest pause between two renderings.
const PAUSE: Duration = Duration::from_secs(1);
/// A page rests this many times as long as it took, so a costly page or a busy server is asked less often.
const REST: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A quiet stream says so this often, so that the reader can tell it from a dead one.
const BEAT: Duration = Duration::from_secs(5);

/// JSON has no line breaks, so no text in it can end the event.
pub(super) fn event(name: &str, data: &Value) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}

/// Sends the events until they end, or until this server stops or another one takes over.
pub(super) fn respond(
    app: &App,
    events: impl Stream<Item = String> + Send + 'static,
) -> Result<Response, Refused> {
    let place = app.dashboard.streams.clone().try_acquire_owned().map_err(|_| {
        Refusal::new(code::OVERLOADED, format!("{STREAMS} pages and logs are being watched: close some"))
    })?;
    let (stopping, mut role) = (app.stopping.clone(), app.scheduler.role());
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

struct Watch {
    app: Arc<App>,
    principal: Principal,
    address: Address,
    sent: String,
    due: Instant,
}

pub(super) async fn stream(
    State(app): State<Arc<App>>,
    principal: Principal,
    uri: Uri,
) -> Result<Response, Refused> {
    let missing = || Refusal::new(code::INVALID, "page: give the path of the page to watch");
    let page: Uri = Address::of(&uri).get("page")?.ok_or_else(missing)?;
    let watch = Watch {
        app: app.clone(),
        principal,
        address: Address::of(&page),
        sent: String::new(),
        due: Instant::now(),
    };
    respond(&app, stream::unfold(watch, |mut watch| async { Some((watch.next_change().await, watch)) }))
}

impl Watch {
    async fn next_change(&mut self) -> String {
        loop {
            tokio::time::sleep_until(self.due).await;
            let began = Instant::now();
            let event = self.render().await;
            self.due = Instant::now() + (began.elapsed() * REST).clamp(PAUSE, LONGEST_PAUSE);
            if event != self.sent {
                self.sent.clone_from(&event);
                return event;
            }
        }
    }

    async fn render(&self) -> String {
        let Self { app, principal, address, .. } = self;
        let visit = Visit { app, principal, address, now: Timestamp::now(), is_update: true };
        let page = match pages::render(&visit).await {
            Ok(page) => page,
            // What the reader has is worth more than an error in its place.
            Err(Refused(refusal))
                if [code::UNAVAILABLE, code::OVERLOADED].contains(&refusal.code.as_str()) =>
            {
                return event("trouble", &refusal.message.into());
            }
            Err(Refused(refusal)) => pages::refused(&refusal),
        };
        event(
            "page",
            &json!({"version": *assets::VERSION, "title": page.full_title(), "html": page.content.0}),
        )
    }
}
