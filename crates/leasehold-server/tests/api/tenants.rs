//! A tenant's token sees and changes nothing of any other.

use leasehold_proto::v1;
use prost::Message;
use serde_json::{Value, json};

use crate::rig::Rig;

#[test]
fn another_tenants_ids_look_like_ids_that_never_were() {
    let rig = Rig::new();
    let (admin, outsider) = (rig.admin(), rig.as_a("admin", Some("a")));
    let task = admin.submit(json!({"kind": "k", "tenant": "b"}));
    let job = admin.post("/v1/jobs", json!({"tenant": "b", "tasks": {"x": {"kind": "k"}}})).ok();
    let job = job["id"].as_str().unwrap();
    admin.send("PUT", "/v1/schedules/s?tenant=b", r#"{"every": "1d", "task": {"kind": "k"}}"#).ok();

    for (method, path) in crate::roles::routes(&admin) {
        if path.contains("{id}") {
            let path = path.replace("{id}", if path.starts_with("/v1/tasks") { &task } else { job });
            let body = if method == "POST" && path.ends_with("/messages") { r#"{"topic": "t"}"# } else { "" };
            let path = if path.ends_with("/file") { path + "?path=f" } else { path };
            outsider.send(&method, &path.replace("{name}", "n"), body).refused(404, "there is no");
        } else if path.starts_with("/v1/schedules/") && method != "PUT" {
            let range = r#"{"from": "2020-01-01T00:00:00Z", "to": "2020-01-09T00:00:00Z"}"#;
            let body = if method == "POST" && path.ends_with("/backfill") { range } else { "" };
            outsider.send(&method, &path.replace("{name}", "s"), body).refused(404, "not_found");
            outsider
                .send(&method, &(path.replace("{name}", "s") + "?tenant=b"), body)
                .refused(403, "confined");
        }
    }
    let read = v1::ReadLogRequest { task: task.clone(), ..Default::default() };
    assert_eq!(outsider.grpc("ReadLog", &read.encode_to_vec()).header("leasehold-code"), "not_found");
    assert_eq!(outsider.items(&format!("/v1/tasks?job={job}")), [] as [Value; 0]);
    assert_eq!(admin.task(&task)["state"], "ready");
    assert_eq!(admin.get("/v1/schedules/s?tenant=b").ok()["paused"], false);
}

#[test]
fn lists_and_reasons_tell_nothing_of_other_tenants() {
    let rig = Rig::new();
    let (admin, own) = (rig.admin(), rig.as_a("submit", Some("a")));
    let theirs = json!({"kind": "k", "tenant": "theirs", "name": "theirs", "limits": ["shared", "theirs"]});
    let holder = admin.submit(theirs);
    let mut their_worker = rig.as_a("worker", Some("theirs")).session(1, 1);
    assert_eq!(their_worker.grant().task, holder);
    admin
        .post("/v1/jobs", json!({"tenant": "theirs", "tasks": {"x": {"kind": "k", "queue": "theirs"}}}))
        .ok();
    admin.post("/v1/queues/theirs/pause", json!({})).ok();
    admin.send("PUT", "/v1/schedules/s?tenant=theirs", r#"{"every": "1d", "task": {"kind": "k"}}"#).ok();
    let blocked = own.submit(json!({"kind": "k", "limits": ["shared"]}));

    for list in ["tasks", "jobs", "schedules", "queues", "limits", "workers", "workers?gone=true"] {
        let path = format!("/v1/{list}");
        assert!(admin.get(&path).text().contains("theirs"), "{list}");
        assert!(!own.get(&path).ok().to_string().contains("theirs"), "{list}");
    }
    let pages = [
        "/",
        "/ui/tasks",
        "/ui/jobs",
        "/ui/schedules",
        "/ui/queues",
        "/ui/workers",
        &format!("/ui/tasks/{blocked}"),
    ];
    for page in pages {
        let shown = own.get(page);
        let leaks = ["theirs", &holder].iter().any(|word| shown.text().contains(word));
        assert!(shown.status == 200 && !leaks, "{page}: {}", shown.text());
    }
    assert_eq!(own.get(&format!("/ui/tasks/{holder}")).status, 404);
    for list in ["tasks", "jobs", "schedules", "queues", "stats", "events"] {
        own.get(&format!("/v1/{list}?tenant=theirs")).refused(403, "confined");
    }
    let counts = &own.get("/v1/stats").ok()["tasks"];
    assert_eq!((counts["ready"].as_u64(), counts["running"].as_u64().unwrap_or(0)), (Some(1), 0));
    assert_eq!(
        own.items("/v1/limits"),
        [json!({"name": "shared", "concurrency": 1, "rate": null, "running": 0})]
    );

    let why = format!("/v1/tasks/{blocked}/why");
    assert!(admin.get(&why).text().contains(&holder));
    assert_eq!(
        own.get(&why).ok()["message"],
        "limit \"shared\" allows 1 at a time, and is held by other tenants"
    );
    let unserved = format!("/v1/tasks/{}/why", own.submit(json!({"kind": "k"})));
    assert!(admin.get(&unserved).text().contains("1 confined to another tenant"));
    assert!(own.get(&unserved).text().contains("no worker is connected"));
}

#[test]
fn a_tenants_token_submits_as_that_tenant_and_as_no_other() {
    let rig = Rig::new();
    let own = rig.as_a("submit", Some("a"));
    let grpc = |task: Value| {
        let submission = v1::Submission { tasks_json: vec![task.to_string().into()], ..Default::default() };
        let reply = own.grpc("Submit", &v1::SubmitRequest { submissions: vec![submission] }.encode_to_vec());
        reply.message::<v1::SubmitReply>().results.remove(0)
    };
    let (plain, foreign) = (json!({"kind": "k"}), json!({"kind": "k", "tenant": "b"}));
    own.post("/v1/tasks", foreign.clone()).refused(403, "confined");
    own.post("/v1/tasks/batch", json!({"tasks": [plain, foreign]})).refused(403, "confined");
    own.post("/v1/jobs", json!({"tenant": "b", "tasks": {"x": plain}})).refused(403, "confined");
    own.post("/v1/jobs", json!({"tasks": {"x": foreign}})).refused(400, "tenant");
    own.send("PUT", "/v1/schedules/s", json!({"every": "1d", "task": foreign}).to_string())
        .refused(403, "confined");
    own.post("/v1/schedules", json!({"set": {"s": {"every": "1d", "task": foreign}}})).refused(400, "tenant");
    assert_eq!(grpc(foreign).refusal.unwrap().code, "forbidden");
    assert!(rig.admin().items("/v1/tasks").is_empty() && rig.admin().items("/v1/schedules").is_empty());

    own.submit(plain.clone());
    own.post("/v1/tasks/batch", json!({"tasks": [plain]})).ok();
    own.post("/v1/jobs", json!({"tasks": {"x": plain}})).ok();
    own.send("PUT", "/v1/schedules/s", json!({"every": "1d", "task": plain}).to_string()).ok();
    own.post("/v1/schedules/s/trigger", json!({})).ok();
    grpc(plain);
    assert_eq!(rig.admin().items("/v1/tasks?tenant=a").len(), 5);
}

#[test]
fn keys_of_either_kind_are_each_tenants_own() {
    let rig = Rig::new();
    let [a, b] = ["a", "b"].map(|tenant| rig.as_a("submit", Some(tenant)).header("idempotency-key", "same"));
    let task = json!({"kind": "k", "key": "same"});
    assert_eq!(a.submit(task.clone()), a.submit(task.clone()));
    assert_ne!(a.submit(task.clone()), b.submit(task));
}

#[test]
fn a_tenants_worker_gets_that_tenants_tasks_alone_and_in_their_order() {
    let rig = Rig::new();
    let (admin, worker) = (rig.admin(), rig.as_a("worker", Some("a")));
    let submit =
        |tenant, priority| admin.submit(json!({"kind": "k", "tenant": tenant, "priority": priority}));
    // With a shared worker that cannot run them, their shape is blocked and their lanes are parked.
    let (foreign, low, high) = (submit("b", 9), submit("a", 0), submit("a", 1));
    admin.post("/v1/leases", json!({"worker": "w", "kinds": ["other"]})).ok();
    let taken: Vec<Value> = worker.take().iter().map(|lease| lease["task"].clone()).collect();
    assert_eq!(taken, [high, low]);

    let mut session = worker.session(1, 1);
    let (later_foreign, later) = (submit("b", 0), submit("a", 0));
    assert_eq!(session.grant().task, later);
    let taken: Vec<Value> = admin.take().iter().map(|lease| lease["task"].clone()).collect();
    assert_eq!(taken, [foreign, later_foreign]);
}

#[test]
fn a_pattern_shows_a_tenant_its_own_names_alone() {
    let rig = Rig::new();
    let (admin, own) = (rig.admin(), rig.as_a("submit", Some("a")));
    admin.send("PUT", "/v1/limits/user:*", r#"{"concurrency": 2}"#).ok();
    admin.submit(json!({"kind": "k", "tenant": "b", "limits": ["user:theirs", "user:both"]}));
    assert_eq!(admin.take().len(), 1);
    own.submit(json!({"kind": "k", "limits": ["user:both"]}));
    assert_eq!(admin.items("/v1/limits").len(), 3);
    let shown =
        json!({"name": "user:both", "concurrency": 2, "rate": null, "running": 0, "pattern": "user:*"});
    assert_eq!(own.items("/v1/limits"), [shown]);
    assert_eq!(own.send("PUT", "/v1/limits/user:b*", r#"{"concurrency": 9}"#).status, 403);
}

#[test]
fn own_and_shared_workers_take_turns_at_a_limit() {
    let rig = Rig::new();
    let admin = rig.admin();
    let (mut own, mut shared) = (rig.as_a("worker", Some("a")).session(1, 1), admin.session(2, 1));
    admin.send("PUT", "/v1/limits/one", r#"{"concurrency": 0}"#).ok();
    let tasks =
        ["b", "b", "a", "a", "a"].map(|tenant| json!({"kind": "k", "tenant": tenant, "limits": ["one"]}));
    admin.post("/v1/tasks/batch", json!({"tasks": tasks})).ok();
    admin.send("PUT", "/v1/limits/one", r#"{"concurrency": 1}"#).ok();
    let finish = |grant: v1::Grant| {
        let token = leasehold_proto::token(&grant.token).unwrap();
        admin.post("/v1/leases/complete", json!({"token": token})).ok();
        grant.tenant
    };
    assert_eq!([finish(own.grant()), finish(shared.grant()), finish(own.grant())], ["a", "b", "a"]);
}

/// Even with the other worker's id and its lease's token in hand.
#[test]
fn a_tenants_worker_cannot_speak_for_another_worker() {
    let rig = Rig::new();
    let (admin, intruder) = (rig.admin(), rig.as_a("worker", Some("a")));
    let id = admin.submit(json!({"kind": "k", "tenant": "b"}));
    let mut victim = rig.as_a("worker", None).session(1, 1);
    let lease = victim.grant().token;
    let token = leasehold_proto::token(&lease).unwrap();

    let mut twin = intruder.session(1, 9);
    let report = v1::Report {
        token: lease.clone(),
        ending: Some(v1::report::Ending::Succeeded(Default::default())),
        usage: None,
    };
    twin.next().unwrap();
    twin.outbox.send(v1::worker_message::Message::Report(report.clone())).unwrap();
    assert_eq!(twin.next(), Ok(v1::server_message::Message::Ack(lease)));
    assert_eq!(intruder.grpc("Deliver", &report.encode_to_vec()).header("leasehold-code"), "lease_lost");
    intruder.post("/v1/leases/complete", json!({"token": token})).refused(409, "lease_lost");
    intruder.post("/v1/leases/release", json!({"token": token})).refused(409, "lease_lost");
    intruder.post("/v1/leases/log", json!({"token": token, "text": "x"})).refused(409, "lease_lost");
    assert_eq!(
        intruder.post("/v1/leases/renew", json!({"tokens": [token]})).ok()["stop"][0]["reason"],
        "lost"
    );
    let death = v1::Death { worker: vec![1; 16], incarnation: 9 };
    intruder.grpc("ReportDeath", &death.encode_to_vec()).message::<v1::Done>();

    assert!(twin.next().is_err(), "the death that it reported is its own");
    victim.beat();
    assert_eq!(admin.task(&id)["attempts"][0]["lease"], "held");
}

#[test]
fn a_key_finds_the_task_of_one_tenant() {
    let rig = Rig::new();
    let (admin, insider) = (rig.admin(), rig.as_a("admin", Some("a")));
    let submit = |tenant, key| admin.submit(json!({"kind": "k", "tenant": tenant, "key": key}));
    let [_, plain, own, _] =
        [("default", "x"), ("default", "a/b"), ("a", "a/b"), ("a", "y")].map(|(t, k)| submit(t, k));
    for (caller, query, wanted) in [
        (&admin, "key=a%2Fb", vec![&plain]),
        (&admin, "key=a%2Fb&tenant=a", vec![&own]),
        (&insider, "key=a%2Fb", vec![&own]),
        (&insider, "key=x", vec![]),
        (&admin, "key=a%2Fb&state=failed", vec![]),
    ] {
        let page = caller.send("GET", &format!("/v1/tasks?{query}"), ()).ok();
        let found: Vec<_> = page["items"].as_array().unwrap().iter().map(|task| &task["id"]).collect();
        assert_eq!((json!(found), &page["next"]), (json!(wanted), &Value::Null), "{query}");
    }
    admin.get("/v1/tasks?key=").refused(400, "key");
}
