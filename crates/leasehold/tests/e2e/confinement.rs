//! What a submitter can and cannot choose on a worker with `--no-commands`.

use std::fs;

use leasehold_model::{Job, Outcome, Page, Task, TaskState, code};
use serde_json::json;

use crate::{assert_history, assert_succeeded_first_time, cluster, output, patient};

/// Checks that the task failed in its first attempt, and returns the message.
#[track_caller]
fn refusal(task: Task) -> String {
    assert_history(&task, TaskState::Failed, &[Outcome::Failed]);
    let error = task.error.unwrap();
    assert_eq!(error.code, code::FORBIDDEN);
    assert!(error.message.contains("--allow-env"), "{}", error.message);
    error.message
}

#[test]
fn a_task_that_sets_a_variable_or_a_folder_fails_at_once_and_starts_nothing() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _worker = cluster.worker(&server, "w", &["--no-commands", "--handler", "k=bash -c 'touch ran'"]);
    let api = server.api();
    let refused = |field: &str, value| {
        refusal(api.finished(api.submit(json!({"kind": "k", "retries": 3, "backoff": 0, field: value}))))
    };

    assert!(refused("env", json!({"BASH_ENV": "$(touch mark)"})).contains("BASH_ENV"));
    for name in ["PATH", "LD_PRELOAD", "BASH_FUNC_touch%%", "LEASEHOLD_SERVER", "LEASEHOLD_ITEM"] {
        assert!(refused("env", json!({name: "x"})).contains(name));
    }
    assert!(refused("workdir", json!(cluster.dir())).contains("workdir"));
    let many: serde_json::Map<_, _> = (0..1000).map(|number| (format!("V{number}"), json!(""))).collect();
    assert!(refused("env", many.into()).contains("997 more"));

    let job: Job = api.post("/v1/jobs", &json!({"env": {"ENV": "x"}, "tasks": {"a": {"kind": "k"}}}));
    let task = api.get::<Page<Task>>(&format!("/v1/tasks?job={}", job.id)).items[0].id;
    assert!(refusal(api.finished(task)).contains("ENV"));
    assert!(!cluster.dir().join("mark").exists() && !cluster.dir().join("ran").exists());
}

#[test]
fn only_the_variables_that_the_worker_names_are_let_through() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let handler = r#"k=echo "$SIZE $MODE [$LEASEHOLD_ALLOW_ENV]" > "$LEASEHOLD_OUTPUT""#;
    let mut command = cluster.command(&["worker", "--server", &server.url(), "--no-commands"]);
    command.args(["--handler", handler]).env("LEASEHOLD_ALLOW_ENV", "SIZE, MODE").env("MODE", "plain");
    let _worker = cluster.spawn("worker", command);
    let api = server.api();
    let run = |env| api.finished(api.submit(json!({"kind": "k", "env": env})));

    assert_eq!(output(&run(json!({"SIZE": "$(touch mark)"}))), r#""$(touch mark) plain []""#);
    assert_eq!(output(&run(json!({"SIZE": "1", "MODE": "fast"}))), r#""1 fast []""#);
    for name in ["size", "SIZES", "SIZE "] {
        assert!(!refusal(run(json!({"MODE": "fast", name: "1"}))).contains("MODE"));
    }
}

/// Every other field is filled with text that would show if it reached the handler's environment.
#[test]
fn nothing_else_of_a_task_names_a_variable_or_is_run() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let options = ["--no-commands", "--handler", "k=bash -c env > seen", "--device", "gpu=7"];
    let _worker = cluster.worker(&server, "w", &options);
    let api = server.api();
    let text = "$(touch mark) FOREIGN";
    let step = json!({
        "kind": "k", "each": [text], "input": {"FOREIGN": text}, "serial": text, "meta": {"FOREIGN": text},
        "limits": [text], "resources": {"gpu": 1, "FOREIGN": 0},
    });
    let job: Job = api.post("/v1/jobs", &json!({"name": text, "tenant": text, "tasks": {"FOREIGN": step}}));
    let task = api.get::<Page<Task>>(&format!("/v1/tasks?job={}", job.id)).items[0].id;
    assert_succeeded_first_time(&api.finished(task));

    let seen = fs::read_to_string(cluster.dir().join("seen")).unwrap();
    let foreign: Vec<_> = seen.lines().filter(|line| line.contains("FOREIGN")).collect();
    assert_eq!(foreign, [format!("LEASEHOLD_ITEM={text}")]);
    assert!(seen.contains("LEASEHOLD_DEVICE_GPU=7\n") && !cluster.dir().join("mark").exists());
}

#[test]
fn a_worker_that_runs_commands_gives_its_handlers_any_variable_and_folder() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _worker = cluster.worker(&server, "w", &["--handler", r#"k=echo "$A $PWD" > "$LEASEHOLD_OUTPUT""#]);
    let api = server.api();
    let task = api.finished(api.submit(json!({"kind": "k", "env": {"A": "a"}, "workdir": "/"})));
    assert_eq!(output(&task), r#""a /""#);
}

#[test]
fn an_allowance_that_would_mislead_keeps_the_worker_from_starting() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    for (options, cause) in [
        (&["--allow-env", "SIZE"][..], "add --no-commands"),
        (&["--no-commands", "--allow-env", "SIZE=1"], "name alone"),
        (&["--no-commands", "--allow-env", "APP_*"], "in full"),
        (&["--no-commands", "--allow-env", "LEASEHOLD_JOB_ID"], "the worker's own"),
    ] {
        let mut worker =
            cluster.spawn_worker(&server.url(), "w", &[&["--handler", "k=true"], options].concat());
        assert_eq!(worker.wait().code(), Some(2));
        assert!(worker.log().contains(cause), "{}", worker.log());
    }
    let risky = ["--no-commands", "--handler", "k=true", "--allow-env", "LD_PRELOAD"];
    cluster.worker(&server, "w", &risky).wait_for_log("LD_PRELOAD can let a submitter choose what runs");
}
