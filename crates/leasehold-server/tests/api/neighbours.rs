//! What one tenant or token holds leaves room for the others, and is not held for ever.

use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use leasehold_testkit::{wait_for, wait_until};
use serde_json::json;

use crate::bounds::stalled;
use crate::rig::{Answer, Caller, Rig, block_on};

/// It is more than a client takes in before it reads.
const LARGE: usize = 6_000_000;

/// A server that has room for one large reply of each tenant.
fn rig_for_one_reply(unread: Duration) -> Rig {
    Rig::with(|config| (config.bounds.bytes, config.bounds.unread) = (LARGE * 3 / 2, unread))
}

/// Submits a task that makes a large reply, and returns its route.
fn large_task(caller: &Caller) -> String {
    let ids = caller.post("/v1/tasks/batch", json!({"tasks": [{"run": "x".repeat(LARGE)}]})).ok();
    format!("/v1/tasks/{}", ids["ids"][0].as_str().unwrap())
}

/// Of two requests that never end by themselves, the second is refused. Returns the other.
fn one_of_two(caller: &Caller, method: &str, path: &str, body: fn() -> Body) -> impl Sized + use<> {
    let both = [(); 2].map(|()| Box::pin(caller.begin(method, path, body())));
    let (refused, _, held) = block_on(futures_util::future::select_all(both));
    Answer::of(async { refused }).refused(429, "overloaded");
    held
}

#[test]
fn a_tenant_at_its_bounds_leaves_room_for_other_tenants_and_tokens() {
    let rig =
        Rig::with(|config| (config.bounds.requests, config.bounds.waits, config.bounds.streams) = (1, 1, 1));
    let others = [rig.as_a("admin", Some("b")), rig.as_a("admin", None)];
    let (greedy, its_other_token) = (rig.as_a("admin", Some("a")), rig.as_a("read", Some("a")));
    let id = greedy.submit(json!({"kind": "never"}));
    let poll = || r#"{"worker": "w", "kinds": ["x"], "wait": "5m"}"#.into();
    let _held = (
        block_on(greedy.begin("GET", &format!("/v1/tasks/{id}/logs?follow=true"), Body::empty())),
        one_of_two(&greedy, "GET", &format!("/v1/tasks/{id}?wait=5m"), Body::empty),
        one_of_two(&greedy, "POST", "/v1/leases", poll),
        one_of_two(&greedy, "POST", "/v1/tasks", || stalled(1)),
    );
    its_other_token.get("/v1/stats").refused(429, "this tenant");

    for other in others {
        let id = other.submit(json!({"kind": "k"}));
        other.get(&format!("/v1/tasks/{id}?wait=1ms")).ok();
        assert_eq!(other.take().len(), 1);
        wait_until("room for a log", || other.get(&format!("/v1/tasks/{id}/logs")).status == 200);
    }
}

#[test]
fn a_tenants_bodies_leave_room_for_others_and_go_with_its_token() {
    let rig = Rig::with(|config| config.bounds.bytes = 300_000);
    let greedy = rig.as_a("submit", Some("a"));
    let large = json!({"tasks": [{"kind": "k", "input": "x".repeat(200_000)}]});
    let _held = one_of_two(&greedy, "POST", "/v1/tasks", || stalled(200_000));
    rig.as_a("submit", Some("b")).post("/v1/tasks/batch", large.clone()).ok();

    rig.admin().send("DELETE", "/v1/tokens/submit-a", ()).ok();
    let successor = rig.as_a("admin", Some("a"));
    wait_until("the tenant's room", || successor.post("/v1/tasks/batch", large.clone()).status == 200);
}

#[test]
fn unread_replies_leave_room_for_others_and_go_with_their_token() {
    let rig = rig_for_one_reply(Duration::from_secs(3600));
    let [own, other] = ["a", "b"].map(|tenant| rig.as_a("submit", Some(tenant)));
    let (path, others_path) = (large_task(&own), large_task(&other));
    let unread = block_on(rig.as_a("read", Some("a")).begin("GET", &path, Body::empty()));
    own.get(&path).refused(429, "large replies");
    other.get(&others_path).ok();

    rig.admin().send("DELETE", "/v1/tokens/read-a", ()).ok();
    wait_until("the tenant's room", || own.get(&path).status == 200);
    assert!(block_on(unread.into_body().collect()).is_err());
}

#[test]
fn a_reply_that_is_not_read_is_cut_off() {
    let rig = rig_for_one_reply(Duration::from_secs(2));
    let path = large_task(&rig.admin());
    let unread = block_on(rig.admin().begin("GET", &path, Body::empty()));
    wait_until("its room", || rig.admin().get(&path).status == 200);
    assert!(block_on(unread.into_body().collect()).is_err());
}

#[test]
fn unread_replies_to_changes_stop_further_changes_before_they_are_made() {
    let rig = rig_for_one_reply(Duration::from_secs(3600));
    let [own, other] = ["a", "b"].map(|tenant| rig.as_a("submit", Some(tenant)));
    let cancel = large_task(&own) + "/cancel";
    let unread = block_on(rig.as_a("admin", Some("a")).begin("POST", &cancel, Body::empty()));
    own.post("/v1/tasks", json!({"kind": "k"})).refused(429, "unread replies");
    assert_eq!(own.get("/v1/stats").ok()["tasks"]["ready"].as_u64().unwrap_or(0), 0);
    other.submit(json!({"kind": "k"}));

    block_on(unread.into_body().collect()).unwrap();
    wait_until("the tenant's room", || own.post("/v1/tasks", json!({"kind": "k"})).status == 200);
}

#[test]
fn small_replies_count_once_many_are_unread() {
    let rig = Rig::with(|config| config.bounds.bytes = 100_000);
    let path = format!("/v1/tasks/{}", rig.admin().submit(json!({"kind": "k", "input": "x".repeat(15_000)})));
    let (deaf, mut unread) = (rig.admin(), Vec::new());
    let refused = (0..1000).any(|_| {
        unread.push(block_on(deaf.begin("GET", &path, Body::empty())));
        // The refusal itself may be stuck behind the others, but its status comes.
        unread.last().is_some_and(|reply| reply.status() == 429)
    });
    assert!(refused, "15 MB of replies are held for a client that reads none");
}

#[test]
fn an_unread_log_gives_up_its_place_but_a_quiet_one_does_not() {
    let rig = Rig::with(|config| (config.bounds.streams, config.bounds.unread) = (2, Duration::from_secs(1)));
    let admin = rig.admin();
    let [loud, quiet] = [(); 2].map(|()| admin.submit(json!({"kind": "k"})));
    let leases = admin.take();
    admin.post("/v1/leases/log", json!({"token": leases[0]["token"], "text": "x".repeat(LARGE)})).ok();
    let follow =
        |id| block_on(rig.admin().begin("GET", &format!("/v1/tasks/{id}/logs?follow=1"), Body::empty()));
    let (patient, _unread) = (follow(&quiet), follow(&loud));
    wait_until("its place", || admin.get(&format!("/v1/tasks/{quiet}/logs")).status == 200);

    admin.post("/v1/leases/log", json!({"token": leases[1]["token"], "text": "at last"})).ok();
    admin.post("/v1/leases/complete", json!({"token": leases[1]["token"]})).ok();
    assert_eq!(Answer::of(async { patient }).text(), "at last");
}

#[test]
fn a_tenants_connections_leave_some_for_others_and_go_with_its_token() {
    let rig = Rig::with(|config| config.bounds.connections = Some(64));
    let (admin, token, other) = (rig.admin(), rig.token("read", Some("a")), rig.token("read", Some("b")));
    let same_tenant = rig.token("submit", Some("a"));
    let connect =
        |token: &str| Some(rig.caller(token)).filter(|caller| caller.get("/v1/stats").status == 200);
    let crowd: Vec<Caller> = (0..64).map_while(|_| connect(&token)).collect();
    assert!((12..24).contains(&crowd.len()), "{}", crowd.len());
    let _other = wait_for("a connection for another tenant", || connect(&other));

    admin.send("DELETE", "/v1/tokens/read-a", ()).ok();
    let _all: Vec<Caller> =
        (0..12).map(|_| wait_for("the tenant's room", || connect(&same_tenant))).collect();
}

#[test]
fn a_wait_reads_its_task_at_its_start_and_at_its_end_alone() {
    let rig = Rig::new();
    let admin = rig.admin();
    let reads = || admin.metric(r#"leasehold_store_reads_total{kind="lookup"}"#).unwrap();
    let id = admin.submit(json!({"kind": "k"}));
    let before = reads();
    let wait = admin.begin("GET", &format!("/v1/tasks/{id}?wait=2500ms"), Body::empty());
    for _ in 0..5 {
        admin.post("/v1/leases/release", json!({"token": admin.take()[0]["token"]})).ok();
    }
    assert_eq!(Answer::of(wait).ok()["id"], id);
    assert_eq!(reads() - before, 2.0);
}
