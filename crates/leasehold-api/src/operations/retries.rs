//! Running a task or a job again, and with a parent the children that it would otherwise find failed.

use bytes::Bytes;
use foldhash::HashSet;
use futures_util::{StreamExt, stream};
use leasehold_engine::Forget;
use leasehold_model::limits::SAVED_NAMES;
use leasehold_model::mistake::Within;
use leasehold_model::{Job, JobId, Refusal, Task, TaskId, TaskState, check, code};
use leasehold_store::{Stretch, TaskFilter};

use super::context::saved_heads;
use super::tasks::view;
use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::files::Vouched;
use crate::scheduler::{Question, question};
use crate::shares::to_its_end;

/// The most names that one retry forgets one by one.
const FORGOTTEN_NAMES: usize = 1000;
/// How many tasks are listed at a time.
const TASKS_PER_READ: usize = 1000;
/// How many children's retries are under way at once.
const RETRIES_AT_ONCE: usize = 256;

/// What becomes of what a job's tasks have saved, when they run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saves {
    /// They go on from it.
    Kept,
    /// They begin afresh.
    Forgotten,
}

/// A task that has failed or is cancelled.
struct Fallen {
    id: TaskId,
    has_children: bool,
}

fn parents_among(tasks: &[Fallen]) -> Vec<TaskId> {
    tasks.iter().filter(|task| task.has_children).map(|task| task.id).collect()
}

impl Api {
    /// Runs a failed or cancelled task again.
    pub async fn retry_task(
        &self,
        principal: &Principal,
        id: TaskId,
        forget: Option<Forget>,
    ) -> Result<Task, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        if let Some(Forget::Names(names)) = &forget {
            check::names(names, FORGOTTEN_NAMES).within("forget")?;
        }
        let has_children = scope.task_progress(id).await?.progress.course.has_children;
        let retry = match forget {
            Some(forget) => question::retry_forgetting(id, forget),
            None => question::retry(id),
        };
        with_children(&scope, (Vouched::default(), retry), parents_among(&[Fallen { id, has_children }]))
            .await?;
        Ok(view(&scope, scope.task(id).await?).await)
    }

    /// Runs again what has not succeeded in a job, as the JSON of an edited copy has it if there is one.
    pub async fn retry_job(
        &self,
        principal: &Principal,
        id: JobId,
        edited: Option<Bytes>,
        saves: Saves,
    ) -> Result<Job, Refusal> {
        let scope = self.enter(principal, Rule::Submit)?;
        scope.job(id).await?;
        let (edited, vouched) = match edited {
            Some(json) => self.read_plan(&scope, json).await.map(|(plan, vouched)| (Some(plan), vouched))?,
            None => (None, Vouched::default()),
        };
        if saves == Saves::Forgotten {
            scope.ask_naming(vouched, question::retry_job_afresh(id, edited)).await?;
        } else {
            let fallen = fallen(&scope, TaskFilter { job: Some(id), ..TaskFilter::default() }).await?;
            with_children(&scope, (vouched, question::retry_job(id, edited)), parents_among(&fallen)).await?;
        }
        Ok(scope.job(id).await?.into_view())
    }
}

/// Retries a task that is known to be the caller's.
pub(super) async fn retry_with_children(
    scope: &Scope,
    id: TaskId,
    has_children: bool,
) -> Result<(), Refusal> {
    with_children(
        scope,
        (Vouched::default(), question::retry(id)),
        parents_among(&[Fallen { id, has_children }]),
    )
    .await
}

/// Makes a retry, and then those of the descendants of the parents that it revives, a generation at a time.
///
/// The retry stands even if a child's cannot be made, as when the server steps down in between. The parent's join
/// then fails as it did before, and the next retry takes up the children that are left.
async fn with_children(
    scope: &Scope,
    (vouched, retry): (Vouched, Question<()>),
    parents: Vec<TaskId>,
) -> Result<(), Refusal> {
    if parents.is_empty() {
        return scope.ask_naming(vouched, retry).await;
    }
    let scope = scope.clone();
    // It goes on if the caller hangs up.
    to_its_end(async move {
        let mut revival = scope.revivals().begin(parents);
        scope.ask_naming(vouched, retry).await?;
        while !revival.parents().is_empty() {
            let mut children = Vec::new();
            for &parent in revival.parents() {
                match fallen_children(&scope, parent).await {
                    Ok(found) => children.extend(found),
                    Err(refusal) => tracing::warn!(%parent, %refusal, "cannot retry a task's children"),
                }
            }
            let next = scope.revivals().begin(parents_among(&children));
            retry_all(&scope, children).await;
            revival = next;
        }
        Ok(())
    })
    .await
}

/// It is no failure if someone else has retried it.
async fn retry_child(scope: &Scope, id: TaskId) -> Result<(), Refusal> {
    let Err(refusal) = scope.ask(question::retry(id)).await else { return Ok(()) };
    let has_fallen = |state| matches!(state, TaskState::Failed | TaskState::Cancelled);
    let stays = refusal.code != code::CONFLICT || has_fallen(scope.task_progress(id).await?.progress.state);
    if stays { Err(refusal) } else { Ok(()) }
}

async fn retry_all(scope: &Scope, children: Vec<Fallen>) {
    let retries = stream::iter(children).map(|child| retry_child(scope, child.id));
    let (mut retries, mut refused, mut last) = (retries.buffered(RETRIES_AT_ONCE), 0, None);
    while let Some(retried) = retries.next().await {
        if let Err(refusal) = retried {
            (refused, last) = (refused + 1, Some(refusal));
        }
    }
    if let Some(refusal) = last {
        tracing::warn!(count = refused, %refusal, "cannot retry some children of a task");
    }
}

/// Oldest first, and without those whose names the parent has forgotten, since it will spawn others for them.
async fn fallen_children(scope: &Scope, parent: TaskId) -> Result<Vec<Fallen>, Refusal> {
    // Its own retry may have been refused.
    if scope.task_progress(parent).await?.progress.state.is_final() {
        return Ok(Vec::new());
    }
    let mut children = fallen(scope, TaskFilter { parent: Some(parent), ..TaskFilter::default() }).await?;
    let (mut named, mut next) = (HashSet::default(), Some(0).filter(|_| !children.is_empty()));
    while let Some(after) = next {
        let page = saved_heads(scope, parent, Stretch::new(after, SAVED_NAMES as usize)).await?;
        named.extend(page.items.iter().filter_map(|saved| saved.child));
        next = page.next;
    }
    children.retain(|child| named.contains(&child.id));
    children.sort_unstable_by_key(|child| child.id.seq());
    Ok(children)
}

/// Those that a filter finds.
async fn fallen(scope: &Scope, filter: TaskFilter) -> Result<Vec<Fallen>, Refusal> {
    let (mut fallen, mut before) = (Vec::new(), None);
    loop {
        let states = vec![TaskState::Failed, TaskState::Cancelled];
        let filter = TaskFilter { states, before, limit: TASKS_PER_READ, ..filter.clone() };
        let found = scope.scan(async move |store| store.tasks(filter).await).await?;
        for task in found.items {
            fallen.push(Fallen { id: task.record.id, has_children: task.progress.course.has_children });
        }
        before = found.next;
        if before.is_none() {
            return Ok(fallen);
        }
    }
}
