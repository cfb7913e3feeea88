//! What every handler works with.

use std::sync::Arc;

use leasehold_engine::{Reply, Request, RequestId, Sent};
use leasehold_model::record::{Receipt, RequestKey};
use leasehold_model::wire::{Ending, Report};
use leasehold_model::{Failure, Refusal, TaskSpec, check_name, code};
use leasehold_store::{Store, StoreError};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::changes::Changes;
use crate::commit_loop::Scheduler;
use crate::dashboard::Dashboard;

/// A body larger than this is read off the threads that carry heartbeats.
const PARSED_IN_PLACE: usize = 512 << 10;

pub(crate) struct App {
    pub scheduler: Scheduler,
    pub store: Arc<dyn Store>,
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
        specs: Vec<TaskSpec>,
        name: Option<RequestName>,
    ) -> Result<Receipt, Refusal> {
        let tenant = specs.first().map_or("default", TaskSpec::tenant_or_default);
        let id = name.map(|name| name.for_tenant(tenant));
        self.receipt(Request::Submit(specs.into_iter().map(Arc::new).collect(), id)).await
    }

    pub(crate) async fn receipt(&self, request: Request) -> Result<Receipt, Refusal> {
        match self.scheduler.ask(request).await? {
            Reply::Receipt(receipt) => Ok(receipt),
            other => unreachable!("a submit was answered with {other:?}"),
        }
    }

    pub(crate) async fn report(&self, report: Report) -> Result<(), Refusal> {
        self.scheduler.ask(Request::Report(within_limits(report))).await.map(drop)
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

pub(crate) fn not_found(what: &str, id: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        code::NOT_FOUND,
        format!("there is no {what} {id}; it may be older than the history that is kept"),
    )
}
