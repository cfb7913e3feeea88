//! Unfinished work that an embedded run finds in its store, none of which its worker may take by accident.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_client::{
    Client, Error, Job, JobId, JobQuery, JobState, Task, TaskQuery, TaskState, WorkerState,
};

use super::local::{self, LocalWorker, Queues};
use super::marks::EMBEDDED;
use super::{Run, progress};
use crate::embedded::Store;
use crate::exit::Failure;
use crate::id::Id;
use crate::pages::{self, PAGE};
use crate::terminal::{note, text};
use crate::work::Work;

/// The queue of a run that must keep apart from tasks that were submitted to a server.
const OWN_QUEUE: &str = "leasehold-run";
/// For a worker that is to take nothing.
const EMPTY_QUEUE: &str = "leasehold-run-idle";
const LOOK: Duration = Duration::from_millis(10);

/// Winds up what killed runs have left, and gives queues that hold this run's work and no other.
pub async fn clear_the_way(
    run: &Run,
    store: Store,
    work: Option<&mut Work>,
    resumed: Option<&Job>,
    Survey { abandoned, foreign }: Survey,
) -> Result<Queues, Failure> {
    let client = &run.client;
    let mut unsettled: Vec<_> = resumed.iter().filter(|job| !job.is_final()).map(|job| job.id).collect();
    for &id in &abandoned {
        note(format_args!("Cancelling {id}, which an earlier run left unfinished."));
        match id {
            Id::Task(id) => drop(client.cancel(id).await?),
            Id::Job(id) => unsettled.push(client.cancel_job(id).await?.id),
        }
    }
    if !unsettled.is_empty() {
        close_old_attempts(client, store).await?;
    }
    // An old cleanup must not undo what this run is doing, so it goes first. But if it shares its queue
    // with a server's tasks, it is left for that server too.
    for job in unsettled {
        let Some(cleanup) = newest_task(client, job).await? else { continue };
        let due = cleanup.name.as_deref() == Some("cleanup") && !cleanup.is_final();
        if due && (foreign == 0 || cleanup.queue == OWN_QUEUE) {
            note(format_args!("Running the cleanup of {job} first."));
            let worker = LocalWorker::start(client, store, [cleanup.queue].into(), None).await?;
            let job = client.job(job).await?;
            tokio::select! {
                job = progress::watch(run, job) => job?,
                failure = worker.failed() => return Err(failure),
            };
            worker.stop().await?;
        }
    }
    choose_queues(client, store, work, resumed, foreign).await
}

pub struct Survey {
    /// What embedded runs were killed in the middle of, apart from the job that is being resumed.
    abandoned: Vec<Id>,
    /// How many unfinished tasks were submitted to a server.
    pub foreign: u64,
}

/// Looks at the start of each list. What it misses counts as foreign, and so is left alone.
pub async fn survey(client: &Client, store: Store, resumed: Option<&Job>) -> Result<Survey, Error> {
    let unfinished = client.stats().await?.tasks.unfinished();
    // A server has taken over whatever was there when it started, and its workers may be running that.
    let served = store.server_started_at();
    let is_abandoned = |meta: &BTreeMap<String, String>, submitted_at| {
        meta.contains_key(EMBEDDED) && Some(submitted_at) > served
    };
    let mut ours = 0;
    let mut abandoned = Vec::new();
    for job in pages::jobs(client, JobQuery::default().state(JobState::Running), PAGE).await?.items {
        if resumed.is_some_and(|resumed| resumed.id == job.id) {
            ours += job.counts.unfinished();
        } else if is_abandoned(&job.meta, job.submitted_at) {
            ours += job.counts.unfinished();
            abandoned.push(Id::Job(job.id));
        }
    }
    for state in [TaskState::Running, TaskState::Ready, TaskState::Waiting] {
        if ours >= unfinished {
            break;
        }
        let tasks = pages::tasks(client, TaskQuery::default().state(state), PAGE).await?.items;
        for task in tasks.iter().filter(|task| is_abandoned(&task.spec.meta, task.submitted_at)) {
            ours += 1;
            abandoned.push(Id::Task(task.id));
        }
    }
    Ok(Survey { abandoned, foreign: unfinished.saturating_sub(ours) })
}

/// Lets a killed run's worker return, with no work on offer, to say how its attempts ended.
async fn close_old_attempts(client: &Client, store: Store) -> Result<(), Failure> {
    let worker = LocalWorker::start(client, store, [EMPTY_QUEUE.into()].into(), None).await?;
    loop {
        let listed = client.workers().await?.into_iter().find(|listed| listed.id == worker.id);
        if listed.is_some_and(|listed| listed.state == WorkerState::Connected && listed.running == 0) {
            return worker.stop().await;
        }
        if let Ok(failure) = tokio::time::timeout(LOOK, worker.failed()).await {
            return Err(failure);
        }
    }
}

/// A job's cleanup is made when its time comes, so it is the newest.
async fn newest_task(client: &Client, job: JobId) -> Result<Option<Task>, Error> {
    Ok(pages::tasks(client, TaskQuery::default().job(job), 1).await?.items.pop())
}

async fn choose_queues(
    client: &Client,
    store: Store,
    work: Option<&mut Work>,
    resumed: Option<&Job>,
    foreign: u64,
) -> Result<Queues, Failure> {
    // A job keeps its queues when it is resumed.
    let apart = match resumed {
        Some(job) => newest_task(client, job.id).await?.is_some_and(|task| task.queue == OWN_QUEUE),
        None => foreign > 0,
    };
    let queues = match (work, resumed) {
        (Some(work), _) => {
            if apart {
                local::specs(work).for_each(|spec| spec.queue = Some(OWN_QUEUE.into()));
            }
            local::queues(work)
        }
        (None, Some(job)) => client.job_steps(job.id).await?.into_iter().map(|step| step.queue).collect(),
        (None, None) => [EMPTY_QUEUE.into()].into(),
    };
    if foreign == 0 {
        return Ok(queues);
    }
    let tasks = text::plural(foreign, "unfinished task");
    if let Some(job) = resumed {
        let served = client.queues().await?.into_iter().filter(|queue| queues.contains(&queue.name));
        if served.map(|queue| queue.counts.unfinished()).sum::<u64>()
            > client.job(job.id).await?.counts.unfinished()
        {
            return Err(Failure::failed(format!(
                "{store} has {tasks} of `leasehold server`, which resuming {} here would run too\n\
                 Start `leasehold server` and `leasehold worker`, then resume again.",
                job.id
            )));
        }
    }
    let queue = if apart { format!("; this run uses the queue {OWN_QUEUE}") } else { String::new() };
    note(format_args!("Leaving {tasks} for `leasehold server`{queue}."));
    Ok(queues)
}
