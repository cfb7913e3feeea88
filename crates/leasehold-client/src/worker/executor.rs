//! The seam between a worker and whatever runs its attempts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use leasehold_model::Json;
use leasehold_wire::{Assignment, Ending};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::log::LogWriter;
use super::verbs::Verbs;
use crate::job::wiring;

/// Runs attempts.
pub trait Executor: Send + Sync + 'static {
    /// Runs one attempt. The future ends only when nothing of the attempt is left running, and all its
    /// output has been written to its log.
    ///
    /// An attempt that was ended through [`Execution::stop`] gives [`Ending::Released`], whatever the reason,
    /// and one that was ended by its [`Fence`] may give [`Ending::Fenced`].
    fn execute(&self, execution: Execution) -> BoxFuture<'static, Ending>;
}

/// One attempt, as its executor gets it.
pub struct Execution {
    /// What to run.
    pub assignment: Box<Assignment>,
    /// The name of this worker.
    pub worker_name: Arc<str>,
    /// Where its output goes.
    pub log: LogWriter,
    /// Fires when the attempt must stop.
    pub stop: CancellationToken,
    /// The verbs by which it keeps its progress. They may fire `stop`, and the worker then reports what they
    /// had in mind in place of [`Ending::Released`].
    pub context: Verbs,
    /// For an `exclusive` attempt. It moves on with each renewal of the lease.
    pub fence: Option<watch::Receiver<Fence>>,
    /// The values of the secrets that its task names. Its log and its error hide them.
    pub secrets: BTreeMap<String, String>,
}

impl Execution {
    /// Takes the argument for a handler: the task's input, or in a job what the recipe in its input makes.
    pub fn take_argument(&mut self) -> Result<Option<Json>, String> {
        let Assignment { input, job, item, needs, .. } = &mut *self.assignment;
        match input.take() {
            Some(input) if job.is_some() => wiring::argument(input, item.as_ref(), needs.as_ref()).map(Some),
            plain => Ok(plain),
        }
    }
}

/// When an `exclusive` attempt must end unless its lease is renewed, in readings of
/// [`boot_time`](super::clock::boot_time).
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Fence {
    /// When it is asked to stop.
    pub stop_at: Duration,
    /// When it is ended by force.
    pub kill_at: Duration,
}
