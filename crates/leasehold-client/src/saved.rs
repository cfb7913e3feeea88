//! Reading what a task has saved.

use leasehold_model::{Page, Saved, TaskId};

use crate::fleet::named;
use crate::request::Request;
use crate::{Client, Error};

/// Which of a task's names [`Client::saved`] lists. By default all, in the order in which they were first saved.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SavedQuery {
    newest_first: bool,
    limit: Option<u32>,
    cursor: Option<String>,
}

impl SavedQuery {
    /// Begins with the last name instead.
    pub fn newest_first(self) -> Self {
        Self { newest_first: true, ..self }
    }

    /// At most this many in a page, up to 1,000. A page may have fewer and still not be the last.
    pub fn limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Goes on after the page that had this `next`.
    pub fn cursor(self, cursor: impl Into<String>) -> Self {
        Self { cursor: Some(cursor.into()), ..self }
    }
}

impl Client {
    /// A page of a task's steps, values, waits and children, without the values.
    pub async fn saved(&self, id: TaskId, query: &SavedQuery) -> Result<Page<Saved>, Error> {
        let request = Request::get(&["tasks", &id.to_string(), "saved"])
            .query("newest_first", query.newest_first.then_some(true))
            .query("limit", query.limit)
            .query("cursor", query.cursor.as_ref());
        request.send(&self.link).await
    }

    /// What a task has saved under a name, with the value. A name that it lacks is refused as `not_found`.
    pub async fn saved_value(&self, id: TaskId, name: &str) -> Result<Saved, Error> {
        Request::get(&["tasks", &id.to_string(), "saved", named(name)?]).send(&self.link).await
    }
}
