//! The filters of tasks and jobs, and the routes that act on all that one finds.

use axum::Json;
use bytes::Bytes;
use leasehold_api::{Criteria, JobQuery, Piece, TaskQuery};
use leasehold_model::limits::MAP_ENTRIES;
use leasehold_model::{Acted, Action, Refusal, Timestamp, parse_past};

use crate::extract::{Call, Params, invalid, says_nothing};
use crate::reply::Answer;

const OF_JOBS: &[&str] = &["state", "tenant", "key", "name", "meta", "schedule", "since", "until"];
const OF_TASKS_ALONE: &[&str] = &["queue", "job", "parent", "kind", "worker"];
pub(crate) const PAGING: &[&str] = &["limit", "cursor"];
const PIECE: &[&str] = &["dry_run", "cursor"];

fn criteria(params: &Params) -> Result<Criteria, Refusal> {
    let time = |name: &str| {
        let read = |text: String| {
            parse_past(&text, Timestamp::now()).map_err(|cause| invalid(format!("{name}: {cause}")))
        };
        params.get(name)?.map(read).transpose()
    };
    let entry = |text: &str| text.split_once('=').map(|(key, value)| (key.into(), value.into()));
    let meta: Option<Vec<_>> = params.each("meta").map(entry).collect();
    let meta = meta.filter(|meta| meta.len() <= MAP_ENTRIES);
    Ok(Criteria {
        name: params.get("name")?,
        kind: params.name("kind")?,
        worker: params.name("worker")?,
        schedule: params.name("schedule")?,
        meta: meta.ok_or_else(|| {
            invalid(format!("meta: write each as meta=NAME=VALUE, and give at most {MAP_ENTRIES}"))
        })?,
        since: time("since")?,
        until: time("until")?,
    })
}

/// `others` are the route's parameters that are no filters.
pub(crate) fn of_tasks(params: Params, others: &[&str]) -> Result<(TaskQuery, Params), Refusal> {
    let params = params.only(&[OF_JOBS, OF_TASKS_ALONE, others].concat())?;
    let query = TaskQuery {
        states: params.words("state")?,
        criteria: criteria(&params)?,
        queue: params.name("queue")?,
        tenant: params.name("tenant")?,
        job: params.get("job")?,
        parent: params.get("parent")?,
        key: params.name("key")?,
        within: None,
    };
    Ok((query, params))
}

pub(crate) fn of_jobs(params: Params, others: &[&str]) -> Result<(JobQuery, Params), Refusal> {
    let params = params.only(&[OF_JOBS, others].concat())?;
    let (states, tenant, key) = (params.words("state")?, params.name("tenant")?, params.name("key")?);
    Ok((JobQuery { states, criteria: criteria(&params)?, key, tenant }, params))
}

/// A filter that is missing, empty or in the wrong place would otherwise act on everything.
fn piece(action: Action, params: &Params, body: &[u8]) -> Result<Piece, Refusal> {
    if !says_nothing(body) {
        return Err(invalid("this route takes its filters in the query, and no body"));
    }
    if let Some(name) = params.first_empty() {
        return Err(invalid(format!("{name}: it is empty; give it a value, or leave it out")));
    }
    if !OF_JOBS.iter().chain(OF_TASKS_ALONE).any(|name| params.has(name)) {
        return Err(invalid(format!("give at least one filter; to {action} all, give `until=0s`")));
    }
    Ok(Piece { action, cursor: params.get("cursor")?, is_dry_run: params.flag("dry_run")? })
}

pub(crate) async fn act_on_tasks(action: Action, call: Call, params: Params, body: Bytes) -> Answer<Acted> {
    let (query, params) = of_tasks(params, PIECE)?;
    Ok(Json(call.api.act_on_tasks(&call.principal, query, piece(action, &params, &body)?).await?))
}

pub(crate) async fn act_on_jobs(action: Action, call: Call, params: Params, body: Bytes) -> Answer<Acted> {
    let (query, params) = of_jobs(params, PIECE)?;
    Ok(Json(call.api.act_on_jobs(&call.principal, query, piece(action, &params, &body)?).await?))
}
