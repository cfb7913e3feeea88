//! What a load balancer, a supervisor or a monitor asks of each replica.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use leasehold_engine::Role;
use leasehold_model::{Refusal, Server, ServerRole, code};

use super::{Answer, Done, Refused};
use crate::app::{App, shutting_down};

pub(super) async fn alive() -> Json<Done> {
    Json(Done {})
}

pub(super) async fn metrics(State(app): State<Arc<App>>) -> Result<impl IntoResponse, Refused> {
    Ok(([(CONTENT_TYPE, crate::metrics::MEDIA_TYPE)], crate::metrics::render(&app).await?))
}

pub(super) async fn ready(State(app): State<Arc<App>>) -> Answer<Server> {
    Ok(Json(readiness(&app)?))
}

pub(crate) fn readiness(app: &App) -> Result<Server, Refusal> {
    let unavailable = |message: String| Err(Refusal::new(code::UNAVAILABLE, message));
    let (role, epoch) = match &*app.scheduler.role().borrow() {
        _ if app.stopping.is_cancelled() => return Err(shutting_down()),
        Role::Active(epoch) => (ServerRole::Active, epoch.0),
        Role::Standby(epoch, _) => (ServerRole::Standby, epoch.0),
        Role::StoreDown(reason) => return unavailable(format!("the store is unavailable: {reason}")),
        Role::Between | Role::Stopped => return unavailable("no server is active just now".into()),
    };
    Ok(Server::new(app.url.clone(), role, epoch))
}
