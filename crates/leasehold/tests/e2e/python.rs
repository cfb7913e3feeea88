//! The example worker in Python.

use std::process::Command;

use leasehold_model::{Outcome, TaskState};
use leasehold_testkit::Signal;
use serde_json::json;

use crate::{SHORT_LEASES, assert_succeeded_first_time, cluster, output};

fn python(server: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new("python3");
    command.arg("-B").args(arguments).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples"));
    command.env("LEASEHOLD_SERVER", server).env("no_proxy", "*").env_remove("LEASEHOLD_TOKEN");
    command
}

#[test]
fn the_python_worker_completes_fails_stops_and_outlasts_a_restart() {
    let cluster = cluster();
    let mut server = cluster.server(&SHORT_LEASES);
    let api = server.api();
    let _worker = cluster.spawn("python", python(&server.url(), &["worker.py"]));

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

#[test]
fn an_output_that_is_no_json_fails_its_task_and_not_the_python_worker() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let script = "import datetime, worker; worker.count_words = lambda code, _: eval(code); worker.serve()";
    let _worker = cluster.spawn("python", python(&server.url(), &["-c", script]));
    let api = server.api();
    let run = |code: &str| api.finished(api.submit(json!({"kind": "count-words", "input": code})));
    assert!(run("datetime.datetime.now()").error.unwrap().message.contains("not JSON serializable"));
    assert!(run("float('nan')").error.unwrap().message.contains("not JSON compliant"));
    assert_eq!(output(&run("6 * 7")), "42");
}

#[test]
fn the_python_worker_is_listed_while_it_works_and_hands_its_task_back_on_sigterm() {
    let cluster = cluster();
    let server = cluster.server(&["--lease-ttl", "1h"]);
    let script = "import worker; work = worker.count_words\n\
        worker.count_words = lambda *given: (print('working', flush=True), work(*given))\nworker.serve()";
    let mut worker = cluster.spawn("python", python(&server.url(), &["-c", script]));
    let api = server.api();
    let long = api.submit(json!({"kind": "count-words", "input": {"text": "", "seconds": 3600}}));
    worker.wait_for_log("working");
    assert_eq!(api.workers().iter().map(|worker| worker.running).collect::<Vec<_>>(), [1]);
    assert!(worker.terminate().success());
    let task = api.task(long);
    assert_eq!((task.state, task.attempts[0].outcome), (TaskState::Ready, Some(Outcome::Released)));
}

#[test]
fn the_python_worker_delivers_a_result_that_sigterm_finds_on_its_way() {
    let cluster = cluster();
    let mut server = cluster.server(&["--lease-ttl", "1h"]);
    let script = "import os, time, worker\n\
        def work(path, _):\n  print('working', flush=True)\n  while not os.path.exists(path): time.sleep(0.01)\n\
        worker.count_words = work\nworker.serve()";
    let mut worker = cluster.spawn("python", python(&server.url(), &["-c", script]));
    let go = cluster.dir().join("go");
    let task = server.api().submit(json!({"kind": "count-words", "input": go}));
    worker.wait_for_log("working");
    server.kill();
    std::fs::write(&go, "").unwrap();
    worker.wait_for_log("no server");
    worker.signal(Signal::TERM);
    server.restart();
    assert!(worker.wait().success());
    let task = server.api().task(task);
    assert_succeeded_first_time(&task);
}
