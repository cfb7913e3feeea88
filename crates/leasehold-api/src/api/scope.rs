//! The scheduler and the store as one caller may use them. What a tenant may see is decided here.

use std::sync::Arc;
use std::time::Duration;

use leasehold_engine::{Grant, Identity};
use leasehold_model::{DEFAULT_NAME, JobId, Refusal, TaskId, Token, check_name, code};
use leasehold_record::{JobSummary, Key, TaskDetail};
use leasehold_store::{Store, StoreError, TaskProgress};
use leasehold_wire::Offer;
use tokio_util::sync::CancellationToken;

use super::{Readings, Shared};
use crate::access::{Keyring, Principal, Rule};
use crate::files::{Files, Vouched};
use crate::measures::Reads;
use crate::needs_cache::NeedsCache;
use crate::refusals::from_store;
use crate::revivals::Revivals;
use crate::scheduler::{Lane, Question, Scheduler, question};
use crate::shares::{Charge, Turn, to_its_end};

/// With this bit, an attempt's number names the log that holds the preface of its own.
const PREFACE: u32 = 1 << 30;

/// Proof that a caller has passed an operation's rule.
///
/// A request can name what is some tenant's in three ways, and each has one method: an id goes through
/// [`task`](Self::task) or [`job`](Self::job), a tenant's name through [`tenant`](Self::tenant), and a
/// lease's token through [`ask`](Self::ask).
#[derive(Clone)]
pub(crate) struct Scope {
    shared: Arc<Shared>,
    principal: Principal,
    is_workers: bool,
}

impl Scope {
    pub(super) fn new(shared: Arc<Shared>, principal: Principal, rule: Rule) -> Self {
        Self { shared, principal, is_workers: rule == Rule::Work }
    }

    fn lane(&self) -> Lane {
        Lane { party: self.principal.party().clone(), is_workers: self.is_workers }
    }

    pub(crate) fn principal(&self) -> &Principal {
        &self.principal
    }

    /// The tenant to filter by or to act as, given the one that the request names.
    pub(crate) fn tenant(&self, named: Option<String>) -> Result<Option<String>, Refusal> {
        self.principal.narrow(named)
    }

    /// A key that a request names, within the tenant that it names or else the caller's own.
    pub(crate) fn key(&self, key: &str, tenant: Option<String>) -> Result<Key, Refusal> {
        let tenant = self.tenant(tenant)?.unwrap_or_else(|| DEFAULT_NAME.into());
        check_name("key", key)?;
        check_name("tenant", &tenant)?;
        Ok(Key { tenant: tenant.into(), key: key.into() })
    }

    pub(crate) async fn task_by_key(&self, key: &Key) -> Result<Option<TaskId>, Refusal> {
        self.read(async move |store| store.task_by_key(key.clone()).await).await
    }

    /// A task. To a tenant, another's does not exist.
    pub(crate) async fn task(&self, id: TaskId) -> Result<TaskDetail, Refusal> {
        let task = match self.read(async move |store| store.task(id).await).await {
            // That it cannot be read is no business of another tenant's either.
            Err(refusal) if refusal.code == code::UNREADABLE => {
                return self.task_progress(id).await.and(Err(refusal));
            }
            task => task?,
        };
        task.filter(|task| self.principal.sees(task.record.spec.tenant_or_default()))
            .ok_or_else(|| Refusal::no_such("task", id))
    }

    /// The little of a task that is cheap to read, however large the rest is.
    pub(crate) async fn task_progress(&self, id: TaskId) -> Result<TaskProgress, Refusal> {
        let task = self.read(async move |store| store.task_progress(id).await).await?;
        task.filter(|task| self.principal.sees(&task.tenant)).ok_or_else(|| Refusal::no_such("task", id))
    }

    /// A job, likewise.
    pub(crate) async fn job(&self, id: JobId) -> Result<JobSummary, Refusal> {
        let job = self.read(async move |store| store.job(id).await).await?;
        job.filter(|job| self.principal.sees(&job.tenant)).ok_or_else(|| Refusal::no_such("job", id))
    }

    /// The engine's answer, which has nothing of other tenants, once all that it rests on is stored.
    pub(crate) async fn ask<T>(&self, question: Question<T>) -> Result<T, Refusal> {
        self.shared.scheduler.ask(self.lane(), question.confined_to(self.principal.tenant())).await
    }

    /// The same for a request that names trees. They stay held until the engine answers, even if the caller hangs up.
    pub(crate) async fn ask_naming<T: Send + 'static>(
        &self,
        vouched: Vouched,
        question: Question<T>,
    ) -> Result<T, Refusal> {
        if !vouched.holds_any() {
            return self.ask(question).await;
        }
        let scope = self.clone();
        to_its_end(async move {
            let _vouched = vouched;
            scope.ask(question).await
        })
        .await
    }

    /// Whose blobs the caller may use under a lease.
    pub(crate) async fn tenant_of_lease(&self, token: Token) -> Result<Arc<str>, Refusal> {
        if let Some(tenant) = self.files().known_bearer(token).filter(|tenant| self.principal.sees(tenant)) {
            return Ok(tenant);
        }
        let (tenant, _) = self.ask(question::bearer(token)).await?;
        self.files().note_bearer(token, tenant.clone());
        Ok(tenant)
    }

    pub(crate) fn files(&self) -> &Arc<Files> {
        &self.shared.files
    }

    pub(crate) async fn turn_to_read_blob(&self) -> impl Sized + '_ {
        self.shared.blob_reads.acquire().await
    }

    /// Waits for leases on the caller's tenant's tasks, but no longer than until the server stops.
    pub(crate) async fn poll(
        &self,
        mut offer: Offer,
        wait: Duration,
        identity: Option<Identity>,
    ) -> Result<Vec<Grant>, Refusal> {
        offer.tenant = self.tenant(None)?;
        self.shared.scheduler.poll(self.lane(), offer, wait, identity, &self.shared.stopping).await
    }

    /// Reads something that the store finds by its key.
    pub(crate) async fn read<T, F>(&self, read: impl FnOnce(Arc<dyn Store>) -> F) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let _turn = self.shared.costly.turn_to_look_up(&self.principal, self.is_workers).await?;
        read(self.shared.store.clone()).await.map_err(from_store)
    }

    /// Reads something for which the store may have to go through much of what it has.
    pub(crate) async fn scan<T, F>(&self, scan: impl FnOnce(Arc<dyn Store>) -> F) -> Result<T, Refusal>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let turn = self.shared.costly.turn_to_scan(&self.principal).await?;
        let scan = scan(self.shared.store.clone());
        // The store goes on reading after a caller has hung up, so the turn must last too.
        to_its_end(async move {
            let _turn = turn;
            scan.await.map_err(from_store)
        })
        .await
    }

    /// Waits until this many bytes more of large grants may be on their way to workers.
    pub(crate) async fn room_for_grant(&self, bytes: usize) -> Turn {
        self.shared.costly.large_grants.take(self.principal.party(), bytes).await
    }

    /// The same for large answers to attempts' calls.
    pub(crate) async fn room_for_answer(&self, bytes: usize) -> Turn {
        self.shared.costly.large_answers.take(self.principal.party(), bytes).await
    }

    /// Counts a session's call of this many bytes, unless the caller's party has too many in flight.
    pub(crate) fn charge_for_call(&self, bytes: usize) -> Result<Charge, Refusal> {
        self.shared.costly.calls.take(self.principal.party(), bytes)
    }

    /// As [`Api::parse`](super::Api::parse).
    pub(crate) async fn parse<T: Send + 'static>(
        &self,
        bytes: usize,
        read: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.shared.costly.parse(&self.principal, bytes, read).await
    }

    pub(crate) fn revivals(&self) -> &Revivals {
        &self.shared.revivals
    }

    /// The reads of all callers since the server started.
    pub(crate) fn reads_so_far(&self) -> Reads {
        self.shared.costly.reads_so_far()
    }

    pub(crate) fn log_half(&self) -> u64 {
        self.shared.log_half
    }

    pub(crate) fn readings(&self) -> &Readings {
        &self.shared.readings
    }

    /// Adds to an attempt's log at `offset`, or at its end.
    pub(crate) async fn write_log(
        &self,
        task: TaskId,
        attempt: u32,
        offset: Option<u64>,
        data: Vec<u8>,
    ) -> Result<(), Refusal> {
        self.shared.store.append_log(task, attempt, offset, data).await.map_err(from_store)?;
        self.shared.scheduler.log_has_grown(task);
        Ok(())
    }

    /// Has an attempt's log begin with the server's own words. The attempt runs even if that fails.
    ///
    /// A worker writes its log by offset from 0, so they are kept apart, and put before it when it is read.
    pub(crate) async fn preface_log(&self, task: TaskId, attempt: u32, text: &str) {
        if let Err(refusal) = self.write_log(task, attempt | PREFACE, Some(0), text.into()).await {
            tracing::warn!(%task, attempt, text, %refusal, "cannot add to an attempt's log");
        }
    }

    /// Those words. They are written before the worker hears of the attempt, or never.
    pub(crate) async fn log_preface(&self, task: TaskId, attempt: u32) -> Result<Vec<u8>, Refusal> {
        let chunks = self.read(async move |store| store.read_log(task, attempt | PREFACE, 0).await).await?;
        Ok(chunks.into_iter().flat_map(|chunk| chunk.data).collect())
    }

    /// The store, for upkeep that shows nothing to any caller.
    pub(crate) fn store_for_upkeep(&self) -> &dyn Store {
        &*self.shared.store
    }

    /// How many stored records have been found unreadable.
    pub(crate) fn set_aside(&self) -> u64 {
        self.shared.store.set_aside()
    }

    pub(crate) fn needs_cache(&self) -> &NeedsCache {
        &self.shared.needs_cache
    }

    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.shared.scheduler
    }

    pub(crate) fn keyring(&self) -> &Keyring {
        &self.shared.keyring
    }

    pub(crate) fn stopping(&self) -> &CancellationToken {
        &self.shared.stopping
    }
}
