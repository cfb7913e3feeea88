//! The HTTP/JSON routes.

mod extract;
mod fleet;
mod for_pages;
mod health;
mod jobs;
mod leases;
mod logs;
mod openapi;
pub(crate) mod route;
mod schedules;
mod table;
mod tasks;
mod tokens;
mod wait;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{Method, StatusCode, Uri};
use leasehold_model::{Refusal, code};

pub(crate) use self::for_pages::{
    explain_job, explain_task, list_limits, list_queues, list_servers, list_workers,
};
pub(crate) use self::health::readiness;
pub(crate) use self::tasks::mark_reserved;
use crate::app::App;
use crate::front::Front;

pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// Every route's handler is behind the front, which applies the route's policy.
pub(crate) fn router(app: Arc<App>, front: &Arc<Front>) -> Router {
    let add = |router: Router<_>, route: route::Route| {
        let front = from_fn_with_state((front.clone(), route.policy), Front::http);
        router.route(route.path, route.handler.route_layer(front))
    };
    (table::routes().into_iter().fold(Router::new(), add))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        // The front has applied the limit, with a refusal that names it.
        .layer(DefaultBodyLimit::disable())
        .with_state(app)
}

async fn no_route(uri: Uri) -> Refused {
    Refused(Refusal::new(code::NOT_FOUND, format!("there is no route {}", uri.path())))
}

async fn wrong_method(method: Method, uri: Uri) -> impl IntoResponse {
    (
        StatusCode::METHOD_NOT_ALLOWED,
        Refused(Refusal::new(code::INVALID, format!("{} does not take {method}", uri.path()))),
    )
}

/// A refusal as an HTTP response.
pub(crate) struct Refused(pub Refusal);

type Answer<T> = Result<Json<T>, Refused>;

/// The answer of a route that has nothing to say: `{}`.
#[derive(serde::Serialize, schemars::JsonSchema)]
struct Done {}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl From<leasehold_store::StoreError> for Refused {
    fn from(error: leasehold_store::StoreError) -> Self {
        Self(crate::app::store_down(error))
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = match self.0.code.as_str() {
            code::UNAUTHENTICATED => StatusCode::UNAUTHORIZED,
            code::FORBIDDEN => StatusCode::FORBIDDEN,
            code::NOT_FOUND => StatusCode::NOT_FOUND,
            code::CONFLICT | code::LEASE_LOST => StatusCode::CONFLICT,
            code::TOO_LARGE => StatusCode::PAYLOAD_TOO_LARGE,
            code::UNSUPPORTED_MEDIA_TYPE => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            code::OVERLOADED => StatusCode::TOO_MANY_REQUESTS,
            code::UNAVAILABLE => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        let hint = match status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (status, hint, Json(openapi::ErrorReply { error: self.0 })).into_response()
    }
}
