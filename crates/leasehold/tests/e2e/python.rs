//! The example worker in Python.

use std::process::Command;

use leasehold_model::TaskState;
use serde_json::json;

use crate::{SHORT_LEASES, assert_succeeded_first_time, cluster, output};

#[test]
fn the_python_worker_completes_fails_stops_and_outlasts_a_restart() {
    let cluster = cluster();
    let mut server = cluster.server(&SHORT_LEASES);
    let api = server.api();
    let mut command = Command::new("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/worker.py"));
    command.env("LEASEHOLD_SERVER", server.url()).env("no_proxy", "*").env_remove("LEASEHOLD_TOKEN");
    let _worker = cluster.spawn("python", command);

    let counted =
        api.finished(api.submit(json!({"kind": "count-words", "input": {"text": "one two three"}})));
    assert_succeeded_first_time(&counted);
    assert_eq!(output(&counted), r#"{"words": 3}"#);
    let failed = api.finished(api.submit(json!({"kind": "count-words", "input": {}})));
    assert_eq!(failed.error.unwrap().message, "KeyError('text')");

    let long = api.submit(json!({"kind": "count-words", "input": {"text": "", "seconds": 3600}}));
    api.wait_for_task(long, "the long task to start", |task| task.state == TaskState::Running);
    server.kill();
    server.restart();
    api.cancel(long);
    // It runs one task at a time, so this one shows that it has stopped the other.
    let next = api.finished(api.submit(json!({"kind": "count-words", "input": {"text": ""}})));
    assert_eq!((next.state, api.task(long).attempts.len()), (TaskState::Succeeded, 1));
}
