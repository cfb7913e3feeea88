//! The server and the worker that a run brings with it when there is no other.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leasehold_client::internal::Folder;
use leasehold_client::{Client, Control, TaskSpec, Worker, WorkerBuilder, WorkerId};
use tokio::sync::SetOnce;

use crate::command_worker::{CommandWorker, Repertoire};
use crate::connection::PATIENCE;
use crate::embedded::{RunServer, Store};
use crate::exit::Failure;
use crate::sweep;
use crate::terminal::{note, text};
use crate::work::Work;

pub type Queues = BTreeSet<String>;

pub struct Local {
    pub client: Client,
    server: RunServer,
    worker: SetOnce<LocalWorker>,
}

impl Local {
    /// Starts the server alone. Nothing runs until there is a worker.
    pub async fn serve(store: Store, work: Option<&mut Work>, log_limit: u64) -> Result<Self, Failure> {
        let folder = work.map(anchor_workdirs).transpose()?;
        let server = RunServer::start(store, log_limit).await?;
        let place =
            folder.map(|folder| format!(" Commands run in {}.", text::safe(&folder))).unwrap_or_default();
        note(format_args!("No server is in use, so this run serves {store} itself, with one worker.{place}"));
        Self::around(server)
    }

    /// See [`RunServer::reserve_old_leases`].
    pub async fn reserve_old_leases(self) -> Result<Self, Failure> {
        Self::around(self.server.reserve_old_leases().await?)
    }

    fn around(server: RunServer) -> Result<Self, Failure> {
        let client = Client::builder(server.server.url()).token(&server.token).retry_for(PATIENCE).build()?;
        Ok(Self { client, server, worker: SetOnce::new() })
    }

    pub fn url(&self) -> String {
        self.server.server.url().to_owned()
    }

    pub async fn start_worker(&self, queues: Queues, slots: Option<u32>) -> Result<(), Failure> {
        let _ = self.worker.set(LocalWorker::start(&self.client, self.server.store, queues, slots).await?);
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

pub struct LocalWorker {
    pub id: WorkerId,
    control: Control,
    ended: Arc<SetOnce<Result<(), Failure>>>,
}

impl LocalWorker {
    pub async fn start(
        client: &Client,
        store: Store,
        queues: Queues,
        slots: Option<u32>,
    ) -> Result<Self, Failure> {
        let builder = queues.into_iter().fold(Worker::builder(client), WorkerBuilder::queue);
        let builder = slots.into_iter().fold(builder, WorkerBuilder::slots);
        // Always the same folder, so that it delivers the results and frees the leases of a killed run.
        let folder = Folder::open(store.path("worker"))?;
        let id = folder.id();
        let worker = CommandWorker::start(builder, folder, Repertoire::default(), None).await?;
        let this = Self { id, control: worker.control(), ended: Default::default() };
        let ended = this.ended.clone();
        tokio::spawn(async move { ended.set(worker.run(Worker::run).await).is_ok() });
        Ok(this)
    }

    pub async fn failed(&self) -> Failure {
        self.ended.wait().await.clone().err().unwrap_or_else(|| Failure::failed("the worker has stopped"))
    }

    pub async fn stop(self) -> Result<(), Failure> {
        self.control.stop();
        self.ended.wait().await.clone()
    }
}

/// Every part of the work that holds a task's fields. The first is the one that the others fall back on.
pub fn specs(work: &mut Work) -> Box<dyn Iterator<Item = &mut TaskSpec> + '_> {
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

pub fn queues(work: &mut Work) -> Queues {
    let mut specs = specs(work);
    let fallback = specs.next().map(|spec| spec.queue_or_default().to_owned());
    specs.filter_map(|spec| spec.queue.clone()).chain(fallback).collect()
}

/// Makes commands run in the job file's folder, or relative to it. Returns where those run that name no folder.
fn anchor_workdirs(work: &mut Work) -> Result<String, Failure> {
    let folder = match work {
        Work::Job { job, .. } if sweep::is_spec_of_one(job) => None,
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
    Ok(specs(work).next().and_then(|spec| spec.workdir.clone()).unwrap_or(folder))
}

pub fn absolute(path: &Path) -> Result<String, Failure> {
    let unusable = |cause: &dyn Display| Failure::usage(format!("cannot run in {path:?}: {cause}"));
    let path: PathBuf = std::path::absolute(path).map_err(|error| unusable(&error))?.components().collect();
    path.into_os_string().into_string().map_err(|_| unusable(&"its path is not UTF-8"))
}
