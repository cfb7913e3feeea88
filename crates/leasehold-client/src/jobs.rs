//! Calls about jobs.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use leasehold_model::{Job, JobId, JobSpec, JobStep, NewParams, Page, Why};

use crate::request::Request;
use crate::submit::request_id;
use crate::{Client, Error, JobQuery, lifecycle};

impl Client {
    /// Stores a job with all its tasks.
    pub async fn submit_job(&self, job: impl Borrow<JobSpec>) -> Result<Job, Error> {
        let request =
            Request::post(&["jobs"]).body(job.borrow())?.in_trace(self.trace).idempotency_key(request_id());
        request.send(&self.link).await
    }

    /// Stores a new job like an earlier one, with no `key`, and with these values for some of its parameters.
    pub async fn submit_job_again(&self, id: JobId, params: &BTreeMap<String, String>) -> Result<Job, Error> {
        let request =
            Request::post(&["jobs", &id.to_string(), "again"]).body(&NewParams { params: params.clone() })?;
        request.in_trace(self.trace).idempotency_key(request_id()).send(&self.link).await
    }

    /// A job as it stands now. [`TaskQuery::job`](crate::TaskQuery::job) lists its tasks.
    pub async fn job(&self, id: JobId) -> Result<Job, Error> {
        Request::get(&["jobs", &id.to_string()]).send(&self.link).await
    }

    /// A job's entries, each after those that it waits for. Unlike a list of its tasks, they include a fan-out
    /// that has none. A job of more than 1,000 entries is refused as `too_large`.
    pub async fn job_steps(&self, id: JobId) -> Result<Vec<JobStep>, Error> {
        let steps: Page<JobStep> = Request::get(&["jobs", &id.to_string(), "steps"]).send(&self.link).await?;
        Ok(steps.items)
    }

    /// A page of jobs, newest first.
    pub async fn jobs(&self, query: &JobQuery) -> Result<Page<Job>, Error> {
        query.request().send(&self.link).await
    }

    /// The job once it is final, which is after its commit or cleanup has ended.
    pub async fn wait_job(&self, id: JobId) -> Result<Job, Error> {
        lifecycle::wait(&self.link, &id.to_string()).await
    }

    /// The scheduler's account of what a job is waiting for.
    pub async fn why_job(&self, id: JobId) -> Result<Why, Error> {
        Request::get(&["jobs", &id.to_string(), "why"]).send(&self.link).await
    }

    /// Cancels a job's unfinished tasks. The job stays `running` until its cleanup has ended.
    pub async fn cancel_job(&self, id: JobId) -> Result<Job, Error> {
        Request::post(&["jobs", &id.to_string(), "cancel"]).send(&self.link).await
    }

    /// Runs a job's failed, cancelled and skipped tasks again. Those that succeeded are kept.
    pub async fn retry_job(&self, id: JobId) -> Result<Job, Error> {
        let id = id.to_string();
        lifecycle::retry(&self.link, &id, &Request::post(&["jobs", &id, "retry"])).await
    }

    /// As [`Client::retry_job`], but the tasks that run again forget all that they have saved.
    pub async fn retry_job_fresh(&self, id: JobId) -> Result<Job, Error> {
        let id = id.to_string();
        let request = Request::post(&["jobs", &id, "retry"]).query("fresh", Some(true));
        lifecycle::retry(&self.link, &id, &request).await
    }

    /// As [`Client::retry_job`], but the tasks that have not succeeded take their definitions from
    /// `edited`, which must have the same tasks, queues and edges.
    pub async fn retry_job_with(&self, id: JobId, edited: impl Borrow<JobSpec>) -> Result<Job, Error> {
        let id = id.to_string();
        let request = Request::post(&["jobs", &id, "retry"]).body(edited.borrow())?;
        lifecycle::retry(&self.link, &id, &request).await
    }
}
