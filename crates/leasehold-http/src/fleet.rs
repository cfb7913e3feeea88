//! Workers, servers, queues, limits and counts.

use axum::Json;
use bytes::Bytes;
use leasehold_model::{Limit, Page, Queue, QueueDemand, Server, Stats, Worker};

use crate::extract::{Call, Named, Params};
use crate::reply::{Answer, Done};

pub(crate) async fn workers(Call { api, principal }: Call, params: Params) -> Answer<Page<Worker>> {
    Ok(Json(api.list_workers(&principal, params.flag("gone")?, params.long_paging()?).await?))
}

pub(crate) async fn drain_workers(
    Call { api, principal }: Call,
    Named(name): Named<String>,
) -> Answer<Page<Worker>> {
    Ok(Json(Page::new(api.drain_workers(&principal, name, true).await?, None)))
}

pub(crate) async fn resume_workers(
    Call { api, principal }: Call,
    Named(name): Named<String>,
) -> Answer<Page<Worker>> {
    Ok(Json(Page::new(api.drain_workers(&principal, name, false).await?, None)))
}

pub(crate) async fn demand(call: Call, Named(name): Named<String>, params: Params) -> Answer<QueueDemand> {
    Ok(Json(call.api.queue_demand(&call.principal, params.only_tenant()?, name).await?))
}

pub(crate) async fn servers(Call { api, principal }: Call) -> Answer<Page<Server>> {
    Ok(Json(Page::new(api.list_servers(&principal).await?, None)))
}

pub(crate) async fn stats(Call { api, principal }: Call, params: Params) -> Answer<Stats> {
    let mut stats = Stats::default();
    stats.tasks = api.count_tasks(&principal, params.only_tenant()?, None).await?;
    Ok(Json(stats))
}

pub(crate) async fn queues(Call { api, principal }: Call, params: Params) -> Answer<Page<Queue>> {
    let params = params.only(&["tenant", "limit", "cursor"])?;
    Ok(Json(api.list_queues(&principal, params.name("tenant")?, "", params.long_paging()?).await?))
}

pub(crate) async fn pause(Call { api, principal }: Call, Named(name): Named<String>) -> Answer<Queue> {
    Ok(Json(api.pause_queue(&principal, name, true).await?))
}

pub(crate) async fn resume(Call { api, principal }: Call, Named(name): Named<String>) -> Answer<Queue> {
    Ok(Json(api.pause_queue(&principal, name, false).await?))
}

pub(crate) async fn limits(Call { api, principal }: Call, params: Params) -> Answer<Page<Limit>> {
    Ok(Json(api.list_limits(&principal, "", params.long_paging()?).await?))
}

pub(crate) async fn set_limit(call: Call, Named(name): Named<String>, body: Bytes) -> Answer<Limit> {
    Ok(Json(call.api.set_limit(&call.principal, name, call.read(body).await?).await?))
}

pub(crate) async fn remove_limit(Call { api, principal }: Call, Named(name): Named<String>) -> Answer<Done> {
    api.remove_limit(&principal, name).await?;
    Ok(Json(Done {}))
}
