//! `/v1/tasks`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use bytes::Bytes;
use http::HeaderMap;
use leasehold_engine::{Reply, Request};
use leasehold_model::{
    LeaseState, Page, Refusal, Task, TaskId, TaskSpec, WaitReason, Why, read_task, read_tasks,
};
use leasehold_record::TaskDetail;
use leasehold_store::TaskFilter;
use schemars::JsonSchema;
use serde::Serialize;

use super::Answer;
use super::extract::{Named, Params, request_name};
use super::wait::until_final;
use crate::access::Principal;
use crate::app::{App, parse, store_down};
use crate::changes::Subject;

/// Describes what `read_tasks` takes.
#[derive(Serialize, JsonSchema)]
#[schemars(deny_unknown_fields, description = "Up to 10,000 tasks.")]
pub(super) struct Batch {
    tasks: Vec<TaskSpec>,
}

/// The id of each task of a batch, in order.
#[derive(Serialize, JsonSchema)]
pub(super) struct Ids {
    ids: Vec<TaskId>,
}

pub(super) async fn submit(
    State(app): State<Arc<App>>,
    principal: Principal,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<Task> {
    let name = request_name(&headers, "task", &body)?;
    let spec = parse(body.len(), move || read_task(&body)).await?;
    let receipt = app.submit(&principal, vec![spec.into()], name).await?;
    let (id, duplicate) = receipt.tasks().next().expect("a receipt has an id for each task");
    let mut task = view(&app, id).await?;
    task.duplicate = duplicate;
    Ok(Json(task))
}

pub(super) async fn submit_batch(
    State(app): State<Arc<App>>,
    principal: Principal,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<Ids> {
    let (name, specs) =
        parse(body.len(), move || (request_name(&headers, "batch", &body), read_tasks(&body))).await;
    let receipt = app.submit(&principal, specs?.into_iter().map(Into::into).collect(), name?).await?;
    Ok(Json(Ids { ids: receipt.tasks().map(|(id, _)| id).collect() }))
}

pub(super) async fn list(State(app): State<Arc<App>>, params: Params) -> Answer<Page<Task>> {
    let params = params.only(&["state", "queue", "tenant", "job", "limit", "cursor"])?;
    let paging = params.paging()?;
    let filter = TaskFilter {
        state: params.get("state")?,
        queue: params.name("queue")?,
        tenant: params.tenant()?,
        job: params.get("job")?,
        before: paging.before,
        limit: paging.to_read(),
    };
    let tasks = app.store.tasks(filter).await?.into_iter().map(TaskDetail::into_list_view).collect();
    let mut page = paging.page(tasks, |task: &Task| task.id.seq());
    mark_reserved(&app, &mut page.items).await;
    Ok(Json(page))
}

pub(super) async fn show(
    State(app): State<Arc<App>>,
    principal: Principal,
    Named(id): Named<TaskId>,
    params: Params,
) -> Answer<Task> {
    let wait = params.only(&["wait"])?.wait()?;
    let is_final = |task: &Task| task.state.is_final();
    let mut task = until_final(&app, Subject::Task(id.seq()), wait, || read(&app, id), is_final).await?;
    principal.hide_env(&mut task.spec.env);
    mark_reserved(&app, std::slice::from_mut(&mut task)).await;
    Ok(Json(task))
}

pub(super) async fn why(
    State(app): State<Arc<App>>,
    principal: Principal,
    Named(id): Named<TaskId>,
) -> Answer<Why> {
    let state = read(&app, id).await?.state;
    if state.is_final() {
        return Ok(Json(Why::new(WaitReason::Final, format!("the task is final: {state}"))));
    }
    explain(&app, principal.confine(Request::Why(id))).await
}

pub(super) async fn explain(app: &App, request: Request) -> Answer<Why> {
    match app.scheduler.ask(request).await? {
        Reply::Why(why) => Ok(Json(why)),
        other => unreachable!("a why was answered with {other:?}"),
    }
}

pub(super) async fn cancel(State(app): State<Arc<App>>, Named(id): Named<TaskId>) -> Answer<Task> {
    app.scheduler.ask(Request::Cancel(id)).await?;
    Ok(Json(view(&app, id).await?))
}

pub(super) async fn retry(State(app): State<Arc<App>>, Named(id): Named<TaskId>) -> Answer<Task> {
    app.scheduler.ask(Request::Retry(id)).await?;
    Ok(Json(view(&app, id).await?))
}

async fn read(app: &App, id: TaskId) -> Result<Task, Refusal> {
    Ok(app.store.task(id).await.map_err(store_down)?.ok_or_else(|| Refusal::no_such("task", id))?.into_view())
}

async fn view(app: &App, id: TaskId) -> Result<Task, Refusal> {
    let mut task = read(app, id).await?;
    mark_reserved(app, std::slice::from_mut(&mut task)).await;
    Ok(task)
}

/// The store knows that a lease is open, and only the engine knows whether its worker is in touch.
/// With no engine to ask, no worker is.
pub(crate) async fn mark_reserved(app: &App, tasks: &mut [Task]) {
    let is_held = |lease: Option<LeaseState>| lease == Some(LeaseState::Held);
    let held = tasks.iter().filter(|task| task.attempts.iter().any(|attempt| is_held(attempt.lease)));
    let ids: Vec<TaskId> = held.map(|task| task.id).collect();
    if ids.is_empty() {
        return;
    }
    let reserved = match app.scheduler.ask(Request::Reserved(ids)).await {
        Ok(Reply::Reserved(reserved)) => Some(reserved),
        _ => None,
    };
    for task in tasks {
        for attempt in task.attempts.iter_mut().filter(|attempt| is_held(attempt.lease)) {
            if reserved.as_ref().is_none_or(|reserved| reserved.contains(&(task.id, attempt.number))) {
                attempt.lease = Some(LeaseState::Reconnecting);
            }
        }
    }
}
