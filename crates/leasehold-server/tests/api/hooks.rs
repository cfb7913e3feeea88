//! Hooks.

use leasehold_testkit::{Receiver, wait_for, wait_until};
use serde_json::json;

use crate::rig::{Answer, Caller, Rig};

fn add(admin: &Caller, name: &str) -> Receiver {
    let receiver = Receiver::start();
    let added = admin.post("/v1/hooks", json!({"name": name, "url": receiver.url()})).ok();
    assert!(added["secret"].as_str().unwrap().starts_with("whsec_"));
    receiver
}

fn fail(admin: &Caller, name: &str) -> String {
    let id = admin.submit(json!({"kind": "k", "name": name}));
    admin.end_next("fail");
    id
}

#[test]
fn a_hook_gets_what_needs_a_person_and_nothing_else() {
    let rig = Rig::new();
    let admin = rig.admin();
    fail(&admin, "before the hook");
    let receiver = add(&admin, "ops");
    let cancelled = admin.submit(json!({"kind": "k"}));
    admin.post(&format!("/v1/tasks/{cancelled}/cancel"), json!({})).ok();
    admin.submit(json!({"kind": "k"}));
    admin.end_next("complete");
    let job = admin.post("/v1/jobs", json!({"name": "nightly", "tasks": {"x": {"kind": "k"}}})).ok();
    admin.end_next("fail");

    let delivery = receiver.delivery().answer("204 No Content");
    assert_eq!((delivery.body["type"].as_str(), delivery.names()), (Some("job.failed"), vec!["nightly"]));
    let link = format!("http://{}/ui/jobs/{}", rig.address(), job["id"].as_str().unwrap());
    assert!(delivery.body["text"].as_str().unwrap().ends_with(&link), "{}", delivery.body);
    wait_until("it is noted", || admin.items("/v1/hooks")[0]["delivered_at"].is_string());
    assert!(admin.items("/v1/hooks")[0].get("secret").is_none());
}

#[test]
fn a_delivery_follows_no_redirect_and_is_tried_again_after_a_restart() {
    let mut rig = Rig::new();
    let admin = rig.admin();
    let (receiver, elsewhere) = (add(&admin, "ops"), Receiver::start());
    fail(&admin, "one");
    let redirect = format!("307 Temporary Redirect\r\nlocation: {}", elsewhere.url());
    let first = receiver.delivery().answer(&redirect);
    let hook =
        wait_for("its error", || admin.items("/v1/hooks").pop().filter(|it| it["last_error"].is_string()));
    assert!(hook["backlog"] == 1 && hook["last_error"].as_str().unwrap().contains("307"), "{hook}");
    assert!(elsewhere.try_delivery().is_none());

    // With a try under way, the first server begins no other.
    let unanswered = receiver.delivery();
    rig.restart();
    let again = receiver.delivery().answer("200 OK");
    assert_eq!([&again.id, &unanswered.id], [&first.id; 2]);
    assert_eq!(again.names(), ["one"]);
    wait_until("it has caught up", || {
        let hook = rig.admin().items("/v1/hooks").remove(0);
        hook["backlog"] == 0 && hook["last_error"].is_null()
    });
}

#[test]
fn a_storm_makes_few_messages_and_a_hook_that_hangs_holds_up_no_other() {
    let rig = Rig::new();
    let admin = rig.admin();
    let (_hanging, receiver) = (add(&admin, "hanging"), add(&admin, "ops"));
    fail(&admin, "first");
    let first = receiver.delivery();
    let doomed = json!({"kind": "other", "name": "doomed", "deadline": "1ms"});
    admin.post("/v1/tasks/batch", json!({"tasks": vec![doomed; 500]})).ok();
    wait_until("all have failed", || admin.get("/v1/stats").ok()["tasks"]["failed"] == 501);
    first.answer("200 OK");

    let storm = receiver.delivery().answer("200 OK");
    assert_eq!(storm.names(), ["doomed"; 500]);
    assert!(storm.body["text"].as_str().unwrap().contains("And 495 more"));
}

#[test]
fn messages_shrink_for_a_receiver_that_finds_them_too_large_and_grow_again() {
    let rig = Rig::new();
    let admin = rig.admin();
    let receiver = add(&admin, "ops");
    fail(&admin, "first");
    let first = receiver.delivery();
    let doomed = json!({"kind": "other", "name": "doomed", "deadline": "1ms"});
    admin.post("/v1/tasks/batch", json!({"tasks": vec![doomed; 32]})).ok();
    wait_until("all have failed", || admin.get("/v1/stats").ok()["tasks"]["failed"] == 33);
    first.answer("200 OK");

    let answers = ["413 Too Large", "200 OK", "200 OK", "200 OK", "200 OK"];
    assert_eq!(answers.map(|head| receiver.delivery().answer(head).names().len()), [32, 8, 9, 11, 4]);
}

#[test]
fn a_bad_hook_is_refused_and_only_an_operator_has_any() {
    let rig = Rig::new();
    let admin = rig.admin();
    let receiver = add(&admin, "ops");
    let url = receiver.url();
    admin.post("/v1/hooks", json!({"name": "ops", "url": url})).refused(409, "ops");
    admin.post("/v1/hooks", json!({"name": "x", "url": "file:///x"})).refused(400, "http");
    admin.post("/v1/hooks", json!({"name": "x", "url": url, "on": ["job.x"]})).refused(400, "job.failed");
    assert_eq!(rig.as_a("admin", Some("a")).post("/v1/hooks", json!({"name": "x", "url": url})).status, 403);

    let tested = admin.begin("POST", "/v1/hooks/ops/test", ().into());
    assert_eq!(receiver.delivery().answer("500 Broken").body["type"], "hook.test");
    let refused = Answer::of(tested);
    assert!(refused.status >= 400 && refused.text().contains("500"), "{}", refused.text());
    admin.send("DELETE", "/v1/hooks/ops", ()).ok();
    admin.send("DELETE", "/v1/hooks/ops", ()).refused(404, "ops");
}
