//! Workers, servers, queues, limits and counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use bytes::Bytes;
use leasehold_engine::{Reply, Request, Role};
use leasehold_model::{Limit, LimitSpec, Page, Queue, Server, ServerRole, Stats, Worker, read_json};

use super::extract::{Named, Params, invalid};
use super::{Answer, Done, Refused};
use crate::access::Principal;
use crate::app::App;

fn whole<T>(items: impl IntoIterator<Item = T>) -> Answer<Page<T>> {
    Ok(Json(Page::new(items.into_iter().collect(), None)))
}

pub(super) async fn workers(State(app): State<Arc<App>>, principal: Principal) -> Answer<Page<Worker>> {
    match app.scheduler.ask(principal.confine(Request::Workers)).await? {
        Reply::Workers(workers) => whole(workers),
        other => unreachable!("the workers were answered with {other:?}"),
    }
}

pub(super) async fn servers(State(app): State<Arc<App>>) -> Answer<Page<Server>> {
    let Role::Active(epoch) = *app.scheduler.role().borrow() else { return whole([]) };
    let standbys = app.store.servers().await?.into_iter().filter(|url| *url != app.url);
    let standbys = standbys.map(|url| Server::new(url, ServerRole::Standby, epoch.0));
    whole([Server::new(app.url.clone(), ServerRole::Active, epoch.0)].into_iter().chain(standbys))
}

pub(super) async fn stats(State(app): State<Arc<App>>, params: Params) -> Answer<Stats> {
    let mut stats = Stats::default();
    for queue in app.store.counts(params.only(&["tenant"])?.tenant()?).await? {
        queue.counts.iter().for_each(|(state, count)| stats.tasks[state] += count);
    }
    Ok(Json(stats))
}

async fn all_queues(app: &App, tenant: Option<String>) -> Result<BTreeMap<String, Queue>, Refused> {
    let Reply::Paused(paused) = app.scheduler.ask(Request::Paused).await? else {
        unreachable!("the pauses were answered with something else");
    };
    let mut queues = BTreeMap::<String, Queue>::new();
    for name in paused {
        queues.entry(name).or_default().paused = true;
    }
    for counted in app.store.counts(tenant).await? {
        queues.entry(counted.queue).or_default().counts = counted.counts;
    }
    queues.iter_mut().for_each(|(name, queue)| queue.name.clone_from(name));
    Ok(queues)
}

pub(super) async fn queues(
    State(app): State<Arc<App>>,
    principal: Principal,
    params: Params,
) -> Answer<Page<Queue>> {
    whole(visible_queues(&app, &principal, params.only(&["tenant"])?.tenant()?).await?)
}

/// A paused queue's name is no business of a tenant that has no task in it.
pub(super) async fn visible_queues(
    app: &App,
    principal: &Principal,
    tenant: Option<String>,
) -> Result<Vec<Queue>, Refused> {
    let is_seen =
        |queue: &Queue| principal.tenant.is_none() || queue.counts.iter().any(|(_, count)| count > 0);
    Ok(all_queues(app, tenant).await?.into_values().filter(is_seen).collect())
}

pub(super) async fn pause(State(app): State<Arc<App>>, Named(name): Named<String>) -> Answer<Queue> {
    set_paused(&app, name, true).await
}

pub(super) async fn resume(State(app): State<Arc<App>>, Named(name): Named<String>) -> Answer<Queue> {
    set_paused(&app, name, false).await
}

async fn set_paused(app: &App, name: String, paused: bool) -> Answer<Queue> {
    app.scheduler.ask(Request::Pause(name.clone(), paused)).await?;
    let mut queue = all_queues(app, None).await?.remove(&name).unwrap_or_default();
    queue.name = name;
    Ok(Json(queue))
}

async fn ask_for_limits(app: &App, request: Request) -> Result<Vec<Limit>, Refused> {
    match app.scheduler.ask(request).await? {
        Reply::Limits(limits) => Ok(limits),
        other => unreachable!("limits were answered with {other:?}"),
    }
}

pub(super) async fn limits(State(app): State<Arc<App>>, principal: Principal) -> Answer<Page<Limit>> {
    whole(ask_for_limits(&app, principal.confine(Request::Limits)).await?)
}

pub(super) async fn set_limit(
    State(app): State<Arc<App>>,
    Named(name): Named<String>,
    body: Bytes,
) -> Answer<Limit> {
    let spec: LimitSpec = read_json(&body)?;
    if spec == LimitSpec::default() {
        return Err(invalid("a limit needs a `concurrency`, a `rate` or both").into());
    }
    Ok(Json(ask_for_limits(&app, Request::SetLimit(name, Some(spec))).await?.pop().unwrap_or_default()))
}

pub(super) async fn remove_limit(State(app): State<Arc<App>>, Named(name): Named<String>) -> Answer<Done> {
    ask_for_limits(&app, Request::SetLimit(name, None)).await?;
    Ok(Json(Done {}))
}
