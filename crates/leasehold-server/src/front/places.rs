//! Sharing out connections so that a worker always gets one.
//!
//! Nobody knows whose a connection is until its first request. So clients have half of the places, and
//! when those are taken a newcomer waits in a lobby, from which the oldest is dropped. A worker's first
//! request moves it out of either. A client's request from the lobby gets a 429.
//!
//! A connection counts for the tenant that first uses it. A tenant has at most three quarters of the places
//! that the others leave, as a client and again as a worker.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use leasehold_api::{Principal, Rule};
use leasehold_model::{Refusal, code};
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

/// For the store, and for the process itself.
const SPARE_DESCRIPTORS: u64 = 128;
const MOST_CONNECTIONS: u64 = 100_000;

pub(super) struct Places {
    all: Arc<Semaphore>,
    clients: Arc<Semaphore>,
    /// What drops each connection in the lobby, oldest first.
    lobby: Mutex<BTreeMap<u64, CancellationToken>>,
    lobby_size: usize,
    /// How many connections count for each tenant.
    tenants: Mutex<HashMap<Tenancy, usize>>,
    last_number: AtomicU64,
}

/// A tenant, and whether the connections are its workers'.
type Tenancy = (Arc<str>, bool);

/// One connection's.
pub(super) struct Place {
    places: Arc<Places>,
    number: u64,
    as_client: Mutex<Option<OwnedSemaphorePermit>>,
    is_workers: AtomicBool,
    /// Whom it counts for, and what ends the watch on that token.
    tenancy: Mutex<Option<(Tenancy, DropGuard)>>,
    /// The bytes of small replies that have not left yet.
    pub unsent: AtomicUsize,
    /// Requests that have been admitted, and those of them that are not yet answered.
    begun: AtomicU64,
    open: AtomicUsize,
    /// Cancelled when the connection should finish what it has, and close.
    pub dismissed: CancellationToken,
    /// Cancelled when it should close at once.
    pub dropped: CancellationToken,
    _room: OwnedSemaphorePermit,
}

/// Keeps a connection from counting as idle.
pub(super) struct InUse(Arc<Place>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn too_many(subject: &str) -> Refusal {
    Refusal::new(code::OVERLOADED, format!("{subject} has too many connections: try again shortly"))
}

impl Places {
    pub(super) fn new(connections: Option<usize>) -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // A standby needs three descriptors for a worker's two connections.
        let possible = (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 3 * 2).clamp(16, MOST_CONNECTIONS);
        let all = connections.unwrap_or(possible as usize);
        Arc::new(Self {
            all: Arc::new(Semaphore::new(all)),
            clients: Arc::new(Semaphore::new(all / 2 - all / 8)),
            lobby: Mutex::default(),
            lobby_size: (all / 8).max(1),
            tenants: Mutex::default(),
            last_number: AtomicU64::new(0),
        })
    }

    /// Waits until another connection may be accepted. Only workers can fill all the places.
    pub(super) async fn room(&self) -> OwnedSemaphorePermit {
        self.all.clone().acquire_owned().await.expect("it is never closed")
    }

    pub(super) fn place(
        self: &Arc<Self>,
        room: OwnedSemaphorePermit,
        halt: &CancellationToken,
    ) -> Arc<Place> {
        let (number, dropped) = (self.last_number.fetch_add(1, Relaxed), halt.child_token());
        let as_client = self.clients.clone().try_acquire_owned().ok();
        if as_client.is_none() {
            let mut lobby = lock(&self.lobby);
            lobby.insert(number, dropped.clone());
            if lobby.len() > self.lobby_size {
                lobby.pop_first().inspect(|(_, oldest)| oldest.cancel());
            }
        }
        Arc::new(Place {
            places: self.clone(),
            number,
            as_client: Mutex::new(as_client),
            is_workers: AtomicBool::new(false),
            tenancy: Mutex::default(),
            unsent: AtomicUsize::new(0),
            begun: AtomicU64::new(0),
            open: AtomicUsize::new(0),
            dismissed: CancellationToken::new(),
            dropped,
            _room: room,
        })
    }
}

impl Place {
    /// Lets a request in that has passed this rule.
    pub(super) fn admit(
        self: Arc<Self>,
        rule: Rule,
        principal: &Principal,
        forwarded: bool,
    ) -> Result<InUse, Refusal> {
        if let Some(tenant) = principal.tenant() {
            self.count_for((tenant.clone(), rule == Rule::Work), principal, forwarded)?;
        }
        if !self.is_workers.load(Relaxed) {
            self.classify(rule)?;
        }
        Ok(self.in_use())
    }

    pub(super) fn in_use(self: Arc<Self>) -> InUse {
        self.begun.fetch_add(1, Relaxed);
        self.open.fetch_add(1, Relaxed);
        InUse(self)
    }

    fn count_for(&self, tenancy: Tenancy, principal: &Principal, forwarded: bool) -> Result<(), Refusal> {
        let mut counted = lock(&self.tenancy);
        if counted.is_some() {
            return Ok(());
        }
        let free = if tenancy.1 { &self.places.all } else { &self.places.clients }.available_permits();
        let mut tenants = lock(&self.places.tenants);
        if tenants.get(&tenancy).is_some_and(|held| *held > 3 * free) {
            self.dismissed.cancel();
            return Err(too_many("this tenant"));
        }
        *tenants.entry(tenancy.clone()).or_default() += 1;
        let closed = CancellationToken::new();
        // A standby's connection carries other tenants' requests too.
        if !forwarded {
            let (revoked, dismissed) = (principal.revoked(), self.dismissed.clone());
            tokio::spawn(closed.clone().run_until_cancelled_owned(async move {
                revoked.await;
                dismissed.cancel();
            }));
        }
        *counted = Some((tenancy, closed.drop_guard()));
        Ok(())
    }

    fn classify(&self, rule: Rule) -> Result<(), Refusal> {
        let mut as_client = lock(&self.as_client);
        if rule == Rule::Work {
            self.is_workers.store(true, Relaxed);
            *as_client = None;
        } else if as_client.is_some() {
            return Ok(());
        } else if let Ok(freed) = self.places.clients.clone().try_acquire_owned() {
            *as_client = Some(freed);
        } else {
            self.dismissed.cancel();
            // A supervisor must not take a busy server for a dead one.
            return if rule == Rule::Anyone { Ok(()) } else { Err(too_many("the server")) };
        }
        lock(&self.places.lobby).remove(&self.number);
        Ok(())
    }

    /// Ends when a client's connection has gone unused: for `first` at its start, or for `idle` later.
    pub(super) async fn unused(&self, first: Duration, idle: Duration) {
        let mut seen = Some(0);
        tokio::time::sleep(first).await;
        loop {
            if self.is_workers.load(Relaxed) {
                std::future::pending::<()>().await;
            }
            let now = (self.open.load(Relaxed) == 0).then(|| self.begun.load(Relaxed));
            if now.is_some() && now == seen {
                return;
            }
            seen = now;
            tokio::time::sleep(idle).await;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.places.lobby).remove(&self.number);
        let Some((tenancy, _)) = lock(&self.tenancy).take() else { return };
        if let Entry::Occupied(mut held) = lock(&self.places.tenants).entry(tenancy) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}
