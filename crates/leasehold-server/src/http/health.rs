//! What a load balancer, a supervisor or a monitor asks of each replica.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use leasehold_api::Api;
use leasehold_model::Server;

use super::extract::Call;
use super::metrics::{MEDIA_TYPE, render};
use super::reply::{Answer, Done, Refused};

pub(super) async fn alive() -> Json<Done> {
    Json(Done {})
}

pub(super) async fn ready(State(api): State<Api>) -> Answer<Server> {
    Ok(Json(api.readiness()?))
}

pub(super) async fn metrics(Call { api, principal }: Call) -> Result<impl IntoResponse, Refused> {
    Ok(([(CONTENT_TYPE, MEDIA_TYPE)], render(api.measure(&principal).await?)))
}
