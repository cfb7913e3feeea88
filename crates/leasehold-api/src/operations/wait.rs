//! Holding a request until its task or job is final.

use std::time::Duration;

use leasehold_model::Refusal;
use tokio::time::Instant;

use crate::api::Scope;
use crate::refusals::shutting_down;
use crate::scheduler::Subject;
use crate::vigil::LONGEST_WAIT;

/// Reads something, and again when it has become final or the time is up.
pub(super) async fn until_final<T, F: Future<Output = Result<T, Refusal>>>(
    scope: &Scope,
    subject: Subject,
    wait: Duration,
    read: impl Fn() -> F,
    is_final: impl Fn(&T) -> bool,
) -> Result<T, Refusal> {
    let (deadline, mut watcher) = (Instant::now() + wait.min(LONGEST_WAIT), scope.scheduler().watch(subject));
    loop {
        let value = read().await?;
        if is_final(&value) || Instant::now() >= deadline {
            return Ok(value);
        }
        // It may be large, and there may be thousands of waits.
        drop(value);
        let changed = tokio::time::timeout_at(deadline, watcher.changed());
        scope.stopping().run_until_cancelled(changed).await.ok_or_else(shutting_down)?.ok();
    }
}
