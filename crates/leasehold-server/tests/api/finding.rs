//! Filters, acting on what they find, and `retain`.

use std::time::Duration;

use leasehold_testkit::wait_until;
use serde_json::json;

use crate::rig::{Caller, Rig};

/// Goes through all pieces, and gives how many were acted on and how many were left.
fn act(caller: &Caller, path: &str) -> (u64, u64) {
    let (mut sums, mut cursor) = ((0, 0), String::new());
    loop {
        let piece = caller.send("POST", &format!("{path}{cursor}"), ()).ok();
        sums = (sums.0 + piece["count"].as_u64().unwrap(), sums.1 + piece["left"].as_u64().unwrap());
        let Some(next) = piece["next"].as_str() else { return sums };
        cursor = format!("&cursor={next}");
    }
}

#[test]
fn each_filter_finds_its_tasks_and_a_lookup_by_key_makes_none() {
    let rig = Rig::new();
    let admin = rig.admin();
    admin.submit(json!({"kind": "k", "name": "ran", "meta": {"to": "a=b@c", "n": "1"}}));
    admin.end_next("fail");
    admin.submit(json!({"kind": "other", "name": "keyed", "key": "k1", "meta": {"n": "1"}}));
    let schedule = json!({"cron": "0 0 29 2 *", "task": {"kind": "other", "name": "fired", "delay": "1d"}});
    admin.send("PUT", "/v1/schedules/s", schedule.to_string()).ok();
    admin.post("/v1/schedules/s/trigger", json!({})).ok();

    let cases: [(&str, &[&str]); 13] = [
        ("name=ran", &["ran"]),
        ("name=ra", &[]),
        ("key=k1", &["keyed"]),
        ("key=k2", &[]),
        ("key=k1&state=failed", &[]),
        ("kind=other", &["fired", "keyed"]),
        ("meta=n%3D1", &["keyed", "ran"]),
        ("meta=n%3D1&meta=to%3Da%3Db%40c", &["ran"]),
        ("worker=w", &["ran"]),
        ("schedule=s", &["fired"]),
        ("state=failed,waiting", &["fired", "ran"]),
        ("since=1d", &["fired", "keyed", "ran"]),
        ("until=2020-01-01", &[]),
    ];
    for (filter, names) in cases {
        assert_eq!(admin.column(&format!("/v1/tasks?{filter}"), "name"), names, "{filter}");
    }
    admin.get("/v1/tasks?meta=n").refused(400, "NAME=VALUE");
    admin.get("/v1/tasks?since=tuesday").refused(400, "since");
    admin.send("POST", "/v1/tasks/delete?until=2025", ()).refused(400, "is no time");
}

#[test]
fn an_action_goes_in_pieces_and_touches_only_what_was_found() {
    let rig = Rig::new();
    let (admin, own) = (rig.admin(), rig.as_a("submit", Some("a")));
    let spared = [json!({"kind": "k", "tenant": "a"}), json!({"kind": "k", "name": "many", "tenant": "b"})];
    let spared = spared.map(|task| admin.submit(task));
    own.post("/v1/tasks/batch", json!({"tasks": vec![json!({"kind": "k", "name": "many"}); 6000]})).ok();

    assert_eq!(act(&own, "/v1/tasks/cancel?name=many&dry_run=true"), (6000, 0));
    assert_eq!(act(&own, "/v1/tasks/delete?name=many"), (0, 0));
    for action in ["cancel", "retry", "cancel", "delete"] {
        assert_eq!(act(&own, &format!("/v1/tasks/{action}?name=many")), (6000, 0), "{action}");
    }
    assert_eq!(admin.column("/v1/tasks", "id"), [&*spared[1], &spared[0]]);
    assert_eq!(admin.column("/v1/tasks", "state"), ["ready"; 2]);
}

#[test]
fn an_action_without_a_filter_does_nothing() {
    let rig = Rig::new();
    let admin = rig.admin();
    let id = admin.submit(json!({"kind": "k"}));
    admin.send("POST", "/v1/tasks/cancel", ()).refused(400, "at least one filter");
    admin.send("POST", "/v1/tasks/cancel?state=ready&name=", ()).refused(400, "empty");
    admin.post("/v1/tasks/cancel?state=ready", json!({"name": "x"})).refused(400, "no body");
    assert_eq!(admin.task(&id)["state"], "ready");
}

#[test]
fn a_deleted_task_or_job_leaves_none_of_its_text() {
    let rig = Rig::new();
    let admin = rig.admin();
    let task = json!({"kind": "k", "name": "private", "key": "private"});
    let id = admin.submit(task.clone());
    let job = admin.post("/v1/jobs", json!({"name": "private", "tasks": {"private": {"kind": "k"}}})).ok();
    let paths = [format!("/v1/tasks/{id}"), format!("/v1/jobs/{}", job["id"].as_str().unwrap())];
    paths.iter().for_each(|path| admin.send("DELETE", path, ()).refused(409, "cancel"));
    assert_eq!(admin.end_next("fail").len(), 2);
    let member = admin.column("/v1/tasks", "id").remove(0);
    admin.send("DELETE", &format!("/v1/tasks/{member}"), ()).refused(409, "job");

    for path in &paths {
        admin.send("DELETE", path, ()).ok();
        admin.get(path).refused(404, "there is no");
    }
    for list in ["tasks", "jobs", "events"] {
        let text = admin.get(&format!("/v1/{list}")).text();
        assert!(!text.contains("private") && !text.contains("it broke"), "{text}");
    }
    assert_ne!(admin.submit(task), id);
}

#[test]
fn retain_keeps_work_for_longer_or_shorter_than_the_server_would() {
    for (servers, own, gone) in [(1, "40d", "plain"), (86_400, "1s", "own")] {
        let rig = Rig::with(|config| config.settings.retain = Duration::from_secs(servers));
        let admin = rig.admin();
        admin.submit(json!({"kind": "k", "name": "own", "retain": own}));
        admin.post("/v1/jobs", json!({"name": "own", "retain": own, "tasks": {"own": {"kind": "k"}}})).ok();
        admin.submit(json!({"kind": "k", "name": "plain"}));
        admin.post("/v1/jobs", json!({"name": "plain", "tasks": {"plain": {"kind": "k"}}})).ok();
        assert_eq!(admin.end_next("complete").len(), 4);

        let names = || [admin.column("/v1/tasks", "name"), admin.column("/v1/jobs", "name")].concat();
        wait_until("some are gone", || !names().iter().any(|name| name == gone));
        assert_eq!(names().len(), 3, "{gone}");
    }
}

#[test]
fn a_retry_takes_the_tasks_of_a_job_together() {
    let rig = Rig::new();
    let admin = rig.admin();
    let job = json!({"stop_on_failure": true, "tasks": {"x": {"kind": "k", "each": Vec::from_iter(0..500)}}});
    admin.post("/v1/jobs", job).ok();
    let lease = admin.post("/v1/leases", json!({"worker": "w", "kinds": ["k"]})).ok()["leases"][0].take();
    admin.post("/v1/leases/fail", json!({"token": lease["token"], "error": "it broke"})).ok();
    let acted = admin.post("/v1/tasks/retry?kind=k", json!({})).ok();
    assert_eq!(json!([acted["count"], acted["left"], acted["next"]]), json!([500, 0, null]));
    assert_eq!(admin.items("/v1/tasks?state=ready&limit=1000").len(), 500);
}

#[test]
fn a_resume_cannot_change_retain() {
    let rig = Rig::new();
    let admin = rig.admin();
    let mut job = json!({"tasks": {"x": {"kind": "k"}}});
    let id = admin.post("/v1/jobs", job.clone()).ok()["id"].take();
    admin.end_next("fail");
    job["retain"] = "400d".into();
    admin.post(&format!("/v1/jobs/{}/retry", id.as_str().unwrap()), job).refused(409, "`retain` has changed");
}

#[test]
fn a_child_with_a_short_retain_goes_after_its_parent() {
    let rig = Rig::with(|config| config.settings.cache_retain = std::time::Duration::from_secs(2));
    let admin = rig.admin();
    admin.submit(json!({"kind": "k", "retain": "1s"}));
    let token = admin.take()[0]["token"].take();
    admin
        .post("/v1/leases/spawn", json!({"token": token, "name": "c", "task": {"kind": "k", "retain": "1s"}}))
        .ok();
    admin.end_next("complete");
    // Once this is gone, retention has come to the child too.
    admin.submit(json!({"kind": "k", "retain": "1s"}));
    admin.end_next("complete");
    leasehold_testkit::wait_until("the later task is gone", || admin.items("/v1/tasks").len() == 2);
    admin.post("/v1/leases/complete", json!({"token": token})).ok();
    leasehold_testkit::wait_until("all are gone", || admin.items("/v1/tasks").is_empty());
}

#[test]
fn a_retry_takes_as_many_tasks_of_a_job_as_there_is_room_for() {
    let rig = Rig::with(|config| config.settings.max_unfinished = 10);
    let admin = rig.admin();
    admin.post("/v1/jobs", json!({"tasks": {"x": {"kind": "k", "each": Vec::from_iter(0..10)}}})).ok();
    assert_eq!(admin.end_next("fail").len(), 10);
    (0..3).for_each(|_| drop(admin.submit(json!({"kind": "other"}))));
    let acted = admin.post("/v1/tasks/retry?kind=k", json!({})).ok();
    assert_eq!(json!([acted["count"], acted["left"]]), json!([7, 3]));
}
