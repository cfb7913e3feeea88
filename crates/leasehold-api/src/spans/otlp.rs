//! Spans as the body of an OTLP request. The messages have only the fields that are sent, under the protocol's numbers.

use std::collections::BTreeMap;

use leasehold_model::{JobState, Outcome, TaskState, Timestamp};
use leasehold_record::{Span, SpanEnding, Spanned};
use leasehold_store::Names;
use prost::Message;

const KIND_INTERNAL: i32 = 1;
const KIND_CONSUMER: i32 = 5;
const STATUS_ERROR: i32 = 2;

#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = 1)]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, required, tag = 1)]
    resource: Resource,
    #[prost(message, repeated, tag = 2)]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = 1)]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, required, tag = 1)]
    scope: Scope,
    #[prost(message, repeated, tag = 2)]
    spans: Vec<SentSpan>,
}

#[derive(Message)]
struct Scope {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    version: String,
}

#[derive(Message)]
struct SentSpan {
    #[prost(bytes = "vec", tag = 1)]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    parent_span_id: Vec<u8>,
    #[prost(string, tag = 5)]
    name: String,
    #[prost(int32, tag = 6)]
    kind: i32,
    #[prost(fixed64, tag = 7)]
    start_time_unix_nano: u64,
    #[prost(fixed64, tag = 8)]
    end_time_unix_nano: u64,
    #[prost(message, repeated, tag = 9)]
    attributes: Vec<Attribute>,
    #[prost(message, optional, tag = 15)]
    status: Option<Status>,
    #[prost(fixed32, tag = 16)]
    flags: u32,
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = 2)]
    message: String,
    #[prost(int32, tag = 3)]
    code: i32,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(message, required, tag = 2)]
    value: Value,
}

/// One of the two is present.
#[derive(Message)]
struct Value {
    #[prost(string, optional, tag = 1)]
    string_value: Option<String>,
    #[prost(int64, optional, tag = 3)]
    int_value: Option<i64>,
}

fn text(key: &str, value: &(impl ToString + ?Sized)) -> Attribute {
    Attribute { key: key.into(), value: Value { string_value: Some(value.to_string()), int_value: None } }
}

fn number(key: &str, value: u32) -> Attribute {
    Attribute { key: key.into(), value: Value { string_value: None, int_value: Some(value.into()) } }
}

fn nanoseconds(time: Timestamp) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(0).saturating_mul(1_000_000)
}

pub(super) fn encode(resource: &BTreeMap<String, String>, spans: &[Span], names: &Names) -> Vec<u8> {
    let resource = Resource { attributes: resource.iter().map(|(key, value)| text(key, value)).collect() };
    let scope = Scope { name: "leasehold".into(), version: env!("CARGO_PKG_VERSION").into() };
    let scope_spans =
        vec![ScopeSpans { scope, spans: spans.iter().map(|span| convert(span, names)).collect() }];
    Request { resource_spans: vec![ResourceSpans { resource, scope_spans }] }.encode_to_vec()
}

fn convert(span: &Span, names: &Names) -> SentSpan {
    let (word, id, named) = match span.of {
        Spanned::Job(id) => ("job", text("leasehold.job.id", &id), names.jobs.get(&id)),
        Spanned::Task(id) => ("task", text("leasehold.task.id", &id), names.tasks.get(&id)),
        Spanned::Wait(id, _) => ("wait", text("leasehold.task.id", &id), None),
        Spanned::Attempt(id, _) => ("attempt", text("leasehold.task.id", &id), None),
    };
    let (mut attributes, mut name) = (vec![id, text("leasehold.tenant", &span.tenant)], word.to_owned());
    if let Some(named) = named {
        let schedule = named.firing.as_ref().map(|firing| &firing.schedule);
        name.extend(
            named.name.as_ref().or(named.kind.as_ref()).or(schedule).map(|label| format!(" {label}")),
        );
        attributes.extend(named.kind.as_ref().map(|kind| text("leasehold.kind", kind)));
        attributes.extend(named.index.map(|index| number("leasehold.index", index)));
        attributes.extend(schedule.map(|schedule| text("leasehold.schedule", schedule)));
    }
    if let Spanned::Attempt(_, attempt) = span.of {
        attributes.push(number("leasehold.attempt", attempt));
    }
    let has_failed = match &span.ending {
        SpanEnding::Job(state) => {
            attributes.push(text("leasehold.state", state));
            *state == JobState::Failed
        }
        SpanEnding::Task(queue, state) => {
            attributes.extend([text("leasehold.queue", queue), text("leasehold.state", state)]);
            *state == TaskState::Failed
        }
        SpanEnding::Wait(queue) => {
            attributes.push(text("leasehold.queue", queue));
            false
        }
        SpanEnding::Attempt(worker, outcome) => {
            attributes.extend([text("leasehold.worker", worker), text("leasehold.outcome", outcome)]);
            matches!(outcome, Outcome::Failed | Outcome::TimedOut | Outcome::Lost)
        }
    };
    let code_key = if has_failed { "error.type" } else { "leasehold.code" };
    attributes.extend(span.error.as_ref().map(|error| text(code_key, &error.code)));
    let message = span.error.as_ref().map(|error| error.message.clone()).unwrap_or_default();
    SentSpan {
        trace_id: span.context.trace_id.to_be_bytes().into(),
        span_id: span.context.span_id.to_be_bytes().into(),
        parent_span_id: if span.parent == 0 { Vec::new() } else { span.parent.to_be_bytes().into() },
        name,
        kind: if matches!(span.of, Spanned::Job(_) | Spanned::Task(_)) {
            KIND_CONSUMER
        } else {
            KIND_INTERNAL
        },
        start_time_unix_nano: nanoseconds(span.start),
        end_time_unix_nano: nanoseconds(span.end),
        attributes,
        status: has_failed.then_some(Status { message, code: STATUS_ERROR }),
        flags: span.context.flags.into(),
    }
}
