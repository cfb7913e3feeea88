//! A task's saved values, messages and events.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use bytes::Bytes;
use http::HeaderMap;
use leasehold_api::{Order, Paging, Recipient};
use leasehold_model::{JobId, Message, Page, Refusal, Saved, TaskEvent, TaskId, read_json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::extract::{Call, Named, Params, Segment, invalid, request_name};
use crate::reply::Answer;

type Value = leasehold_model::Json;

pub(crate) async fn saved(
    Call { api, principal }: Call,
    Named(id): Named<TaskId>,
    params: Params,
) -> Answer<Page<Saved>> {
    let params = params.only(&["newest_first", "limit", "cursor"])?;
    let order = if params.flag("newest_first")? { Order::NewestFirst } else { Order::OldestFirst };
    Ok(Json(api.list_saved(&principal, id, order, params.paging()?).await?))
}

pub(crate) async fn saved_value(
    Call { api, principal }: Call,
    path: Result<Path<(String, String)>, PathRejection>,
) -> Answer<Saved> {
    let Path((id, name)) = path.map_err(invalid)?;
    Ok(Json(api.show_saved(&principal, Segment::read(id)?, Segment::read(name)?).await?))
}

pub(crate) async fn mailbox(
    Call { api, principal }: Call,
    Named(id): Named<TaskId>,
    params: Params,
) -> Answer<Page<Message>> {
    Ok(Json(api.list_messages(&principal, id, params.only(&["limit", "cursor"])?.paging()?).await?))
}

pub(crate) async fn events(
    Call { api, principal }: Call,
    Named(id): Named<TaskId>,
    params: Params,
) -> Answer<Page<TaskEvent>> {
    let params = params.only(&["after", "limit", "wait"])?;
    let cursor = params.get::<u64>("after")?.map(|after| after.to_string());
    let wait = params.has("wait").then_some(params.wait()?);
    Ok(Json(api.list_events(&principal, id, Paging { cursor, ..params.paging()? }, wait).await?))
}

/// A message.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct NewMessage {
    /// What a `receive` names to take it.
    topic: String,
    /// What it says: up to 1 MiB, and `null` by default.
    value: Option<Value>,
}

/// A message for the task that has a key, or else for the job that has it.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct KeyedMessage {
    key: String,
    /// By default the token's tenant, or else `default`.
    tenant: Option<String>,
    topic: String,
    value: Option<Value>,
}

/// A message that is stored.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Sent {
    /// The task that has it.
    task: TaskId,
    /// Counts that task's messages from 1.
    number: u64,
}

/// The id of a task or of a job, as it was written.
pub(crate) struct AnyId(String);

impl Segment for AnyId {
    fn read(text: String) -> Result<Self, Refusal> {
        Ok(Self(text))
    }
}

/// As on the command line, a job's id may stand in for a task's.
pub(crate) async fn send(
    call: Call,
    Named(AnyId(id)): Named<AnyId>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<Sent> {
    let route = format!("message to {id}");
    let to = id.parse().map(Recipient::Job).or_else(|_| Segment::read(id).map(Recipient::Task))?;
    deliver(call, headers, route, body, |NewMessage { topic, value }| (to, topic, value)).await
}

pub(crate) async fn send_to_job(
    call: Call,
    Named(id): Named<JobId>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<Sent> {
    send(call, Named(AnyId(id.to_string())), headers, body).await
}

pub(crate) async fn send_by_key(call: Call, headers: HeaderMap, body: Bytes) -> Answer<Sent> {
    let open = |KeyedMessage { key, tenant, topic, value }| (Recipient::Key { key, tenant }, topic, value);
    deliver(call, headers, "message".into(), body, open).await
}

async fn deliver<T: DeserializeOwned + Send + 'static>(
    Call { api, principal }: Call,
    headers: HeaderMap,
    route: String,
    body: Bytes,
    open: impl FnOnce(T) -> (Recipient, String, Option<Value>),
) -> Answer<Sent> {
    let bytes = body.len();
    let read = move || Ok((request_name(&headers, &route, &body)?, read_json(&body)?));
    let (name, message) = api.parse(&principal, bytes, read).await?;
    let (to, topic, value) = open(message);
    let (task, number) = api.send_message(&principal, to, topic, value, name).await?;
    Ok(Json(Sent { task, number }))
}
