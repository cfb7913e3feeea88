//! The routes of a worker that has no stream.

use std::time::Duration;

use leasehold_testkit::wait_until;
use serde_json::{Value, json};

use crate::rig::{Answer, Rig};

#[test]
fn a_poll_waits_for_a_task_whose_completion_may_be_repeated() {
    let rig = Rig::new();
    let (admin, worker) = (rig.admin(), rig.as_a("worker", None));
    assert!(worker.take().is_empty());
    let poll = worker.begin("POST", "/v1/leases", r#"{"worker": "py", "kinds": ["k"], "wait": "5m"}"#.into());
    let id = admin.submit(json!({"kind": "k", "input": {"n": 1}, "timeout": "1h"}));
    let mut lease = Answer::of(poll).ok()["leases"][0].take();
    let token = lease["token"].take();
    let expected = json!({
        "token": null, "task": id, "attempt": 1, "ttl_ms": 3_600_000, "kind": "k", "input": {"n": 1}, "item": null,
        "needs": {}, "tenant": "default", "job": null, "scheduled_at": null, "timeout_ms": 3_600_000, "exclusive": false,
        "name": null, "key": null, "queue": "default", "schedule": null, "parent": null, "meta": {}, "last_try": true,
        "has_saved": false,
    });
    assert_eq!(lease, expected);

    worker.post("/v1/leases/log", json!({"token": token, "text": "hello\n"})).ok();
    for output in [2, 3] {
        assert_eq!(
            worker.post("/v1/leases/complete", json!({"token": token, "output": output})).ok(),
            json!({})
        );
    }
    worker.post("/v1/leases/fail", json!({"token": token, "error": "late"})).refused(409, "lease_lost");
    let task = admin.task(&id);
    assert_eq!((&task["output"], &task["attempts"][0]["worker"]), (&json!(2), &json!("py")));
    assert_eq!(admin.get(&format!("/v1/tasks/{id}/logs")).text(), "hello\n");
}

#[test]
fn a_release_spends_no_retry_and_a_failure_can_rule_retries_out() {
    let rig = Rig::new();
    let admin = rig.admin();
    let id = admin.submit(json!({"kind": "k", "retries": 5, "backoff": 0}));
    let token = || leasehold_testkit::wait_for("a lease", || admin.take().pop())["token"].take();
    admin.post("/v1/leases/release", json!({"token": token()})).ok();
    admin.post("/v1/leases/fail", json!({"token": token(), "error": "once"})).ok();
    let error = json!({"code": "mine", "message": "for good"});
    admin.post("/v1/leases/fail", json!({"token": token(), "error": error, "retry": false})).ok();

    let task = admin.task(&id);
    let outcomes: Value =
        task["attempts"].as_array().unwrap().iter().map(|attempt| attempt["outcome"].clone()).collect();
    assert_eq!(
        (outcomes, &task["state"], &task["error"]),
        (json!(["released", "failed", "failed"]), &json!("failed"), &error)
    );
}

#[test]
fn a_lease_outlives_a_restart_and_its_renewal_tells_of_a_cancel() {
    let mut rig = Rig::new();
    let id = rig.admin().submit(json!({"kind": "k"}));
    let token = rig.admin().take()[0]["token"].take();
    rig.restart();
    let admin = rig.admin();
    let renew = || admin.post("/v1/leases/renew", json!({"tokens": [token, "nonsense"]})).ok()["stop"].take();
    assert_eq!(admin.task(&id)["attempts"][0]["lease"], "reconnecting");
    assert_eq!(renew(), json!([{"token": "nonsense", "reason": "lost"}]));
    assert_eq!(admin.task(&id)["attempts"][0]["lease"], "held");

    admin.post(&format!("/v1/tasks/{id}/cancel"), json!({})).ok();
    assert_eq!(renew()[1], json!({"token": token, "reason": "cancelled"}));
    admin.post("/v1/leases/release", json!({"token": token})).ok();
    assert_eq!(admin.task(&id)["attempts"][0]["outcome"], "cancelled");
}

#[test]
fn a_lease_that_is_not_renewed_passes_on() {
    let rig = Rig::with(|config| config.settings.lease_ttl = Duration::from_millis(300));
    let admin = rig.admin();
    admin.submit(json!({"kind": "k"}));
    let first = admin.take()[0]["token"].take();
    wait_until("the task to be leased again", || !admin.take().is_empty());
    admin.post("/v1/leases/complete", json!({"token": first})).refused(409, "lease_lost");
}

#[test]
fn commands_and_exclusive_tasks_go_only_to_those_who_ask_for_them() {
    let rig = Rig::new();
    let admin = rig.admin();
    admin.submit(json!({"run": "true"}));
    let id = admin.submit(json!({"kind": "k", "exclusive": true}));
    assert!(admin.take().is_empty());
    let taken =
        admin.post("/v1/leases", json!({"worker": "w", "kinds": ["k"], "exclusive": true, "max": 5})).ok();
    assert_eq!((&taken["leases"][0]["task"], &taken["leases"][1]), (&json!(id), &Value::Null));
    admin.post("/v1/leases", json!({"worker": "w", "kinds": []})).refused(400, "kinds");
}

#[test]
fn a_worker_with_an_id_is_listed_while_it_is_busy_and_a_lease_that_it_never_read_costs_nothing() {
    let mut rig = Rig::new();
    let token = rig.token("worker", None);
    let take = |rig: &Rig, poll: u64, holding: &[&Value]| {
        let body = json!({"worker": "py", "kinds": ["k"], "id": "py-17", "poll": poll, "holding": holding});
        rig.caller(&token).post("/v1/leases", body).ok()["leases"].take()
    };
    let once = rig.admin().submit(json!({"kind": "k", "lost_retries": 0}));
    let next = rig.admin().submit(json!({"kind": "k"}));
    assert_eq!(take(&rig, 1, &[])[0]["task"], once);

    let workers = rig.admin().items("/v1/workers");
    assert_eq!((workers.len(), &workers[0]["name"], &workers[0]["running"]), (1, &json!("py"), &json!(1)));
    assert_eq!(rig.admin().get(&format!("/v1/tasks/{next}/why")).ok()["reason"], "no_capacity");

    // The answer was lost, and the worker's next poll reaches another server.
    rig.restart();
    let lease = take(&rig, 2, &[])[0].take();
    assert_eq!((&lease["task"], &lease["attempt"]), (&json!(once), &json!(2)));
    take(&rig, 3, &[&lease["token"]]);
    let outcomes = rig.admin().task(&once)["attempts"].take();
    assert_eq!((&outcomes[0]["outcome"], &outcomes[1]["outcome"]), (&json!("released"), &Value::Null));
}

#[test]
fn an_id_gives_no_hold_on_another_tenants_leases_and_its_fields_go_together() {
    let rig = Rig::new();
    let body = |poll: u64| json!({"worker": "py", "kinds": ["k"], "id": "same", "poll": poll, "holding": []});
    let id = rig.admin().submit(json!({"kind": "k", "tenant": "red"}));
    rig.as_a("worker", Some("red")).post("/v1/leases", body(1)).ok();
    rig.as_a("worker", Some("blue")).post("/v1/leases", body(2)).ok();
    assert_eq!(rig.admin().task(&id)["state"], "running");

    let lacks_holding = json!({"worker": "py", "kinds": ["k"], "id": "a", "poll": 1});
    rig.admin().post("/v1/leases", lacks_holding).refused(400, "go together");
}
