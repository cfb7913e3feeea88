//! `/v1/schedules`.

use axum::Json;
use bytes::Bytes;
use http::HeaderMap;
use leasehold_model::{Page, Schedule, ScheduleEvent, SchedulesChanged};

use super::extract::{Call, Named, Params, invalid, request_name, says_nothing};
use super::reply::{Answer, Done};

pub(super) async fn list(Call { api, principal }: Call, params: Params) -> Answer<Page<Schedule>> {
    let params = params.only(&["tenant", "limit", "cursor"])?;
    Ok(Json(api.list_schedules(&principal, params.name("tenant")?, params.paging()?).await?))
}

pub(super) async fn change(
    Call { api, principal }: Call,
    params: Params,
    body: Bytes,
) -> Answer<SchedulesChanged> {
    Ok(Json(api.change_schedules(&principal, params.only_tenant()?, body).await?))
}

pub(super) async fn set(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
    body: Bytes,
) -> Answer<Schedule> {
    Ok(Json(api.set_schedule(&principal, params.only_tenant()?, name, body).await?))
}

pub(super) async fn show(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    Ok(Json(api.show_schedule(&principal, params.only_tenant()?, &name).await?))
}

pub(super) async fn remove(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Done> {
    api.remove_schedule(&principal, params.only_tenant()?, &name).await?;
    Ok(Json(Done {}))
}

pub(super) async fn pause(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    Ok(Json(api.pause_schedule(&principal, params.only_tenant()?, &name, true).await?))
}

pub(super) async fn resume(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
) -> Answer<Schedule> {
    Ok(Json(api.pause_schedule(&principal, params.only_tenant()?, &name, false).await?))
}

pub(super) async fn trigger(
    Call { api, principal }: Call,
    Named(name): Named<String>,
    params: Params,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<ScheduleEvent> {
    // Whoever sends a body expects it to reach the run.
    if !says_nothing(&body) {
        let remedy = "it runs the schedule as it is, so change the schedule or submit the work yourself";
        return Err(invalid(format!("this route takes no body: {remedy}")).into());
    }
    let request = request_name(&headers, "trigger", name.as_bytes())?;
    Ok(Json(api.trigger_schedule(&principal, params.only_tenant()?, &name, request).await?))
}
