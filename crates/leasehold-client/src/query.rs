//! Which tasks or jobs to list.

use leasehold_model::{JobId, JobState, TaskId, TaskState};

use crate::request::Request;

/// Which tasks [`Client::tasks`](crate::Client::tasks) lists. By default, all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TaskQuery {
    state: Option<TaskState>,
    queue: Option<String>,
    tenant: Option<String>,
    job: Option<JobId>,
    parent: Option<TaskId>,
    key: Option<String>,
    limit: Option<u32>,
    cursor: Option<String>,
}

impl TaskQuery {
    /// Only those in this state.
    pub fn state(self, state: TaskState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only those in this queue.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self { queue: Some(queue.into()), ..self }
    }

    /// Only those of this tenant.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Only those of this job.
    pub fn job(self, job: JobId) -> Self {
        Self { job: Some(job), ..self }
    }

    /// Only the children of this task.
    pub fn parent(self, parent: TaskId) -> Self {
        Self { parent: Some(parent), ..self }
    }

    /// Only the task with this key. It is looked for in the default tenant, unless the query or the token names another.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// At most this many in a page, up to 1,000. A page may have fewer and still not be the last.
    pub fn limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Goes on after the page that had this `next`.
    pub fn cursor(self, cursor: impl Into<String>) -> Self {
        Self { cursor: Some(cursor.into()), ..self }
    }

    pub(crate) fn request(&self) -> Request {
        Request::get(&["tasks"])
            .query("state", self.state)
            .query("queue", self.queue.as_ref())
            .query("tenant", self.tenant.as_ref())
            .query("job", self.job)
            .query("parent", self.parent)
            .query("key", self.key.as_ref())
            .query("limit", self.limit)
            .query("cursor", self.cursor.as_ref())
    }
}

/// Which jobs [`Client::jobs`](crate::Client::jobs) lists. By default, all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct JobQuery {
    state: Option<JobState>,
    tenant: Option<String>,
    limit: Option<u32>,
    cursor: Option<String>,
}

impl JobQuery {
    /// Only those in this state.
    pub fn state(self, state: JobState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only those of this tenant.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// At most this many in a page, up to 1,000. A page may have fewer and still not be the last.
    pub fn limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Goes on after the page that had this `next`.
    pub fn cursor(self, cursor: impl Into<String>) -> Self {
        Self { cursor: Some(cursor.into()), ..self }
    }

    pub(crate) fn request(&self) -> Request {
        Request::get(&["jobs"])
            .query("state", self.state)
            .query("tenant", self.tenant.as_ref())
            .query("limit", self.limit)
            .query("cursor", self.cursor.as_ref())
    }
}
