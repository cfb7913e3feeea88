//! Waking a page when there may be something new to show.

use leasehold_model::Refusal;

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::refusals::shutting_down;
use crate::scheduler::{Subject, Watcher};

/// Sees all that happens from when it is made. So: make it, then read, then wait.
pub struct News {
    scope: Scope,
    watcher: Watcher,
}

impl Api {
    /// Begins to watch for events, for other commits, and for what workers say. It wakes for all tenants alike, so a
    /// caller must be told only of what it then reads.
    pub fn watch_for_news(&self, principal: &Principal) -> Result<News, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        Ok(News { watcher: scope.scheduler().watch(Subject::Anything), scope })
    }
}

impl News {
    /// Waits until something has happened since the last call.
    pub async fn next(&mut self) -> Result<(), Refusal> {
        self.scope.stopping().run_until_cancelled(self.watcher.changed()).await.ok_or_else(shutting_down)
    }
}
