//! The feed of events, and stuck schedules.

use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use leasehold_testkit::{wait_for, wait_until};
use serde_json::{Value, json};

use crate::rig::{Answer, Rig, block_on};

#[test]
fn a_reader_that_keeps_its_cursor_sees_each_event_once_across_restarts() {
    let mut rig = Rig::new();
    let (mut after, mut seen) = ("0".to_owned(), Vec::new());
    for (name, verb) in [("one", "fail"), ("two", "complete")] {
        let admin = rig.admin();
        admin.submit(json!({"kind": "k", "name": name}));
        admin.end_next(verb);
        rig.restart();
        loop {
            let page = rig.admin().get(&format!("/v1/events?after={after}&limit=1&wait=0s")).ok();
            after = page["next"].as_str().unwrap().into();
            let Some(event) = page["items"].get(0) else { break };
            seen.push(json!([event["type"], event["name"], event["error"]["message"]]));
        }
    }
    let expected = json!([
        ["attempt.failed", "one", "it broke"],
        ["task.failed", "one", "it broke"],
        ["task.succeeded", "two", null]
    ]);
    assert_eq!(json!(seen), expected);
    assert_eq!(rig.admin().column("/v1/events?type=task.*", "name"), ["one", "two"]);
}

#[test]
fn a_tenant_reads_its_own_events_alone() {
    let rig = Rig::new();
    let (admin, own) = (rig.admin(), rig.as_a("submit", Some("a")));
    for tenant in ["a", "b"] {
        let id = admin.submit(json!({"kind": "k", "tenant": tenant}));
        admin.post(&format!("/v1/tasks/{id}/cancel"), json!({})).ok();
    }
    assert_eq!(admin.column("/v1/events", "tenant"), ["a", "b"]);
    assert_eq!(own.column("/v1/events", "tenant"), ["a"]);
    own.get("/v1/events?tenant=b").refused(403, "confined");
}

#[test]
fn a_wait_and_a_stream_wake_for_the_next_event() {
    let rig = Rig::new();
    let admin = rig.admin();
    let id = admin.submit(json!({"kind": "k"}));
    let waiting = admin.begin("GET", "/v1/events?after=0&wait=5m", Body::empty());
    let stream = admin.header("accept", "text/event-stream").begin("GET", "/v1/events", Body::empty());
    let mut stream = block_on(stream).into_body();
    admin.end_next("complete");

    assert_eq!(Answer::of(waiting).ok()["items"][0]["id"], id);
    let mut text = String::new();
    while !text.contains("task.succeeded") {
        let frame = block_on(stream.frame()).unwrap().unwrap().into_data().unwrap();
        text += std::str::from_utf8(&frame).unwrap();
    }
    assert!(text.contains("id: 1\ndata: {") && text.contains(&id), "{text}");
    let resumed = admin.header("last-event-id", "1").items("/v1/events?after=0");
    assert_eq!(resumed, [] as [Value; 0]);
}

#[test]
fn a_cursor_that_the_feed_has_left_behind_is_refused_and_not_skipped() {
    let rig = Rig::with(|config| config.settings.retain = Duration::from_secs(1));
    let admin = rig.admin();
    admin.submit(json!({"kind": "k"}));
    admin.end_next("complete");
    let expired = wait_for("expiry", || Some(admin.get("/v1/events?after=0")).filter(|it| it.status != 200));
    expired.refused(410, "cursor_expired");
    assert_eq!(admin.items("/v1/events?after=1"), [] as [Value; 0]);
    admin.get("/v1/events?after=soon").refused(400, "`now`");
    admin.get("/v1/events?type=task.exploded").refused(400, "task.failed");
}

#[test]
fn a_schedule_without_a_worker_is_told_once_and_shows_until_one_comes() {
    let rig = Rig::new();
    let admin = rig.admin();
    admin.send("PUT", "/v1/schedules/s", r#"{"every": "1s", "task": {"kind": "k"}}"#).ok();
    let labels = r#"{tenant="default",schedule="s"}"#;
    let stuck = || admin.metric(&format!("leasehold_schedule_stuck{labels}"));
    wait_until("it is stuck", || stuck() == Some(1.0));
    assert_eq!(admin.column("/v1/events?type=schedule.stuck", "id"), ["s"]);

    let success = format!("leasehold_schedule_last_success_timestamp_seconds{labels}");
    assert_eq!(admin.metric(&success), None);
    admin.end_next("complete");
    wait_until("its success shows", || admin.metric(&success).is_some());
    assert!(admin.get("/v1/schedules/s").ok()["succeeded_at"].is_string());
}

#[test]
fn an_instant_with_no_room_for_its_run_is_an_event() {
    let rig = Rig::with(|config| config.settings.max_unfinished = 1);
    let admin = rig.admin();
    admin.submit(json!({"kind": "k"}));
    admin.send("PUT", "/v1/schedules/s", json!({"every": "1s", "task": {"kind": "k"}}).to_string()).ok();
    let is_refusal = |event: &serde_json::Value| event["error"]["code"] == "overloaded";
    leasehold_testkit::wait_until("it is told", || {
        admin.items("/v1/events?type=schedule.missed").iter().any(is_refusal)
    });
}
