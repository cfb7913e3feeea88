//! A worker together with the keeper that runs its commands.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use leasehold_client::internal::Folder;
use leasehold_client::{Control, Worker, WorkerBuilder, WorkerError};
use leasehold_runner::{Confinement, HostCommand, Hosts, Identity, Runner};

use crate::connection::Connection;
use crate::exit::Failure;
use crate::upgrade::{Inheritance, Running, Upgrades};

/// The cache of a worker whose server is on the same disk, where it would only hold each blob twice.
pub const LOCAL_CACHE_BYTES: u64 = 64 << 20;

/// What a worker runs as processes. By default, any command.
#[derive(Default)]
pub struct Repertoire {
    /// With one, it runs no task's own command, and tasks have little say about its handlers.
    pub confinement: Option<Confinement>,
    /// Kinds, each with its shell command.
    pub handlers: Vec<(String, String)>,
    pub hosts: Option<HostCommand>,
    /// Whether it serves the queues that its hosts name.
    pub follows_hosts: bool,
    pub enforces_memory: bool,
    /// A bound on every command's `stop_grace`.
    pub longest_grace: Option<std::time::Duration>,
    /// What the worker's last build was running.
    pub inheritance: Option<Inheritance>,
}

pub struct CommandWorker {
    worker: Worker,
    runner: Runner,
    hosts: Option<Hosts>,
    upgrades: Option<Upgrades>,
}

impl CommandWorker {
    /// Returns once nothing of the folder's earlier workers is running. If this process dies, its keeper
    /// says so to `report_to`, which is `None` where the server would have died with it.
    pub async fn start(
        mut builder: WorkerBuilder,
        folder: Folder,
        repertoire: Repertoire,
        report_to: Option<&Connection>,
    ) -> Result<Self, Failure> {
        let contact = report_to.map(serde_json::to_string).transpose().map_err(Failure::failed)?;
        let identity = Identity { worker: folder.id(), incarnation: folder.incarnation(), contact };
        let (heritage, handover) = repertoire.inheritance.map(|it| (it.runner, it.worker)).unzip();
        builder = builder.prepare()?;
        let mut runner = Runner::start(folder.path(), identity, heritage).await.map_err(Failure::failed)?;
        runner.bound_grace(repertoire.longest_grace);
        if repertoire.enforces_memory {
            runner.enforce_memory();
        }
        builder =
            handover.into_iter().fold(builder, |builder, it| builder.take_over(it, Arc::new(runner.heirs())));
        let hosts = match repertoire.hosts {
            Some(command) => runner.hosts(command).await.map(Some),
            None => Ok(None),
        };
        let hosts = match hosts {
            Ok(hosts) => hosts,
            Err(problem) => return leave(runner, None).await.and(Err(Failure::failed(problem))),
        };
        let confinement = repertoire.confinement.map(Arc::new);
        if confinement.is_none() {
            builder = builder.commands(Arc::new(runner.commands()));
        }
        for (kind, script) in repertoire.handlers {
            builder = builder.executor(kind, Arc::new(runner.handler(script, confinement.clone())));
        }
        if let Some(hosts) = &hosts {
            let (offer, executor) = (hosts.offer(), Arc::new(hosts.executor()));
            builder = offer
                .kinds
                .into_iter()
                .fold(builder, |builder, kind| builder.executor(kind, executor.clone()));
            let queues = offer.queues.into_iter().filter(|_| repertoire.follows_hosts);
            builder = queues.fold(builder, WorkerBuilder::queue);
        }
        let problem = hosts.as_ref().map_or_else(|| runner.problem(), Hosts::problem);
        match builder.folder(folder).problem(problem).build() {
            Ok(worker) => Ok(Self { worker, runner, hosts, upgrades: None }),
            Err(error) => leave(runner, hosts).await.and(Err(error.into())),
        }
    }

    pub fn control(&self) -> Control {
        self.worker.control()
    }

    /// Has it become its next build at each SIGHUP.
    pub fn with_upgrades(self, upgrades: Upgrades) -> Self {
        Self { upgrades: Some(upgrades), ..self }
    }

    /// Works until `work` ends, which is [`Worker::run`] or [`Worker::run_until_signal`], and until the keeper
    /// has exited.
    pub async fn run<F>(self, work: impl FnOnce(Worker) -> F) -> Result<(), Failure>
    where
        F: Future<Output = Result<(), WorkerError>>,
    {
        let (control, upgrader) = (self.control(), self.worker.upgrader());
        let running =
            Running { control: &control, upgrader, runner: &self.runner, hosts: self.hosts.as_ref() };
        let mut working = std::pin::pin!(work(self.worker));
        // `work` goes first, so that it catches its signals before those that an upgrade has held back are let through.
        let ended = tokio::select! {
            biased;
            ended = &mut working => ended,
            never = async {
                control.draining().await;
                self.runner.note_drain();
                std::future::pending::<std::convert::Infallible>().await
            } => match never {},
            Some(never) = OptionFuture::from(self.upgrades.map(|it| it.serve(running))) => match never {},
            () = self.runner.broken() => {
                control.stop();
                working.await
            }
        };
        leave(self.runner, self.hosts).await?;
        Ok(ended?)
    }
}

async fn leave(runner: Runner, hosts: Option<Hosts>) -> Result<(), Failure> {
    if let Some(hosts) = hosts {
        hosts.leave().await;
    }
    runner.leave().await.map_err(Failure::failed)
}

impl From<WorkerError> for Failure {
    fn from(error: WorkerError) -> Self {
        match error {
            WorkerError::Invalid(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}
