//! Submitting tasks, looking at them, and changing their course.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{
    DEFAULT_NAME, JobId, LeaseState, Page, Refusal, Task, TaskId, TaskSpec, TaskState, WaitReason, Why,
};
use leasehold_record::TaskDetail;
use leasehold_store::TaskFilter;

use super::request_name::RequestName;
use super::wait::until_final;
use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::page::Paging;
use crate::scheduler::{Subject, question};

/// Which tasks to list.
#[derive(Clone, Debug, Default)]
pub struct TaskQuery {
    /// Only those in this state.
    pub state: Option<TaskState>,
    /// Only those in this queue.
    pub queue: Option<String>,
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// Only those of this job.
    pub job: Option<JobId>,
    /// Only those with these sequence numbers, as the tasks of one step have.
    pub within: Option<Range<u64>>,
}

impl Api {
    /// Submits a task, and returns it.
    pub async fn submit_task(
        &self,
        principal: &Principal,
        mut spec: TaskSpec,
        name: Option<RequestName>,
    ) -> Result<Task, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        spec.tenant = scope.tenant(spec.tenant.take())?;
        let request = name.map(|name| name.for_tenant(spec.tenant_or_default()));
        let (id, duplicate) = scope.ask(question::submit_one(spec.into(), request)).await?;
        let mut task = view(&scope, scope.task(id).await?).await;
        task.duplicate = duplicate;
        Ok(task)
    }

    /// Submits tasks, all or none. Returns the id of each, and whether its key was taken.
    pub async fn submit_tasks(
        &self,
        principal: &Principal,
        mut specs: Vec<Arc<TaskSpec>>,
        name: Option<RequestName>,
    ) -> Result<Vec<(TaskId, bool)>, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        for spec in specs.iter_mut().map(Arc::make_mut) {
            spec.tenant = scope.tenant(spec.tenant.take())?;
        }
        let tenant = specs.first().map_or(DEFAULT_NAME, |spec| spec.tenant_or_default());
        let request = name.map(|name| name.for_tenant(tenant));
        scope.ask(question::submit(specs, request)).await
    }

    /// Tasks, newest first, without their inputs, items, outputs and `env`.
    pub async fn list_tasks(
        &self,
        principal: &Principal,
        query: TaskQuery,
        paging: Paging,
    ) -> Result<Page<Task>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let TaskQuery { state, queue, tenant, job, within } = query;
        let before = paging.before()?.into_iter().chain(within.as_ref().map(|within| within.end)).min();
        let filter =
            TaskFilter { state, queue, tenant: scope.tenant(tenant)?, job, before, limit: paging.to_read() };
        let mut found = scope.scan(async move |store| store.tasks(filter).await).await?;
        found.retain(|task| within.as_ref().is_none_or(|within| within.contains(&task.record.id.seq())));
        let tasks = found.into_iter().map(TaskDetail::into_list_view).collect();
        let mut page = paging.page(tasks, |task: &Task| task.id.seq().to_string());
        mark_reserved(&scope, &mut page.items).await;
        Ok(page)
    }

    /// A task, as soon as it is final or `wait` has passed.
    pub async fn show_task(
        &self,
        principal: &Principal,
        id: TaskId,
        wait: Duration,
    ) -> Result<Task, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let is_final = |task: &TaskDetail| task.progress.state.is_final();
        let task = until_final(&scope, Subject::TaskEnd(id.seq()), wait, || scope.task(id), is_final).await?;
        Ok(view(&scope, task).await)
    }

    /// Why a task is not starting.
    pub async fn explain_task(&self, principal: &Principal, id: TaskId) -> Result<Why, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let state = scope.task(id).await?.progress.state;
        if state.is_final() {
            return Ok(Why::new(WaitReason::Final, format!("the task is final: {state}")));
        }
        scope.ask(question::why(id)).await
    }

    /// Cancels a task, unless it is final.
    pub async fn cancel_task(&self, principal: &Principal, id: TaskId) -> Result<Task, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        scope.check_task(id).await?;
        scope.ask(question::cancel(id)).await?;
        Ok(view(&scope, scope.task(id).await?).await)
    }

    /// Runs a failed or cancelled task again.
    pub async fn retry_task(&self, principal: &Principal, id: TaskId) -> Result<Task, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        scope.check_task(id).await?;
        scope.ask(question::retry(id)).await?;
        Ok(view(&scope, scope.task(id).await?).await)
    }
}

async fn view(scope: &Scope, task: TaskDetail) -> Task {
    let mut task = task.into_view();
    scope.principal().hide_env(&mut task.spec.env);
    mark_reserved(scope, std::slice::from_mut(&mut task)).await;
    task
}

/// The store knows that a lease is open, and only the engine knows whether its worker is in touch.
/// With no engine to ask, no worker is.
async fn mark_reserved(scope: &Scope, tasks: &mut [Task]) {
    let is_held = |lease: Option<LeaseState>| lease == Some(LeaseState::Held);
    let held = tasks.iter().filter(|task| task.attempts.iter().any(|attempt| is_held(attempt.lease)));
    let ids: Vec<TaskId> = held.map(|task| task.id).collect();
    if ids.is_empty() {
        return;
    }
    let reserved = scope.ask(question::reserved(ids)).await.ok();
    for task in tasks {
        for attempt in task.attempts.iter_mut().filter(|attempt| is_held(attempt.lease)) {
            if reserved.as_ref().is_none_or(|reserved| reserved.contains(&(task.id, attempt.number))) {
                attempt.lease = Some(LeaseState::Reconnecting);
            }
        }
    }
}
