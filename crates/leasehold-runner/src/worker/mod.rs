//! The part of the runner that lives in the worker's own process.

mod attempt;
mod calls;
mod capture;
mod confinement;
mod description;
mod fitness;
mod hosts;
mod invocation;
mod reapers;
mod session;
mod socket;
mod starting;
mod supervisor;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leasehold_client::internal::Executor;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinHandle;

use self::attempt::Commands;
pub use self::confinement::{AllowedVariable, Confinement};
use self::fitness::Fitness;
pub use self::hosts::{HostCommand, Hosts, Offer};
use self::reapers::Reapers;
use self::socket::Socket;
use self::supervisor::{Request, Supervisor};
use crate::mark::Mark;
use crate::own_program::OwnProgram;
use crate::protocol::Identity;

/// Attempts that need a new reaper wait their turn once this many are ahead.
const REQUESTS: usize = 16;

/// The worker has no keeper, and so can run no commands.
#[derive(Debug, thiserror::Error)]
#[error("cannot start the worker's keeper in {}: {cause}", dir.display())]
pub struct Error {
    dir: PathBuf,
    cause: io::Error,
}

/// A worker's means of running commands. Dropping it without [`leave`](Self::leave) counts as the worker's
/// death: the keeper kills the commands and reports it.
pub struct Runner {
    commands: Commands,
    restorer: JoinHandle<()>,
    requests: mpsc::Sender<Request>,
    supervisor: JoinHandle<Result<(), Error>>,
}

impl Runner {
    /// Starts the keeper, and returns once nothing of the worker's earlier incarnations is running. The
    /// caller must have locked `dir`.
    pub async fn start(dir: &Path, identity: Identity) -> Result<Self, Error> {
        let error = |cause| Error { dir: dir.to_owned(), cause };
        let dir = dir.canonicalize().map_err(error)?;
        let mark = Mark::of_worker(identity.worker, &dir).map_err(error)?;
        let socket = Arc::new(Socket::open().map_err(error)?);
        let (requests, inbox) = mpsc::channel(REQUESTS);
        let stalled = Arc::new(Notify::new());
        let reapers = Arc::new(Reapers::new(mark, requests.clone(), stalled.clone()));
        let supervisor = Supervisor { dir, identity, mark, stalled };
        let keeper = supervisor.start_keeper(true).await?;
        // The last keeper has removed its own link by now.
        let own_program = OwnProgram::provide(&supervisor.dir);
        let fitness = Fitness::default();
        let restorer = tokio::spawn(fitness.clone().restore(reapers.clone()));
        Ok(Self {
            commands: Commands { reapers, fitness, socket, own_program, script: None, confinement: None },
            restorer,
            requests,
            supervisor: tokio::spawn(supervisor.run(keeper, inbox)),
        })
    }

    /// Runs each task's own command.
    pub fn commands(&self) -> impl Executor + use<> {
        self.commands.clone()
    }

    /// Runs one shell command for every task, whatever its kind. Without a `confinement`, a task chooses the
    /// command's folder and variables.
    pub fn handler(&self, script: String, confinement: Option<Arc<Confinement>>) -> impl Executor + use<> {
        Commands { script: Some(script), confinement, ..self.commands.clone() }
    }

    /// Starts the hosts, and returns once all are ready. The error says why one could not start.
    pub async fn hosts(&self, command: HostCommand) -> Result<Hosts, String> {
        Hosts::start(command, self.commands.reapers.clone(), self.problem()).await
    }

    /// Why commands cannot start, while they cannot. The runner finds out by itself when that is over.
    pub fn problem(&self) -> watch::Receiver<Option<String>> {
        self.commands.fitness.problem()
    }

    /// Ends if the keeper has died and no other can be started. [`leave`](Self::leave) then gives the cause.
    pub async fn broken(&self) {
        self.requests.closed().await;
    }

    /// Tells the keeper that the worker is exiting in good order, and waits until it has exited.
    pub async fn leave(mut self) -> Result<(), Error> {
        self.restorer.abort();
        let _ = self.requests.send(Request::Leave).await;
        (&mut self.supervisor).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.restorer.abort();
        self.supervisor.abort();
    }
}
