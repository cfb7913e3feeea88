//! Holding a request until its task or job is final.

use std::time::Duration;

use leasehold_model::Refusal;
use tokio::time::Instant;

use crate::app::{App, shutting_down};
use crate::changes::Subject;

/// Reads something again at each change, until it is final or the time is up.
pub(super) async fn until_final<T, F: Future<Output = Result<T, Refusal>>>(
    app: &App,
    subject: Subject,
    wait: Duration,
    read: impl Fn() -> F,
    is_final: impl Fn(&T) -> bool,
) -> Result<T, Refusal> {
    let (deadline, mut watcher) = (Instant::now() + wait, app.changes.watch(subject));
    loop {
        let value = read().await?;
        if is_final(&value) || Instant::now() >= deadline {
            return Ok(value);
        }
        let changed = tokio::time::timeout_at(deadline, watcher.changed());
        app.stopping.run_until_cancelled(changed).await.ok_or_else(shutting_down)?.ok();
    }
}
