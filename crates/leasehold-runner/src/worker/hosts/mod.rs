//! Hosts: long-lived processes that each run many attempts, for handlers in other languages.
//!
//! The worker keeps the leases and the saved values, so a host that is blocked loses nothing. This module keeps
//! their number up, and gives each attempt to the one that has the fewest.

mod attempt;
mod frames;
mod host;
mod process;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use leasehold_client::Json;
use leasehold_client::internal::{Ending, Execution, Executor};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::host::{Gone, Host};
use self::process::Place;
use super::reapers::Reapers;

/// The pause before a host is replaced doubles from the first of these to the second while none gets to work.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A wait for the first hosts is explained once it has lasted this long.
const QUIET_WAIT: Duration = Duration::from_secs(10);

/// How to start a worker's hosts.
pub struct HostCommand {
    /// What a shell runs for each.
    pub script: String,
    /// How many there are.
    pub processes: NonZeroU32,
    /// How their handlers' clients can reach the server. It may hold a secret, and so it travels by socket.
    pub connection: Json,
}

/// What a host runs.
#[derive(Clone)]
pub struct Offer {
    /// The kinds that it has handlers for.
    pub kinds: Vec<String>,
    /// The queues that their tasks go to, unless a submitter says otherwise.
    pub queues: Vec<String>,
}

#[derive(Default)]
struct Pool {
    /// Those that may get attempts, each with its number.
    ready: Vec<(u32, Arc<Host>)>,
    /// That of the first to be ready, which is what the worker offers for as long as it runs.
    offer: Option<Offer>,
    /// How the last has ended, unless one has become ready since.
    failure: Option<String>,
    /// Whether they have all been ready.
    has_begun: bool,
}

impl Pool {
    fn problem(&self) -> Option<String> {
        self.ready.is_empty().then(|| match &self.failure {
            Some(how) => format!("it has no host, and the last {how}"),
            None => "its host is starting".into(),
        })
    }

    fn admit(&mut self, number: u32, host: Arc<Host>, offer: Offer) -> Result<(), String> {
        if offer.kinds.is_empty() {
            return Err("has no handlers: give it one".into());
        }
        let offered = &self.offer.get_or_insert_with(|| offer.clone()).kinds;
        if let Some(kind) = offered.iter().find(|kind| !offer.kinds.contains(kind)) {
            return Err(format!(
                "no longer has a handler for {kind:?}, which the worker offers: restart the worker"
            ));
        }
        self.ready.push((number, host));
        self.failure.take_if(|_| self.has_begun);
        Ok(())
    }
}

/// A worker's hosts. Dropping this kills them.
pub struct Hosts {
    pool: watch::Sender<Pool>,
    problem: watch::Receiver<Option<String>>,
    leaving: CancellationToken,
    tasks: JoinSet<()>,
}

impl Hosts {
    pub(super) async fn start(
        command: HostCommand,
        reapers: Arc<Reapers>,
        commands_problem: watch::Receiver<Option<String>>,
    ) -> Result<Self, String> {
        let (pool, leaving, mut tasks) =
            (watch::Sender::<Pool>::default(), CancellationToken::new(), JoinSet::new());
        let (count, command) = (command.processes.get(), Arc::new(command));
        for number in 0..count {
            tasks.spawn(keep_filled(number, command.clone(), reapers.clone(), pool.clone(), leaving.clone()));
        }
        let mut changes = pool.subscribe();
        let is_settled = |pool: &Pool| pool.failure.is_some() || pool.ready.len() == count as usize;
        if timeout(QUIET_WAIT, changes.wait_for(is_settled)).await.is_err() {
            tracing::info!("waiting for the host to say that it is ready");
            let _ = changes.wait_for(is_settled).await;
        }
        if let Some(how) = &pool.borrow().failure {
            return Err(format!("the host {how}"));
        }
        pool.send_modify(|pool| pool.has_begun = true);
        let (sender, problem) = watch::channel(None);
        let telling =
            leaving.clone().run_until_cancelled_owned(tell_problems(changes, commands_problem, sender));
        tasks.spawn(async move { _ = telling.await });
        Ok(Self { pool, problem, leaving, tasks })
    }

    /// What they run.
    pub fn offer(&self) -> Offer {
        self.pool.borrow().offer.clone().expect("a host has been ready")
    }

    /// Runs attempts of the kinds that they offer.
    pub fn executor(&self) -> impl Executor + use<> {
        Dispatcher(self.pool.subscribe())
    }

    /// Why the worker can take no task, while it can take none. It covers [`Runner::problem`](super::Runner::problem).
    pub fn problem(&self) -> watch::Receiver<Option<String>> {
        self.problem.clone()
    }

    /// Tells them to exit, and waits until they have.
    pub async fn leave(mut self) {
        self.leaving.cancel();
        while self.tasks.join_next().await.is_some() {}
    }
}

async fn tell_problems(
    mut pool: watch::Receiver<Pool>,
    mut of_commands: watch::Receiver<Option<String>>,
    told: watch::Sender<Option<String>>,
) {
    loop {
        let problem = pool.borrow_and_update().problem().or(of_commands.borrow_and_update().clone());
        told.send_if_modified(|old| std::mem::replace(old, problem) != *old);
        tokio::select! {
            Ok(()) = pool.changed() => {}
            Ok(()) = of_commands.changed() => {}
            else => return,
        }
    }
}

/// Runs one host after another under this number.
async fn keep_filled(
    number: u32,
    command: Arc<HostCommand>,
    reapers: Arc<Reapers>,
    pool: watch::Sender<Pool>,
    leaving: CancellationToken,
) {
    let mut pause = Duration::ZERO;
    while leaving.run_until_cancelled(sleep(pause)).await.is_some() && !leaving.is_cancelled() {
        let on_ready = |host, offer| {
            let mut admitted = Ok(());
            pool.send_modify(|pool| admitted = pool.admit(number, host, offer));
            admitted
        };
        let on_end = || pool.send_modify(|pool| pool.ready.retain(|(other, _)| *other != number));
        let place = Place { command: &command, number, reapers: &reapers, leaving: &leaving };
        let host = process::run(place, on_ready, on_end).await;
        if let Some(Gone::Crashed { how, .. }) = host.gone.get().filter(|_| !leaving.is_cancelled()) {
            pool.send_modify(|pool| pool.failure = Some(how.clone()));
            if pool.borrow().has_begun {
                tracing::error!("host {number} will be replaced, since it {how}");
            }
        }
        pause = if host.last_berth() > 0 {
            Duration::ZERO
        } else {
            (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        };
    }
}

struct Dispatcher(watch::Receiver<Pool>);

impl Executor for Dispatcher {
    fn execute(&self, execution: Execution) -> BoxFuture<'static, Ending> {
        let pool = self.0.borrow();
        let usable = pool.ready.iter().map(|(_, host)| host).filter(|host| !host.condemned.is_cancelled());
        match usable.min_by_key(|host| host.load()).and_then(|host| host.clone().berth(execution.log.clone()))
        {
            Some(berth) => Box::pin(attempt::run(berth, execution)),
            // The server is about to hear of the problem.
            None => Box::pin(std::future::ready(Ending::Released { started: false })),
        }
    }
}
