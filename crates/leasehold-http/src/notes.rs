//! The verbs under `/v1/leases/` that never wait: saving, loading, emitting, spawning and telling of progress.

use axum::Json;
use axum::response::Response;
use bytes::Bytes;
use leasehold_api::Answered;
use leasehold_model::{Digest, Page, Refusal, Saved, SavedKind, TaskId, TaskProgress, Timestamp, code};
use leasehold_wire::{Answer as Said, Note, Verb};
use serde::{Deserialize, Serialize};

use crate::extract::{Call, invalid};
use crate::leases::token;
use crate::reply::{Answer, Done, Refused, with_room};

type Value = leasehold_model::Json;

impl Call {
    pub(crate) async fn verb(&self, lease: &str, verb: Verb) -> Result<Answered, Refusal> {
        self.api.call(&self.principal, token(lease)?, verb).await
    }

    async fn note(&self, lease: &str, sequence: Option<u64>, note: Note) -> Answer<Done> {
        let written = self.verb(lease, Verb::Write { first: sequence, notes: vec![note] }).await?;
        if matches!(written.answer, Said::Overtaken) {
            let message = "sequence: this one or a higher one is taken, so nothing has changed: \
                number an attempt's saves and events with one counter, and send them one at a time";
            return Err(Refusal::new(code::CONFLICT, message).into());
        }
        Ok(Json(Done {}))
    }
}

pub(crate) fn unexpected() -> Refused {
    Refusal::new(code::UNAVAILABLE, "the server has a bug: a verb got another's answer").into()
}

/// The result of a step. The first that is saved under a name stands.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    token: String,
    name: String,
    value: Option<Value>,
    /// When the step began, for those who look at the task.
    started_at: Option<Timestamp>,
}

pub(crate) async fn step(call: Call, body: Bytes) -> Answer<Done> {
    let Step { token, name, value, started_at } = call.read(body).await?;
    let mut saved = Saved::new(name, SavedKind::Step, 0, Timestamp::now()).with_value(value);
    saved.started_at = started_at.unwrap_or(saved.saved_at);
    call.note(&token, None, Note::Save(saved)).await
}

/// A value that replaces the one under its name.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Save {
    token: String,
    name: String,
    value: Option<Value>,
    /// The tree of a checkpoint of files, whose blobs have been sent.
    files: Option<Digest>,
    /// Counts the attempt's saves and events from 1. A repeat of the last is passed over, and a lower one is refused.
    sequence: Option<u64>,
}

pub(crate) async fn save(call: Call, body: Bytes) -> Answer<Done> {
    let Save { token, name, value, files, sequence } = call.read(body).await?;
    let mut saved = Saved::new(name, SavedKind::Value, 0, Timestamp::now()).with_value(value);
    saved.files = files;
    call.note(&token, sequence, Note::Save(saved)).await
}

/// An event of up to 16 KiB.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Emit {
    token: String,
    value: Value,
    /// As for a save. Without it, a repeat of the request emits the event again.
    sequence: Option<u64>,
}

pub(crate) async fn emit(call: Call, body: Bytes) -> Answer<Done> {
    let Emit { token, value, sequence } = call.read(body).await?;
    call.note(&token, sequence, Note::Emit(value)).await
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Load {
    token: String,
    name: String,
}

/// What is saved under a name.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Loaded {
    /// Whether there is anything. A `value` of `null` may have been saved.
    found: bool,
    kind: Option<SavedKind>,
    value: Option<Value>,
    /// The tree of a checkpoint of files.
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<Digest>,
}

pub(crate) async fn load(call: Call, body: Bytes) -> Answer<Loaded> {
    let load: Load = call.read(body).await?;
    let saved = call.api.load_one(&call.principal, token(&load.token)?, load.name).await?;
    let saved = saved.filter(|saved| !matches!(saved.kind, SavedKind::Receiving | SavedKind::Timeout));
    let (kind, files) =
        (saved.as_ref().map(|saved| saved.kind), saved.as_ref().and_then(|saved| saved.files));
    Ok(Json(Loaded { found: saved.is_some(), kind, files, value: saved.and_then(|saved| saved.value) }))
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct LoadAll {
    token: String,
    /// The `next` of the page before.
    cursor: Option<String>,
}

pub(crate) async fn load_all(call: Call, body: Bytes) -> Result<Response, Refused> {
    let LoadAll { token, cursor } = call.read(body).await?;
    let bad_cursor = |_| invalid("cursor: it is not the `next` of a page");
    let after = cursor.map_or(Ok(0), |cursor| cursor.parse().map_err(bad_cursor))?;
    let Answered { answer, room } = call.verb(&token, Verb::Load { after }).await?;
    let Said::Loaded { saved, next, .. } = answer else { return Err(unexpected()) };
    Ok(with_room(room, Page::new(saved, next.map(|next| next.to_string()))))
}

/// A child, which is made once for its name.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Spawn {
    token: String,
    name: String,
    #[cfg_attr(test, schemars(with = "leasehold_model::TaskSpec"))]
    task: Value,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Spawned {
    id: TaskId,
}

pub(crate) async fn spawn(call: Call, body: Bytes) -> Answer<Spawned> {
    let Spawn { token, name, task } = call.read(body).await?;
    match call.verb(&token, Verb::Spawn { name, task }).await?.answer {
        Said::Saved(Saved { child: Some(id), .. }) => Ok(Json(Spawned { id })),
        _ => Err(unexpected()),
    }
}

/// How far an attempt has come.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Progress {
    token: String,
    /// From 0 to 1.
    fraction: f64,
    /// It is cut to one line of 255 bytes.
    text: Option<String>,
}

pub(crate) async fn progress(call: Call, body: Bytes) -> Answer<Done> {
    let said: Progress = call.read(body).await?;
    let progress = TaskProgress::new(said.fraction, &said.text.unwrap_or_default())?;
    call.api.set_progress(&call.principal, token(&said.token)?, progress).await?;
    Ok(Json(Done {}))
}
