//! Reading the feed, and managing the hooks that it is posted to.

use http::Method;
use leasehold_model::{FeedEvent, Hook, HookSpec, Page};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use crate::fleet::named;
use crate::lifecycle::{LONG_POLL, POLL_SPACING};
use crate::query::Parameters;
use crate::request::Request;
use crate::{Client, Error};

/// Which events [`Client::feed`] reads. By default all, from the oldest that is kept.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FeedQuery(Parameters);

impl FeedQuery {
    /// Starts after the `cursor` of an event or the `next` of a page, or with `"now"` after the last event so far.
    pub fn after(self, cursor: impl ToString) -> Self {
        Self(self.0.set("after", cursor))
    }

    /// Only those of this type or family, like `task.failed` or `job.*`, or of one that was given before.
    pub fn of_type(self, pattern: impl ToString) -> Self {
        Self(self.0.add("type", pattern))
    }

    /// Only those of this tenant.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self(self.0.set("tenant", tenant.into()))
    }

    /// At most this many in a page, up to 1,000.
    pub fn limit(self, limit: u32) -> Self {
        Self(self.0.set("limit", limit))
    }

    /// Has each call wait a while for an event, and always give a `next`.
    pub fn follow(self) -> Self {
        Self(self.0.set("wait", LONG_POLL))
    }
}

impl Client {
    /// A page of what has happened, in order. A cursor whose events have expired is refused as `cursor_expired`.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, FeedQuery};
    /// # async fn example(client: Client) -> Result<(), leasehold_client::Error> {
    /// let mut query = FeedQuery::default().of_type("job.failed").follow();
    /// loop {
    ///     let page = client.feed(&query).await?;
    ///     page.items.iter().for_each(|event| println!("{} has failed", event.id));
    ///     let Some(next) = page.next else { break };
    ///     query = query.after(next);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn feed(&self, query: &FeedQuery) -> Result<Page<FeedEvent>, Error> {
        let (asked, mut parameters) = (Instant::now(), query.0.clone());
        if parameters.has("after", "now") {
            // Were the wait repeated after a takeover, its `now` would pass over what has happened in between.
            let end: Page<FeedEvent> =
                parameters.clone().set("wait", "0s").on(Request::get(&["events"])).send(&self.link).await?;
            parameters =
                end.next.into_iter().fold(parameters, |parameters, end| parameters.set("after", end));
        }
        let page: Page<FeedEvent> = parameters.on(Request::get(&["events"])).send(&self.link).await?;
        if page.items.is_empty() && parameters.has("wait", LONG_POLL) {
            tokio::time::sleep_until(asked + POLL_SPACING).await;
        }
        Ok(page)
    }

    /// Adds a hook. Only this reply has its secret. This and the next three need an admin's token without a tenant.
    ///
    /// If an outage swallows the reply, the call is refused as a conflict: remove the hook and try again.
    pub async fn add_hook(&self, hook: &HookSpec) -> Result<Hook, Error> {
        Request::post(&["hooks"]).body(hook)?.send(&self.link).await
    }

    /// The hooks, with their backlogs and last errors.
    pub async fn hooks(&self) -> Result<Vec<Hook>, Error> {
        self.all("hooks").await
    }

    /// Has the server post a test to a hook. It fails with the cause unless that is accepted.
    pub async fn test_hook(&self, name: &str) -> Result<(), Error> {
        Request::post(&["hooks", named(name)?, "test"]).send::<IgnoredAny>(&self.link).await.map(drop)
    }

    /// Removes a hook, with whatever it has yet to deliver.
    pub async fn remove_hook(&self, name: &str) -> Result<(), Error> {
        Request::new(Method::DELETE, &["hooks", named(name)?]).send::<IgnoredAny>(&self.link).await.map(drop)
    }
}
