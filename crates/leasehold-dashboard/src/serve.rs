//! Answering with a whole page.

use axum::response::{IntoResponse, Redirect, Response};
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::{StatusCode, Uri};
use leasehold_api::Principal;
use leasehold_api::policy::http_status;
use leasehold_model::{JobId, TaskId};

use crate::address::{self, Address};
use crate::visit::{Dashboard, Visit};
use crate::{frame, pages};

/// Nothing inline and nothing from another host, so that text which slipped through could still do nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) async fn page(dashboard: &Dashboard, principal: &Principal, uri: &Uri) -> Response {
    let address = Address::of(uri);
    let visit = Visit::new(dashboard, principal, &address);
    let (status, page) = match pages::render(&visit).await {
        Ok(page) => (StatusCode::OK, page),
        Err(refusal) => {
            let status = StatusCode::from_u16(http_status(&refusal)).unwrap_or(StatusCode::BAD_REQUEST);
            (status, pages::refused(&refusal))
        }
    };
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (status, headers, dashboard.prefix.apply(frame::around(&visit, &page, &dashboard.prefix).into_string()))
        .into_response()
}

/// Goes to a task or a job by its id.
pub(crate) async fn find(dashboard: &Dashboard, principal: &Principal, uri: &Uri) -> Response {
    let address = Address::of(uri);
    let text = address.text("id").unwrap_or_default().trim();
    let go_to = |path: String| Redirect::to(&format!("{}{path}", dashboard.prefix)).into_response();
    match (text.parse::<TaskId>(), text.parse::<JobId>()) {
        (Ok(task), _) => go_to(address::task(task)),
        (_, Ok(job)) => go_to(address::job(job)),
        _ => page(dashboard, principal, uri).await,
    }
}
