//! Calls about the cluster as a whole: its workers, servers, queues and limits.

use http::Method;
use leasehold_model::{Limit, LimitSpec, Page, Queue, QueueDemand, Server, Stats};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::request::Request;
use crate::{Client, Error, WorkerInfo};

impl Client {
    /// The workers that are connected or expected back.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>, Error> {
        self.all("workers").await
    }

    /// The same, with those that are [gone](WorkerInfo::gone): for a day if they left without a goodbye, and for as long
    /// as their name is drained.
    pub async fn known_workers(&self) -> Result<Vec<WorkerInfo>, Error> {
        self.all_of(|| Request::get(&["workers"]).query("gone", Some(true))).await
    }

    /// Gives the workers of this name no more tasks, and returns them. Their running tasks go on. It holds through their
    /// restarts and the server's, until [`Self::resume_workers`].
    pub async fn drain_workers(&self, name: &str) -> Result<Vec<WorkerInfo>, Error> {
        Ok(Request::post(&["workers", named(name)?, "drain"]).send::<Page<_>>(&self.link).await?.items)
    }

    /// Ends the drain of the workers of this name, and their rest if they are resting.
    pub async fn resume_workers(&self, name: &str) -> Result<Vec<WorkerInfo>, Error> {
        Ok(Request::post(&["workers", named(name)?, "resume"]).send::<Page<_>>(&self.link).await?.items)
    }

    /// How much work a queue has for its workers.
    pub async fn queue_demand(&self, queue: &str) -> Result<QueueDemand, Error> {
        Request::get(&["queues", named(queue)?, "demand"]).send(&self.link).await
    }

    /// The replicas and their roles.
    pub async fn servers(&self) -> Result<Vec<Server>, Error> {
        self.all("servers").await
    }

    /// The number of retained tasks in each state.
    pub async fn stats(&self) -> Result<Stats, Error> {
        Request::get(&["stats"]).send(&self.link).await
    }

    /// The queues that have retained tasks or are paused.
    pub async fn queues(&self) -> Result<Vec<Queue>, Error> {
        self.all("queues").await
    }

    /// Keeps a queue's tasks from starting. Those that are running go on.
    pub async fn pause_queue(&self, queue: &str) -> Result<Queue, Error> {
        Request::post(&["queues", named(queue)?, "pause"]).send(&self.link).await
    }

    /// Lets a paused queue's tasks start.
    pub async fn resume_queue(&self, queue: &str) -> Result<Queue, Error> {
        Request::post(&["queues", named(queue)?, "resume"]).send(&self.link).await
    }

    /// The limits that have been set or that tasks use.
    pub async fn limits(&self) -> Result<Vec<Limit>, Error> {
        self.all("limits").await
    }

    /// Sets a fleet-wide limit, replacing all that it allowed before.
    ///
    /// A name that ends in `*`, such as `user:*`, is a pattern. Each name that begins in the same way and has no
    /// setting of its own is allowed this much by itself. Of several patterns the longest counts.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, LimitSpec};
    /// # async fn example(client: Client) -> Result<(), leasehold_client::Error> {
    /// let mut limit = LimitSpec::default();
    /// limit.concurrency = Some(4);
    /// client.set_limit("database", limit).await?;
    /// # Ok(()) }
    /// ```
    pub async fn set_limit(&self, name: &str, limit: LimitSpec) -> Result<Limit, Error> {
        Request::new(Method::PUT, &["limits", named(name)?]).body(&limit)?.send(&self.link).await
    }

    /// Forgets a limit's setting. Tasks that name it then keep to a pattern that it matches, or else run one at a time.
    pub async fn remove_limit(&self, name: &str) -> Result<(), Error> {
        let request = Request::new(Method::DELETE, &["limits", named(name)?]);
        request.send::<IgnoredAny>(&self.link).await.map(drop)
    }

    pub(crate) async fn all<T: DeserializeOwned>(&self, route: &str) -> Result<Vec<T>, Error> {
        self.all_of(|| Request::get(&[route])).await
    }

    async fn all_of<T: DeserializeOwned>(&self, request: impl Fn() -> Request) -> Result<Vec<T>, Error> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let page: Page<T> = request().query("cursor", cursor).send(&self.link).await?;
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }
}

/// An empty segment would name another route.
pub(crate) fn named(name: &str) -> Result<&str, Error> {
    if name.is_empty() { Err(Error::Invalid("the name is empty".into())) } else { Ok(name) }
}
