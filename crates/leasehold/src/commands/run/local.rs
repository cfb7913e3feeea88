//! The server and the worker that a run brings with it when there is no other.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leasehold_client::internal::Folder;
use leasehold_client::{Client, Control, Task, TaskSpec, Worker, WorkerBuilder};
use tokio::sync::SetOnce;

use super::history::{self, Leftovers, Start};
use super::{Run, progress};
use crate::command_worker::{Abilities, CommandWorker};
use crate::connection::PATIENCE;
use crate::embedded::{RunServer, STORE};
use crate::exit::Failure;
use crate::id::Id;
use crate::job_tasks;
use crate::terminal::{note, text};
use crate::work::Work;

/// The queue of a run that must keep apart from tasks that were submitted to a server.
const OWN_QUEUE: &str = "leasehold-run";

type Queues = BTreeSet<String>;

pub struct Local {
    pub client: Client,
    server: RunServer,
    worker: SetOnce<LocalWorker>,
}

impl Local {
    /// Starts the server alone. Nothing runs until there is a worker.
    pub async fn serve(work: &mut Work) -> Result<Self, Failure> {
        anchor_workdirs(work)?;
        let server = RunServer::start().await?;
        note(format_args!("No server is running, so this run serves {STORE} itself, with one worker."));
        let client = Client::builder(server.server.url()).retry_for(PATIENCE).build()?;
        Ok(Self { client, server, worker: SetOnce::new() })
    }

    pub fn url(&self) -> String {
        self.server.server.url().to_owned()
    }

    /// Winds up what killed runs have left, and gives queues that hold this run's work and no other.
    pub async fn clear_the_way(
        &self,
        run: &Run,
        work: &mut Work,
        start: &Start,
        slots: Option<u32>,
    ) -> Result<Queues, Failure> {
        let Leftovers { abandoned, foreign } = history::leftovers(&self.client, start.resumed()).await?;
        if foreign > 0 {
            let tasks = text::plural(foreign, "unfinished task");
            note(format_args!(
                "Leaving {tasks} for `leasehold server`; this run uses the queue {OWN_QUEUE}."
            ));
            specs(work).for_each(|spec| spec.queue = Some(OWN_QUEUE.into()));
        }
        let mut cleanups = Vec::new();
        for id in abandoned {
            note(format_args!("Cancelling {id}, which an earlier run left unfinished."));
            let job = match id {
                Id::Task(task) => {
                    self.client.cancel(task).await?;
                    continue;
                }
                Id::Job(job) => self.client.cancel_job(job).await?,
            };
            let mut needed = Queues::new();
            let unfinished = |task: Task| (!task.state.is_final()).then_some(task.queue);
            job_tasks::visit(&self.client, job.id, |task| needed.extend(unfinished(task))).await?;
            // A cleanup that shares its queue with a server's tasks is left for that server too.
            if !needed.is_empty() && (foreign == 0 || needed.iter().all(|queue| queue == OWN_QUEUE)) {
                cleanups.push((job, needed));
            }
        }
        // An old cleanup must not undo what the new job is doing, so it goes first.
        for (job, queues) in cleanups {
            note(format_args!("Running the cleanup of {}.", job.id));
            let worker = LocalWorker::start(&self.client, queues, slots).await?;
            tokio::select! {
                job = progress::watch(run, job) => job?,
                failure = worker.failed() => return Err(failure),
            };
            worker.stop().await?;
        }
        Ok(queues(work))
    }

    pub async fn start_worker(&self, queues: Queues, slots: Option<u32>) -> Result<(), Failure> {
        let _ = self.worker.set(LocalWorker::start(&self.client, queues, slots).await?);
        Ok(())
    }

    /// Ends only if the server or the worker has had to stop.
    pub async fn failed(&self) -> Failure {
        tokio::select! {
            cause = self.server.server.failed() => Failure::failed(cause),
            failure = async { self.worker.wait().await.failed().await } => failure,
        }
    }

    pub async fn shutdown(self) -> Result<(), Failure> {
        if let Some(worker) = self.worker.into_inner() {
            worker.stop().await?;
        }
        self.server.server.shutdown().await;
        Ok(())
    }
}

struct LocalWorker {
    control: Control,
    ended: Arc<SetOnce<Result<(), Failure>>>,
}

impl LocalWorker {
    async fn start(client: &Client, queues: Queues, slots: Option<u32>) -> Result<Self, Failure> {
        let builder = queues.into_iter().fold(Worker::builder(client), WorkerBuilder::queue);
        let builder = slots.into_iter().fold(builder, WorkerBuilder::slots);
        // Always the same folder, so that it delivers the results and frees the leases of a killed run.
        let folder = Folder::open(Path::new(STORE).join("worker"))?;
        let abilities = Abilities { commands: true, handlers: Vec::new() };
        let worker = CommandWorker::start(builder, folder, abilities, None).await?;
        let this = Self { control: worker.control(), ended: Default::default() };
        let ended = this.ended.clone();
        tokio::spawn(async move { ended.set(worker.run(Worker::run).await).is_ok() });
        Ok(this)
    }

    async fn failed(&self) -> Failure {
        self.ended.wait().await.clone().err().unwrap_or_else(|| Failure::failed("the worker has stopped"))
    }

    async fn stop(self) -> Result<(), Failure> {
        self.control.stop();
        self.ended.wait().await.clone()
    }
}

/// Every part of the work that holds a task's fields. The first is the one that the others fall back on.
fn specs(work: &mut Work) -> Box<dyn Iterator<Item = &mut TaskSpec> + '_> {
    match work {
        Work::Task(task) => Box::new([&mut **task].into_iter()),
        Work::Job { job, .. } => {
            let steps = job.tasks.iter_mut().map(|(_, step)| &mut step.task);
            Box::new(
                [&mut job.defaults].into_iter().chain(steps).chain(&mut job.commit).chain(&mut job.cleanup),
            )
        }
    }
}

fn queues(work: &mut Work) -> Queues {
    let mut specs = specs(work);
    let fallback = specs.next().map(|spec| spec.queue_or_default().to_owned());
    specs.filter_map(|spec| spec.queue.clone()).chain(fallback).collect()
}

/// Makes commands run in the job file's folder, or relative to it.
fn anchor_workdirs(work: &mut Work) -> Result<(), Failure> {
    let folder = match work {
        Work::Job { file, .. } if file.is_file() && file.as_path() != "/dev/stdin" => file.parent(),
        _ => None,
    };
    let folder = absolute(&Path::new(".").join(folder.unwrap_or(Path::new(""))))?;
    for (position, spec) in specs(work).enumerate() {
        spec.workdir = match spec.workdir.take() {
            Some(workdir) => Some(Path::new(&folder).join(workdir).to_string_lossy().into_owned()),
            None => (position == 0).then(|| folder.clone()),
        };
    }
    Ok(())
}

pub fn absolute(path: &Path) -> Result<String, Failure> {
    let unusable = |cause: &dyn Display| Failure::usage(format!("cannot run in {path:?}: {cause}"));
    let path: PathBuf = std::path::absolute(path).map_err(|error| unusable(&error))?.components().collect();
    path.into_os_string().into_string().map_err(|_| unusable(&"its path is not UTF-8"))
}
