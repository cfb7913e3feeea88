//! The scheduler and the store as one caller may use them. What a tenant may see is settled here.

use std::sync::Arc;
use std::time::Duration;

use leasehold_engine::Grant;
use leasehold_model::{JobId, Refusal, TaskId};
use leasehold_record::{JobSummary, TaskDetail};
use leasehold_store::{Store, StoreError};
use leasehold_wire::Offer;
use tokio_util::sync::CancellationToken;

use super::{Readings, Shared};
use crate::access::{Keyring, Principal, Rule};
use crate::measures::Reads;
use crate::refusals::store_down;
use crate::scheduler::{Lane, Question, Scheduler};
use crate::shares::joined;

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

    /// A task. To a tenant, another's does not exist.
    pub(crate) async fn task(&self, id: TaskId) -> Result<TaskDetail, Refusal> {
        let task = self.read(async move |store| store.task(id).await).await?;
        task.filter(|task| self.principal.sees(task.record.spec.tenant_or_default()))
            .ok_or_else(|| Refusal::no_such("task", id))
    }

    /// The same for a job.
    pub(crate) async fn job(&self, id: JobId) -> Result<JobSummary, Refusal> {
        let job = self.read(async move |store| store.job(id).await).await?;
        job.filter(|job| self.principal.sees(&job.tenant)).ok_or_else(|| Refusal::no_such("job", id))
    }

    /// Refuses another tenant's task, for an operation that has no need to read it.
    pub(crate) async fn check_task(&self, id: TaskId) -> Result<(), Refusal> {
        if self.principal.tenant().is_some() {
            self.task(id).await?;
        }
        Ok(())
    }

    /// The same for a job.
    pub(crate) async fn check_job(&self, id: JobId) -> Result<(), Refusal> {
        if self.principal.tenant().is_some() {
            self.job(id).await?;
        }
        Ok(())
    }

    /// The engine's answer, which has nothing of other tenants, once all that it rests on is stored.
    pub(crate) async fn ask<T>(&self, question: Question<T>) -> Result<T, Refusal> {
        self.shared.scheduler.ask(self.lane(), question.confined_to(self.principal.tenant())).await
    }

    /// Waits for leases on the caller's tenant's tasks, but no longer than until the server stops.
    pub(crate) async fn poll(&self, mut offer: Offer, wait: Duration) -> Result<Vec<Grant>, Refusal> {
        offer.tenant = self.tenant(None)?;
        self.shared.scheduler.poll(self.lane(), offer, wait, &self.shared.stopping).await
    }

    /// Reads something that the store finds by its key.
    pub(crate) async fn read<T, F>(&self, read: impl FnOnce(Arc<dyn Store>) -> F) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let _turn = self.shared.costly.turn_to_look_up(&self.principal, self.is_workers).await?;
        read(self.shared.store.clone()).await.map_err(store_down)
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
        joined(tokio::spawn(async move {
            let _turn = turn;
            scan.await.map_err(store_down)
        }))
        .await
    }

    /// The reads of all callers since the server started.
    pub(crate) fn reads_so_far(&self) -> Reads {
        self.shared.costly.reads_so_far()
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
        self.shared.store.append_log(task, attempt, offset, data).await.map_err(store_down)?;
        self.shared.scheduler.log_has_grown(task);
        Ok(())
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
