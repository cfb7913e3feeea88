//! The forms of a reply.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{Method, StatusCode, Uri};
use leasehold_api::Turn;
use leasehold_api::policy::http_status;
use leasehold_model::{Refusal, code};
use serde::Serialize;

pub(crate) type Answer<T> = Result<Json<T>, Refused>;

/// The answer of a route that has nothing to say: `{}`.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Done {}

/// A large reply to a worker, with the room that the front is to keep for as long as it has the reply.
pub(crate) fn with_room(room: Vec<Turn>, reply: impl Serialize) -> Response {
    ((!room.is_empty()).then(|| Extension(Arc::new(room))), Json(reply)).into_response()
}

/// The body of every reply whose status is not 200.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct ErrorReply {
    error: Refusal,
}

/// A refusal as an HTTP response.
pub struct Refused(pub Refusal);

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(http_status(&self.0)).unwrap_or(StatusCode::BAD_REQUEST);
        let hint = match status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (status, hint, Json(ErrorReply { error: self.0 })).into_response()
    }
}

/// Answers a path that has no route.
pub async fn no_route(uri: Uri) -> Refused {
    Refused(Refusal::new(code::NOT_FOUND, format!("there is no route {}", uri.path())))
}

/// Answers a method that a route does not have.
pub async fn wrong_method(method: Method, uri: Uri) -> impl IntoResponse {
    let refusal = Refusal::new(code::INVALID, format!("{} does not take {method}", uri.path()));
    (StatusCode::METHOD_NOT_ALLOWED, Refused(refusal))
}
