//! What an attempt uses, and the limits on its memory and its silence.

use leasehold_model::TaskState;
use leasehold_testkit::wait_until;
use serde_json::json;

use super::User;
use crate::{assert_succeeded_first_time, error_code};

const MIB: u64 = 1 << 20;

/// Two processes that hold 40 MiB each, and burn 0.2 s each, until their task ends.
fn hogs() -> String {
    let hog = "python3 -c 'import time\nheld = bytes([1]) * (40 << 20)\nwhile time.process_time() < 0.2: pass\ntime.sleep(600)' &";
    format!("{hog}\n{hog}\n")
}

#[test]
fn the_whole_tree_is_measured_while_it_runs_and_a_reservation_alone_is_no_limit() {
    let (user, server) = User::with_server();
    let (api, gate) = (server.api(), user.cluster.gate());
    let _worker = user.cluster.worker(&server, "w", &[]);
    let id = api.submit(gate.task_with(json!({"run": hogs(), "resources": {"memory": "16MiB"}})));
    let run = gate.wait_for_run(1);
    let is_measured = |task: &leasehold_model::Task| {
        task.attempts[0].usage.is_some_and(|it| it.peak_memory >= 80 * MIB && it.cpu_ms >= 350)
    };
    api.wait_for_task(id, "its usage", is_measured);
    user.run(&["list"]).prints("MiB");
    let score = std::fs::read_to_string(format!("/proc/{}/oom_score_adj", run.pid.number())).unwrap();
    let own = std::fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    assert_eq!(score.trim().parse(), Ok((own.trim().parse::<i32>().unwrap() + 500).min(1000)));
    gate.open();
    let task = api.finished(id);
    assert_succeeded_first_time(&task);
    assert!(is_measured(&task), "{task:#?}");
    user.run(&["show", &id.to_string()]).prints("MiB");
}

#[test]
fn a_tree_that_passes_its_memory_fails_with_both_figures() {
    let (user, server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &["--enforce-memory"]));
    let task = api.finished(api.submit(json!({"run": hogs() + "wait", "resources": {"memory": "64MiB"}})));
    assert_eq!((task.state, error_code(&task, 1)), (TaskState::Failed, "out_of_memory"));
    let message = &task.error.as_ref().unwrap().message;
    assert!(message.contains("64.0 MiB") && message.matches("MiB").count() == 2, "{message}");
    assert!(task.attempts[0].usage.unwrap().peak_memory > 64 * MIB);

    // What forked processes share counts once.
    let forks = "import os, time\nheld = bytes([1]) * (40 << 20)\nos.fork(); os.fork(); time.sleep(0.5)";
    let within = api.submit(json!({"run": ["python3", "-c", forks], "resources": {"memory": "100MiB"}}));
    assert_succeeded_first_time(&api.finished(within));

    // So does what a child shares between its `vfork` and its `exec`.
    let spawns =
        "import subprocess\nheld = bytes([1]) * (70 << 20)\nfor _ in range(1500): subprocess.run(['true'])";
    let within = api.submit(json!({"run": ["python3", "-c", spawns], "resources": {"memory": "120MiB"}}));
    assert_succeeded_first_time(&api.finished(within));
}

#[test]
fn only_silence_runs_out_an_idle_timeout_even_with_the_server_away() {
    let (user, mut server) = User::with_server();
    let (api, gate) = (server.api(), user.cluster.gate());
    let _worker = user.cluster.worker(&server, "w", &["--slots", "4"]);
    let stop = user.cluster.dir().join("stop");
    let looping = |sign| format!(r#"while [ ! -e "$STOP" ]; do {sign}; sleep 0.1; done"#);
    let in_a_step = format!("leasehold ctx step a -- sh -c '{}'", looping("echo"));
    let busy = [looping("echo"), looping("leasehold ctx progress 0.5"), in_a_step]
        .map(|run| api.submit(json!({"run": run, "idle_timeout": "3s", "env": {"STOP": stop}})));
    wait_until("all to run", || busy.iter().all(|&id| api.task(id).state == TaskState::Running));
    let silent = api.submit(gate.task_with(json!({"idle_timeout": "4s"})));
    let run = gate.wait_for_run(1);
    server.kill();
    run.pid.wait_until_gone();
    user.write("stop", "");
    server.restart();
    assert_eq!(error_code(&api.finished(silent), 1), "idle_timeout");
    busy.into_iter().for_each(|id| assert_succeeded_first_time(&api.finished(id)));
}
