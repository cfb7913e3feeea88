//! A worker is asked to leave.

use leasehold_model::{Outcome, TaskState, WorkerState};
use leasehold_testkit::{Server, Signal, wait_until};
use serde_json::json;

use crate::{assert_history, assert_succeeded_first_time, cluster, patient};

fn wait_until_draining(server: &Server) {
    let api = server.api();
    wait_until("a drain", || api.workers().iter().any(|worker| worker.state == WorkerState::Draining));
}

/// Ctrl-C goes to the worker's whole process group. The command must not get it.
#[test]
fn the_first_signal_lets_running_tasks_finish_and_starts_no_more() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut worker = cluster.worker(&server, "leaving", &["--slots", "2"]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let beside_it = worker.pid().descendants();

    let group = rustix::process::Pid::from_raw(worker.pid().number()).unwrap();
    rustix::process::kill_process_group(group, Signal::INT).unwrap();
    wait_until_draining(&server);
    let later = api.submit(json!({"run": "true"}));
    gate.open();

    assert!(worker.wait().success());
    assert_succeeded_first_time(&api.task(id));
    assert!(api.task(later).attempts.is_empty());
    assert!(beside_it.iter().all(|process| !process.is_alive()));
    wait_until("the worker to be forgotten", || api.workers().is_empty());
}

/// A task that may be lost once is handed back without spending that. One that must run at most once fails.
#[test]
fn the_second_signal_hands_tasks_back() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate, once) = (server.api(), cluster.gate(), cluster.gate());
    let mut worker = cluster.worker(&server, "leaving", &["--slots", "2"]);
    let id = api.submit(gate.task_with(json!({"lost_retries": 1})));
    let once_id = api.submit(once.task_with(json!({"lost_retries": 0})));
    gate.wait_for_run(1);
    once.wait_for_run(1);
    let mut other = cluster.worker(&server, "other", &[]);

    worker.signal(Signal::TERM);
    wait_until_draining(&server);
    assert!(worker.terminate().success());

    let second = gate.wait_for_run(2);
    assert_eq!((second.worker.as_str(), second.overlapped), ("other", false));
    assert_history(&api.finished(once_id), TaskState::Failed, &[Outcome::Released]);
    other.kill();
    let task = api.wait_for_task(id, "the loss", |task| task.state != TaskState::Running);
    assert_history(&task, TaskState::Ready, &[Outcome::Released, Outcome::Lost]);
}

/// Nobody sends a second signal, but the drain has a timeout.
#[test]
fn a_drain_that_outlasts_its_timeout_hands_tasks_back() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut worker = cluster.worker(&server, "leaving", &["--drain-timeout", "200ms"]);
    let id = api.submit(gate.task());
    let run = gate.wait_for_run(1);

    assert!(worker.terminate().success());

    assert!(!run.pid.is_alive());
    assert_history(&api.task(id), TaskState::Ready, &[Outcome::Released]);
}

/// As Slurm does it, with the command first.
#[test]
fn a_sigterm_for_every_process_spends_no_retry_and_one_for_the_command_alone_does() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut worker = cluster.worker(&server, "evicted", &[]);
    let id = api.submit(gate.task_with(json!({"retries": 1, "backoff": 0})));
    gate.wait_for_run(1).pid.signal(Signal::TERM);
    gate.wait_for_run(2).pid.signal(Signal::TERM);
    assert!(worker.terminate().success());
    assert_history(&api.task(id), TaskState::Ready, &[Outcome::Failed, Outcome::Released]);
}
