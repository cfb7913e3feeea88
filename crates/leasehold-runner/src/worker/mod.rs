//! The part of the runner that lives in the worker's own process.

mod attempt;
mod calls;
mod capture;
mod confinement;
mod description;
mod fitness;
mod heritage;
mod hosts;
mod invocation;
mod pause;
mod reapers;
mod session;
mod socket;
mod starting;
mod supervisor;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use leasehold_client::internal::Executor;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::attempt::Commands;
pub use self::confinement::{AllowedVariable, Confinement};
use self::fitness::Fitness;
use self::heritage::{Heir, Heirs};
pub use self::heritage::{Heritage, Standstill};
use self::hosts::Inherited;
#[cfg(feature = "fuzzing")]
pub use self::hosts::fuzzing::fuzz_frames;
pub use self::hosts::{HostCommand, Hosts, Offer};
use self::pause::Pause;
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
    /// The attempts and the hosts of the worker's last build, until they are gone on with.
    heirs: Arc<Mutex<HashMap<leasehold_model::Token, Heir>>>,
    inherited_hosts: Option<Inherited>,
}

impl Runner {
    /// No command gets a longer `stop_grace` than this.
    pub fn bound_grace(&mut self, longest: Option<std::time::Duration>) {
        self.commands.longest_grace = longest;
    }

    /// The worker has begun to drain.
    pub fn note_drain(&self) {
        self.commands.draining.cancel();
    }

    /// Starts the keeper, and returns once nothing of the worker's earlier incarnations is running. The
    /// caller must have locked `dir`. With a `heritage`, all that the worker's last build has started goes on.
    pub async fn start(dir: &Path, identity: Identity, heritage: Option<Heritage>) -> Result<Self, Error> {
        let error = |cause| Error { dir: dir.to_owned(), cause };
        let dir = dir.canonicalize().map_err(error)?;
        let mark = Mark::of_worker(identity.worker, &dir).map_err(error)?;
        let (requests, inbox) = mpsc::channel(REQUESTS);
        let (stalled, pause) = (Arc::new(Notify::new()), Pause::default());
        let carried_reapers = heritage.as_ref().map(|heritage| heritage.reapers.clone());
        let reapers = Arc::new(Reapers::new(mark, requests.clone(), stalled.clone(), carried_reapers));
        let supervisor = Supervisor { dir, identity, mark, stalled, member: pause.join() };
        heritage.iter().for_each(Heritage::bury_keeper);
        let keeper = supervisor.start_keeper(heritage.is_none()).await?;
        let (mut heirs, mut inherited_hosts) = (HashMap::new(), None);
        let (socket, own_program) = match heritage {
            // The last keeper has removed its own link by now.
            None => (Socket::open(&pause).map_err(error)?, OwnProgram::provide(&supervisor.dir)),
            Some(Heritage {
                own_program, listener, sessions, commands, berths, hosts, hosts_offer, ..
            }) => {
                inherited_hosts = hosts_offer.map(|offer| Inherited::new(offer, hosts, &pause));
                heirs.extend(commands.into_iter().map(|it| (it.token, Heir::Command(Box::new(it)))));
                heirs.extend(berths.into_iter().filter_map(|berth| {
                    let host = inherited_hosts.as_ref()?.find(berth.host)?;
                    Some((berth.token, Heir::Berth(Box::new(berth), host)))
                }));
                pause.set_unclaimed(heirs.len());
                (Socket::take_over(listener, sessions, &pause).map_err(error)?, own_program)
            }
        };
        let (socket, fitness) = (Arc::new(socket), Fitness::default());
        let restorer = tokio::spawn(fitness.clone().restore(reapers.clone()));
        Ok(Self {
            commands: Commands {
                reapers,
                fitness,
                socket,
                pause,
                own_program,
                script: None,
                confinement: None,
                enforces_memory: false,
                longest_grace: None,
                draining: CancellationToken::new(),
            },
            restorer,
            requests,
            supervisor: tokio::spawn(supervisor.run(keeper, inbox)),
            heirs: Arc::new(heirs.into()),
            inherited_hosts,
        })
    }

    /// Has the executors that are made from now on kill a command that passes its task's `memory`.
    pub fn enforce_memory(&mut self) {
        self.commands.enforces_memory = true;
    }

    /// Goes on with the attempts of the worker's last build.
    pub fn heirs(&self) -> impl Executor + use<> {
        Heirs { commands: self.commands.clone(), unclaimed: self.heirs.clone() }
    }

    /// Begins to bring all to rest for the worker's next build.
    pub fn stand_still(&self) -> Standstill<'_> {
        Standstill::begin(self)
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
    ///
    /// With the box, what serves the hosts is compiled with this crate.
    pub fn hosts(&mut self, command: HostCommand) -> BoxFuture<'static, Result<Hosts, String>> {
        let Commands { reapers, pause, .. } = self.commands.clone();
        let ground = hosts::Ground { command, reapers, pause };
        Box::pin(Hosts::start(ground, self.problem(), self.inherited_hosts.take()))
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
