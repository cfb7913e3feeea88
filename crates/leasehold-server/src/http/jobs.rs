//! `/v1/jobs`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use bytes::Bytes;
use http::HeaderMap;
use leasehold_engine::Request;
use leasehold_model::{Job, JobId, JobSpec, Page, Refusal, WaitReason, Why, read_json};
use leasehold_record::plan::Plan;
use leasehold_record::{JobSummary, Receipt};
use leasehold_store::JobFilter;

use super::Answer;
use super::extract::{Named, Params, request_name};
use super::wait::until_final;
use crate::access::Principal;
use crate::app::{App, parse, store_down};
use crate::changes::Subject;

async fn read_plan(principal: Principal, body: Bytes) -> Result<Arc<Plan>, Refusal> {
    // A small file can resolve to a large plan, so no job is read in place.
    parse(usize::MAX, move || {
        let mut job = read_json::<JobSpec>(&body)?;
        principal.claim(&mut job.tenant)?;
        Plan::of(&job).map(Arc::new)
    })
    .await
}

pub(super) async fn submit(
    State(app): State<Arc<App>>,
    principal: Principal,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<Job> {
    let name = request_name(&headers, "job", &body)?;
    let plan = read_plan(principal, body).await?;
    let request_id = name.map(|name| name.for_tenant(&plan.tenant));
    let Receipt::Job { id, duplicate } = app.receipt(Request::SubmitJob(plan, request_id)).await? else {
        unreachable!("the digest of a request covers its route");
    };
    let mut job = read(&app, id).await?;
    job.duplicate = duplicate;
    Ok(Json(job))
}

pub(super) async fn list(State(app): State<Arc<App>>, params: Params) -> Answer<Page<Job>> {
    let params = params.only(&["state", "tenant", "limit", "cursor"])?;
    let paging = params.paging()?;
    let filter = JobFilter {
        state: params.get("state")?,
        tenant: params.tenant()?,
        before: paging.before,
        limit: paging.to_read(),
    };
    let jobs = app.store.jobs(filter).await?.into_iter().map(JobSummary::into_view).collect();
    Ok(Json(paging.page(jobs, |job: &Job| job.id.seq())))
}

pub(super) async fn show(
    State(app): State<Arc<App>>,
    Named(id): Named<JobId>,
    params: Params,
) -> Answer<Job> {
    let wait = params.only(&["wait"])?.wait()?;
    Ok(Json(
        until_final(&app, Subject::Job(id.seq()), wait, || read(&app, id), |job| job.state.is_final())
            .await?,
    ))
}

pub(super) async fn why(
    State(app): State<Arc<App>>,
    principal: Principal,
    Named(id): Named<JobId>,
) -> Answer<Why> {
    let state = read(&app, id).await?.state;
    if state.is_final() {
        return Ok(Json(Why::new(WaitReason::Final, format!("the job is final: {state}"))));
    }
    super::tasks::explain(&app, principal.confine(Request::WhyJob(id))).await
}

pub(super) async fn cancel(State(app): State<Arc<App>>, Named(id): Named<JobId>) -> Answer<Job> {
    app.scheduler.ask(Request::CancelJob(id)).await?;
    Ok(Json(read(&app, id).await?))
}

/// The body is empty, `{}`, or an edited copy of the job.
pub(super) async fn retry(
    State(app): State<Arc<App>>,
    principal: Principal,
    Named(id): Named<JobId>,
    body: Bytes,
) -> Answer<Job> {
    let is_blank = body.iter().all(|byte| byte.is_ascii_whitespace() || b"{}".contains(byte));
    let edited = if is_blank { None } else { Some(read_plan(principal, body).await?) };
    app.scheduler.ask(Request::RetryJob(id, edited)).await?;
    Ok(Json(read(&app, id).await?))
}

async fn read(app: &App, id: JobId) -> Result<Job, Refusal> {
    Ok(app.store.job(id).await.map_err(store_down)?.ok_or_else(|| Refusal::no_such("job", id))?.into_view())
}
