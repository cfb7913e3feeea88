//! `/v1/schedules`.

use axum::Json;
use bytes::Bytes;
use http::HeaderMap;
use leasehold_model::{Page, Schedule, ScheduleEvent, SchedulesChanged};

use crate::extract::{Call, Named, Params, new_params, read_small, request_name, trace_of};
use crate::reply::{Answer, Done};

pub(crate) async fn list(Call { api, principal }: Call, params: Params) -> Answer<Page<Schedule>> {
    let params = params.only(&["tenant", "limit", "cursor"])?;
    Ok(Json(api.list_schedules(&principal, params.name("tenant")?, params.paging()?).await?))
}

pub(crate) async fn change(
    Call { api, principal }: Call,
    params: Params,
    body: Bytes,
) -> Answer<SchedulesChanged> {
    Ok(Json(api.change_schedules(&principal, params.only_tenant()?, body).await?))
}

pub(crate) async fn set(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
    body: Bytes,
) -> Answer<Schedule> {
    Ok(Json(api.set_schedule(&principal, params.only_tenant()?, name, body).await?))
}

pub(crate) async fn show(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    Ok(Json(api.show_schedule(&principal, params.only_tenant()?, &name).await?))
}

pub(crate) async fn remove(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Done> {
    api.remove_schedule(&principal, params.only_tenant()?, &name).await?;
    Ok(Json(Done {}))
}

pub(crate) async fn pause(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    Ok(Json(api.pause_schedule(&principal, params.only_tenant()?, &name, true).await?))
}

pub(crate) async fn resume(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    Ok(Json(api.pause_schedule(&principal, params.only_tenant()?, &name, false).await?))
}

pub(crate) async fn trigger(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<ScheduleEvent> {
    let given = new_params(&body)?;
    let request = request_name(
        &headers,
        "trigger",
        &[name.as_bytes(), if given.params.is_empty() { &[] } else { &body }].concat(),
    )?;
    Ok(Json(
        api.trigger_schedule(&principal, params.only_tenant()?, &name, given, trace_of(&headers), request)
            .await?,
    ))
}

pub(crate) async fn backfill(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<Schedule> {
    let spec = read_small(&body)?;
    let request = request_name(&headers, "backfill", &[name.as_bytes(), &body].concat())?;
    Ok(Json(api.backfill_schedule(&principal, params.only_tenant()?, &name, spec, request).await?))
}

pub(crate) async fn stop_backfill(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    Ok(Json(api.stop_backfill(&principal, params.only_tenant()?, &name).await?))
}
