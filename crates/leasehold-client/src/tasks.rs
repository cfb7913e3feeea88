//! Calls about tasks that have been submitted.

use leasehold_model::{Page, Task, TaskId, Why};
use serde_json::json;

use crate::request::Request;
use crate::{Client, Error, TaskQuery, lifecycle};

impl Client {
    /// A task as it stands now.
    pub async fn task(&self, id: TaskId) -> Result<Task, Error> {
        Request::get(&["tasks", &id.to_string()]).send(&self.link).await
    }

    /// A page of tasks, newest first, without their inputs, outputs and `env`.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, TaskQuery, TaskState};
    /// # async fn example(client: Client) -> Result<(), leasehold_client::Error> {
    /// let mut query = TaskQuery::default().state(TaskState::Failed);
    /// loop {
    ///     let page = client.tasks(&query).await?;
    ///     page.items.iter().for_each(|task| println!("{}", task.id));
    ///     let Some(next) = page.next else { break };
    ///     query = query.cursor(next);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn tasks(&self, query: &TaskQuery) -> Result<Page<Task>, Error> {
        query.request().send(&self.link).await
    }

    /// The task once it is final, in whichever state. Bound the wait with [`tokio::time::timeout`].
    pub async fn wait(&self, id: TaskId) -> Result<Task, Error> {
        lifecycle::wait(&self.link, &id.to_string()).await
    }

    /// The scheduler's account of why a task is not starting.
    pub async fn why(&self, id: TaskId) -> Result<Why, Error> {
        Request::get(&["tasks", &id.to_string(), "why"]).send(&self.link).await
    }

    /// Makes a task `cancelled` at once; its attempt may still be stopping. A final task is left as it is.
    pub async fn cancel(&self, id: TaskId) -> Result<Task, Error> {
        Request::post(&["tasks", &id.to_string(), "cancel"]).send(&self.link).await
    }

    /// Runs a task again that ended without success, and revives its job. Its history and what it has saved are
    /// kept, and its children that failed or were cancelled run again too.
    pub async fn retry(&self, id: TaskId) -> Result<Task, Error> {
        let id = id.to_string();
        lifecycle::retry(&self.link, &id, &Request::post(&["tasks", &id, "retry"])).await
    }

    /// As [`Client::retry`], but the task forgets what it has saved under these names. Each must exist.
    pub async fn retry_forgetting(
        &self,
        id: TaskId,
        names: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Task, Error> {
        let (id, names) = (id.to_string(), names.into_iter().map(Into::into).collect::<Vec<String>>());
        let request = Request::post(&["tasks", &id, "retry"]).body(&json!({"forget": names}))?;
        lifecycle::retry(&self.link, &id, &request).await
    }

    /// As [`Client::retry`], but the task forgets all that it has saved, and so spawns its children anew.
    pub async fn retry_fresh(&self, id: TaskId) -> Result<Task, Error> {
        let id = id.to_string();
        let request = Request::post(&["tasks", &id, "retry"]).body(&json!({"fresh": true}))?;
        lifecycle::retry(&self.link, &id, &request).await
    }
}
