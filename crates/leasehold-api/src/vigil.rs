//! Holding a request until there is news of a task: a message, an event, the end of a child, or a change to itself.

use std::time::Duration;

use leasehold_model::{Refusal, TaskId, Timestamp};
use tokio::time::Instant;

use crate::api::Scope;
use crate::refusals::shutting_down;
use crate::scheduler::{Subject, Watcher};

/// A longer `wait` is cut to this, so that nothing waits for a client that has vanished.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Sees all news from when it begins. So: begin, then read, then wait.
pub(crate) struct Vigil<'a> {
    scope: &'a Scope,
    end: Instant,
    watchers: [Watcher; 2],
}

impl<'a> Vigil<'a> {
    pub(crate) fn begin(scope: &'a Scope, task: TaskId, wait: Duration) -> Self {
        let subjects = [Subject::Context(task.seq()), Subject::Task(task.seq())];
        let watchers = subjects.map(|subject| scope.scheduler().watch(subject));
        Self { scope, end: Instant::now() + wait.min(LONGEST_WAIT), watchers }
    }

    pub(crate) fn is_over(&self) -> bool {
        Instant::now() >= self.end
    }

    /// Waits for news or for this time, and gives false if the vigil ends first.
    pub(crate) async fn news_or(&mut self, time: Option<Timestamp>) -> Result<bool, Refusal> {
        if self.is_over() {
            return Ok(false);
        }
        // The clock counts whole milliseconds, so one more makes sure that it shows the time.
        let left = time.map(|time| time.since(Timestamp::now()) + Duration::from_millis(1));
        let [context, task] = &mut self.watchers;
        tokio::select! {
            biased;
            () = self.scope.stopping().cancelled() => Err(shutting_down()),
            () = context.changed() => Ok(true),
            () = task.changed() => Ok(true),
            () = tokio::time::sleep(left.unwrap_or_default()), if left.is_some() => Ok(true),
            () = tokio::time::sleep_until(self.end) => Ok(false),
        }
    }
}
