//! Overload gets a 429, slow clients are cut off, and neither costs a lease.

use std::time::Duration;

use axum::body::Body;
use futures_util::StreamExt;
use leasehold_proto::v1;
use leasehold_testkit::{Postgres, wait_for, wait_until};
use serde_json::json;

use crate::rig::{ADMIN, Answer, Caller, Rig, block_on, until_closed};

/// A body that begins with this many bytes and never ends.
pub fn stalled(bytes: usize) -> Body {
    let start = futures_util::stream::iter([Ok::<_, std::io::Error>(vec![b' '; bytes])]);
    Body::from_stream(start.chain(futures_util::stream::pending()))
}

/// Does all that keeps a lease, on new connections, with a task that is ready.
fn workers_have_room(rig: &Rig) -> Caller {
    let worker = rig.admin();
    let mut session = worker.session(1, 1);
    let token = leasehold_proto::token(&session.grant().token).unwrap();
    session.beat();
    assert_eq!(rig.admin().post("/v1/leases/renew", json!({"tokens": [token]})).ok()["stop"], json!([]));
    rig.admin().post("/v1/leases/complete", json!({"token": token, "output": "x".repeat(1_000_000)})).ok();
    rig.caller("").get("/healthz").ok();
    worker
}

#[test]
fn too_many_requests_waits_and_streams_get_429_while_workers_go_on() {
    let rig =
        Rig::with(|config| (config.bounds.requests, config.bounds.waits, config.bounds.streams) = (1, 1, 1));
    let admin = rig.admin();
    admin.submit(json!({"kind": "k"}));
    let id = admin.submit(json!({"kind": "never"}));
    let (wait, follow) = (format!("/v1/tasks/{id}?wait=5m"), format!("/v1/tasks/{id}/logs?follow=true"));

    let log = block_on(admin.begin("GET", &follow, Body::empty()));
    admin.get(&follow).refused(429, "streams");
    // Of two that never end by themselves, the one that comes second is refused.
    let two = |method, path: &str, body: fn() -> Body| {
        let both = [(); 2].map(|()| Box::pin(admin.begin(method, path, body())));
        let (refused, _, held) = block_on(futures_util::future::select_all(both));
        assert_eq!(refused.headers()["retry-after"], "1");
        Answer::of(async { refused }).refused(429, "overloaded");
        held
    };
    let poll = || r#"{"worker": "w", "kinds": ["x"], "wait": "5m"}"#.into();
    let held = [
        two("GET", &wait, Body::empty),
        two("POST", "/v1/leases", poll),
        two("POST", "/v1/tasks", || stalled(1)),
    ];
    assert_eq!(admin.grpc("Submit", &[]).header("grpc-status"), "8");
    workers_have_room(&rig);

    drop((log, held));
    for path in ["/v1/stats", &format!("/v1/tasks/{id}?wait=1ms"), &format!("/v1/tasks/{id}/logs")] {
        wait_until("room again", || admin.get(path).status == 200);
    }
}

#[test]
fn too_many_bytes_get_429_while_small_requests_and_reports_go_on() {
    let rig = Rig::with(|config| config.bounds.bytes = 300_000);
    let admin = rig.admin();
    let large = json!({"kind": "large", "input": "x".repeat(200_000)});
    let id = admin.submit(large.clone());
    let both = [(); 2].map(|()| Box::pin(admin.begin("POST", "/v1/tasks", stalled(200_000))));
    let (refused, _, held) = block_on(futures_util::future::select_all(both));
    Answer::of(async { refused }).refused(429, "large requests");

    let small = admin.submit(json!({"kind": "k"}));
    workers_have_room(&rig);
    admin.get(&format!("/v1/tasks/{small}")).refused(429, "large replies");
    drop(held);
    wait_until("room again", || admin.post("/v1/tasks", large.clone()).status == 200);
    for _ in 0..3 {
        wait_until("the last reply's room", || admin.get(&format!("/v1/tasks/{id}")).status == 200);
    }
}

#[test]
fn silent_connections_crowd_out_clients_but_not_workers() {
    let rig = Rig::with(|config| config.bounds.connections = Some(32));
    let admin = rig.admin();
    admin.submit(json!({"kind": "k"}));
    let crowd: Vec<_> = (0..64).map(|_| rig.socket("")).collect();
    rig.admin().get("/v1/stats").refused(429, "connections");
    workers_have_room(&rig);
    admin.get("/v1/stats").ok();

    drop(crowd);
    wait_until("room again", || rig.admin().get("/v1/stats").status == 200);
}

#[test]
fn waits_that_fill_a_standbys_connection_hold_up_no_renewal() {
    let Some(store) = Postgres::shared().map(Postgres::create_database) else { return };
    let _active = Rig::with(|config| (config.store, config.bounds.per_connection) = (store.clone(), 2));
    let standby = Rig::with(|config| config.store = store);
    let admin = standby.admin();
    admin.submit(json!({"kind": "k"}));
    let path = format!("/v1/tasks/{}?wait=5m", admin.submit(json!({"kind": "never"})));
    let _waits = [(); 8].map(|()| admin.begin("GET", &path, Body::empty()));
    workers_have_room(&standby);
}

#[test]
fn slow_clients_are_cut_off_but_a_quiet_worker_and_a_long_wait_are_not() {
    let short = Duration::from_secs(3);
    let rig = Rig::with(|config| (config.bounds.patience, config.bounds.idle) = (short, short));
    let id = rig.admin().submit(json!({"kind": "k"}));
    let mut session = rig.admin().session(1, 1);
    let token = leasehold_proto::token(&session.grant().token).unwrap();
    let wait = rig.admin().begin("GET", &format!("/v1/tasks/{id}?wait=5m"), Body::empty());

    let headers =
        format!("Host: localhost\r\nAuthorization: Bearer {ADMIN}\r\nContent-Type: application/json\r\n");
    let [silent, in_headers, in_preface, in_body, idle] = [
        String::new(),
        "GET /v1/stats HTTP/1.1\r\nHo".into(),
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(),
        format!("POST /v1/tasks HTTP/1.1\r\n{headers}Content-Length: 100\r\n\r\n{{"),
        format!("GET /v1/stats HTTP/1.1\r\n{headers}\r\n"),
    ]
    .map(|sent| rig.socket(&sent));
    assert_eq!(until_closed(silent) + &until_closed(in_headers), "");
    until_closed(in_preface);
    assert!(until_closed(in_body).contains("did not arrive in time"));
    assert!(until_closed(idle).starts_with("HTTP/1.1 200"));

    session.beat();
    rig.admin().post("/v1/leases/complete", json!({"token": token})).ok();
    assert_eq!(Answer::of(wait).ok()["state"], "succeeded");
}

#[test]
fn a_worker_that_calls_and_never_reads_the_answers_loses_its_task_to_another() {
    // This is well over what the server keeps unread and the connection holds together.
    const CALLS: u64 = 400_000;
    let rig = Rig::new();
    let admin = rig.admin();
    let task = admin.submit(json!({"kind": "k"}));
    let mut deaf = rig.admin().session(1, 1);
    deaf.grant();

    let calls = (0..CALLS).map(|number| v1::Call { number, ..Default::default() });
    // A send fails once the server has ended the session.
    let _ = calls.map(v1::worker_message::Message::Call).try_for_each(|call| deaf.outbox.send(call).ok());

    // No lease runs out in this rig, so only the end of the session can free the task.
    let lease = wait_for("the task to be free again", || admin.take().pop());
    assert_eq!((&lease["task"], &lease["attempt"]), (&json!(task), &json!(2)), "{lease}");
}
