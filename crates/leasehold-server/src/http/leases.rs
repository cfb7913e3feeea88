//! `/v1/leases`: all that a worker in any language needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use bytes::Bytes;
use leasehold_engine::{Reply, Request};
use leasehold_model::{
    Failure, JobId, Refusal, TaskId, Timestamp, Token, code, optional_duration, read_json,
};
use leasehold_wire::{Assignment, Ending, Offer, Report, StopReason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::extract::{LONGEST_WAIT, invalid};
use super::{Answer, Done};
use crate::access::Principal;
use crate::app::App;
use crate::assignment::{Assembler, Granted};

type Value = leasehold_model::Json;

/// Bounds the size of one reply.
const MOST_LEASES: u32 = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Take {
    worker: String,
    kinds: Vec<String>,
    #[serde(default)]
    queues: Vec<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    exclusive: bool,
    max: Option<u32>,
    #[serde(default, with = "optional_duration")]
    #[schemars(schema_with = "duration")]
    wait: Option<Duration>,
}

fn duration(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": ["string", "number"], "examples": ["30s"]})
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Leases {
    leases: Vec<Lease>,
}

#[derive(Serialize, JsonSchema)]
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
    exclusive: bool,
}

impl From<Assignment> for Lease {
    fn from(assignment: Assignment) -> Self {
        let Assignment { terms, kind, input, item, needs, states, tenant, job, scheduled_at, .. } =
            assignment;
        Self {
            token: terms.token,
            task: terms.token.task,
            attempt: terms.token.attempt,
            ttl_ms: terms.ttl.as_millis(),
            needs: needs.unwrap_or_else(|| Value::from_value(&Done {}).expect("an empty object is JSON")),
            timeout_ms: terms.timeout.map(|timeout| timeout.as_millis()),
            exclusive: terms.exclusive,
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

pub(super) async fn take(State(app): State<Arc<App>>, principal: Principal, body: Bytes) -> Answer<Leases> {
    let Take { worker: name, kinds, mut queues, labels, exclusive, max, wait } = read_json(&body)?;
    if kinds.is_empty() || max == Some(0) {
        return Err(invalid("name at least one of `kinds`, and ask for a `max` of at least 1").into());
    }
    queues.extend(queues.is_empty().then(|| "default".to_owned()));
    let offer = Offer {
        name,
        slots: max.unwrap_or(1).min(MOST_LEASES),
        queues,
        kinds,
        labels,
        exclusive,
        tenant: principal.scope(None)?,
        ..Offer::default()
    };
    offer.validate()?;

    let wait = wait.unwrap_or_default().min(LONGEST_WAIT);
    let Reply::Grants(grants) = app.scheduler.poll(offer, wait, &app.stopping).await? else {
        unreachable!("a poll was answered with something else");
    };
    let mut grants: Vec<Granted> = grants.into_iter().map(|grant| Granted { grant, record: None }).collect();
    let mut assembler = Assembler::new(app);
    assembler.fetch(grants.iter_mut()).await?;
    let mut leases = Vec::new();
    for granted in grants {
        leases.extend(assembler.assemble(granted).await?.map(Lease::from));
    }
    Ok(Json(Leases { leases }))
}

/// A token that this server could not have issued has no lease either.
fn token(text: &str) -> Result<Token, Refusal> {
    text.parse().map_err(|_| Refusal::new(code::LEASE_LOST, "that is not the token of a lease"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Renew {
    tokens: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Stops {
    stop: Vec<Stop>,
}

#[derive(Serialize, JsonSchema)]
struct Stop {
    token: String,
    reason: StopReason,
}

pub(super) async fn renew(State(app): State<Arc<App>>, principal: Principal, body: Bytes) -> Answer<Stops> {
    let (mut tokens, mut stop) = (Vec::new(), Vec::new());
    for text in read_json::<Renew>(&body)?.tokens {
        match token(&text) {
            Ok(token) => tokens.push(token),
            Err(_) => stop.push(Stop { token: text, reason: StopReason::Lost }),
        }
    }
    let Reply::Stops(stops) = app.scheduler.ask(principal.confine(Request::Renew(tokens))).await? else {
        unreachable!("a renewal was answered with something else");
    };
    stop.extend(stops.into_iter().map(|(token, reason)| Stop { token: token.to_string(), reason }));
    Ok(Json(Stops { stop }))
}

async fn end(app: &App, principal: &Principal, text: &str, ending: Ending) -> Answer<Done> {
    app.report(principal, Report { token: token(text)?, ending }).await?;
    Ok(Json(Done {}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Complete {
    token: String,
    output: Option<Value>,
}

pub(super) async fn complete(State(app): State<Arc<App>>, principal: Principal, body: Bytes) -> Answer<Done> {
    let Complete { token, output } = read_json(&body)?;
    // An output past the limits fails the attempt, and the worker should hear that it did.
    let fits = output.as_ref().map_or(Ok(()), |output| output.check("the output"));
    let done = end(&app, &principal, &token, Ending::Succeeded { output, exit_code: None }).await?;
    Ok(fits.map(|()| done)?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fail {
    token: String,
    error: Error,
    retry: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`error` is a message, or an object with a `message` and a `code`")]
enum Error {
    Message(String),
    Coded { code: Option<String>, message: String },
}

pub(super) async fn fail(State(app): State<Arc<App>>, principal: Principal, body: Bytes) -> Answer<Done> {
    let Fail { token, error, retry } = read_json(&body)?;
    let error = match error {
        Error::Message(message) | Error::Coded { code: None, message } => {
            Failure::new(code::HANDLER_ERROR, message)
        }
        Error::Coded { code: Some(code), message } => Failure::new(code, message),
    };
    end(&app, &principal, &token, Ending::Failed { error, exit_code: None, retry: retry.unwrap_or(true) })
        .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Release {
    token: String,
}

pub(super) async fn release(State(app): State<Arc<App>>, principal: Principal, body: Bytes) -> Answer<Done> {
    end(&app, &principal, &read_json::<Release>(&body)?.token, Ending::Released { started: true }).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Log {
    token: String,
    text: String,
}

pub(super) async fn log(State(app): State<Arc<App>>, principal: Principal, body: Bytes) -> Answer<Done> {
    let log: Log = read_json(&body)?;
    crate::logs::append(&app, &principal, token(&log.token)?, None, log.text.into_bytes()).await?;
    Ok(Json(Done {}))
}
