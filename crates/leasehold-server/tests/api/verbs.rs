//! The verbs of a worker that has no stream, and the messages and events that go with them.

use serde_json::{Value, json};

use crate::rig::{Answer, Caller, Rig};

/// An attempt of the next task.
struct Attempt {
    worker: Caller,
    lease: Value,
}

impl Attempt {
    fn next(rig: &Rig) -> Self {
        let worker = rig.admin();
        Self { lease: leasehold_testkit::wait_for("a lease", || worker.take().pop()), worker }
    }

    fn call(&self, verb: &str, mut fields: Value) -> Answer {
        fields["token"] = self.lease["token"].clone();
        self.worker.post(&format!("/v1/leases/{verb}"), fields)
    }

    fn load(&self, name: &str) -> Value {
        self.call("load", json!({"name": name})).ok()["value"].take()
    }
}

#[test]
fn what_is_saved_reaches_the_next_attempt_and_a_stale_one_changes_nothing() {
    let mut rig = Rig::new();
    let id = rig.admin().submit(json!({"kind": "k"}));
    let first = Attempt::next(&rig);
    for value in [1, 2] {
        first.call("step", json!({"name": "plan", "value": value})).ok();
    }
    for sequence in [1, 3, 3] {
        first.call("save", json!({"name": "page", "value": sequence, "sequence": sequence})).ok();
    }
    first.call("save", json!({"name": "page", "value": 2, "sequence": 2})).refused(409, "one at a time");
    first.call("emit", json!({"value": 2, "sequence": 2})).refused(409, "one at a time");
    first.call("emit", json!({"value": 3, "sequence": 3})).refused(409, "one counter");
    first.call("save", json!({"name": "line", "value": 3, "sequence": 3})).refused(409, "one counter");
    first.call("save", json!({"name": "page", "value": 4, "sequence": 3})).refused(409, "one counter");
    for _ in 0..2 {
        first.call("emit", json!({"value": "a", "sequence": 4})).ok();
    }
    first.call("emit", json!({"value": "b", "sequence": 4})).refused(409, "one counter");
    first.call("save", json!({"name": "plan"})).refused(409, "plan");
    first.call("save", json!({"name": "page", "value": "x".repeat(1 << 20)})).refused(413, "1 MiB");
    first.call("release", json!({})).ok();

    rig.restart();
    let (second, first) = (Attempt::next(&rig), Attempt { worker: rig.admin(), ..first });
    assert_eq!(second.lease["has_saved"], true);
    for (verb, fields) in [
        ("save", json!({"name": "page", "value": 0})),
        ("load", json!({"name": "page"})),
        ("emit", json!({"value": 0})),
        ("receive", json!({"name": "go"})),
        ("spawn", json!({"name": "child", "task": {"kind": "k"}})),
    ] {
        first.call(verb, fields).refused(409, "lease_lost");
    }
    assert_eq!([second.load("plan"), second.load("page")], [1, 3]);
    assert_eq!(second.call("load", json!({"name": "other"})).ok()["found"], false);
    assert_eq!(second.call("saved", json!({})).ok()["items"][1]["value"], 3);
    assert_eq!(rig.admin().items(&format!("/v1/tasks/{id}/saved?newest_first=true"))[0]["name"], "page");
    second.call("receive", json!({"name": "open", "timeout": "1h"})).ok();
    assert_eq!(second.call("load", json!({"name": "open"})).ok()["found"], false);
}

#[test]
fn a_message_is_stored_once_and_one_that_crosses_a_suspension_wakes_the_task() {
    let rig = Rig::new();
    let (admin, id) = (rig.admin(), rig.admin().submit(json!({"kind": "k"})));
    let (route, first) = (format!("/v1/tasks/{id}/messages"), Attempt::next(&rig));
    let pending = first.call("receive", json!({"name": "go"})).ok()["pending"].take();
    assert_eq!(pending, json!({"topics": ["go"]}));
    let (sender, message) = (admin.header("idempotency-key", "once"), json!({"topic": "go", "value": 5}));
    for _ in 0..2 {
        assert_eq!(sender.post(&route, message.clone()).ok()["number"], 1);
    }
    first.call("suspend", pending).ok();

    let second = Attempt::next(&rig);
    for _ in 0..2 {
        assert_eq!(second.call("receive", json!({"name": "go"})).ok()["value"], 5);
    }
    let again = json!({"name": "more", "topic": "go", "timeout": "1ms", "wait": "1m"});
    assert_eq!(second.call("receive", again).ok()["timed_out"], true);
    second.call("complete", json!({})).ok();
    assert_eq!(sender.post(&route, message.clone()).ok()["number"], 1);
    admin.post(&route, message).refused(409, "final");
}

#[test]
fn a_held_call_is_answered_when_its_message_its_child_or_its_event_comes() {
    let rig = Rig::new();
    let (admin, id) = (rig.admin(), rig.admin().submit(json!({"kind": "k", "key": "parent"})));
    let parent = Attempt::next(&rig);
    let hold = |verb: &str, mut fields: Value| {
        (fields["token"], fields["wait"]) = (parent.lease["token"].clone(), json!("5m"));
        admin.begin("POST", &format!("/v1/leases/{verb}"), fields.to_string().into())
    };
    let receive = hold("receive", json!({"name": "go"}));
    admin.post("/v1/messages", json!({"key": "parent", "topic": "go", "value": true})).ok();
    assert_eq!(Answer::of(receive).ok()["value"], true);

    let spawn = || parent.call("spawn", json!({"name": "a", "task": {"kind": "k"}})).ok()["id"].take();
    let child = spawn();
    assert_eq!(spawn(), child);
    let (join, attempt) = (hold("join", json!({"children": [child]})), Attempt::next(&rig));
    assert_eq!(attempt.lease["parent"], id);
    attempt.call("fail", json!({"error": "no disk"})).ok();
    assert_eq!(Answer::of(join).ok()["failed"][0]["error"]["message"], "no disk");

    let events = admin.begin("GET", &format!("/v1/tasks/{id}/events?wait=5m"), String::new().into());
    parent.call("emit", json!({"value": "hello"})).ok();
    let page = Answer::of(events).ok();
    assert_eq!((&page["items"][0]["value"], &page["next"]), (&json!("hello"), &json!("1")));
    parent.call("complete", json!({})).ok();
    assert_eq!(admin.get(&format!("/v1/tasks/{id}/events?wait=5m&after=1")).ok()["next"], Value::Null);
}

#[test]
fn a_sleep_and_a_later_try_wait_without_a_lease() {
    let rig = Rig::new();
    let admin = rig.admin();
    let reason = |id: &str| admin.get(&format!("/v1/tasks/{id}/why")).ok()["reason"].take();
    let sleeper = admin.submit(json!({"kind": "k"}));
    let attempt = Attempt::next(&rig);
    let sleep =
        |duration| attempt.call("sleep", json!({"name": "nap", "duration": duration})).ok()["pending"].take();
    let pending = sleep("1h");
    assert_eq!(sleep("1ms"), pending);
    attempt.call("suspend", pending).ok();
    let throttled = admin.submit(json!({"kind": "k"}));
    Attempt::next(&rig).call("fail", json!({"retry_after": "1h"})).ok();
    assert_eq!([reason(&sleeper), reason(&throttled)], ["sleeping", "backoff"]);
    assert!(admin.take().is_empty());
}

#[test]
fn a_held_wait_ends_in_time_to_suspend_before_the_attempts_timeout() {
    let rig = Rig::new();
    let admin = rig.admin();
    for (verb, mut fields) in [("sleep", json!({"duration": "1h"})), ("receive", json!({}))] {
        let id = admin.submit(json!({"kind": "k", "timeout": "3s"}));
        let attempt = Attempt::next(&rig);
        (fields["name"], fields["wait"]) = ("long".into(), "5s".into());
        attempt.call("suspend", attempt.call(verb, fields).ok()["pending"].take()).ok();
        assert_eq!(admin.get(&format!("/v1/tasks/{id}")).ok()["state"], "waiting", "{verb}");
    }
}

#[test]
fn a_line_of_children_ends_at_its_limit_and_a_cancel_reaches_the_last() {
    let rig = Rig::new();
    let (admin, root) = (rig.admin(), rig.admin().submit(json!({"kind": "k", "serial": "s"})));
    let spawn = json!({"name": "next", "task": {"kind": "k"}});
    for _ in 0..100 {
        let attempt = Attempt::next(&rig);
        let child = attempt.call("spawn", spawn.clone()).ok()["id"].take();
        attempt.call("suspend", json!({"children": [child]})).ok();
    }
    let last = Attempt::next(&rig);
    last.call("spawn", spawn).refused(413, "100 generations");
    admin.post(&format!("/v1/tasks/{root}/cancel"), json!({})).ok();
    let task = admin.get(&format!("/v1/tasks/{}?wait=1m", last.lease["task"].as_str().unwrap())).ok();
    assert_eq!(task["state"], "cancelled");
}
