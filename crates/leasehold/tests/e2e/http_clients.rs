//! What generated clients and other languages' libraries send.

use std::process::Command;

use leasehold_testkit::tool;
use serde_json::{Value, json};

use crate::cluster;

#[test]
fn the_description_of_the_api_is_valid() {
    let Some(validator) = tool("openapi-spec-validator") else { return };
    let cluster = cluster();
    let file = cluster.dir().join("openapi.json");
    std::fs::write(&file, cluster.server(&[]).api().get::<Value>("/openapi.json").to_string()).unwrap();
    let output = Command::new(validator).arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
fn an_empty_body_may_have_any_label_but_a_forms() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    for (label, status) in
        [("application/octet-stream", 200), ("text/plain", 415), ("multipart/form-data", 415)]
    {
        let reply = server.api().request("POST", "/v1/queues/q/pause", &[("content-type", label)], None);
        assert_eq!(reply.unwrap().status, status, "{label}");
    }
}

/// A generated client sends `null` for whatever its caller has left out.
#[test]
fn null_stands_for_any_field_that_may_be_left_out() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let api = server.api();
    let schemas = &api.get::<Value>("/openapi.json")["components"]["schemas"];
    let filled = |schema: &str, mut body: Value| {
        for name in schemas[schema]["properties"].as_object().expect(schema).keys() {
            body.as_object_mut().unwrap().entry(name).or_insert(Value::Null);
        }
        body
    };
    let task = filled("TaskSpecInput", json!({"kind": "k"}));
    let id = api.submit(task.clone());
    let taken: Value = api.post("/v1/leases", &filled("TakeInput", json!({"worker": "w", "kinds": ["k"]})));
    assert_eq!(taken["leases"][0]["task"], json!(id));
    let failure = json!({"token": taken["leases"][0]["token"], "error": "no"});
    api.post::<Value>("/v1/leases/fail", &filled("FailInput", failure));
    api.post::<Value>("/v1/jobs", &filled("JobSpecInput", json!({"tasks": {"a": {"kind": "k"}}})));
    api.post::<Value>("/v1/schedules", &json!({"set": null, "remove": null}));
    for (path, body) in [
        ("/v1/schedules/s", filled("ScheduleSpecInput", json!({"every": "7d", "task": task}))),
        ("/v1/limits/l", filled("LimitSpecInput", json!({"concurrency": 1}))),
    ] {
        api.request("PUT", path, &[], Some(&body)).unwrap().parse::<Value>();
    }
}

#[test]
fn a_body_that_would_not_reach_the_work_is_refused() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let api = server.api();
    let schedule = json!({"every": "7d", "task": {"kind": "k"}});
    api.request("PUT", "/v1/schedules/s", &[], Some(&schedule)).unwrap().parse::<Value>();
    let ready = || api.list::<Value>("/v1/tasks?state=ready").len();
    let reply = api.request("POST", "/v1/schedules/s/trigger", &[], Some(&json!({"input": 1}))).unwrap();
    assert!(reply.status == 400 && reply.text().contains("unknown field `input`"), "{}", reply.text());
    assert_eq!(ready(), 0);
    api.post::<Value>("/v1/schedules/s/trigger", &json!({}));
    assert_eq!(ready(), 1);
}

#[test]
fn a_retry_takes_the_bodies_that_clients_send_for_none() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let api = server.api();
    let task = api.submit(json!({"kind": "k"}));
    api.cancel(task);
    let retried: Value = api.post(&format!("/v1/tasks/{task}/retry"), &json!({"reason": "by hand"}));
    assert_eq!(retried["state"], "ready");

    let job: Value = api.post("/v1/jobs", &json!({"tasks": {"a": {"kind": "k"}}}));
    let path = format!("/v1/jobs/{}", job["id"].as_str().unwrap());
    api.post::<Value>(&format!("{path}/cancel"), &Value::Null);
    assert_eq!(api.post::<Value>(&format!("{path}/retry"), &Value::Null)["state"], "running");
}

#[test]
fn a_log_is_read_from_an_offset_and_names_its_attempts() {
    let cluster = crate::cluster();
    let server = cluster.server(&crate::patient(&[]));
    let (api, gate, _worker) = (server.api(), cluster.gate(), cluster.worker(&server, "w", &[]));
    let run = r#"printf "try $LEASEHOLD_ATTEMPT"; trap 'test $LEASEHOLD_ATTEMPT = 2 || exit 1' EXIT; exec > /dev/null"#;
    let id = api.submit(gate.task_with(json!({"run": run, "retries": 1, "backoff": 0})));
    gate.wait_for_run(1);
    let [mut reply, mut plain] = ["offset=4&", ""].map(|offset| {
        let url = format!("{}/v1/tasks/{id}/logs?{offset}follow=true", server.url());
        ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build()).get(url).call().unwrap()
    });

    gate.open();
    assert_eq!(reply.headers()["leasehold-attempt"], "1");
    assert_eq!(reply.body_mut().read_to_string().unwrap(), "1\n[attempt 2]\ntry 2");
    assert_eq!(plain.body_mut().read_to_string().unwrap(), "try 1try 2");
    let read = |query| api.request("GET", &format!("/v1/tasks/{id}/logs?{query}"), &[], None).unwrap();
    assert_eq!(
        ["attempt=1&offset=2", "offset=2", "offset=99"].map(|query| read(query).text()),
        ["y 1", "y 2", ""]
    );
    assert_eq!(read("offset=-1").status, 400);
}
