//! `/v1/jobs`.

use axum::Json;
use bytes::Bytes;
use http::HeaderMap;
use leasehold_api::Saves;
use leasehold_model::{Job, JobId, JobStep, Page, Why};

use crate::extract::{Call, Named, Params, new_params, request_name, says_nothing, trace_of};
use crate::filters;
use crate::reply::{Answer, Done};

pub(crate) async fn submit(Call { api, principal }: Call, headers: HeaderMap, body: Bytes) -> Answer<Job> {
    let (json, trace) = (body.clone(), trace_of(&headers));
    let name = api.parse(&principal, body.len(), move || request_name(&headers, "job", &body)).await?;
    Ok(Json(api.submit_job(&principal, json, trace, name).await?))
}

pub(crate) async fn again(
    Call { api, principal }: Call,
    Named(id): Named<JobId>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<Job> {
    let given = new_params(&body)?;
    let name = request_name(&headers, "again", &[id.to_string().as_bytes(), &body].concat())?;
    Ok(Json(api.submit_job_again(&principal, id, given, trace_of(&headers), name).await?))
}

pub(crate) async fn list(Call { api, principal }: Call, params: Params) -> Answer<Page<Job>> {
    let (query, params) = filters::of_jobs(params, filters::PAGING)?;
    Ok(Json(api.list_jobs(&principal, query, params.paging()?).await?))
}

pub(crate) async fn show(
    Call { api, principal }: Call,
    Named(id): Named<JobId>,
    params: Params,
) -> Answer<Job> {
    Ok(Json(api.show_job(&principal, id, params.only(&["wait"])?.wait()?).await?))
}

pub(crate) async fn steps(Call { api, principal }: Call, Named(id): Named<JobId>) -> Answer<Page<JobStep>> {
    Ok(Json(api.list_steps(&principal, id).await?))
}

pub(crate) async fn why(Call { api, principal }: Call, Named(id): Named<JobId>) -> Answer<Why> {
    Ok(Json(api.explain_job(&principal, id).await?))
}

pub(crate) async fn cancel(Call { api, principal }: Call, Named(id): Named<JobId>) -> Answer<Job> {
    Ok(Json(api.cancel_job(&principal, id).await?))
}

/// The body is empty, `{}`, `null`, or an edited copy of the job.
pub(crate) async fn retry(
    Call { api, principal }: Call,
    Named(id): Named<JobId>,
    params: Params,
    body: Bytes,
) -> Answer<Job> {
    let saves = if params.only(&["fresh"])?.flag("fresh")? { Saves::Forgotten } else { Saves::Kept };
    Ok(Json(api.retry_job(&principal, id, (!says_nothing(&body)).then_some(body), saves).await?))
}

pub(crate) async fn delete(Call { api, principal }: Call, Named(id): Named<JobId>) -> Answer<Done> {
    api.delete_job(&principal, id).await?;
    Ok(Json(Done {}))
}
