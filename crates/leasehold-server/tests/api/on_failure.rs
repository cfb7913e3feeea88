//! The task that `on_failure` makes.

use serde_json::{Value, json};

use crate::rig::{Caller, Rig};

fn page() -> Value {
    json!({"kind": "page", "name": "page"})
}

/// The one that has been made, as it is shown.
fn only_page(admin: &Caller) -> Value {
    let ids = admin.column("/v1/tasks?kind=page", "id");
    assert_eq!(ids.len(), 1);
    admin.task(&ids[0])
}

#[test]
fn it_comes_once_after_the_last_retry_and_survives_a_restart() {
    let mut rig = Rig::new();
    let spec = json!({"kind": "k", "name": "n", "tenant": "t", "retries": 1, "backoff": "1ms", "on_failure": page()});
    let id = rig.admin().submit(spec);
    rig.admin().end_next("fail");
    assert!(rig.admin().items("/v1/tasks?kind=page").is_empty());
    rig.restart();
    rig.admin().end_next("fail");
    rig.restart();

    let page = only_page(&rig.admin());
    assert_eq!((&page["tenant"], &page["meta"]["on_failure_of"]), (&json!("t"), &json!(id)));
    let input = &page["input"];
    assert_eq!(json!([input["id"], input["name"], input["message"]]), json!([id, "n", "it broke"]));
}

#[test]
fn a_success_and_a_cancel_make_none() {
    let rig = Rig::new();
    let admin = rig.admin();
    let cancelled = admin.submit(json!({"kind": "k", "on_failure": page()}));
    admin.post(&format!("/v1/tasks/{cancelled}/cancel"), json!({})).ok();
    admin.submit(json!({"kind": "k", "on_failure": page()}));
    admin.end_next("complete");
    assert_eq!(admin.column("/v1/tasks", "state"), ["succeeded", "cancelled"]);
}

#[test]
fn a_job_makes_one_however_many_of_its_tasks_fail() {
    let rig = Rig::new();
    let admin = rig.admin();
    let job = json!({"on_failure": page(), "tasks": {"x": {"kind": "k", "each": [1, 2, 3]}}});
    let job = admin.post("/v1/jobs", job).ok();
    assert_eq!(admin.end_next("fail").len(), 3);
    assert_eq!(only_page(&admin)["input"]["id"], job["id"]);
}

#[test]
fn a_schedule_gives_its_own_to_each_run() {
    let rig = Rig::new();
    let admin = rig.admin();
    let schedule = json!({"cron": "0 0 29 2 *", "on_failure": page(), "task": {"kind": "k"}});
    admin.send("PUT", "/v1/schedules/s", schedule.to_string()).ok();
    admin.post("/v1/schedules/s/trigger", json!({})).ok();
    admin.end_next("fail");
    assert_eq!(only_page(&admin)["input"]["schedule"], "s");
}

#[test]
fn one_that_could_not_run_is_refused_at_the_submit() {
    let rig = Rig::new();
    for wrong in [json!({}), json!({"kind": "k", "key": "k"}), json!({"kind": "k", "on_failure": page()})] {
        rig.admin().post("/v1/tasks", json!({"kind": "k", "on_failure": wrong})).refused(400, "on_failure");
    }
}

#[test]
fn a_job_that_fails_only_by_a_cancel_of_its_tasks_makes_none() {
    let rig = Rig::new();
    let admin = rig.admin();
    let job = json!({"on_failure": page(), "tasks": {"x": {"kind": "other"}, "y": {"kind": "k"}}});
    admin.post("/v1/jobs", job.clone()).ok();
    admin.post("/v1/tasks/cancel?state=ready", json!({})).ok();
    assert!(admin.items("/v1/tasks?kind=page").is_empty());

    let second = admin.post("/v1/jobs", job).ok();
    admin.post("/v1/tasks/cancel?kind=other", json!({})).ok();
    admin.end_next("fail");
    assert_eq!(only_page(&admin)["input"]["id"], second["id"]);
}

#[test]
fn an_allowed_failure_does_not_turn_a_cancel_into_a_failure() {
    let rig = Rig::new();
    let admin = rig.admin();
    let job = json!({"on_failure": page(), "tasks": {"x": {"kind": "k", "each": [1, 2], "may_fail": 1}}});
    admin.post("/v1/jobs", job).ok();
    let lease = admin.post("/v1/leases", json!({"worker": "w", "kinds": ["k"]})).ok()["leases"][0].take();
    admin.post("/v1/leases/fail", json!({"token": lease["token"], "error": "it broke"})).ok();
    admin.post("/v1/tasks/cancel?kind=k", json!({})).ok();
    assert_eq!(admin.items("/v1/events?type=job.failed")[0]["error"]["code"], "cancelled");
    assert!(admin.items("/v1/tasks?kind=page").is_empty());
}
