//! This worker, against the released server.

use std::fs;

use leasehold_model::{Outcome, TaskState, WorkerState};
use leasehold_testkit::{Cluster, Signal, wait_until};
use serde_json::json;

use super::released;
use crate::{assert_history, cluster, output, patient};

#[test]
#[ignore = "needs the released programs"]
fn this_worker_sends_it_no_pieces_and_drains_while_it_is_broken() {
    let (old, new) = (Cluster::on_sqlite(released("debug/leasehold")), cluster());
    let (server, home) = (old.server(&patient(&[])), new.dir().join("home"));
    let api = server.api();
    fs::create_dir(&home).unwrap();
    let mut command = new.command(&["worker", "--server", &server.url(), "--name", "new"]);
    command.current_dir(&home);
    let _worker = new.spawn("worker", command);
    server.wait_for_worker("new");

    fs::remove_dir(&home).unwrap();
    let id = api
        .submit(json!({"run": r#"cp "$LEASEHOLD_INPUT" "$LEASEHOLD_OUTPUT""#, "input": "Z".repeat(500_000)}));
    wait_until("a drain", || api.workers().iter().any(|worker| worker.state == WorkerState::Draining));
    fs::create_dir(&home).unwrap();

    let task = api.finished(id);
    assert_history(&task, TaskState::Succeeded, &[Outcome::Released, Outcome::Succeeded]);
    assert_eq!(output(&task).matches('Z').count(), 500_000);
}

#[test]
#[ignore = "needs the released programs"]
fn this_worker_is_upgraded_under_one_of_its_tasks() {
    let (old, new) = (Cluster::on_sqlite(released("debug/leasehold")), cluster());
    let (server, gate) = (old.server(&patient(&[])), new.gate());
    let (api, mut worker) = (server.api(), new.worker(&server, "new", &[]));
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    worker.signal(Signal::HUP);
    worker.wait_for_log("upgraded");
    gate.open();
    assert_history(&api.finished(id), TaskState::Succeeded, &[Outcome::Succeeded]);
}
