//! What runs a script, and items and outputs at their limits.

use leasehold_model::limits::VALUE_BYTES;
use leasehold_model::{Job, Outcome, Task, TaskState, code};
use serde_json::{Value, json};

use crate::{assert_history, assert_succeeded_first_time, cluster, error_code, patient};

#[test]
fn a_script_is_run_by_its_first_line_or_else_by_its_shell() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, worker) = (server.api(), cluster.worker(&server, "w", &[]));
    let bash = "words=(a b)\n[[ -n $BASH ]] && echo ${words[1]}";
    for (task, log) in [
        (json!({"run": format!("#!/bin/bash\n{bash}")}), "b\n"),
        (json!({"run": format!("\n#! /usr/bin/env bash\r\n{bash}"), "shell": "false"}), "b\n"),
        (json!({"run": bash, "shell": "bash -euo pipefail", "workdir": "/"}), "b\n"),
        (json!({"run": "BEGIN { print 6 * 7 }", "shell": "awk -f"}), "42\n"),
        (json!({"run": format!(": {}\necho long", "x".repeat(200_000))}), "long\n"),
        (json!({"run": ["echo", "as it is"], "shell": "false"}), "as it is\n"),
    ] {
        let id = api.submit(task);
        assert_succeeded_first_time(&api.finished(id));
        assert_eq!(api.log(id), log);
    }
    let strict =
        api.finished(api.submit(json!({"run": "false | true\ntrue", "shell": "bash -euo pipefail"})));
    assert_eq!(error_code(&strict, 1), code::EXIT_STATUS);
    let missing = api.finished(api.submit(json!({"run": "#!/no/such\ntrue"}))).error.unwrap();
    assert!(missing.code == code::SPAWN_FAILED && missing.message.contains("#! line"), "{missing:?}");
    let mut left = worker.dir().join("scratch").read_dir().unwrap().flatten();
    assert!(left.all(|file| file.path().extension().is_none_or(|extension| extension != "script")));
}

#[test]
fn a_task_has_no_say_in_what_runs_a_handler() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _worker = cluster.worker(&server, "w", &["--no-commands", "--handler", "k=echo handled"]);
    let id = server.api().submit(json!({"kind": "k", "shell": "touch mark"}));
    assert_succeeded_first_time(&server.api().finished(id));
    assert!(server.api().log(id) == "handled\n" && !cluster.dir().join("mark").exists());
}

#[test]
fn an_item_of_any_size_that_is_allowed_starts() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, _worker) = (server.api(), cluster.worker(&server, "w", &[]));
    let sizes = [(128 << 10) - 64, (128 << 10) - 63, VALUE_BYTES - 2];
    let each = sizes.map(|size| format!("'{}", "Z".repeat(size - 1)));
    let tasks = json!({
        "script": {"each": each, "run": "echo ${#LEASEHOLD_ITEM} > $LEASEHOLD_OUTPUT"},
        "program": {"each": each, "run": ["sh", "-c", "tr -cd \"Z'\" < $LEASEHOLD_INPUT | wc -c > $LEASEHOLD_OUTPUT"]},
    });
    let job: Job = api.post("/v1/jobs", &json!({"tasks": tasks}));
    let listed: Vec<Task> = api.list(&format!("/v1/tasks?job={}", job.id));

    let outputs =
        listed.iter().rev().map(|task| api.finished(task.id).output.unwrap().parse::<Value>().unwrap());
    assert_eq!(outputs.collect::<Vec<_>>(), [sizes, sizes].concat());
    assert!(api.log(listed[0].id).contains("read it from $LEASEHOLD_INPUT"));
}

#[test]
fn an_output_that_cannot_be_stored_is_not_paid_for_again() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, _worker) = (server.api(), cluster.worker(&server, "w", &[]));
    let command = |run: &str| {
        api.submit(json!({"run": format!("{run} > $LEASEHOLD_OUTPUT"), "retries": 2, "backoff": 0}))
    };
    let commands = [command("yes | head -c 2000000"), command(r"printf '\377'")];
    let handled = api.submit(json!({"kind": "k", "retries": 2, "backoff": 0}));
    let leases: Value = api.post("/v1/leases", &json!({"worker": "http", "kinds": ["k"]}));
    let complete = json!({"token": leases["leases"][0]["token"], "output": "x".repeat(VALUE_BYTES)});
    assert_eq!(api.request("POST", "/v1/leases/complete", &[], Some(&complete)).unwrap().status, 413);

    assert_history(&api.task(handled), TaskState::Failed, &[Outcome::Failed]);
    for id in commands {
        assert_history(&api.finished(id), TaskState::Failed, &[Outcome::Failed]);
    }
}
