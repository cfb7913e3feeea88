//! Unfinished work that an embedded run finds in its store, none of which its worker may take by accident.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use leasehold_client::{
    Client, Error, JobId, JobQuery, JobState, Task, TaskId, TaskQuery, TaskState, Timestamp, WorkerState,
    code,
};

use super::attendant::Attendant;
use super::history::Earlier;
use super::local::{self, Equipment, LocalWorker, Queues};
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
    equipment: &Equipment,
    work: Option<&mut Work>,
    resumed: Option<&Earlier>,
    Survey { abandoned, orphans, resumed_tasks, foreign }: Survey,
) -> Result<Queues, Failure> {
    let client = &run.client;
    let (mut unsettled, was_killed) = match resumed {
        Some(Earlier::Job(job)) if !job.is_final() => (vec![job.id], true),
        _ => (Vec::new(), resumed_tasks > 0),
    };
    for &id in &abandoned {
        note(format_args!("Cancelling {id}, which an earlier run left unfinished."));
        match id {
            Id::Task(id) => drop(client.cancel(id).await?),
            Id::Job(id) => unsettled.push(client.cancel_job(id).await?.id),
        }
    }
    for child in orphans {
        client.cancel(child).await?;
    }
    if was_killed || !unsettled.is_empty() {
        close_old_attempts(client, store).await?;
    }
    // An old cleanup must not undo what this run is doing, so it goes first. But if it shares its queue
    // with a server's tasks, it is left for that server too.
    for job in unsettled {
        let Some(cleanup) = newest_task(client, job).await? else { continue };
        let due = cleanup.name.as_deref() == Some("cleanup") && !cleanup.is_final();
        if due && (foreign == 0 || cleanup.queue == OWN_QUEUE) {
            note(format_args!("Running the cleanup of {job} first."));
            let worker = LocalWorker::start(client, store, [cleanup.queue].into(), equipment.clone()).await?;
            let job = client.job(job).await?;
            let mut attendant = Attendant::new(run, Id::Job(job.id));
            tokio::select! {
                job = attendant.during(progress::watch(run, job)) => job?,
                failure = worker.failed() => return Err(failure),
            };
            worker.stop().await?;
        }
    }
    choose_queues(client, store, work, resumed, resumed_tasks, foreign).await
}

#[derive(Default)]
pub struct Survey {
    /// What embedded runs were killed in the middle of, apart from what is being resumed.
    abandoned: Vec<Id>,
    /// The unfinished children of such runs. A cancel would not reach those whose parent has succeeded.
    orphans: Vec<TaskId>,
    /// How many unfinished tasks outside a job belong to what is being resumed.
    resumed_tasks: u64,
    /// How many unfinished tasks were submitted to a server.
    pub foreign: u64,
}

/// Whose some unfinished work is.
#[derive(Clone, Copy)]
enum Owner {
    Resumed,
    KilledRun,
    Server,
}

struct Owners<'a> {
    client: &'a Client,
    resumed: Option<Id>,
    /// A server has taken over whatever was there when it started, and its workers may be running that.
    served: Option<Timestamp>,
    of_parents: HashMap<TaskId, Owner>,
}

impl Owners<'_> {
    fn of(&self, id: Id, meta: &BTreeMap<String, String>, submitted_at: Timestamp) -> Owner {
        if self.resumed == Some(id) {
            Owner::Resumed
        } else if meta.contains_key(EMBEDDED) && Some(submitted_at) > self.served {
            Owner::KilledRun
        } else {
            Owner::Server
        }
    }

    /// Children belong to whoever has their first ancestor, or its job.
    async fn of_children(&mut self, parent: TaskId) -> Result<Owner, Error> {
        if let Some(&owner) = self.of_parents.get(&parent) {
            return Ok(owner);
        }
        let owner = match self.of_first_ancestor(parent).await {
            Err(error) if error.code() == Some(code::NOT_FOUND) => Owner::Server,
            owner => owner?,
        };
        self.of_parents.insert(parent, owner);
        Ok(owner)
    }

    async fn of_first_ancestor(&self, id: TaskId) -> Result<Owner, Error> {
        let mut task = self.client.task(id).await?;
        while let Some(parent) = task.parent {
            task = self.client.task(parent).await?;
        }
        let Some(job) = task.job else {
            return Ok(self.of(Id::Task(task.id), &task.spec.meta, task.submitted_at));
        };
        let job = self.client.job(job).await?;
        Ok(self.of(Id::Job(job.id), &job.meta, job.submitted_at))
    }
}

/// What it misses of a long list counts as foreign, and so is left alone.
pub async fn survey(client: &Client, store: Store, resumed: Option<&Earlier>) -> Result<Survey, Error> {
    let unfinished = client.stats().await?.tasks.unfinished();
    let (resumed, served) = (resumed.map(Earlier::id), store.server_started_at());
    let mut owners = Owners { client, resumed, served, of_parents: HashMap::new() };
    let (mut survey, mut ours) = (Survey::default(), 0);
    for job in pages::jobs(client, JobQuery::default().state(JobState::Running), PAGE).await?.items {
        match owners.of(Id::Job(job.id), &job.meta, job.submitted_at) {
            Owner::Server => continue,
            Owner::KilledRun => survey.abandoned.push(Id::Job(job.id)),
            Owner::Resumed => {}
        }
        ours += job.counts.unfinished();
    }
    // A run may leave any number of children, so the lists are read to their ends, unless a server has a backlog here.
    let most = if served.is_some() { PAGE } else { u32::MAX };
    for state in [TaskState::Running, TaskState::Ready, TaskState::Waiting] {
        if ours >= unfinished {
            break;
        }
        let tasks = pages::tasks(client, TaskQuery::default().state(state), most).await?.items;
        for task in tasks.iter().filter(|task| task.job.is_none()) {
            let owner = match task.parent {
                Some(parent) => owners.of_children(parent).await?,
                None => owners.of(Id::Task(task.id), &task.spec.meta, task.submitted_at),
            };
            match owner {
                Owner::Server => continue,
                Owner::KilledRun if task.parent.is_some() => survey.orphans.push(task.id),
                Owner::KilledRun => survey.abandoned.push(Id::Task(task.id)),
                Owner::Resumed => survey.resumed_tasks += 1,
            }
            ours += 1;
        }
    }
    Ok(Survey { foreign: unfinished.saturating_sub(ours), ..survey })
}

/// Lets a killed run's worker return, with no work on offer, to say how its attempts ended.
async fn close_old_attempts(client: &Client, store: Store) -> Result<(), Failure> {
    let worker = LocalWorker::start(client, store, [EMPTY_QUEUE.into()].into(), Equipment::default()).await?;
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
    resumed: Option<&Earlier>,
    resumed_tasks: u64,
    foreign: u64,
) -> Result<Queues, Failure> {
    // A job keeps its queues when it is resumed.
    let apart = match resumed {
        Some(Earlier::Job(job)) => {
            newest_task(client, job.id).await?.is_some_and(|task| task.queue == OWN_QUEUE)
        }
        Some(Earlier::Task(task)) => task.queue == OWN_QUEUE,
        None => foreign > 0,
    };
    let queues = match (work, resumed) {
        (Some(work), _) => {
            if apart {
                work.specs().for_each(|spec| spec.queue = Some(OWN_QUEUE.into()));
            }
            local::queues(work)
        }
        (None, Some(Earlier::Task(task))) => [task.queue.clone()].into(),
        (None, Some(Earlier::Job(job))) => {
            client.job_steps(job.id).await?.into_iter().map(|step| step.queue).collect()
        }
        (None, None) => [EMPTY_QUEUE.into()].into(),
    };
    if foreign == 0 {
        return Ok(queues);
    }
    let tasks = text::plural(foreign, "unfinished task");
    if let Some(resumed) = resumed.map(Earlier::id) {
        let in_job = match resumed {
            Id::Job(id) => client.job(id).await?.counts.unfinished(),
            Id::Task(_) => 0,
        };
        let served = client.queues().await?.into_iter().filter(|queue| queues.contains(&queue.name));
        if served.map(|queue| queue.counts.unfinished()).sum::<u64>() > in_job + resumed_tasks {
            return Err(Failure::failed(format!(
                "{store} has {tasks} of `leasehold server`, which resuming {resumed} here would run too\n\
                 Start `leasehold server` and `leasehold worker`, then resume again."
            )));
        }
    }
    let queue = if apart { format!("; this run uses the queue {OWN_QUEUE}") } else { String::new() };
    note(format_args!("Leaving {tasks} for `leasehold server`{queue}."));
    Ok(queues)
}
