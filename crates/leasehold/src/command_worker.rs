//! A worker together with the keeper that runs its commands.

use std::sync::Arc;

use leasehold_client::internal::Folder;
use leasehold_client::{Control, Worker, WorkerBuilder, WorkerError};
use leasehold_runner::{Confinement, Identity, Runner};

use crate::connection::Connection;
use crate::exit::Failure;

/// What a worker runs as processes. By default, any command.
#[derive(Default)]
pub struct Repertoire {
    /// With one, it runs no task's own command, and tasks have little say about its handlers.
    pub confinement: Option<Confinement>,
    /// Kinds, each with its shell command.
    pub handlers: Vec<(String, String)>,
}

pub struct CommandWorker {
    worker: Worker,
    runner: Runner,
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
        let confinement = repertoire.confinement.map(Arc::new);
        if confinement.is_none() {
            builder = builder.commands(Arc::new(runner.commands()));
        }
        for (kind, script) in repertoire.handlers {
            builder = builder.executor(kind, Arc::new(runner.handler(script, confinement.clone())));
        }
        match builder.folder(folder).problem(runner.problem()).build() {
            Ok(worker) => Ok(Self { worker, runner }),
            Err(error) => {
                runner.leave().await.map_err(Failure::failed)?;
                Err(error.into())
            }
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
        self.runner.leave().await.map_err(Failure::failed)?;
        Ok(ended?)
    }
}

impl From<WorkerError> for Failure {
    fn from(error: WorkerError) -> Self {
        match error {
            WorkerError::Invalid(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}
