//! Submitting jobs, looking at them, and changing their course.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use leasehold_model::{
    Failure, Job, JobId, JobSpec, JobState, NewParams, Page, Refusal, TraceParent, WaitReason, Why, code,
    read_json,
};
use leasehold_record::plan::Plan;
use leasehold_record::{Cause, JobSummary};
use leasehold_store::{Criteria, JobFilter, Listing};
use serde::Serialize;

use super::request_name::RequestName;
use super::wait::until_final;
use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::files::Vouched;
use crate::page::Paging;
use crate::scheduler::{Subject, question};

/// Which jobs to list.
#[derive(Clone, Debug, Default)]
pub struct JobQuery {
    /// Only those in one of these states, if there are any.
    pub states: Vec<JobState>,
    /// Only those that meet these.
    pub criteria: Criteria,
    /// Only the job with this key, which is looked for in the default tenant unless there is another.
    pub key: Option<String>,
    /// Only those of this tenant.
    pub tenant: Option<String>,
}

impl JobQuery {
    pub(super) async fn find(self, scope: &Scope, paging: &Paging) -> Result<Listing<JobSummary>, Refusal> {
        let Self { states, criteria, key, tenant } = self;
        let (tenant, before, limit) = (scope.tenant(tenant)?, paging.number()?, paging.limit);
        let mut filter = JobFilter { states, criteria, tenant, before, limit, ..JobFilter::default() };
        if let Some(key) = key {
            let key = scope.key(&key, filter.tenant.clone())?;
            let Some(id) = scope.read(async move |store| store.job_by_key(key).await).await? else {
                return Ok(Listing { items: Vec::new(), next: None });
            };
            (filter.from, filter.before) = (id.seq(), Some(before.unwrap_or(u64::MAX).min(id.seq() + 1)));
        }
        let from = filter.from;
        let found = scope.scan(async move |store| store.jobs(filter).await).await?;
        Ok(Listing { next: found.next.filter(|next| *next > from), ..found })
    }
}

/// A job, with what its state does not tell. It is written as the job alone.
#[derive(Serialize)]
#[serde(transparent)]
pub struct JobStanding {
    /// The job as the routes give it.
    pub job: Job,
    /// Whether it has been cancelled. It stays `running` until its cleanup has ended.
    #[serde(skip)]
    pub is_cancelled: bool,
}

impl JobStanding {
    fn of(summary: JobSummary) -> Self {
        Self { is_cancelled: summary.progress.cancelled, job: summary.into_view() }
    }
}

/// One job, whose error says of the task that has stopped it how that failed.
async fn in_full(scope: &Scope, summary: JobSummary) -> JobStanding {
    let cause = summary.progress.cause;
    let mut standing = JobStanding::of(summary);
    if let (Some(Cause::Failure(id)), Some(error)) = (cause, &mut standing.job.error)
        && let Ok(task) = scope.task(id).await.map(|task| task.into_list_view())
        && let Some((name, failure)) = task.name.zip(task.error)
    {
        *error = Failure::new(
            code::STOPPED,
            format!("it was stopped because {name} ({id}) failed: {}", failure.headline()),
        );
    }
    standing
}

impl Api {
    /// Submits the job that this JSON describes, and returns it.
    pub async fn submit_job(
        &self,
        principal: &Principal,
        json: Bytes,
        trace: Option<TraceParent>,
        name: Option<RequestName>,
    ) -> Result<Job, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        let (plan, vouched) = self.read_plan(&scope, json).await?;
        let request = name.map(|name| name.for_tenant(plan.tenant()));
        let (id, duplicate) = scope.ask_naming(vouched, question::submit_job(plan, trace, request)).await?;
        let mut job = scope.job(id).await?.into_view();
        job.duplicate = duplicate;
        Ok(job)
    }

    /// Submits a new job like one that is stored, with no `key`, and returns it.
    pub async fn submit_job_again(
        &self,
        principal: &Principal,
        id: JobId,
        given: NewParams,
        trace: Option<TraceParent>,
        name: Option<RequestName>,
    ) -> Result<Job, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        scope.job(id).await?;
        let plan = scope.scan(async move |store| store.plan(id).await).await?.ok_or_else(|| {
            Refusal::new(
                code::CONFLICT,
                format!(
                    "job {id} is not stored whole, as those of the first release are not: submit its file"
                ),
            )
        })?;
        let plan = self
            .parse(principal, usize::MAX, move || Plan { key: None, ..plan }.with_params(&given.params))
            .await?;
        let request = name.map(|name| name.for_tenant(plan.tenant()));
        let vouched = scope.files().vouch(Some(plan.tenant()), plan.specs()).await?;
        let (id, _) = scope.ask_naming(vouched, question::submit_job(Arc::new(plan), trace, request)).await?;
        Ok(scope.job(id).await?.into_view())
    }

    /// Jobs, newest first.
    pub async fn list_jobs(
        &self,
        principal: &Principal,
        query: JobQuery,
        paging: Paging,
    ) -> Result<Page<Job>, Refusal> {
        let page = self.list_job_standings(principal, query, paging).await?;
        Ok(Page::new(page.items.into_iter().map(|standing| standing.job).collect(), page.next))
    }

    /// The same jobs, each with its standing.
    pub async fn list_job_standings(
        &self,
        principal: &Principal,
        query: JobQuery,
        paging: Paging,
    ) -> Result<Page<JobStanding>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let found = query.find(&scope, &paging).await?;
        let jobs = found.items.into_iter().map(JobStanding::of);
        Ok(paging.page(jobs, found.next.map(|next| next.to_string()), |last| last.job.id.seq().to_string()))
    }

    /// A job with its standing.
    pub async fn job_standing(&self, principal: &Principal, id: JobId) -> Result<JobStanding, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        Ok(in_full(&scope, scope.job(id).await?).await)
    }

    /// A job, as soon as it is final or `wait` has passed.
    pub async fn show_job(&self, principal: &Principal, id: JobId, wait: Duration) -> Result<Job, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let is_final = |job: &JobSummary| job.progress.state.is_final();
        let job = until_final(&scope, Subject::JobEnd(id.seq()), wait, || scope.job(id), is_final).await?;
        Ok(in_full(&scope, job).await.job)
    }

    /// What a job waits for.
    pub async fn explain_job(&self, principal: &Principal, id: JobId) -> Result<Why, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let state = scope.job(id).await?.progress.state;
        if state.is_final() {
            return Ok(Why::new(WaitReason::Final, format!("the job is final: {state}")));
        }
        scope.ask(question::why_job(id)).await
    }

    /// Cancels a job, unless it is final.
    pub async fn cancel_job(&self, principal: &Principal, id: JobId) -> Result<Job, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        scope.job(id).await?;
        scope.ask(question::cancel_job(id)).await?;
        Ok(scope.job(id).await?.into_view())
    }

    pub(super) async fn read_plan(
        &self,
        scope: &Scope,
        json: Bytes,
    ) -> Result<(Arc<Plan>, Vouched), Refusal> {
        let owner = scope.clone();
        // A small file can resolve to a large plan, so no job is read in place.
        let plan = self.parse(scope.principal(), usize::MAX, move || {
            let mut job = read_json::<JobSpec>(&json)?;
            job.tenant = owner.tenant(job.tenant.take())?;
            Plan::of(&job).map(Arc::new)
        });
        let plan = plan.await?;
        let vouched = scope.files().vouch(Some(plan.tenant()), plan.specs()).await?;
        Ok((plan, vouched))
    }
}
