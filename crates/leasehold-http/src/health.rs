//! What a load balancer, a supervisor or a monitor asks of each replica.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use leasehold_api::Api;
use leasehold_model::Server;

use crate::extract::Call;
use crate::metrics::{MEDIA_TYPE, render};
use crate::reply::{Answer, Done, Refused};

pub(crate) async fn alive() -> Json<Done> {
    Json(Done {})
}

pub(crate) async fn ready(State(api): State<Api>) -> Answer<Server> {
    Ok(Json(api.readiness()?))
}

pub(crate) async fn metrics(Call { api, principal }: Call) -> Result<impl IntoResponse, Refused> {
    Ok(([(CONTENT_TYPE, MEDIA_TYPE)], render(api.measure(&principal).await?)))
}
