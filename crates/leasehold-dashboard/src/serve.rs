//! Answering with a whole page.

use axum::response::{IntoResponse, Redirect, Response};
use http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode, Uri};
use leasehold_api::Principal;
use leasehold_api::policy::http_status;
use leasehold_model::Refusal;

use crate::address::{self, Address};
use crate::prefix::Prefix;
use crate::visit::{Dashboard, Visit};
use crate::{frame, pages};

/// Nothing inline and nothing from another host, so that text which slipped through could still do nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) async fn page(dashboard: &Dashboard, principal: &Principal, uri: &Uri) -> Response {
    let address = Address::of(uri);
    let visit = Visit::new(dashboard, principal, &address);
    let page = pages::render(&visit).await.unwrap_or_else(|refusal| pages::refused(&visit, &refusal));
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (
        page.status,
        headers,
        dashboard.prefix.apply(frame::around(&visit, &page, &dashboard.prefix).into_string()),
    )
        .into_response()
}

pub(crate) fn status(refusal: &Refusal) -> StatusCode {
    StatusCode::from_u16(http_status(refusal)).unwrap_or(StatusCode::BAD_REQUEST)
}

/// Whether a request is a browser's for something to show, and not a program's.
pub fn wants_page(headers: &HeaderMap) -> bool {
    headers.get(ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"))
}

/// Sends a browser that has asked for a path with no route to the same one among the pages, where `/jobs` is
/// the list of jobs and anything unknown is a page that says so.
pub fn redirect_stray(prefix: &Prefix, request: &Parts) -> Option<Response> {
    let target = request.uri.path_and_query()?.as_str();
    let is_stray =
        request.method == Method::GET && wants_page(&request.headers) && !target.starts_with("/v1/");
    is_stray.then(|| Redirect::to(&format!("{prefix}/ui{target}")).into_response())
}

/// Goes to a task or a job by its id.
pub(crate) async fn find(dashboard: &Dashboard, principal: &Principal, uri: &Uri) -> Response {
    let address = Address::of(uri);
    let text = address.text("id").unwrap_or_default();
    let go_to = |path: String| Redirect::to(&format!("{}{path}", dashboard.prefix)).into_response();
    match (address::pasted(text), address::pasted(text)) {
        (Some(task), _) => go_to(address::task(task)),
        (_, Some(job)) => go_to(address::job(job)),
        _ => page(dashboard, principal, uri).await,
    }
}
