//! The stream that sends a page again whenever it has changed.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use futures_util::stream;
use http::Uri;
use leasehold_api::Principal;
use leasehold_model::{Refusal, code};
use serde_json::json;
use tokio::time::Instant;

use crate::address::Address;
use crate::events::{event, respond};
use crate::visit::{Dashboard, Visit};
use crate::{assets, pages};

/// The shortest pause between two renderings.
const PAUSE: Duration = Duration::from_secs(1);
/// A page rests this many times as long as it took, so a costly page or a busy server is asked less often.
const REST: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

struct Watch {
    dashboard: Arc<Dashboard>,
    principal: Principal,
    address: Address,
    sent: String,
    due: Instant,
}

pub(super) fn stream(
    dashboard: Arc<Dashboard>,
    principal: &Principal,
    uri: &Uri,
) -> Result<Response, Refusal> {
    let missing = || Refusal::new(code::INVALID, "page: give the path of the page to watch");
    let mut page: Uri = Address::of(uri).get("page")?.ok_or_else(missing)?;
    dashboard.prefix.strip(&mut page);
    let watch = Watch {
        dashboard: dashboard.clone(),
        principal: principal.clone(),
        address: Address::of(&page),
        sent: String::new(),
        due: Instant::now(),
    };
    respond(
        &dashboard,
        principal,
        stream::unfold(watch, |mut watch| async { Some((watch.next_change().await, watch)) }),
    )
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
        let visit = Visit { is_update: true, ..Visit::new(&self.dashboard, &self.principal, &self.address) };
        let page = match pages::render(&visit).await {
            Ok(page) => page,
            // What the reader has is worth more than an error in its place.
            Err(refusal) if [code::UNAVAILABLE, code::OVERLOADED].contains(&refusal.code.as_str()) => {
                return event("trouble", &refusal.message.into());
            }
            Err(refusal) => pages::refused(&refusal),
        };
        let (title, html) = (page.full_title(), self.dashboard.prefix.apply(page.content.0));
        event("page", &json!({"version": *assets::VERSION, "title": title, "html": html}))
    }
}
