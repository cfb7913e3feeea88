//! `/v1/schedules`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use bytes::Bytes;
use http::HeaderMap;
use leasehold_engine::{Reply, Request, ScheduleFilter, ScheduleKey};
use leasehold_model::{
    Page, Refusal, Schedule, ScheduleChanges, ScheduleEvent, ScheduleSpec, SchedulesChanged, read_json,
};
use leasehold_record::Receipt;
use leasehold_record::schedule::Definition;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::extract::{Named, Params, bad_cursor, request_name};
use super::{Answer, Done};
use crate::access::Principal;
use crate::app::{App, parse};

fn tenant(params: Params) -> Result<Option<String>, Refusal> {
    params.only(&["tenant"])?.tenant()
}

fn key(name: &str, params: Params) -> Result<ScheduleKey, Refusal> {
    Ok(ScheduleKey::new(tenant(params)?.as_deref().unwrap_or("default"), name))
}

/// Letters, digits, `_` and one `.`, so that it means the same whether or not a client escapes it.
fn cursor(schedule: &Schedule) -> String {
    let parts = [&schedule.tenant, &schedule.name];
    parts.map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string().replace('%', "_")).join(".")
}

fn read_cursor(cursor: &str) -> Option<ScheduleKey> {
    let read = |part: &str| Some(percent_decode_str(&part.replace('_', "%")).decode_utf8().ok()?.into());
    let (tenant, name) = cursor.split_once('.')?;
    Some(ScheduleKey { tenant: read(tenant)?, name: read(name)? })
}

async fn ask(app: &App, request: Request) -> Result<Vec<Schedule>, Refusal> {
    match app.scheduler.ask(request).await? {
        Reply::Schedules(schedules) => Ok(schedules),
        other => unreachable!("a question about schedules was answered with {other:?}"),
    }
}

async fn ask_for_one(app: &App, request: Request) -> Answer<Schedule> {
    Ok(Json(ask(app, request).await?.pop().expect("the engine answers with the schedule that was named")))
}

pub(super) async fn list(State(app): State<Arc<App>>, params: Params) -> Answer<Page<Schedule>> {
    let params = params.only(&["tenant", "limit", "cursor"])?;
    let limit = params.limit()?;
    let after = params.get::<String>("cursor")?.map(|text| read_cursor(&text).ok_or_else(bad_cursor));
    let filter = ScheduleFilter { tenant: params.tenant()?, after: after.transpose()?, limit: limit + 1 };
    let mut items = ask(&app, Request::Schedules(filter)).await?;
    let has_more = items.len() > limit;
    items.truncate(limit);
    let next = items.last().filter(|_| has_more).map(cursor);
    Ok(Json(Page::new(items, next)))
}

pub(super) async fn change(
    State(app): State<Arc<App>>,
    params: Params,
    body: Bytes,
) -> Answer<SchedulesChanged> {
    let named = tenant(params)?;
    // A small job can resolve to a large plan, so no schedule is read in place.
    let changes = parse(usize::MAX, move || {
        let changes = read_json::<ScheduleChanges>(&body)?;
        let tenant = named.as_deref().unwrap_or("default");
        let keyed = |(name, definition): (String, _)| (ScheduleKey::new(tenant, &name), definition);
        Ok::<_, Refusal>(Definition::changes(changes, tenant)?.into_iter().map(keyed).collect())
    });
    match app.scheduler.ask(Request::ChangeSchedules(changes.await?)).await? {
        Reply::Changed(changed) => Ok(Json(changed)),
        other => unreachable!("changes to schedules were answered with {other:?}"),
    }
}

pub(super) async fn set(
    State(app): State<Arc<App>>,
    principal: Principal,
    Named(name): Named<String>,
    params: Params,
    body: Bytes,
) -> Answer<Schedule> {
    let named = tenant(params)?;
    let request = parse(usize::MAX, move || {
        let spec = read_json::<ScheduleSpec>(&body)?;
        principal.scope(spec.tenant().map(Into::into))?;
        let key = ScheduleKey::new(spec.tenant_or(named.as_deref()), &name);
        Definition::new(spec, &key.tenant, &name)
            .map(|definition| Request::SetSchedule(key, Arc::new(definition)))
    });
    ask_for_one(&app, request.await?).await
}

pub(super) async fn show(
    State(app): State<Arc<App>>,
    principal: Principal,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    let mut schedule = ask_for_one(&app, Request::Schedule(key(&name, params)?)).await?;
    principal.hide_env_in(&mut schedule.task);
    principal.hide_env_in(&mut schedule.job);
    Ok(schedule)
}

pub(super) async fn remove(
    State(app): State<Arc<App>>,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Done> {
    app.scheduler.ask(Request::RemoveSchedule(key(&name, params)?)).await?;
    Ok(Json(Done {}))
}

pub(super) async fn pause(
    State(app): State<Arc<App>>,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    ask_for_one(&app, Request::PauseSchedule(key(&name, params)?, true)).await
}

pub(super) async fn resume(
    State(app): State<Arc<App>>,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    ask_for_one(&app, Request::PauseSchedule(key(&name, params)?, false)).await
}

pub(super) async fn trigger(
    State(app): State<Arc<App>>,
    Named(name): Named<String>,
    params: Params,
    headers: HeaderMap,
) -> Answer<ScheduleEvent> {
    let key = key(&name, params)?;
    let id = request_name(&headers, "trigger", name.as_bytes())?.map(|id| id.for_tenant(&key.tenant));
    let Receipt::Trigger(event) = app.receipt(Request::Trigger(key, id)).await? else {
        unreachable!("the digest of a request covers its route");
    };
    Ok(Json(event))
}
