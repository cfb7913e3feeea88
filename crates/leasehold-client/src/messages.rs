//! Sending messages to tasks.

use leasehold_model::{JobId, Json, Message, Page, TaskId};
use serde::{Deserialize, Serialize};

use crate::request::Request;
use crate::submit::request_id;
use crate::{Client, Error};

/// Whom a message is for. A task's id converts to one, and so does a job's, which stands for the job's approval
/// with the message's topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Recipient(Address);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Address {
    Id(String),
    Key { key: String, tenant: Option<String> },
}

impl Recipient {
    /// The task that has this `key`, or else the job that has it. It is looked for in the token's tenant, or else
    /// in `default`.
    pub fn key(key: impl Into<String>) -> Self {
        Self(Address::Key { key: key.into(), tenant: None })
    }

    /// As [`Recipient::key`], in this tenant.
    pub fn key_in(tenant: impl Into<String>, key: impl Into<String>) -> Self {
        Self(Address::Key { key: key.into(), tenant: Some(tenant.into()) })
    }
}

impl From<TaskId> for Recipient {
    fn from(id: TaskId) -> Self {
        Self(Address::Id(id.to_string()))
    }
}

impl From<JobId> for Recipient {
    fn from(id: JobId) -> Self {
        Self(Address::Id(id.to_string()))
    }
}

/// A message that is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Sent {
    /// The task that has it.
    pub task: TaskId,
    /// Counts that task's messages from 1.
    pub number: u64,
}

#[derive(Serialize)]
struct Letter<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    topic: &'a str,
    value: Json,
}

impl Client {
    /// Stores a message for a task, where it is kept until the task receives it. It is stored once, even through a
    /// takeover. One for a task that is final is refused as a `conflict`.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, Recipient, TaskId};
    /// # async fn example(client: Client, id: TaskId) -> Result<(), leasehold_client::Error> {
    /// client.send(id, "approval", &true).await?;
    /// client.send(Recipient::key("mail-17"), "reply", "Thanks!").await?;
    /// # Ok(()) }
    /// ```
    pub async fn send(
        &self,
        to: impl Into<Recipient>,
        topic: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<Sent, Error> {
        let value = Json::from_value(value)
            .map_err(|error| Error::Invalid(format!("the message has no JSON form: {error}")))?;
        let Recipient(address) = to.into();
        let (request, key, tenant) = match &address {
            Address::Id(id) => (Request::post(&["tasks", id, "messages"]), None, None),
            Address::Key { key, tenant } => {
                (Request::post(&["messages"]), Some(key.as_str()), tenant.as_deref())
            }
        };
        let request = request.body(&Letter { key, tenant, topic, value })?;
        request.idempotency_key(request_id()).send(&self.link).await
    }

    /// A page of the messages that a task has not yet received, oldest first, without their values. `cursor` is the
    /// `next` of the page before.
    pub async fn messages(&self, id: TaskId, cursor: Option<&str>) -> Result<Page<Message>, Error> {
        Request::get(&["tasks", &id.to_string(), "messages"]).query("cursor", cursor).send(&self.link).await
    }
}
