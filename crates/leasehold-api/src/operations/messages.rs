//! Sending a message, to a task that is named by its id, its job or its key.

use std::collections::BTreeSet;

use leasehold_model::{JobId, Json, Refusal, TaskId, TaskState, check_name, code};
use leasehold_store::{JobSteps, StepSummary};

use super::request_name::RequestName;
use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::scheduler::question;

/// The most entries of a job among which an approval is looked for.
const SEARCHED_STEPS: usize = 10_000;
/// The most topics that a refusal lists.
const LISTED: usize = 5;

/// Whom a message is for.
#[derive(Clone, Debug)]
pub enum Recipient {
    /// This task.
    Task(TaskId),
    /// This job's approval that has the message's topic.
    Job(JobId),
    /// The task that has this key, or else the job.
    Key {
        /// The key.
        key: String,
        /// Its tenant, if that is not the caller's own, or else `default`.
        tenant: Option<String>,
    },
}

impl Api {
    /// Stores a message. Gives the task that has it, and its number there.
    pub async fn send_message(
        &self,
        principal: &Principal,
        to: Recipient,
        topic: String,
        value: Option<Json>,
        name: Option<RequestName>,
    ) -> Result<(TaskId, u64), Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        check_name("topic", &topic)?;
        if let Some(value) = &value {
            value.check("value")?;
        }
        let found = match to {
            Recipient::Task(id) => Found::one(id),
            Recipient::Job(id) => approval(&scope, id, &topic).await?,
            Recipient::Key { key, tenant } => by_key(&scope, key, tenant, &topic).await?,
        };
        let tenant = scope.task_progress(found.task).await?.tenant;
        let request = name.map(|name| name.for_tenant(&tenant));
        let sent = scope.ask(question::send(found.task, topic, value, request)).await;
        sent.map_err(|refusal| found.doubt.filter(|_| refusal.code == code::CONFLICT).unwrap_or(refusal))
    }
}

/// The task to send to. With a doubt it is one that takes no message, and the engine is asked only so that it can
/// answer the repeat of a request from when there was no doubt.
struct Found {
    task: TaskId,
    doubt: Option<Refusal>,
}

impl Found {
    const fn one(task: TaskId) -> Self {
        Self { task, doubt: None }
    }
}

async fn by_key(scope: &Scope, key: String, tenant: Option<String>, topic: &str) -> Result<Found, Refusal> {
    let wanted = &scope.key(&key, tenant)?;
    if let Some(task) = scope.task_by_key(wanted).await? {
        return Ok(Found::one(task));
    }
    match scope.read(async move |store| store.job_by_key(wanted.clone()).await).await? {
        Some(job) => approval(scope, job, topic).await,
        None => {
            let message = format!("no task or job of the tenant {:?} has the key {key:?}", wanted.tenant);
            Err(Refusal::new(code::NOT_FOUND, message))
        }
    }
}

/// A job's one unfinished approval of a topic, or of several the one whose turn has come.
async fn approval(scope: &Scope, job: JobId, topic: &str) -> Result<Found, Refusal> {
    let steps = approval_steps(scope, job, topic).await?;
    let tasks = || steps.iter().flat_map(|step| &step.first);
    let count: u64 = steps.iter().map(|step| step.counts.unfinished()).sum();
    let unfinished = tasks().filter(|task| !task.state.is_final()).take(StepSummary::FIRST_TASKS);
    let unfinished: Vec<TaskId> = unfinished.map(|task| task.id).collect();
    let approved = tasks().find(|task| task.state == TaskState::Succeeded).map(|task| task.id);
    let conflict = |message| Refusal::new(code::CONFLICT, message);
    match (count, &unfinished[..]) {
        (0, _) => {
            let no_task =
                || conflict(format!("job {job} has no task for its approval of {topic:?} at present"));
            return tasks().last().map(|task| Found::one(task.id)).ok_or_else(no_task);
        }
        (1, [only]) => return Ok(Found::one(*only)),
        _ => {}
    }
    let mut open = Vec::new();
    for &id in &unfinished {
        if scope.task_progress(id).await?.progress.course.suspension.is_some() {
            open.push(id);
        }
    }
    if let ([only], true) = (&open[..], unfinished.len() as u64 == count) {
        return Ok(Found::one(*only));
    }
    let doubt = conflict(format!(
        "job {job} has several approvals of {topic:?}: send to the id of one, which the list of the job's tasks gives"
    ));
    match approved {
        Some(task) => Ok(Found { task, doubt: Some(doubt) }),
        None => Err(doubt),
    }
}

/// The tasks of each entry of a job that has `receive` with this topic.
async fn approval_steps(scope: &Scope, job: JobId, topic: &str) -> Result<Vec<StepSummary>, Refusal> {
    scope.job(job).await?;
    let found = scope.scan(async move |store| store.job_steps(job, SEARCHED_STEPS).await).await?;
    let JobSteps { outline, steps, .. } = found.ok_or_else(|| Refusal::no_such("job", job))?;
    let Some(outline) = outline else {
        let message =
            format!("job {job} is too large to search for an approval: send to the approval's own id");
        return Err(Refusal::new(code::TOO_LARGE, message));
    };
    let (mut matching, mut others) = (Vec::new(), BTreeSet::new());
    for (step, tasks) in outline.steps.iter().zip(steps) {
        match outline.brief(step.brief).receive {
            Some(own) if own == topic => matching.push(tasks),
            other => others.extend(other),
        }
    }
    if !matching.is_empty() {
        return Ok(matching);
    }
    let others: Vec<String> = others.iter().take(LISTED).map(|other| format!("{other:?}")).collect();
    let remedy = if others.is_empty() {
        "to reach a task that calls `receive`, send to the task's own id".into()
    } else {
        format!("it has approvals of {}", others.join(", "))
    };
    Err(Refusal::new(code::NOT_FOUND, format!("job {job} has no approval of the topic {topic:?}: {remedy}")))
}
