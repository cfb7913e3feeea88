//! The dashboard: pages that are rendered here, and kept up to date by being rendered again.
//!
//! A page is a function from a [`Visit`] to its content. [`page`] puts that in the frame, and `live`
//! sends it again whenever it differs, for a script to work into the open page. The dashboard changes
//! nothing itself: its buttons call the `/v1` routes.
//!
//! Users' text reaches a page only through maud, which escapes it.

mod address;
mod assets;
mod chart;
mod frame;
mod graph;
mod history;
mod live;
mod log;
mod pages;
mod steps;
mod timeline;
mod widgets;
mod words;

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::{Method, StatusCode, Uri};
use leasehold_model::{JobId, Refusal, TaskId, Timestamp};
use tokio::sync::Semaphore;

use self::address::Address;
use self::history::History;
pub(crate) use self::history::sample;
use crate::access::{Principal, Rule};
use crate::app::App;
use crate::http::Refused;
use crate::http::route::{Answerer, Content, Repeat, Route, doc, route};

/// Nothing inline and nothing from another host, so that text which slipped through could still do nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// The most streams of pages and logs that are open at once.
const STREAMS: usize = 256;

/// What the dashboard keeps between requests.
pub(crate) struct Dashboard {
    history: History,
    streams: Arc<Semaphore>,
}

impl Default for Dashboard {
    fn default() -> Self {
        Self { history: History::default(), streams: Arc::new(Semaphore::new(STREAMS)) }
    }
}

/// One rendering of a page for one reader.
struct Visit<'a> {
    app: &'a Arc<App>,
    principal: &'a Principal,
    address: &'a Address,
    now: Timestamp,
    /// Whether the reader already has the page, and with it the log.
    is_update: bool,
}

impl Visit<'_> {
    fn may(&self, rule: Rule) -> bool {
        self.principal.check(rule).is_ok()
    }

    /// The tenant that lists and counts are narrowed to, by the reader's token or by a filter.
    fn tenant(&self) -> Result<Option<String>, Refusal> {
        self.principal.scope(self.address.get("tenant")?)
    }
}

#[rustfmt::skip]
pub(crate) fn routes() -> Vec<Route> {
    use {Answerer::Active, Content::*, Repeat::Harmless, Rule::*};
    let events = Stream("text/event-stream");
    let pages = pages::ALL.iter().map(|&(path, summary)| {
        route(Method::GET, path, page, Look, Harmless, Active, doc(summary, Nothing, Html))
    });
    let others = [
        route(Method::GET, "/ui/find", find, Look, Harmless, Active,
            doc("Dashboard: go to a task or a job by its id", Nothing, Html)),
        route(Method::GET, "/ui/events", live::stream, Look, Harmless, Active,
            doc("Dashboard: a page's updates", Nothing, events)),
        route(Method::GET, "/ui/tasks/{id}/logs", log::stream, Look, Harmless, Active,
            doc("Dashboard: a log as it grows", Nothing, events)),
        // They come from the server that made the page, which may be of another version than this one.
        route(Method::GET, "/assets/{version}/{name}", assets::serve, Anyone, Harmless, Active,
            doc("Dashboard: a script, a style sheet or an icon", Nothing, Media("*/*"))),
    ];
    pages.chain(others).collect()
}

async fn page(State(app): State<Arc<App>>, principal: Principal, uri: Uri) -> Response {
    let address = Address::of(&uri);
    let visit = Visit {
        app: &app,
        principal: &principal,
        address: &address,
        now: Timestamp::now(),
        is_update: false,
    };
    let (status, page) = match pages::render(&visit).await {
        Ok(page) => (StatusCode::OK, page),
        Err(Refused(refusal)) => {
            (Refused(refusal.clone()).into_response().status(), pages::refused(&refusal))
        }
    };
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (status, headers, frame::around(&visit, &page).into_string()).into_response()
}

async fn find(app: State<Arc<App>>, principal: Principal, uri: Uri) -> Response {
    let address = Address::of(&uri);
    let text = address.text("id").unwrap_or_default().trim();
    match (text.parse::<TaskId>(), text.parse::<JobId>()) {
        (Ok(task), _) => Redirect::to(&address::task(task)).into_response(),
        (_, Ok(job)) => Redirect::to(&address::job(job)).into_response(),
        _ => page(app, principal, uri).await,
    }
}
