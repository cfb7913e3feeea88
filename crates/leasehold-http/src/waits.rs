//! The verbs under `/v1/leases/` that wait, and the suspension that ends an attempt so that it need not.
//!
//! Each is held for up to its `wait`. If that is not enough, its reply has `pending`, whose fields are those
//! that `suspend` takes.

use std::time::Duration;

use axum::Json;
use axum::response::Response;
use bytes::Bytes;
use leasehold_api::Answered;
use leasehold_model::{Failure, SavedKind, TaskId, TaskState, Timestamp, optional_duration};
use leasehold_wire::{Answer as Said, Ending, Joined, Verb, Wait};
use serde::{Deserialize, Serialize};

use crate::extract::{Call, invalid};
use crate::leases::{end, token};
use crate::notes::unexpected;
use crate::reply::{Answer, Done, Refused, with_room};

type Value = leasehold_model::Json;

fn millis(wait: Option<Duration>) -> u32 {
    wait.unwrap_or_default().as_millis().try_into().unwrap_or(u32::MAX)
}

/// What a verb still waits for.
#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Pending {
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    topics: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<TaskId>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Sleep {
    token: String,
    name: String,
    /// It counts from the first request with this name.
    #[serde(deserialize_with = "optional_duration::deserialize")]
    #[cfg_attr(test, schemars(schema_with = "crate::openapi::duration"))]
    duration: Option<Duration>,
    #[serde(default, with = "optional_duration")]
    #[cfg_attr(test, schemars(schema_with = "crate::openapi::duration"))]
    wait: Option<Duration>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Slept {
    /// `null` once the time has come.
    pending: Option<Pending>,
}

pub(crate) async fn sleep(call: Call, body: Bytes) -> Answer<Slept> {
    let Sleep { token: lease, name, duration, wait } = call.read(body).await?;
    let duration = duration.ok_or_else(|| invalid("duration: give one, such as \"10m\""))?;
    let (until, has_come) =
        call.api.sleep(&call.principal, token(&lease)?, name, duration, wait.unwrap_or_default()).await?;
    Ok(Json(Slept { pending: (!has_come).then(|| Pending { until: Some(until), ..Pending::default() }) }))
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Receive {
    token: String,
    name: String,
    /// By default, the name.
    topic: Option<String>,
    /// In place of `topic`: the oldest message with any of these is taken.
    topics: Option<Vec<String>>,
    /// When to give up. It counts from the first request with this name.
    #[serde(default, with = "optional_duration")]
    #[cfg_attr(test, schemars(schema_with = "crate::openapi::duration"))]
    timeout: Option<Duration>,
    #[serde(default, with = "optional_duration")]
    #[cfg_attr(test, schemars(schema_with = "crate::openapi::duration"))]
    wait: Option<Duration>,
}

#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Received {
    /// `null` once there is a message, or the time is up.
    pending: Option<Pending>,
    timed_out: bool,
    topic: Option<String>,
    value: Option<Value>,
}

pub(crate) async fn receive(call: Call, body: Bytes) -> Result<Response, Refused> {
    let Receive { token, name, topic, topics, timeout, wait } = call.read(body).await?;
    let topics = match (topic, topics) {
        (Some(_), Some(_)) => return Err(invalid("give `topic` or `topics`, not both").into()),
        (None, Some(topics)) => topics,
        (topic, None) => vec![topic.unwrap_or_else(|| name.clone())],
    };
    let verb = Verb::Receive { name, topics: topics.clone(), timeout, wait_ms: millis(wait) };
    let Answered { answer, room } = call.verb(&token, verb).await?;
    let received = match answer {
        Said::Saved(saved) => {
            let timed_out = saved.kind == SavedKind::Timeout;
            Received { pending: None, timed_out, topic: saved.topic, value: saved.value }
        }
        Said::Pending { until, children } => {
            Received { pending: Some(Pending { until, topics, children }), ..Received::default() }
        }
        _ => return Err(unexpected()),
    };
    Ok(with_room(room, received))
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Join {
    token: String,
    children: Vec<TaskId>,
    #[serde(default, with = "optional_duration")]
    #[cfg_attr(test, schemars(schema_with = "crate::openapi::duration"))]
    wait: Option<Duration>,
}

#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Outputs {
    /// `null` once all are final.
    pending: Option<Pending>,
    /// The output of each, in the order of the request. That of one which did not succeed is `null`.
    outputs: Vec<Option<Value>>,
    /// Those that did not succeed.
    failed: Vec<FailedChild>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct FailedChild {
    id: TaskId,
    state: TaskState,
    error: Option<Failure>,
}

pub(crate) async fn join(call: Call, body: Bytes) -> Result<Response, Refused> {
    let Join { token, children, wait } = call.read(body).await?;
    let Answered { answer, room } = call.verb(&token, Verb::Join { children, wait_ms: millis(wait) }).await?;
    let mut reply = Outputs::default();
    match answer {
        Said::Joined(children) => {
            for Joined { id, state, output, error } in children {
                reply.outputs.push(output);
                if state != TaskState::Succeeded {
                    reply.failed.push(FailedChild { id, state, error });
                }
            }
        }
        Said::Pending { children, .. } => reply.pending = Some(Pending { children, ..Pending::default() }),
        _ => return Err(unexpected()),
    }
    Ok(with_room(room, reply))
}

/// The first of these to come wakes the task. With none, it is ready at once.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Suspend {
    token: String,
    /// This time.
    until: Option<Timestamp>,
    /// A message with one of these topics.
    topics: Option<Vec<String>>,
    /// The end of all these children.
    children: Option<Vec<TaskId>>,
}

pub(crate) async fn suspend(call: Call, body: Bytes) -> Answer<Done> {
    let Suspend { token, until, topics, children } = call.read(body).await?;
    let (topics, children) = (topics.unwrap_or_default(), children.unwrap_or_default());
    let wait = Wait { until, topics, children, spare: 0 };
    // This worker can hear of a mistake and mend it, so its attempt need not fail.
    leasehold_api::check_wait(&wait)?;
    end(&call, &token, Ending::Suspended(Box::new(wait))).await
}
