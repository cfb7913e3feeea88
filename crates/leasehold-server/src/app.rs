//! What every handler works with.

use std::sync::Arc;

use leasehold_engine::{Reply, Request, RequestId, Sent};
use leasehold_model::{Failure, JobId, Refusal, TaskId, TaskSpec, check_name, code};
use leasehold_record::{Receipt, RequestKey};
use leasehold_store::{Store, StoreError};
use leasehold_wire::{Ending, Report};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::access::{Keyring, Principal};
use crate::changes::Changes;
use crate::commit_loop::Scheduler;
use crate::dashboard::Dashboard;

/// A body larger than this is read off the threads that carry heartbeats.
const PARSED_IN_PLACE: usize = 512 << 10;
/// Each may take a core, and a small job may expand to hundreds of megabytes.
const PARSED_AT_ONCE: usize = 4;

pub(crate) struct App {
    pub scheduler: Scheduler,
    pub store: Arc<dyn Store>,
    pub keyring: Keyring,
    pub changes: Arc<Changes>,
    pub dashboard: Dashboard,
    /// Where other replicas reach this one.
    pub url: String,
    /// Cancelled when the server begins to shut down, which ends whatever only waits.
    pub stopping: CancellationToken,
}

impl App {
    pub(crate) async fn submit(
        &self,
        principal: &Principal,
        mut specs: Vec<Arc<TaskSpec>>,
        name: Option<RequestName>,
    ) -> Result<Receipt, Refusal> {
        specs.iter_mut().try_for_each(|spec| principal.claim(&mut Arc::make_mut(spec).tenant))?;
        let tenant = specs.first().map_or("default", |spec| spec.tenant_or_default());
        let id = name.map(|name| name.for_tenant(tenant));
        self.receipt(Request::Submit(specs, id)).await
    }

    pub(crate) async fn receipt(&self, request: Request) -> Result<Receipt, Refusal> {
        match self.scheduler.ask(request).await? {
            Reply::Receipt(receipt) => Ok(receipt),
            other => unreachable!("a submit was answered with {other:?}"),
        }
    }

    pub(crate) async fn report(&self, principal: &Principal, report: Report) -> Result<(), Refusal> {
        self.scheduler.ask(principal.confine(Request::Report(within_limits(report)))).await.map(drop)
    }

    /// To a tenant, another's task does not exist.
    pub(crate) async fn check_task(&self, principal: &Principal, id: TaskId) -> Result<(), Refusal> {
        if principal.tenant.is_none() {
            return Ok(());
        }
        let task = self.store.task(id).await.map_err(store_down)?;
        let is_own = task.is_some_and(|task| principal.sees(task.record.spec.tenant_or_default()));
        if is_own { Ok(()) } else { Err(Refusal::no_such("task", id)) }
    }

    /// The same for a job.
    pub(crate) async fn check_job(&self, principal: &Principal, id: JobId) -> Result<(), Refusal> {
        if principal.tenant.is_none() {
            return Ok(());
        }
        let job = self.store.job(id).await.map_err(store_down)?;
        let is_own = job.is_some_and(|job| principal.sees(&job.into_view().tenant));
        if is_own { Ok(()) } else { Err(Refusal::no_such("job", id)) }
    }
}

/// A client's name for a submit, with a hash of what it asked for.
pub(crate) struct RequestName {
    id: Box<str>,
    digest: u64,
    sent: Sent,
}

impl RequestName {
    pub(crate) fn new<'a>(
        id: &str,
        sent: Sent,
        parts: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Self, Refusal> {
        check_name("a request id", id)?;
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        let hash = hash.finalize();
        Ok(Self { id: id.into(), digest: u64::from_le_bytes(std::array::from_fn(|byte| hash[byte])), sent })
    }

    pub(crate) fn for_tenant(self, tenant: &str) -> RequestId {
        RequestId {
            key: RequestKey { tenant: tenant.into(), id: self.id },
            digest: self.digest,
            sent: self.sent,
        }
    }
}

/// Turns a success whose output is past the limits into the failure that says so.
pub(crate) fn within_limits(report: Report) -> Report {
    let Ending::Succeeded { output: Some(output), exit_code } = &report.ending else { return report };
    let Err(refusal) = output.check("the output") else { return report };
    let error = Failure::new(code::TOO_LARGE, refusal.message);
    Report { token: report.token, ending: Ending::Failed { error, exit_code: *exit_code, retry: true } }
}

/// Runs the reader of a body of this many bytes.
pub(crate) async fn parse<T: Send + 'static>(bytes: usize, read: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= PARSED_IN_PLACE {
        return read();
    }
    static TURNS: Semaphore = Semaphore::const_new(PARSED_AT_ONCE);
    let turn = TURNS.acquire().await;
    let read = move || {
        let _turn = turn;
        read()
    };
    match tokio::task::spawn_blocking(read).await {
        Ok(value) => value,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}

pub(crate) fn store_down(error: StoreError) -> Refusal {
    Refusal::new(code::UNAVAILABLE, format!("the store is unavailable: {error}"))
}

pub(crate) fn shutting_down() -> Refusal {
    Refusal::new(code::UNAVAILABLE, "the server is shutting down")
}
