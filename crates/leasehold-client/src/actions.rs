//! Deleting, and acting on all that a query finds.

use http::Method;
use leasehold_model::{Acted, Action, JobId, TaskId, code};
use serde::de::IgnoredAny;

use crate::link::{Effect, Fault};
use crate::query::Parameters;
use crate::request::Request;
use crate::{Client, Error, JobQuery, TaskQuery};

impl Client {
    /// Erases a task that is final and in no job, with its logs and all that it has saved.
    pub async fn delete(&self, id: TaskId) -> Result<(), Error> {
        self.erase("tasks", &id.to_string()).await
    }

    /// Erases a job that is final, with its tasks.
    pub async fn delete_job(&self, id: JobId) -> Result<(), Error> {
        self.erase("jobs", &id.to_string()).await
    }

    async fn erase(&self, route: &str, id: &str) -> Result<(), Error> {
        let request = &Request::new(Method::DELETE, &[route, id]);
        let erase = |transport, is_repeat: bool| async move {
            match request.send_once::<IgnoredAny>(transport).await {
                // A try whose answer was lost has erased it.
                Err(Fault::Final(error)) if is_repeat && error.code() == Some(code::NOT_FOUND) => Ok(()),
                answer => answer.map(drop),
            }
        };
        self.link.call(Effect::Write, erase).await
    }

    /// Acts on all the tasks that a query finds, a piece at a time from the newest. The query needs a filter.
    ///
    /// A piece whose answer is lost is sent again. So the count may then be low, and a task that has failed again
    /// meanwhile is retried once more.
    ///
    /// ```no_run
    /// # use leasehold_client::{Action, Client, TaskQuery};
    /// # async fn example(client: Client) -> Result<(), leasehold_client::Error> {
    /// let acted = client.act_on_tasks(Action::Delete, &TaskQuery::default().meta("user", "42")).await?;
    /// println!("{} erased, {} left", acted.count, acted.left);
    /// # Ok(()) }
    /// ```
    pub async fn act_on_tasks(&self, action: Action, query: &TaskQuery) -> Result<Acted, Error> {
        self.act("tasks", action, query.0.clone()).await
    }

    /// What [`Client::act_on_tasks`] would come to. Given its `start` as the cursor, that leaves newer tasks alone.
    pub async fn count_tasks_for(&self, action: Action, query: &TaskQuery) -> Result<Acted, Error> {
        self.act("tasks", action, query.0.clone().set("dry_run", true)).await
    }

    /// As [`Client::act_on_tasks`].
    pub async fn act_on_jobs(&self, action: Action, query: &JobQuery) -> Result<Acted, Error> {
        self.act("jobs", action, query.0.clone()).await
    }

    /// As [`Client::count_tasks_for`].
    pub async fn count_jobs_for(&self, action: Action, query: &JobQuery) -> Result<Acted, Error> {
        self.act("jobs", action, query.0.clone().set("dry_run", true)).await
    }

    async fn act(&self, route: &str, action: Action, parameters: Parameters) -> Result<Acted, Error> {
        let (mut all, mut parameters) = (Acted::default(), parameters.for_action());
        loop {
            all.add(parameters.on(Request::post(&[route, action.as_str()])).send(&self.link).await?);
            let Some(next) = &all.next else { return Ok(all) };
            parameters = parameters.set("cursor", next);
        }
    }
}
