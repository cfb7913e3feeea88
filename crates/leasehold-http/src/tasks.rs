//! `/v1/tasks`.

use axum::Json;
use bytes::Bytes;
use http::HeaderMap;
use leasehold_api::Forget;
use leasehold_model::{Attempt, Page, Task, TaskId, TaskSpec, Why, read_task, read_tasks};
use serde::{Deserialize, Serialize};

use crate::extract::{Call, Named, Params, invalid, request_name, trace_of};
use crate::filters;
use crate::reply::{Answer, Done};

/// Describes what `read_tasks` takes.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(deny_unknown_fields, description = "Up to 10,000 tasks."))]
pub(crate) struct Batch {
    tasks: Vec<TaskSpec>,
}

/// The id of each task of a batch, in order.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Ids {
    ids: Vec<TaskId>,
}

pub(crate) async fn submit(Call { api, principal }: Call, headers: HeaderMap, body: Bytes) -> Answer<Task> {
    let (bytes, trace) = (body.len(), trace_of(&headers));
    let read = move || Ok((request_name(&headers, "task", &body)?, read_task(&body)?));
    let (name, spec) = api.parse(&principal, bytes, read).await?;
    Ok(Json(api.submit_task(&principal, spec, trace, name).await?))
}

pub(crate) async fn submit_batch(
    Call { api, principal }: Call,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<Ids> {
    let (bytes, trace) = (body.len(), trace_of(&headers));
    let read = move || Ok((read_tasks(&body)?, request_name(&headers, "batch", &body)?));
    let (specs, name) = api.parse(&principal, bytes, read).await?;
    let submitted =
        api.submit_tasks(&principal, specs.into_iter().map(Into::into).collect(), trace, name).await?;
    Ok(Json(Ids { ids: submitted.into_iter().map(|(id, _)| id).collect() }))
}

pub(crate) async fn list(Call { api, principal }: Call, params: Params) -> Answer<Page<Task>> {
    let (query, params) = filters::of_tasks(params, filters::PAGING)?;
    Ok(Json(api.list_tasks(&principal, query, params.paging()?).await?))
}

pub(crate) async fn show(
    Call { api, principal }: Call,
    Named(id): Named<TaskId>,
    params: Params,
) -> Answer<Task> {
    Ok(Json(api.show_task(&principal, id, params.only(&["wait"])?.wait()?).await?))
}

pub(crate) async fn attempts(
    Call { api, principal }: Call,
    Named(id): Named<TaskId>,
    params: Params,
) -> Answer<Page<Attempt>> {
    Ok(Json(api.list_attempts(&principal, id, params.only(&["limit", "cursor"])?.paging()?).await?))
}

pub(crate) async fn why(Call { api, principal }: Call, Named(id): Named<TaskId>) -> Answer<Why> {
    Ok(Json(api.explain_task(&principal, id).await?))
}

pub(crate) async fn cancel(Call { api, principal }: Call, Named(id): Named<TaskId>) -> Answer<Task> {
    Ok(Json(api.cancel_task(&principal, id).await?))
}

/// What the task is to forget of what it has saved. By default, nothing. Other fields are passed over.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Retry {
    /// These names, each of which must exist.
    forget: Option<Vec<String>>,
    /// Everything.
    fresh: Option<bool>,
}

pub(crate) async fn retry(call: Call, Named(id): Named<TaskId>, body: Bytes) -> Answer<Task> {
    // Clients of the first release could send any body here.
    let is_object = body.trim_ascii_start().starts_with(b"{");
    let Retry { forget, fresh } = if is_object { call.read(body).await? } else { Retry::default() };
    let forget = match (forget.filter(|names| !names.is_empty()), fresh.unwrap_or_default()) {
        (Some(_), true) => return Err(invalid("give `forget` or `fresh`, not both").into()),
        (None, true) => Some(Forget::All),
        (names, false) => names.map(Forget::Names),
    };
    Ok(Json(call.api.retry_task(&call.principal, id, forget).await?))
}

pub(crate) async fn delete(Call { api, principal }: Call, Named(id): Named<TaskId>) -> Answer<Done> {
    api.delete_task(&principal, id).await?;
    Ok(Json(Done {}))
}
