//! Cancelling, retrying or deleting all that a filter finds.
//!
//! One request does one piece, from the newest to the oldest, so that no other request waits for long. The cursor moves
//! on whatever has become of the piece, so a task that fails again at once is not retried twice.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};
use leasehold_model::{Acted, Action, JobId, JobState, Refusal, TaskId, TaskState, code};
use leasehold_record::Progress;

use super::jobs::JobQuery;
use super::retries::{Saves, retry_with_children};
use super::tasks::TaskQuery;
use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::page::Paging;
use crate::refusals::{invalid, shutting_down};
use crate::scheduler::{Subject, question};

/// The most tasks in a piece, and the most of them that are asked of the engine at once.
const PIECE_TASKS: usize = 2000;
const TASKS_AT_ONCE: usize = 1000;
/// Each job, and each retry of tasks in a job, is a request that takes a turn by itself.
const PIECE_JOBS: usize = 100;
const JOBS_AT_ONCE: usize = 8;
/// A deletion is stored, and so is carried out even if it takes longer than this and is answered before.
const DELETION_PATIENCE: Duration = Duration::from_secs(20);

/// Which piece of an action is asked for.
#[derive(Clone, Debug)]
pub struct Piece {
    /// What to do.
    pub action: Action,
    /// The `next` of the piece before, or the `start` of a count.
    pub cursor: Option<String>,
    /// Whether only to count.
    pub is_dry_run: bool,
}

/// The states that both the action and the filter admit.
fn states_for<S: Copy + PartialEq + ToString>(
    action: Action,
    fit: Vec<S>,
    asked: &[S],
) -> Result<Vec<S>, Refusal> {
    let both = Vec::from_iter(fit.iter().copied().filter(|state| asked.is_empty() || asked.contains(state)));
    if both.is_empty() {
        let fit = Vec::from_iter(fit.iter().map(S::to_string)).join(", ");
        return Err(invalid(format!("state: `{action}` acts only on those that are {fit}")));
    }
    Ok(both)
}

fn leave(acted: &mut Acted, reason: impl FnOnce() -> String) {
    acted.left += 1;
    acted.reason.get_or_insert_with(reason);
}

/// Counts the outcome for one task or job. What would refuse them all ends the piece.
fn note(acted: &mut Acted, outcome: Result<(), Refusal>) -> Result<(), Refusal> {
    match outcome {
        Ok(()) => acted.count += 1,
        Err(refusal) if refusal.code == code::UNAVAILABLE => return Err(refusal),
        Err(refusal) => leave(acted, || refusal.message),
    }
    Ok(())
}

impl Api {
    /// Acts on one piece of the tasks that a query finds.
    pub async fn act_on_tasks(
        &self,
        principal: &Principal,
        mut query: TaskQuery,
        piece: Piece,
    ) -> Result<Acted, Refusal> {
        let (scope, Piece { action, cursor, is_dry_run }) = (self.enter(principal, Rule::Submit)?, piece);
        let fits = |state: &TaskState| match action {
            Action::Cancel => !state.is_final(),
            Action::Retry => matches!(state, TaskState::Failed | TaskState::Cancelled),
            _ => state.is_final(),
        };
        query.states =
            states_for(action, TaskState::ALL.iter().copied().filter(fits).collect(), &query.states)?;
        let mut found = query.find(&scope, &Paging { cursor, limit: PIECE_TASKS }).await?;
        if action == Action::Retry {
            let mut jobs = HashSet::default();
            let mut members = found.items.iter().enumerate().filter(|(_, task)| {
                let job = task.record.origin.member.map(|member| member.job);
                job.is_some_and(|job| jobs.insert(job) || task.progress.course.has_children)
            });
            if let Some((position, task)) = members.nth(PIECE_JOBS) {
                found.next = Some(task.record.id.seq() + 1);
                found.items.truncate(position);
            }
        }
        let mut acted = Acted::default();
        acted.start = found.items.first().map(|newest| (newest.record.id.seq() + 1).to_string());
        acted.next = found.next.map(|next| next.to_string());
        let (mut chosen, mut parents) = (Vec::new(), HashMap::default());
        // The retry of a task goes through its whole job, so those of one job are asked for together.
        let mut members = BTreeMap::<JobId, Vec<TaskId>>::new();
        for task in found.items.into_iter().rev() {
            let (id, origin) = (task.record.id, &task.record.origin);
            let job = origin.member.map(|member| member.job);
            let objection = match action {
                Action::Delete => {
                    objection(&scope, (id, job, origin.parent), &task.progress, &mut parents).await?
                }
                _ => None,
            };
            let has_children = task.progress.course.has_children;
            match (objection, job.filter(|_| action == Action::Retry && !is_dry_run && !has_children)) {
                (Some(objection), _) => leave(&mut acted, || objection),
                (None, Some(job)) => members.entry(job).or_default().push(id),
                (None, None) => chosen.push((id, has_children)),
            }
        }
        if is_dry_run || action == Action::Delete {
            acted.count = chosen.len() as u64;
            if !is_dry_run {
                delete(&scope, chosen.into_iter().map(|(id, _)| id).collect(), Vec::new()).await?;
            }
            return Ok(acted);
        }
        let scope = &scope;
        let act = |(id, has_children)| async move {
            match action {
                Action::Cancel => scope.ask(question::cancel(id)).await,
                _ => retry_with_children(scope, id, has_children).await,
            }
        };
        let mut outcomes = stream::iter(chosen).map(act).buffered(TASKS_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            note(&mut acted, outcome)?;
        }
        for (job, ids) in members {
            retry_members(scope, job, ids, &mut acted).await?;
        }
        Ok(acted)
    }

    /// Acts on one piece of the jobs that a query finds.
    pub async fn act_on_jobs(
        &self,
        principal: &Principal,
        mut query: JobQuery,
        piece: Piece,
    ) -> Result<Acted, Refusal> {
        let (scope, Piece { action, cursor, is_dry_run }) = (self.enter(principal, Rule::Submit)?, piece);
        let fit = match action {
            Action::Cancel => vec![JobState::Running],
            Action::Retry => vec![JobState::Failed, JobState::Cancelled],
            _ => JobState::ALL.iter().copied().filter(|state| state.is_final()).collect(),
        };
        query.states = states_for(action, fit, &query.states)?;
        let found = query.find(&scope, &Paging { cursor, limit: PIECE_JOBS }).await?;
        let mut acted = Acted::default();
        acted.start = found.items.first().map(|newest| (newest.id.seq() + 1).to_string());
        acted.next = found.next.map(|next| next.to_string());
        let chosen = Vec::from_iter(found.items.iter().rev().map(|job| job.id));
        if is_dry_run || action == Action::Delete {
            acted.count = chosen.len() as u64;
            if !is_dry_run {
                delete(&scope, Vec::new(), chosen).await?;
            }
            return Ok(acted);
        }
        let scope = &scope;
        let act = |id| async move {
            match action {
                Action::Cancel => scope.ask(question::cancel_job(id)).await,
                _ => self.retry_job(principal, id, None, Saves::Kept).await.map(drop),
            }
        };
        let mut outcomes = stream::iter(chosen).map(act).buffered(JOBS_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            note(&mut acted, outcome)?;
        }
        Ok(acted)
    }

    /// Erases a task that is final.
    pub async fn delete_task(&self, principal: &Principal, id: TaskId) -> Result<(), Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        let task = scope.task(id).await?;
        let (job, parent) = (task.record.origin.member.map(|member| member.job), task.record.origin.parent);
        match objection(&scope, (id, job, parent), &task.progress, &mut HashMap::default()).await? {
            Some(objection) => Err(Refusal::new(code::CONFLICT, objection)),
            None => delete(&scope, vec![id], Vec::new()).await,
        }
    }

    /// Erases a job that is final, with its tasks.
    pub async fn delete_job(&self, principal: &Principal, id: JobId) -> Result<(), Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        if !scope.job(id).await?.progress.state.is_final() {
            return Err(Refusal::new(code::CONFLICT, format!("job {id} is running: cancel it first")));
        }
        delete(&scope, Vec::new(), vec![id]).await
    }
}

/// Retries these tasks of one job, or as many as there is room for.
async fn retry_members(
    scope: &Scope,
    job: JobId,
    ids: Vec<TaskId>,
    acted: &mut Acted,
) -> Result<(), Refusal> {
    let (mut rest, mut at_once) = (ids.as_slice(), ids.len());
    while !rest.is_empty() {
        let some = &rest[..at_once.min(rest.len())];
        let outcomes = match scope.ask(question::retry_members(job, some.to_vec())).await {
            Ok(outcomes) => outcomes,
            Err(refusal) if refusal.code == code::OVERLOADED && some.len() > 1 => {
                at_once = some.len() / 2;
                continue;
            }
            Err(refusal) => vec![Err(refusal); rest.len()],
        };
        rest = &rest[outcomes.len()..];
        outcomes.into_iter().try_for_each(|outcome| note(acted, outcome))?;
    }
    Ok(())
}

/// Why a task with this job and this parent cannot be deleted. `parents` notes which of those are final.
async fn objection(
    scope: &Scope,
    (id, job, parent): (TaskId, Option<JobId>, Option<TaskId>),
    progress: &Progress,
    parents: &mut HashMap<TaskId, bool>,
) -> Result<Option<String>, Refusal> {
    if let Some(parent) = parent.filter(|parent| !parents.contains_key(parent)) {
        let found = scope.read(async move |store| store.task_progress(parent).await).await?;
        parents.insert(parent, found.is_none_or(|parent| parent.progress.state.is_final()));
    }
    Ok(match (job, parent) {
        (Some(job), _) => Some(format!("task {id} is a part of job {job}: delete that job")),
        _ if !progress.state.is_final() => Some(format!("task {id} is {}: cancel it first", progress.state)),
        _ if progress.standing().is_live() => {
            Some(format!("task {id} is still stopping: try again when it has"))
        }
        (_, Some(parent)) if !parents[&parent] => Some(format!(
            "task {id} is a child of {parent}, which may still join it: wait for that, or cancel it"
        )),
        _ => None,
    })
}

/// Stores the wish, and waits for retention to carry it out.
async fn delete(scope: &Scope, tasks: Vec<TaskId>, jobs: Vec<JobId>) -> Result<(), Refusal> {
    if tasks.is_empty() && jobs.is_empty() {
        return Ok(());
    }
    let (mut steps, counts) = (scope.scheduler().watch(Subject::Pruned), (tasks.len(), jobs.len()));
    scope.ask(question::delete(tasks, jobs)).await?;
    tracing::info!(tasks = counts.0, jobs = counts.1, "deleting work on request");
    let gone = async {
        while scope.read(async move |store| store.is_deleting().await).await? {
            scope.stopping().run_until_cancelled(steps.changed()).await.ok_or_else(shutting_down)?;
        }
        Ok(())
    };
    tokio::time::timeout(DELETION_PATIENCE, gone).await.unwrap_or(Ok(()))
}
