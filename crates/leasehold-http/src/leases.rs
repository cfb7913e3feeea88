//! `/v1/leases`: all that a worker in any language needs.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::response::IntoResponse;
use bytes::Bytes;
use leasehold_api::{Leased, Poller};
use leasehold_model::limits::SLOTS;
use leasehold_model::{
    DEFAULT_NAME, Failure, JobId, Refusal, TaskId, Timestamp, Token, code, optional_duration,
};
use leasehold_wire::{Abilities, Assignment, Ending, Files, Offer, Report, StopReason, USUAL_STOP_GRACE};
use serde::{Deserialize, Serialize};

use crate::extract::{Call, invalid};
use crate::reply::{Answer, Done, Refused, with_room};

type Value = leasehold_model::Json;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Take {
    worker: String,
    kinds: Vec<String>,
    queues: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
    exclusive: Option<bool>,
    /// With `true`, it also takes tasks that have, keep or inherit files.
    files: Option<bool>,
    max: Option<u32>,
    #[serde(default, with = "optional_duration")]
    #[cfg_attr(test, schemars(schema_with = "crate::openapi::duration"))]
    wait: Option<Duration>,
    /// A name for this process that no other has had, by which it is known between its requests.
    id: Option<String>,
    /// Higher in each request with this `id`, a repeated one too. They are made one at a time.
    poll: Option<u64>,
    /// With `poll`: the tokens of all the leases that it has, until their reports are answered.
    holding: Option<Vec<Token>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Leases {
    leases: Vec<Lease>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Lease {
    token: Token,
    task: TaskId,
    attempt: u32,
    ttl_ms: u128,
    kind: Option<String>,
    input: Option<Value>,
    item: Option<Value>,
    needs: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    states: Option<Value>,
    tenant: String,
    job: Option<JobId>,
    scheduled_at: Option<Timestamp>,
    timeout_ms: Option<u128>,
    /// Left out if it is the usual 5 s.
    #[serde(skip_serializing_if = "Option::is_none")]
    stop_grace_ms: Option<u128>,
    exclusive: bool,
    name: Option<String>,
    key: Option<String>,
    queue: String,
    /// The schedule that started it or its job.
    schedule: Option<String>,
    /// The task that spawned it.
    parent: Option<TaskId>,
    meta: BTreeMap<String, String>,
    /// The W3C trace context of the attempt, if its task is in a trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
    /// The task's `env`, with its job's parameters.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    env: BTreeMap<String, String>,
    /// Whether a failure of this attempt fails the task.
    last_try: bool,
    /// Whether an earlier attempt may have saved anything. If not, there is nothing to load.
    has_saved: bool,
    /// What goes into its folder, and what is to be stored from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<Box<Files>>,
}

impl From<Assignment> for Lease {
    fn from(assignment: Assignment) -> Self {
        let Assignment {
            situation,
            about,
            terms,
            kind,
            input,
            item,
            needs,
            states,
            tenant,
            job,
            scheduled_at,
            stop_grace,
            env,
            files,
            ..
        } = assignment;
        Self {
            token: terms.token,
            task: terms.token.task,
            attempt: terms.token.attempt,
            ttl_ms: terms.ttl.as_millis(),
            needs: needs.unwrap_or_else(|| Value::from_value(&Done {}).expect("an empty object is JSON")),
            timeout_ms: terms.timeout.map(|timeout| timeout.as_millis()),
            stop_grace_ms: (stop_grace != USUAL_STOP_GRACE).then_some(stop_grace.as_millis()),
            exclusive: terms.exclusive,
            name: about.name,
            key: about.key,
            queue: about.queue.unwrap_or_else(|| DEFAULT_NAME.into()),
            schedule: about.schedule,
            parent: about.parent,
            meta: about.meta,
            traceparent: about.traceparent,
            env,
            last_try: situation.is_last_try,
            has_saved: situation.has_saved,
            files,
            kind,
            input,
            item,
            states,
            tenant,
            job,
            scheduled_at,
        }
    }
}

pub(crate) async fn take(call: Call, body: Bytes) -> Result<impl IntoResponse, Refused> {
    let Take { worker: name, kinds, queues, labels, exclusive, files, max, wait, id, poll, holding } =
        call.read(body).await?;
    if kinds.is_empty() || max == Some(0) {
        return Err(invalid("name at least one of `kinds`, and ask for a `max` of at least 1").into());
    }
    let queues = queues.filter(|queues| !queues.is_empty()).unwrap_or_else(|| vec![DEFAULT_NAME.into()]);
    let (labels, exclusive) = (labels.unwrap_or_default(), exclusive.unwrap_or_default());
    let poller = match (id, poll, holding) {
        (None, None, None) => None,
        (Some(id), None, None) => Some(Poller { id, holding: None }),
        (Some(id), Some(poll), Some(holding)) => Some(Poller { id, holding: Some((poll, holding)) }),
        _ => {
            return Err(invalid(
                "`poll` and `holding` go together, and with an `id`: give all three, or only `id`",
            )
            .into());
        }
    };
    // Such a worker has always taken as long over a stop as it needs, and has the verbs as routes.
    let files = (files == Some(true)).then_some(Abilities::FILES);
    let (slots, abilities) =
        (max.unwrap_or(1), [Abilities::STOP_GRACE, Abilities::CONTEXT].into_iter().chain(files).collect());
    let offer = Offer { name, slots, queues, kinds, labels, exclusive, abilities, ..Offer::default() };
    let Leased { assignments, room } =
        call.api.take_leases(&call.principal, offer, wait.unwrap_or_default(), poller).await?;
    Ok(with_room(room, Leases { leases: assignments.into_iter().map(Lease::from).collect() }))
}

const NO_TOKEN: &str = "that is not the token of a lease: give the `token` from the reply of /v1/leases";

/// A token that this server could not have issued has no lease either.
pub(crate) fn token(text: &str) -> Result<Token, Refusal> {
    text.parse().map_err(|_| Refusal::new(code::LEASE_LOST, NO_TOKEN))
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Renew {
    tokens: Vec<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Stops {
    stop: Vec<Stop>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Stop {
    token: String,
    reason: StopReason,
}

pub(crate) async fn renew(call: Call, body: Bytes) -> Answer<Stops> {
    let (mut tokens, mut stop) = (Vec::new(), Vec::new());
    let Renew { tokens: texts } = call.read(body).await?;
    if texts.len() > SLOTS as usize {
        let message = format!("one renewal has at most {SLOTS} tokens: split it");
        return Err(Refusal::new(code::TOO_LARGE, message).into());
    }
    for text in texts {
        match token(&text) {
            Ok(token) => tokens.push(token),
            Err(_) => stop.push(Stop { token: text, reason: StopReason::Lost }),
        }
    }
    let stops = call.api.renew_leases(&call.principal, tokens).await?;
    stop.extend(stops.into_iter().map(|(token, reason)| Stop { token: token.to_string(), reason }));
    Ok(Json(Stops { stop }))
}

pub(crate) async fn end(call: &Call, text: &str, ending: Ending) -> Answer<Done> {
    call.api.report(&call.principal, Report { token: token(text)?, ending, usage: None }).await?;
    Ok(Json(Done {}))
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Complete {
    token: String,
    output: Option<Value>,
}

pub(crate) async fn complete(call: Call, body: Bytes) -> Answer<Done> {
    let Complete { token, output } = call.read(body).await?;
    // An output past the limits fails the attempt, and the worker should hear that it did.
    let fits = output.as_ref().map_or(Ok(()), |output| output.check("the output"));
    let done = end(&call, &token, Ending::Succeeded { output, exit_code: None }).await?;
    Ok(fits.map(|()| done)?)
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Fail {
    token: String,
    /// It may be left out with `retry_after`.
    error: Option<Error>,
    retry: Option<bool>,
    /// Has the task tried again after this long, which spends no retry.
    #[serde(default, with = "optional_duration")]
    #[cfg_attr(test, schemars(schema_with = "crate::openapi::duration"))]
    retry_after: Option<Duration>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "`error` is a message, or an object with a `message` and a `code`")]
enum Error {
    Message(String),
    Coded { code: Option<String>, message: String },
}

pub(crate) async fn fail(call: Call, body: Bytes) -> Answer<Done> {
    let Fail { token, error, retry, retry_after } = call.read(body).await?;
    let error = error.map(|error| match error {
        Error::Message(message) | Error::Coded { code: None, message } => {
            Failure::new(code::HANDLER_ERROR, message)
        }
        Error::Coded { code: Some(code), message } => Failure::new(code, message),
    });
    let ending = match (error, retry.unwrap_or(true), retry_after) {
        (_, false, Some(_)) => {
            return Err(invalid(
                "`retry_after` asks for another attempt, and `retry: false` for none: give one",
            )
            .into());
        }
        (error, true, Some(after)) => {
            Ending::Postponed { after, message: error.map(|error| error.message).unwrap_or_default() }
        }
        (Some(error), retry, None) => Ending::Failed { error, exit_code: None, retry },
        (None, _, None) => return Err(invalid("missing field `error`").into()),
    };
    end(&call, &token, ending).await
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Release {
    token: String,
}

pub(crate) async fn release(call: Call, body: Bytes) -> Answer<Done> {
    end(&call, &call.read::<Release>(body).await?.token, Ending::Released { started: true }).await
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Log {
    token: String,
    text: String,
}

pub(crate) async fn log(call: Call, body: Bytes) -> Answer<Done> {
    let log: Log = call.read(body).await?;
    call.api.append_log(&call.principal, token(&log.token)?, None, log.text.into_bytes()).await?;
    Ok(Json(Done {}))
}
