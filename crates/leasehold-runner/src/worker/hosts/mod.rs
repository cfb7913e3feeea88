//! Hosts: long-lived processes that each run many attempts, for handlers in other languages.
//!
//! The worker keeps the leases and the saved values, so a host that is blocked loses nothing. This module gives each
//! attempt to the host that has the fewest. In an upgrade it starts new hosts beside the old, which finish what they have.

mod attempt;
mod frames;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod generation;
mod host;
mod process;

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use leasehold_client::Json;
use leasehold_client::internal::{Ending, Execution, Executor};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use self::attempt::{CarriedBerth, take_over as take_over_attempt};
use self::generation::Generation;
pub use self::host::Host;
use self::process::Adopted;
pub use self::process::CarriedHost;
use super::pause::Pause;
use super::reapers::Reapers;

/// How long the new hosts of an upgrade have to get ready. They may have a large model to load.
const RENEWAL_PATIENCE: Duration = Duration::from_secs(600);

/// How to start a worker's hosts.
pub struct HostCommand {
    /// What a shell runs for each.
    pub script: String,
    /// How many there are.
    pub processes: NonZeroU32,
    /// How their handlers' clients can reach the server. It may hold a secret, and so it travels by socket.
    pub connection: Json,
    /// The kinds that the worker has other handlers for.
    pub taken_kinds: Vec<String>,
}

/// What a host runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    /// The kinds that it has handlers for.
    pub kinds: Vec<String>,
    /// The queues that their tasks go to, unless a submitter says otherwise.
    pub queues: Vec<String>,
}

/// What it takes to run a host.
pub struct Ground {
    pub command: HostCommand,
    pub reapers: Arc<Reapers>,
    pub pause: Pause,
}

/// The hosts of the worker's last build.
pub struct Inherited {
    offer: Offer,
    current: Generation,
    retired: Generation,
    hosts: Vec<Adopted>,
}

impl Inherited {
    pub fn new(offer: Offer, carried: Vec<CarriedHost>, pause: &Pause) -> Self {
        let (current, retired) = (Generation::new(), Generation::new());
        retired.retiring.cancel();
        let adopt = |host: CarriedHost| {
            let retiring = if host.is_retired { &retired } else { &current }.retiring.clone();
            Adopted::new(host, retiring, pause)
        };
        Self { hosts: carried.into_iter().map(adopt).collect(), offer, current, retired }
    }

    pub fn find(&self, id: u64) -> Option<Arc<Host>> {
        self.hosts.iter().find(|adopted| adopted.host.id == id).map(|adopted| adopted.host.clone())
    }
}

/// A worker's hosts. Dropping this kills them.
pub struct Hosts {
    ground: Arc<Ground>,
    /// Those that get new attempts.
    current: watch::Sender<Generation>,
    problem: watch::Receiver<Option<String>>,
    leaving: CancellationToken,
    tasks: Mutex<JoinSet<()>>,
}

impl Hosts {
    pub(super) async fn start(
        ground: Ground,
        commands_problem: watch::Receiver<Option<String>>,
        inherited: Option<Inherited>,
    ) -> Result<Self, String> {
        let first = inherited.as_ref().map_or_else(Generation::new, |inherited| inherited.current.clone());
        let (told, problem) = watch::channel(None);
        let (ground, current, leaving) =
            (Arc::new(ground), watch::Sender::new(first.clone()), CancellationToken::new());
        let hosts = Self { ground, current, problem, leaving, tasks: Mutex::default() };
        match inherited {
            None => hosts.fill(&first, &hosts.leaving).await?,
            Some(inherited) => hosts.go_on_with(inherited),
        }
        let telling = tell_problems(hosts.offer(), hosts.current.subscribe(), commands_problem, told);
        let telling = hosts.leaving.clone().run_until_cancelled_owned(telling);
        hosts.spawn(async move { _ = telling.await });
        Ok(hosts)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner).spawn(task);
    }

    async fn fill(&self, generation: &Generation, leaving: &CancellationToken) -> Result<(), String> {
        let count = self.ground.command.processes.get();
        for number in 0..count {
            self.spawn(generation.clone().keep_filled(number, self.ground.clone(), leaving.clone(), None));
        }
        generation.begin(count).await
    }

    fn go_on_with(&self, Inherited { offer, current, retired, hosts }: Inherited) {
        let ready = hosts.iter().filter(|it| !it.host.retiring.is_cancelled());
        let ready = Vec::from_iter(ready.map(|adopted| (adopted.number, adopted.host.clone())));
        let vacant = (0..self.ground.command.processes.get())
            .filter(|number| ready.iter().all(|(it, _)| it != number));
        let vacant = Vec::from_iter(vacant.map(|number| (number, None)));
        current.go_on_with(offer, ready);
        for (number, adopted) in hosts.into_iter().map(|it| (it.number, Some(it))).chain(vacant) {
            let is_retired = adopted.as_ref().is_some_and(|it| it.host.retiring.is_cancelled());
            let generation = if is_retired { &retired } else { &current }.clone();
            self.spawn(generation.keep_filled(number, self.ground.clone(), self.leaving.clone(), adopted));
        }
    }

    /// Starts new hosts, and retires the present ones once all are ready. If one cannot start, all stays as it is.
    pub async fn renew(&self) -> Result<(), String> {
        let (next, leaving) = (Generation::new(), self.leaving.child_token());
        let failure = leaving.clone().drop_guard();
        let late = |_| format!("the host was not ready within {RENEWAL_PATIENCE:?}");
        timeout(RENEWAL_PATIENCE, self.fill(&next, &leaving)).await.map_err(late)??;
        failure.disarm();
        self.current.send_replace(next).retiring.cancel();
        Ok(())
    }

    /// What they run.
    pub fn offer(&self) -> Offer {
        self.current.borrow().pool.borrow().offer.clone().expect("a host has been ready")
    }

    /// Runs attempts of the kinds that they offer.
    pub fn executor(&self) -> impl Executor + use<> {
        Dispatcher(self.current.subscribe())
    }

    /// Why the worker can take no task, while it can take none. It covers [`Runner::problem`](super::Runner::problem).
    pub fn problem(&self) -> watch::Receiver<Option<String>> {
        self.problem.clone()
    }

    /// Tells them to exit, and waits until they have.
    pub async fn leave(self) {
        self.leaving.cancel();
        let mut tasks = self.tasks.into_inner().unwrap_or_else(PoisonError::into_inner);
        while tasks.join_next().await.is_some() {}
    }
}

/// `offered` is what the worker has told its server, which only its next build can change.
async fn tell_problems(
    offered: Offer,
    mut current: watch::Receiver<Generation>,
    mut of_commands: watch::Receiver<Option<String>>,
    told: watch::Sender<Option<String>>,
) {
    loop {
        let mut pool = current.borrow_and_update().pool.subscribe();
        let of_hosts = {
            let pool = pool.borrow_and_update();
            let lacking = offered
                .kinds
                .iter()
                .find(|kind| pool.offer.as_ref().is_some_and(|it| !it.kinds.contains(kind)));
            pool.problem().or(lacking.map(|kind| {
                format!("it offers {kind:?} until its upgrade is done, and its new hosts lack that")
            }))
        };
        let problem = of_hosts.or(of_commands.borrow_and_update().clone());
        told.send_if_modified(|old| std::mem::replace(old, problem) != *old);
        tokio::select! {
            Ok(()) = current.changed() => {}
            Ok(()) = pool.changed() => {}
            Ok(()) = of_commands.changed() => {}
            else => return,
        }
    }
}

struct Dispatcher(watch::Receiver<Generation>);

impl Executor for Dispatcher {
    fn execute(&self, execution: Execution) -> BoxFuture<'static, Ending> {
        let current = self.0.borrow();
        let (pool, kind) = (current.pool.borrow(), execution.assignment.kind.as_ref());
        let has_kind = pool.offer.as_ref().zip(kind).is_some_and(|(offer, kind)| offer.kinds.contains(kind));
        let usable =
            pool.ready.iter().map(|(_, host)| host).filter(|host| has_kind && !host.condemned.is_cancelled());
        match usable
            .min_by_key(|host| host.load())
            .and_then(|host| host.clone().berth(execution.log.clone(), None))
        {
            Some(berth) => Box::pin(attempt::run(berth, execution)),
            // The server is about to hear of the problem.
            None => Box::pin(std::future::ready(Ending::Released { started: false })),
        }
    }
}
