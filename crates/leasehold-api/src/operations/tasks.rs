//! Submitting tasks, looking at them, and changing their course.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use leasehold_model::{
    Attempt, DEFAULT_NAME, JobId, LeaseState, Page, Refusal, Task, TaskId, TaskSpec, TaskState, TraceParent,
    WaitReason, Why,
};
use leasehold_record::{AttemptRecord, TaskDetail};
use leasehold_store::{Criteria, Listing, TaskFilter};

use super::request_name::RequestName;
use super::wait::until_final;
use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::page::Paging;
use crate::scheduler::{Subject, question};

/// Which tasks to list.
#[derive(Clone, Debug, Default)]
pub struct TaskQuery {
    /// Only those in one of these states, if there are any.
    pub states: Vec<TaskState>,
    /// Only those that meet these.
    pub criteria: Criteria,
    /// Only those in this queue.
    pub queue: Option<String>,
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// Only those of this job.
    pub job: Option<JobId>,
    /// Only the children of this task.
    pub parent: Option<TaskId>,
    /// Only the task with this key, which is looked for in the default tenant unless there is another.
    pub key: Option<String>,
    /// Only those with these sequence numbers, as the tasks of one step have.
    pub within: Option<Range<u64>>,
}

impl TaskQuery {
    pub(super) async fn find(self, scope: &Scope, paging: &Paging) -> Result<Listing<TaskDetail>, Refusal> {
        let Self { states, criteria, queue, tenant, job, parent, key, mut within } = self;
        let tenant = scope.tenant(tenant)?;
        if let Some(key) = key {
            let id = scope.task_by_key(&scope.key(&key, tenant.clone())?).await?;
            within = Some(id.map_or(0..0, |id| id.seq()..id.seq() + 1));
        }
        let (from, before) = within.map_or((0, None), |within| (within.start, Some(within.end)));
        let (before, limit) = (paging.number()?.into_iter().chain(before).min(), paging.limit);
        if before.is_some_and(|before| before <= from) {
            return Ok(Listing { items: Vec::new(), next: None });
        }
        let filter = TaskFilter {
            states,
            criteria,
            queue,
            tenant,
            job,
            parent,
            from,
            before,
            limit,
            ..TaskFilter::default()
        };
        let found = scope.scan(async move |store| store.tasks(filter).await).await?;
        Ok(Listing { next: found.next.filter(|next| *next > from), ..found })
    }
}

impl Api {
    /// Submits a task, and returns it.
    pub async fn submit_task(
        &self,
        principal: &Principal,
        mut spec: TaskSpec,
        trace: Option<TraceParent>,
        name: Option<RequestName>,
    ) -> Result<Task, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        spec.tenant = scope.tenant(spec.tenant.take())?;
        let request = name.map(|name| name.for_tenant(spec.tenant_or_default()));
        let vouched = scope.files().vouch(None, [&spec].into_iter()).await?;
        let (id, duplicate) =
            scope.ask_naming(vouched, question::submit_one(spec.into(), trace, request)).await?;
        let mut task = view(&scope, scope.task(id).await?).await;
        task.duplicate = duplicate;
        Ok(task)
    }

    /// Submits tasks, all or none. Returns the id of each, and whether its key was taken.
    pub async fn submit_tasks(
        &self,
        principal: &Principal,
        mut specs: Vec<Arc<TaskSpec>>,
        trace: Option<TraceParent>,
        name: Option<RequestName>,
    ) -> Result<Vec<(TaskId, bool)>, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        for spec in specs.iter_mut().map(Arc::make_mut) {
            spec.tenant = scope.tenant(spec.tenant.take())?;
        }
        let tenant = specs.first().map_or(DEFAULT_NAME, |spec| spec.tenant_or_default());
        let request = name.map(|name| name.for_tenant(tenant));
        // The box keeps what files need out of the future of every other submit.
        let vouched = match specs.iter().any(|spec| spec.has_folder()) {
            true => Box::pin(scope.files().vouch(None, specs.iter().map(Arc::as_ref))).await?,
            false => Default::default(),
        };
        scope.ask_naming(vouched, question::submit(specs, trace, request)).await
    }

    /// Tasks, newest first, without their inputs, items, outputs and `env`, and with few attempts.
    pub async fn list_tasks(
        &self,
        principal: &Principal,
        query: TaskQuery,
        paging: Paging,
    ) -> Result<Page<Task>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let found = query.find(&scope, &paging).await?;
        let (tasks, beyond) = (
            found.items.into_iter().map(TaskDetail::into_list_view),
            found.next.map(|next| next.to_string()),
        );
        let mut page = paging.page(tasks, beyond, |task| task.id.seq().to_string());
        add_what_the_engine_knows(&scope, &mut page.items).await;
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

    /// A task's attempts, newest first. The task itself shows only the latest.
    pub async fn list_attempts(
        &self,
        principal: &Principal,
        id: TaskId,
        paging: Paging,
    ) -> Result<Page<Attempt>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        scope.task_progress(id).await?;
        let before = paging.number()?.and_then(|before| u32::try_from(before).ok()).unwrap_or(u32::MAX);
        let found = scope.read(async move |store| store.attempts(id, before, paging.limit).await).await?;
        let found = found.ok_or_else(|| Refusal::no_such("task", id))?;
        let mut attempts: Vec<Attempt> = found.into_iter().rev().map(AttemptRecord::into_view).collect();
        mark_attempts(&scope, attempts.iter_mut().map(|attempt| (id, attempt)).collect()).await;
        let beyond =
            attempts.last().filter(|oldest| oldest.number > 1).map(|oldest| oldest.number.to_string());
        Ok(paging.page(attempts, beyond, |attempt| attempt.number.to_string()))
    }

    /// Why a task is not starting.
    pub async fn explain_task(&self, principal: &Principal, id: TaskId) -> Result<Why, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let progress = scope.task_progress(id).await?.progress;
        let mut why = match progress.state {
            state if state.is_final() => Why::new(WaitReason::Final, format!("the task is final: {state}")),
            _ => scope.ask(question::why(id)).await?,
        };
        why.message
            .extend(progress.cache_verdict().map(|verdict| format!(" (cache: {})", verdict.describe())));
        Ok(why)
    }

    /// Cancels a task, unless it is final.
    pub async fn cancel_task(&self, principal: &Principal, id: TaskId) -> Result<Task, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        scope.task_progress(id).await?;
        scope.ask(question::cancel(id)).await?;
        Ok(view(&scope, scope.task(id).await?).await)
    }
}

pub(super) async fn view(scope: &Scope, task: TaskDetail) -> Task {
    let mut task = task.into_view();
    scope.principal().hide_env(&mut task.spec.env);
    task.spec.on_failure.iter_mut().for_each(|own| scope.principal().hide_env(&mut own.env));
    add_what_the_engine_knows(scope, std::slice::from_mut(&mut task)).await;
    task
}

/// Adds the progress of running tasks, and the usage and the state of their leases, none of which is stored.
async fn add_what_the_engine_knows(scope: &Scope, tasks: &mut [Task]) {
    let (mut attempts, mut running) = (Vec::new(), Vec::new());
    for Task { id, state, attempts: own, .. } in tasks.iter_mut() {
        attempts.extend(own.iter_mut().map(|attempt| (*id, attempt)));
        if *state == TaskState::Running {
            running.push(*id);
        }
    }
    let progress = async {
        if running.is_empty() { Ok(Vec::new()) } else { scope.ask(question::progress(running)).await }
    };
    let (progress, ()) = tokio::join!(progress, mark_attempts(scope, attempts));
    let mut progress: HashMap<_, _> = progress.into_iter().flatten().collect();
    for task in tasks {
        task.progress = progress.remove(&task.id);
    }
}

/// The store knows that a lease is open, and only the engine knows whether its worker is in touch.
/// With no engine to ask, no worker is.
async fn mark_attempts(scope: &Scope, mut attempts: Vec<(TaskId, &mut Attempt)>) {
    attempts.retain(|(_, attempt)| attempt.lease == Some(LeaseState::Held));
    if attempts.is_empty() {
        return;
    }
    let ids = Vec::from_iter(attempts.iter().map(|(id, _)| *id));
    let (reserved, used) =
        tokio::join!(scope.ask(question::reserved(ids.clone())), scope.ask(question::usage(ids)));
    let used: HashMap<_, _> =
        used.into_iter().flatten().map(|(id, number, usage)| ((id, number), usage)).collect();
    let reserved = reserved.ok();
    for (id, attempt) in attempts {
        attempt.usage = used.get(&(id, attempt.number)).copied();
        if reserved.as_ref().is_none_or(|reserved| reserved.contains(&(id, attempt.number))) {
            attempt.lease = Some(LeaseState::Reconnecting);
        }
    }
}
