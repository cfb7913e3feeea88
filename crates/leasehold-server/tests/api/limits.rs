//! The limits on what a request may hold, and repeats of a request.

use serde_json::{Value, json};

use crate::rig::Rig;

const MIB: usize = 1 << 20;

#[test]
fn past_a_limit_the_refusal_names_it_and_nothing_is_stored() {
    let rig = Rig::with(|config| config.settings.max_unfinished = 2);
    let admin = rig.admin();
    let plain = json!({"kind": "k"});
    let large = json!({"kind": "k", "input": "x".repeat(MIB)});
    let deep = (0..65).fold(json!(0), |inner, _| json!([inner]));

    admin.post("/v1/tasks", large.clone()).refused(413, "1 MiB");
    admin.post("/v1/tasks/batch", json!({"tasks": [plain, large]})).refused(413, "1 MiB");
    admin.send("POST", "/v1/tasks", vec![b' '; 32 * MIB + 1]).refused(413, "32 MiB");
    assert_eq!(admin.grpc("Submit", &vec![0; 33 * MIB]).header("leasehold-code"), "too_large");
    admin.post("/v1/tasks/batch", json!({"tasks": vec![&plain; 10_001]})).refused(413, "10000");
    admin
        .post("/v1/jobs", json!({"tasks": {"x": {"kind": "k", "each": vec![0; 100_001]}}}))
        .refused(413, "100000");
    admin.post("/v1/tasks", json!({"kind": "k", "input": deep})).refused(413, "64");
    for field in ["name", "queue", "tenant", "key", "serial"] {
        admin.post("/v1/tasks", json!({"kind": "k", field: "é".repeat(128)})).refused(413, "255");
    }
    admin.post("/v1/tasks/batch", json!({"tasks": vec![&plain; 3]})).refused(429, "--max-unfinished");
    assert!(admin.items("/v1/tasks").is_empty() && admin.items("/v1/jobs").is_empty());

    admin.submit(json!({"kind": "k", "name": "é".repeat(127) + "x", "input": "x".repeat(MIB - 2)}));
}

#[test]
fn an_output_past_its_limit_fails_the_task_and_so_do_too_many_for_one_need() {
    let rig = Rig::new();
    let admin = rig.admin();
    let complete = |lease: &Value, bytes| {
        admin.send(
            "POST",
            "/v1/leases/complete",
            format!(r#"{{"token": {}, "output": "{}"}}"#, lease["token"], "x".repeat(bytes)),
        )
    };
    let id = admin.submit(json!({"kind": "k"}));
    complete(&admin.take()[0], MIB).refused(413, "1 MiB");
    assert_eq!(admin.task(&id)["error"]["code"], "too_large");

    let steps = json!({"parts": {"kind": "k", "each": vec![0; 33]}, "all": {"kind": "k", "needs": "parts"}});
    admin.post("/v1/jobs", json!({"tasks": steps})).ok();
    for lease in std::iter::repeat_with(|| admin.take()).take(5).flatten() {
        complete(&lease, MIB - 2).ok();
    }
    let failed = &admin.items("/v1/tasks?state=failed")[0];
    assert!(failed["name"] == "all" && failed["error"].to_string().contains("32 MiB"), "{failed}");
}

#[test]
fn a_long_log_keeps_its_start_and_its_end() {
    let rig = Rig::new();
    let admin = rig.admin();
    let id = admin.submit(json!({"kind": "k"}));
    let token = admin.take()[0]["token"].clone();
    for letter in ["a", "b", "c"] {
        admin
            .send(
                "POST",
                "/v1/leases/log",
                format!(r#"{{"token": {token}, "text": "{}"}}"#, letter.repeat(8 * MIB)),
            )
            .ok();
    }
    let log = admin.get(&format!("/v1/tasks/{id}/logs")).text();
    assert!(log.starts_with('a') && log.ends_with('c') && log.contains("bytes cut"));
    assert!((16 * MIB..16 * MIB + 100).contains(&log.len()), "{}", log.len());
}

#[test]
fn an_idempotency_key_holds_across_a_restart() {
    let mut rig = Rig::new();
    let task = json!({"kind": "k"});
    let requests = [
        ("/v1/tasks", task.clone(), json!({"kind": "other"})),
        ("/v1/tasks/batch", json!({"tasks": [task, task]}), json!({"tasks": [task]})),
        ("/v1/jobs", json!({"tasks": {"x": task}}), json!({"tasks": {"y": task}})),
    ];
    let send = |rig: &Rig| {
        requests.clone().map(|(path, body, other)| {
            let keyed = rig.admin().header("idempotency-key", path);
            let made = keyed.post(path, body).ok();
            keyed.post(path, other).refused(409, "different request");
            (made["id"].clone(), made["ids"].clone())
        })
    };
    let first = send(&rig);
    rig.restart();
    assert_eq!(send(&rig), first);
    assert_eq!(rig.admin().items("/v1/tasks").len(), 4);
}
