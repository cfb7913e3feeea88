//! What the API would answer a caller, for the dashboard, which thus shows nobody more than the API does.

use std::sync::Arc;

use axum::extract::State;
use leasehold_model::{JobId, Limit, Queue, Server, TaskId, Why, Worker};

use super::extract::Named;
use super::{Refused, fleet, jobs, tasks};
use crate::access::Principal;
use crate::app::App;

pub(crate) async fn explain_task(app: &Arc<App>, principal: &Principal, id: TaskId) -> Result<Why, Refused> {
    Ok(tasks::why(State(app.clone()), principal.clone(), Named(id)).await?.0)
}

pub(crate) async fn explain_job(app: &Arc<App>, principal: &Principal, id: JobId) -> Result<Why, Refused> {
    Ok(jobs::why(State(app.clone()), principal.clone(), Named(id)).await?.0)
}

pub(crate) async fn list_workers(app: &Arc<App>, principal: &Principal) -> Result<Vec<Worker>, Refused> {
    Ok(fleet::workers(State(app.clone()), principal.clone()).await?.0.items)
}

pub(crate) async fn list_servers(app: &Arc<App>) -> Result<Vec<Server>, Refused> {
    Ok(fleet::servers(State(app.clone())).await?.0.items)
}

pub(crate) async fn list_limits(app: &Arc<App>, principal: &Principal) -> Result<Vec<Limit>, Refused> {
    Ok(fleet::limits(State(app.clone()), principal.clone()).await?.0.items)
}

pub(crate) async fn list_queues(
    app: &App,
    principal: &Principal,
    tenant: Option<String>,
) -> Result<Vec<Queue>, Refused> {
    fleet::visible_queues(app, principal, tenant).await
}
