//! A worker gets through short commands, and is granted the next ones ahead.
//!
//! On a busy machine no command may count as short. What these tests require holds either way.

use leasehold_model::{TaskId, TaskState};
use leasehold_testkit::{Api, Ledger};

use crate::{assert_succeeded_first_time, cluster, patient};

fn submit_short(api: &Api, ledger: &Ledger, count: usize) -> Vec<TaskId> {
    api.submit_all((0..count).map(|_| ledger.task()))
}

fn assert_each_ran_once(api: &Api, ledger: &Ledger, ids: &[TaskId]) {
    ids.iter().for_each(|id| assert_succeeded_first_time(&api.finished(*id)));
    assert_eq!(Vec::from_iter(ledger.runs()), Vec::from_iter(ids.iter().map(|id| (*id, 1))));
}

#[test]
fn tasks_behind_a_long_command_are_ready_with_no_attempt_and_run_on_another_worker() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate, ledger) = (server.api(), cluster.gate(), cluster.ledger());
    let before = submit_short(&api, &ledger, 40);
    let long = api.submit(gate.task());
    let behind = submit_short(&api, &ledger, 10);

    let _first = cluster.worker(&server, "first", &["--slots", "1"]);
    gate.wait_for_run(1);
    for id in &behind {
        api.wait_for_task(*id, "its place in line", |task| {
            task.state == TaskState::Ready && task.attempts.is_empty()
        });
    }

    let _second = cluster.worker(&server, "second", &["--slots", "1"]);
    behind.iter().for_each(|id| assert_eq!(api.finished(*id).attempts[0].worker, "second"));
    assert_each_ran_once(&api, &ledger, &[before, behind].concat());
    gate.open();
    assert_succeeded_first_time(&api.finished(long));
}

#[test]
fn a_server_that_is_killed_amid_short_commands_reruns_none() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (api, ledger) = (server.api(), cluster.ledger());
    let ids = submit_short(&api, &ledger, 300);
    let _worker = cluster.worker(&server, "only", &["--slots", "2"]);

    api.finished(ids[50]);
    server.kill();
    server.restart();

    for id in &ids {
        assert_eq!(api.finished(*id).state, TaskState::Succeeded);
    }
    assert_eq!(Vec::from_iter(ledger.runs()), Vec::from_iter(ids.iter().map(|id| (*id, 1))));
}
