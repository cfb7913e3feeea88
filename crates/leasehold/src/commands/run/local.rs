//! The server and the worker that a run brings with it when there is no other.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leasehold_client::internal::Folder;
use leasehold_client::{Client, Control, TaskSpec, Worker, WorkerBuilder, WorkerId};
use leasehold_record::plan::Plan;
use tokio::sync::SetOnce;

use crate::command_worker::{CommandWorker, LOCAL_CACHE_BYTES, Repertoire};
use crate::connection::PATIENCE;
use crate::embedded::{RunServer, Store};
use crate::exit::Failure;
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
        let folder = work.map(anchor_workdirs).transpose()?.flatten();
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
        Ok(Self { client: crate::traces::join(&client), server, worker: SetOnce::new() })
    }

    pub fn url(&self) -> String {
        self.server.server.url().to_owned()
    }

    pub async fn start_worker(&self, queues: Queues, equipment: Equipment) -> Result<(), Failure> {
        let _ =
            self.worker.set(LocalWorker::start(&self.client, self.server.store, queues, equipment).await?);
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

/// What the worker of a run with no server has.
#[derive(Clone, Default, clap::Args)]
pub struct Equipment {
    /// With no server: how many tasks to run at once [default: the number of cores]
    #[arg(long, env = "LEASEHOLD_SLOTS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// With no server: a folder with a file for each secret that tasks ask for
    #[arg(long, env = "LEASEHOLD_SECRETS", value_name = "DIR", value_parser = crate::settings::path)]
    secrets: Option<std::path::PathBuf>,
}

impl Equipment {
    /// No other worker will come, so a task that asks for a secret which this one lacks would wait for ever.
    pub fn check(&self, work: &mut Work) -> Result<(), Failure> {
        let names = Vec::from_iter(work.specs().flat_map(|spec| spec.secrets.clone()));
        let has = |name: &&String| self.secrets.as_ref().is_some_and(|folder| folder.join(name).is_file());
        let Some(name) = names.iter().find(|name| !has(name)) else { return Ok(()) };
        Err(Failure::failed(match &self.secrets {
            Some(folder) => format!("a task needs the secret {name}: add the file {:?}", folder.join(name)),
            None => {
                format!("a task needs the secret {name}: give --secrets a folder with a file of that name")
            }
        }))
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
        equipment: Equipment,
    ) -> Result<Self, Failure> {
        let builder = queues
            .into_iter()
            .fold(Worker::builder(client).work_apart().cache_size(LOCAL_CACHE_BYTES), WorkerBuilder::queue);
        let builder = equipment.slots.into_iter().fold(builder, WorkerBuilder::slots);
        let builder = equipment.secrets.into_iter().fold(builder, WorkerBuilder::secrets);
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

pub fn queues(work: &mut Work) -> Queues {
    let mut specs = work.specs();
    let fallback = specs.next().map(|spec| spec.queue_or_default().to_owned());
    specs.filter_map(|spec| spec.queue.clone()).chain(fallback).collect()
}

/// Makes commands run in the job file's folder, or relative to it, unless they get a fresh one. Returns where those run
/// that name no folder, if that holds for all.
fn anchor_workdirs(work: &mut Work) -> Result<Option<String>, Failure> {
    let folder = absolute(&work.folder())?;
    let anchor = |workdir: Option<String>| match workdir {
        Some(workdir) => Some(Path::new(&folder).join(workdir).to_string_lossy().into_owned()),
        None => Some(folder.clone()),
    };
    // Without a queue of its own it has that of the work, which this run's worker serves.
    work.for_each_on_failure(|spec| (spec.workdir, spec.queue) = (anchor(spec.workdir.take()), None));
    if !work.specs().any(|spec| spec.has_folder()) {
        for (_, spec) in
            work.specs().enumerate().filter(|(position, spec)| *position == 0 || spec.workdir.is_some())
        {
            spec.workdir = anchor(spec.workdir.take());
        }
        return Ok(work.specs().next().and_then(|spec| spec.workdir.clone()));
    }
    // The plan knows which tasks inherit files. A job that has none is refused later.
    if let Work::Job { job, .. } = work
        && let Ok(plan) = Plan::of(job)
        && !plan.defaults.has_folder()
    {
        let is_plain = |own: &&TaskSpec| !own.has_folder() && own.receive.is_none();
        let plain = BTreeSet::from_iter(plan.specs().filter(is_plain).filter_map(|own| own.name.as_deref()));
        let steps = job.tasks.iter_mut().map(|(name, step)| (name.as_str(), &mut step.task));
        let hooks = (job.commit.iter_mut().map(|it| ("commit", it)))
            .chain(job.cleanup.iter_mut().map(|it| ("cleanup", it)));
        for (_, spec) in steps.chain(hooks).filter(|(name, _)| plain.contains(name)) {
            spec.workdir = anchor(spec.workdir.take().or_else(|| job.defaults.workdir.clone()));
        }
    }
    Ok(None)
}

pub fn absolute(path: &Path) -> Result<String, Failure> {
    let unusable = |cause: &dyn Display| Failure::usage(format!("cannot run in {path:?}: {cause}"));
    let path: PathBuf = std::path::absolute(path).map_err(|error| unusable(&error))?.components().collect();
    path.into_os_string().into_string().map_err(|_| unusable(&"its path is not UTF-8"))
}
