//! Trace context on its way through the server, and the spans that it sends.

use leasehold_server::Collector;
use leasehold_testkit::{Receiver, wait_until};
use prost::Message;
use serde_json::{Value, json};

use crate::rig::{Caller, Rig};

const TRACE: &str = "000000000000000000000000000000a1";
const REQUEST: &str = "00000000000000b2";

fn context(flags: &str) -> String {
    format!("00-{TRACE}-{REQUEST}-{flags}")
}

fn traced(rig: &Rig) -> Caller {
    rig.admin().header("traceparent", &context("01"))
}

fn exporting(receiver: &Receiver, more: &[(&str, &str)]) -> Rig {
    let url = receiver.url();
    let variables = [&[("OTEL_EXPORTER_OTLP_ENDPOINT", &*url)], more].concat();
    let read =
        |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into());
    Rig::with(|config| config.collector = Collector::from_variables(read).unwrap())
}

/// Any message, for its field 1 or 2.
#[derive(Message)]
struct Nest {
    #[prost(bytes = "vec", repeated, tag = 1)]
    first: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = 2)]
    second: Vec<Vec<u8>>,
}

#[derive(Clone, Message)]
struct Span {
    #[prost(bytes = "vec", tag = 1)]
    trace: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    id: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    parent: Vec<u8>,
    #[prost(string, tag = 5)]
    name: String,
    #[prost(bytes = "vec", optional, tag = 15)]
    status: Option<Vec<u8>>,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn spans_in(body: &[u8]) -> Vec<Span> {
    let nest = |bytes: &[u8]| Nest::decode(bytes).unwrap();
    let spans = nest(&nest(&nest(body).first[0]).second[0]).second;
    spans.iter().map(|span| Span::decode(&span[..]).unwrap()).collect()
}

/// Accepts requests until `spans` has so many.
fn gather(receiver: &Receiver, spans: &mut Vec<Span>, count: usize) {
    while spans.len() < count {
        spans.extend(spans_in(&receiver.delivery().answer("200 OK").bytes));
    }
}

/// The names of a span's ancestors and its own, with a `!` for an error.
fn path(spans: &[Span], span: &Span) -> String {
    let above = match spans.iter().find(|other| other.id == span.parent) {
        Some(parent) => path(spans, parent),
        None => hex(&span.parent).replace(REQUEST, "request"),
    };
    format!("{above}/{}{}", span.name, if span.status.is_some() { "!" } else { "" })
}

fn paths(spans: &[Span]) -> Vec<String> {
    let mut paths = Vec::from_iter(spans.iter().map(|span| path(spans, span)));
    paths.sort();
    paths
}

fn spawn_child(admin: &Caller, lease: &Value) {
    let child = json!({"token": lease["token"], "name": "c", "task": {"kind": "k", "name": "child"}});
    admin.post("/v1/leases/spawn", child).ok();
    admin.post("/v1/leases/complete", json!({"token": lease["token"]})).ok();
}

#[test]
fn without_a_collector_the_context_is_handed_on_as_it_came() {
    let mut rig = Rig::new();
    let id = traced(&rig).submit(json!({"kind": "k"}));
    traced(&rig).post("/v1/jobs", json!({"tasks": {"x": {"kind": "k"}}})).ok();
    rig.restart();
    let admin = rig.admin();
    assert_eq!(admin.task(&id)["trace_id"], TRACE);
    assert_eq!(admin.column("/v1/jobs", "trace_id"), [TRACE]);
    let mut leases = Vec::new();
    wait_until("both are leased", || {
        leases.extend(admin.take());
        leases.len() == 2
    });
    spawn_child(&admin, &leases[0]);
    leases.extend(admin.take());
    assert_eq!(Vec::from_iter(leases.iter().map(|lease| &lease["traceparent"])), [&context("01"); 3]);
}

#[test]
fn a_malformed_context_is_ignored_and_another_makes_no_other_request() {
    let rig = Rig::new();
    let keyed = rig.admin().header("idempotency-key", "a");
    let id = keyed.header("traceparent", "00-nonsense").submit(json!({"kind": "k"}));
    assert_eq!(keyed.header("traceparent", &context("01")).submit(json!({"kind": "k"})), id);
    assert!(keyed.task(&id)["trace_id"].is_null() && keyed.take()[0]["traceparent"].is_null());
}

#[test]
fn one_trace_covers_a_task_its_retry_after_a_restart_and_its_child() {
    let (receiver, mut spans) = (Receiver::start(), Vec::new());
    let mut rig = exporting(&receiver, &[]);
    traced(&rig).submit(json!({"kind": "k", "retries": 1, "backoff": "1ms"}));
    let first = rig.admin().take().remove(0);
    gather(&receiver, &mut spans, 1);
    rig.restart();
    let admin = rig.admin();
    admin.post("/v1/leases/fail", json!({"token": first["token"], "error": "it broke"})).ok();
    spawn_child(&admin, &leasehold_testkit::wait_for("the retry", || admin.take().pop()));
    admin.end_next("complete");

    gather(&receiver, &mut spans, 8);
    let under = [
        "",
        "/attempt",
        "/attempt!",
        "/attempt/task child",
        "/attempt/task child/attempt",
        "/attempt/task child/wait",
        "/wait",
        "/wait",
    ];
    assert_eq!(paths(&spans), under.map(|rest| format!("request/task k{rest}")));
    assert!(spans.iter().all(|span| hex(&span.trace) == TRACE));
    let failed = spans.iter().find(|span| span.status.is_some()).unwrap();
    assert_eq!(first["traceparent"], format!("00-{TRACE}-{}-01", hex(&failed.id)));
}

#[test]
fn a_job_begins_a_trace_that_holds_its_tasks_and_its_on_failure() {
    let (receiver, mut spans) = (Receiver::start(), Vec::new());
    let rig = exporting(&receiver, &[]);
    let job = json!({"name": "n", "on_failure": {"kind": "k"}, "tasks": {"x": {"kind": "k", "each": [1]}}});
    let job = rig.admin().post("/v1/jobs", job).ok();
    rig.admin().end_next("fail");
    rig.admin().end_next("complete");
    gather(&receiver, &mut spans, 7);
    let under = [
        "",
        "/task on_failure",
        "/task on_failure/attempt",
        "/task on_failure/wait",
        "/task x!",
        "/task x!/attempt!",
        "/task x!/wait",
    ];
    assert_eq!(paths(&spans), under.map(|rest| format!("/job n!{rest}")));
    assert!(spans.iter().all(|span| job["trace_id"] == hex(&span.trace)));
}

#[test]
fn a_trigger_joins_its_callers_trace() {
    let rig = Rig::new();
    let schedule = json!({"cron": "0 0 29 2 *", "task": {"kind": "k"}});
    rig.admin().send("PUT", "/v1/schedules/s", schedule.to_string()).ok();
    traced(&rig).post("/v1/schedules/s/trigger", json!({})).ok();
    assert_eq!(rig.admin().column("/v1/tasks", "trace_id"), [TRACE]);
}

#[test]
fn what_is_not_sampled_gets_no_spans() {
    let (receiver, mut spans) = (Receiver::start(), Vec::new());
    let rig = exporting(&receiver, &[("OTEL_TRACES_SAMPLER", "parentbased_always_off")]);
    rig.admin().submit(json!({"kind": "k"}));
    rig.admin().header("traceparent", &context("00")).submit(json!({"kind": "k"}));
    let leases = rig.admin().end_next("complete");
    assert_eq!(json!([leases[0]["traceparent"], leases[1]["traceparent"]]), json!([null, context("00")]));
    traced(&rig).submit(json!({"kind": "k", "name": "seen"}));
    rig.admin().end_next("complete");
    gather(&receiver, &mut spans, 3);
    assert!(paths(&spans).iter().all(|path| path.starts_with("request/task seen")), "{spans:?}");
}

#[test]
fn a_collector_that_is_away_holds_up_nothing_and_gets_the_spans_later() {
    let receiver = Receiver::start();
    let variables = [("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")];
    let rig = exporting(&receiver, &variables);
    let admin = rig.admin();
    let id = admin.submit(json!({"kind": "k"}));
    let lease = admin.take().remove(0);
    let hanging = receiver.delivery();
    assert!(
        hanging.head[0].contains("/secret-path/v1/traces ") && hanging.head.contains(&"x-key: a b".into())
    );
    admin.post("/v1/leases/complete", json!({"token": lease["token"]})).ok();
    assert_eq!(admin.task(&id)["state"], "succeeded");

    let body = hanging.answer("503 Busy").bytes;
    assert_eq!(receiver.delivery().answer("200 OK").bytes, body);
    assert_eq!(spans_in(&receiver.delivery().answer("400 Bad").bytes).len(), 2);
    wait_until("they are counted", || admin.metric("leasehold_spans_dropped_total") == Some(2.0));
}

#[test]
fn a_retried_job_has_a_span_of_its_own_and_none_for_a_cleanup_that_is_not_run_again() {
    let (receiver, mut spans) = (Receiver::start(), Vec::new());
    let rig = exporting(&receiver, &[]);
    let admin = rig.admin();
    let job = admin.post("/v1/jobs", json!({"tasks": {"x": {"kind": "k"}}, "cleanup": {"kind": "k"}})).ok();
    admin.end_next("fail");
    admin.end_next("complete");
    gather(&receiver, &mut spans, 7);
    admin.post(&format!("/v1/jobs/{}/retry", job["id"].as_str().unwrap()), json!({})).ok();
    admin.end_next("complete");
    gather(&receiver, &mut spans, 11);
    let mut second = paths(&spans);
    second.retain(|path| !path.starts_with("/job!"));
    assert_eq!(second, ["/job", "/job/task x", "/job/task x/attempt", "/job/task x/wait"]);
}
