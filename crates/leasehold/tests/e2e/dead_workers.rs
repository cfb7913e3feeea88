//! Workers die while the server is healthy.

use leasehold_model::{Outcome, TaskState, code};
use leasehold_testkit::{Signal, wait_until};
use serde_json::json;

use crate::{
    SHORT_LEASES, assert_history, assert_succeeded_first_time, cluster, error_code, let_lease_lengths_pass,
    output, patient,
};

/// A task with a ten-hour timeout loses its worker to `kill -9`. The keeper's word moves it.
#[test]
fn a_killed_workers_task_moves_at_once_whatever_its_timeout() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut holder = cluster.worker(&server, "holder", &[]);
    let id = api.submit(gate.task_with(json!({"timeout": "10h"})));
    gate.wait_for_run(1);
    let _other = cluster.worker(&server, "other", &[]);
    let keeper = holder.keeper();

    holder.kill();

    let second = gate.wait_for_run(2);
    assert_eq!((second.attempt, second.worker.as_str(), second.overlapped), (2, "other", false));
    gate.open();
    let task = api.finished(id);
    assert_history(&task, TaskState::Succeeded, &[Outcome::Lost, Outcome::Succeeded]);
    assert_eq!((error_code(&task, 1), output(&task)), (code::WORKER_DIED, "2"));
    keeper.wait_until_gone();
}

/// With the keeper dead too, the closed connection is all that the server has. It waits the short grace for
/// that, not the long one for its own restarts.
#[test]
fn a_worker_that_vanishes_with_its_keeper_gets_only_the_disconnect_grace() {
    let cluster = cluster();
    let server = cluster.server(&patient(&["--disconnect-grace", "200ms"]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut holder = cluster.worker(&server, "holder", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let _other = cluster.worker(&server, "other", &[]);

    holder.kill_with_keeper();

    assert_eq!(gate.wait_for_run(2).worker, "other");
    assert_eq!(error_code(&api.task(id), 1), code::WORKER_DISCONNECTED);
}

/// A task keeps every core busy for several lease lengths. Its worker's heartbeats still get through.
#[test]
fn a_long_task_on_a_busy_machine_runs_once() {
    let cluster = cluster();
    let server = cluster.server(&patient(&SHORT_LEASES));
    let (api, gate) = (server.api(), cluster.gate());
    let _workers = ["one", "two"].map(|name| cluster.worker(&server, name, &[]));
    let spin = r#"for _ in $(seq "$(nproc)"); do while [ -d "$GATE" ]; do :; done & done"#;
    let id = api.submit(gate.task_with(json!({"run": spin})));
    gate.wait_for_run(1);

    let_lease_lengths_pass(3);

    gate.open();
    assert_succeeded_first_time(&api.finished(id));
    assert_eq!(gate.runs().len(), 1);
}

/// A worker is killed with its keeper and started again, a hundred times. A namesake works on beside it.
#[test]
fn each_restart_of_a_worker_frees_its_own_tasks_and_not_a_namesakes() {
    const RESTARTS: usize = 100;
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, steady_gate, gate) = (server.api(), cluster.gate(), cluster.gate());
    let _steady = cluster.worker(&server, "twin", &["--slots", "1"]);
    let steady_id = api.submit(steady_gate.task());
    let steady_run = steady_gate.wait_for_run(1);
    let mut restarting = cluster.worker(&server, "twin", &[]);
    let id = api.submit(gate.task_with(json!({"lost_retries": RESTARTS})));

    let mut run = gate.wait_for_run(1);
    for restart in 1..=RESTARTS {
        restarting.kill_with_keeper();
        restarting.start_again();
        let earlier = std::mem::replace(&mut run, gate.wait_for_run(restart + 1));
        assert!(!earlier.pid.is_alive());
    }

    assert!(steady_run.pid.is_alive());
    assert_eq!(api.workers().len(), 2);
    assert_history(&api.task(id), TaskState::Running, &[Outcome::Lost; RESTARTS]);
    steady_gate.open();
    assert_succeeded_first_time(&api.finished(steady_id));
}

/// A task kills its worker each time, and a supervisor starts the worker again. A bystander shares the worker
/// and has as few `lost_retries`.
#[test]
fn a_task_that_kills_its_worker_fails_alone_and_can_be_retried() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut worker = cluster.worker(&server, "victim", &["--slots", "2"]);
    // It asks the test to do the killing, as it might ask the kernel for too much memory.
    let trigger = cluster.dir().join("trigger");
    let killer = json!({"run": "[ -e cured ] || { touch trigger; sleep 120; }", "lost_retries": 2});
    let ids = api.submit_all([gate.task_with(json!({"lost_retries": 2})), killer]);
    let (bystander, killer) = (ids[0], ids[1]);

    wait_until("both tasks to finish", || {
        if trigger.exists() {
            let keeper = worker.keeper();
            worker.kill();
            keeper.wait_until_gone();
            std::fs::remove_file(&trigger).unwrap();
            worker.start_again();
        }
        // The bystander's last attempt ends only if it has the worker to itself.
        if api.task(bystander).attempts.len() == 3 && api.task(killer).state != TaskState::Running {
            gate.open();
        }
        ids.iter().all(|&id| api.task(id).state.is_final())
    });

    assert_eq!(api.task(bystander).state, TaskState::Succeeded);
    let task = api.task(killer);
    assert_history(&task, TaskState::Failed, &[Outcome::Lost; 3]);
    assert_eq!(task.error.unwrap().code, code::WORKER_DIED);

    std::fs::write(cluster.dir().join("cured"), "").unwrap();
    api.retry(killer);
    let task = api.finished(killer);
    assert_eq!((task.state, task.attempts.last().unwrap().number), (TaskState::Succeeded, 4));
}

/// `kill -9` of the worker's whole process group, as a shell or a supervisor might send, spares the keeper.
#[test]
fn a_kill_of_the_workers_process_group_is_reported_by_its_keeper() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let worker = cluster.worker(&server, "holder", &[]);
    let id = api.submit(gate.task());
    let run = gate.wait_for_run(1);

    let group = rustix::process::Pid::from_raw(worker.pid().number()).unwrap();
    rustix::process::kill_process_group(group, Signal::KILL).unwrap();

    let task = api.wait_for_task(id, "the task to be ready", |task| task.state == TaskState::Ready);
    assert_eq!(error_code(&task, 1), code::WORKER_DIED);
    assert!(!run.pid.is_alive());
}
