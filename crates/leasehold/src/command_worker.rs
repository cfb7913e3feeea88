//! A worker together with the keeper that runs its commands.

use std::sync::Arc;

use leasehold_client::internal::Folder;
use leasehold_client::{Control, Worker, WorkerBuilder, WorkerError};
use leasehold_runner::{Confinement, HostCommand, Hosts, Identity, Runner};

use crate::connection::Connection;
use crate::exit::Failure;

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
}

pub struct CommandWorker {
    worker: Worker,
    runner: Runner,
    hosts: Option<Hosts>,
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
        let runner = Runner::start(folder.path(), identity).await.map_err(Failure::failed)?;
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
            Ok(worker) => Ok(Self { worker, runner, hosts }),
            Err(error) => leave(runner, hosts).await.and(Err(error.into())),
        }
    }

    pub fn control(&self) -> Control {
        self.worker.control()
    }

    /// Works until `work` ends, which is [`Worker::run`] or [`Worker::run_until_signal`], and until the keeper
    /// has exited.
    pub async fn run<F>(self, work: impl FnOnce(Worker) -> F) -> Result<(), Failure>
    where
        F: Future<Output = Result<(), WorkerError>>,
    {
        let control = self.control();
        let mut working = std::pin::pin!(work(self.worker));
        let ended = tokio::select! {
            ended = &mut working => ended,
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
