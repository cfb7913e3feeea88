//! A replica's copy of the stored tokens, so that checking one needs neither the store nor the engine.
//!
//! Every change goes through the active server, whose copy is therefore exact once it has been read.
//! A standby reads the store again each second, and when it meets a token that it does not know.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use leasehold_engine::Role;
use leasehold_model::{ApiToken, Refusal, Timestamp, TokenRole, code};
use leasehold_record::{Entry, EntryKind, Epoch};
use leasehold_store::Store;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::Instant;

use super::principal::Principal;
use super::secret::{Hash, Secret};
use crate::refusals::from_store;
use crate::scheduler::{Lane, Scheduler, question};
use crate::shares::{Party, blocking};

const VERSION: u32 = 1;
const READ_EVERY: Duration = Duration::from_secs(1);
/// However many wrong tokens arrive, the store is read no more often than this.
const LEAST_BETWEEN_READS: Duration = Duration::from_millis(100);
const WAITING_FOR_A_READ: usize = 10_000;
/// A revocation must not wait behind the requests that it is meant to stop.
const LANE: Lane = Lane { party: Party::Server, is_workers: false };

/// The stored form of a token.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    sha256: Hash,
    role: TokenRole,
    tenant: Option<String>,
    created_at: Timestamp,
}

struct Key {
    view: ApiToken,
    principal: Principal,
}

impl Key {
    fn new(name: String, Record { role, tenant, created_at, .. }: Record) -> Self {
        let principal = Principal::of_token(&name, role, tenant.as_deref());
        Self { view: ApiToken::new(name, role, tenant, created_at), principal }
    }
}

/// However a key leaves the ring, what was opened with it ends.
impl Drop for Key {
    fn drop(&mut self) {
        self.principal.revoke();
    }
}

/// The last read of the store.
struct Read {
    began: Instant,
    /// The epoch in which this server was active at the time.
    active_in: Option<Epoch>,
    outcome: Result<(), Refusal>,
}

pub(crate) struct Keyring {
    /// Absent if authentication is off.
    admin: Option<Hash>,
    /// By the hash of the secret, so that the time of a search tells nothing of any secret.
    keys: RwLock<HashMap<Hash, Key>>,
    store: Arc<dyn Store>,
    role: watch::Receiver<Role>,
    /// Held through each read and each change, so that neither undoes another.
    last_read: Mutex<Option<Read>>,
    /// The names of the stored tokens that could not be read last time, so that each is logged once.
    unreadable: Mutex<HashSet<String>>,
    waiting: Semaphore,
}

impl Keyring {
    pub(crate) fn new(admin: Option<Secret>, store: Arc<dyn Store>, role: watch::Receiver<Role>) -> Self {
        Self {
            admin: admin.as_ref().map(Secret::hash),
            keys: RwLock::default(),
            store,
            role,
            last_read: Mutex::new(None),
            unreadable: Mutex::default(),
            waiting: Semaphore::new(WAITING_FOR_A_READ),
        }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.admin.is_some()
    }

    fn keys(&self) -> RwLockReadGuard<'_, HashMap<Hash, Key>> {
        self.keys.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn keys_mut(&self) -> RwLockWriteGuard<'_, HashMap<Hash, Key>> {
        self.keys.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn identify(&self, secret: Option<&Secret>) -> Result<Principal, Refusal> {
        let Some(admin) = &self.admin else { return Ok(Principal::ADMIN) };
        let Some(secret) = secret else {
            let message = "this server needs a token: give --token, or send `Authorization: Bearer TOKEN`";
            return Err(Refusal::new(code::UNAUTHENTICATED, message));
        };
        let hash = secret.hash();
        if hash.ct_eq(admin).into() {
            return Ok(Principal::ADMIN);
        }
        let find = || self.keys().get(&hash).map(|key| key.principal.clone());
        if let Some(found) = find() {
            return Ok(found);
        }
        if secret.looks_generated() {
            let too_many =
                |_| Refusal::new(code::UNAVAILABLE, "too many tokens are being checked: try again");
            let _waiting = self.waiting.try_acquire().map_err(too_many)?;
            self.refresh().await?;
        }
        find().ok_or_else(|| {
            Refusal::new(code::UNAUTHENTICATED, "the token is unknown or revoked: ask an admin for a new one")
        })
    }

    /// Keeps the copy fresh, for as long as it is polled.
    pub(crate) async fn follow_store(&self) {
        let mut role = self.role.clone();
        loop {
            if let Err(refusal) = self.refresh().await {
                tracing::debug!(%refusal, "cannot read the tokens");
            }
            if let Ok(Err(_)) = tokio::time::timeout(READ_EVERY, role.changed()).await {
                return;
            }
        }
    }

    /// Makes the copy at least as new as the store was when this was called.
    async fn refresh(&self) -> Result<(), Refusal> {
        let asked = Instant::now();
        let mut last = self.last_read.lock().await;
        let active_in = if let Role::Active(epoch) = *self.role.borrow() { Some(epoch) } else { None };
        if let Some(last) = &*last {
            let is_exact = last.outcome.is_ok() && active_in.is_some() && active_in == last.active_in;
            if is_exact || last.began > asked {
                return last.outcome.clone();
            }
            tokio::time::sleep_until(last.began + LEAST_BETWEEN_READS).await;
        }
        let began = Instant::now();
        let outcome = self.read().await;
        last.insert(Read { began, active_in, outcome }).outcome.clone()
    }

    async fn read(&self) -> Result<(), Refusal> {
        let entries = self.store.entries(EntryKind::Token).await.map_err(from_store)?;
        let (stored, unreadable) = blocking(|| read_entries(entries)).await;
        let mut known = self.unreadable.lock().await;
        for (name, cause) in unreadable.iter().filter(|(name, _)| !known.contains(*name)) {
            let consequence = "it admits nobody: revoke it by this name, and create another";
            tracing::error!(name, cause, consequence, "a stored token cannot be read");
        }
        *known = unreadable.into_keys().collect();
        let mut keys = self.keys_mut();
        keys.retain(|hash, _| stored.contains_key(hash));
        for (hash, key) in stored {
            keys.entry(hash).or_insert(key);
        }
        Ok(())
    }

    /// The tokens, by name.
    pub(crate) async fn list(&self) -> Result<Vec<ApiToken>, Refusal> {
        self.refresh().await?;
        let mut views: Vec<ApiToken> = self.keys().values().map(|key| key.view.clone()).collect();
        views.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(views)
    }

    /// Stores a new token, and returns it with its secret. It must be run to its end.
    pub(crate) async fn create(
        &self,
        scheduler: &Scheduler,
        name: String,
        role: TokenRole,
        tenant: Option<String>,
    ) -> Result<ApiToken, Refusal> {
        if !self.is_on() {
            let message = "authentication is off, so a token would protect nothing: start the server with --admin-token";
            return Err(Refusal::new(code::CONFLICT, message));
        }
        let secret = Secret::generate();
        let record =
            Record { version: VERSION, sha256: secret.hash(), role, tenant, created_at: Timestamp::now() };
        let body = serde_json::to_string(&record).expect("a record is plain data");
        let _changing = self.last_read.lock().await;
        scheduler.ask(LANE, question::add_token(name.clone(), body)).await?;
        let key = Key::new(name, record);
        let mut view = key.view.clone();
        self.keys_mut().insert(secret.hash(), key);
        view.token = Some(secret.reveal());
        Ok(view)
    }

    /// Removes a token, and ends what is open with it. It must be run to its end.
    pub(crate) async fn revoke(&self, scheduler: &Scheduler, name: &str) -> Result<(), Refusal> {
        let _changing = self.last_read.lock().await;
        scheduler.ask(LANE, question::remove_token(name.into())).await?;
        self.keys_mut().retain(|_, key| key.view.name != name);
        Ok(())
    }
}

/// The keys by their hashes, and by name why each of the other entries gives none.
fn read_entries(entries: Vec<Entry>) -> (HashMap<Hash, Key>, HashMap<String, String>) {
    let (mut keys, mut unreadable) = (HashMap::new(), HashMap::new());
    for Entry { name, body, .. } in entries {
        match serde_json::from_str::<Record>(&body) {
            Ok(record) if record.version == VERSION => _ = keys.insert(record.sha256, Key::new(name, record)),
            // A later version may confine a token in ways that this one would miss.
            Ok(_) => _ = unreadable.insert(name, "a later version of Leasehold wrote it".into()),
            Err(error) => _ = unreadable.insert(name, error.to_string()),
        }
    }
    (keys, unreadable)
}
