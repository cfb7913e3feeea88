//! The HTTP/JSON routes.

mod extract;
mod fleet;
mod health;
mod jobs;
mod leases;
mod logs;
mod schedules;
mod tasks;
mod wait;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use http::{Method, StatusCode, Uri};
use leasehold_model::{Refusal, code};

use crate::app::App;

pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub(crate) fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/v1/tasks", post(tasks::submit).get(tasks::list))
        .route("/v1/tasks/batch", post(tasks::submit_batch))
        .route("/v1/tasks/{id}", get(tasks::show))
        .route("/v1/tasks/{id}/logs", get(logs::read))
        .route("/v1/tasks/{id}/why", get(tasks::why))
        .route("/v1/tasks/{id}/cancel", post(tasks::cancel))
        .route("/v1/tasks/{id}/retry", post(tasks::retry))
        .route("/v1/jobs", post(jobs::submit).get(jobs::list))
        .route("/v1/jobs/{id}", get(jobs::show))
        .route("/v1/jobs/{id}/why", get(jobs::why))
        .route("/v1/jobs/{id}/cancel", post(jobs::cancel))
        .route("/v1/jobs/{id}/retry", post(jobs::retry))
        .route("/v1/schedules", get(schedules::list).post(schedules::change))
        .route("/v1/schedules/{name}", get(schedules::show).put(schedules::set).delete(schedules::remove))
        .route("/v1/schedules/{name}/pause", post(schedules::pause))
        .route("/v1/schedules/{name}/resume", post(schedules::resume))
        .route("/v1/schedules/{name}/trigger", post(schedules::trigger))
        .route("/v1/leases", post(leases::take))
        .route("/v1/leases/renew", post(leases::renew))
        .route("/v1/leases/complete", post(leases::complete))
        .route("/v1/leases/fail", post(leases::fail))
        .route("/v1/leases/release", post(leases::release))
        .route("/v1/leases/log", post(leases::log))
        .route("/v1/workers", get(fleet::workers))
        .route("/v1/servers", get(fleet::servers))
        .route("/v1/stats", get(fleet::stats))
        .route("/v1/queues", get(fleet::queues))
        .route("/v1/queues/{name}/pause", post(fleet::pause))
        .route("/v1/queues/{name}/resume", post(fleet::resume))
        .route("/v1/limits", get(fleet::limits))
        .route("/v1/limits/{name}", put(fleet::set_limit).delete(fleet::remove_limit))
        .route("/healthz", get(health::alive))
        .route("/readyz", get(health::ready))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        // The front has applied the limit, with a refusal that names it.
        .layer(DefaultBodyLimit::disable())
        .with_state(app)
}

/// Whether each replica answers this route for itself.
pub(crate) fn is_about_this_server(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz")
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
#[derive(serde::Serialize)]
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
            code::FORBIDDEN => StatusCode::FORBIDDEN,
            code::NOT_FOUND => StatusCode::NOT_FOUND,
            code::CONFLICT | code::LEASE_LOST => StatusCode::CONFLICT,
            code::TOO_LARGE => StatusCode::PAYLOAD_TOO_LARGE,
            code::UNSUPPORTED_MEDIA_TYPE => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            code::OVERLOADED => StatusCode::TOO_MANY_REQUESTS,
            code::UNAVAILABLE => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        (status, Json(serde_json::json!({ "error": self.0 }))).into_response()
    }
}
